//! Decides what a source fetches next.

use std::time::Duration;

use tokio::time::Instant;

use super::session::Entry;
use crate::consumer::engine::{Lease, Need, State, Version};
use crate::topic::TopicPartition;

/// How long a source waits for budget before room is made for it.
const STARVATION: Duration = Duration::from_millis(100);
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// One partition of a fetch.
pub(super) struct Ask {
    pub(super) name: TopicPartition,
    pub(super) entry: Entry,
    pub(super) version: Version,
    pub(super) served: u64,
    pub(super) lacks_watermarks: bool,
}

pub(super) struct Fetch {
    /// In the order of their names.
    pub(super) asks: Vec<Ask>,
    pub(super) room: Lease,
    pub(super) wait: Duration,
    pub(super) accepts_follower: bool,
}

pub(super) enum Plan {
    Fetch(Fetch),
    /// Until the source is called, or this time.
    Wait(Option<Instant>),
}

impl State {
    pub(super) fn plan(&mut self, broker: i32, now: Instant) -> Plan {
        let mut asks = Vec::new();
        let mut wait = self.settings.fetch_max_wait;
        let mut retry_at = None;
        let (mut accepts_follower, mut has_idle_reader) = (true, false);
        for partition in self.partitions.values_mut() {
            if partition.route.broker() != Some(broker) {
                continue;
            }
            if partition.route.follower.take_if(|(_, expires)| now >= *expires).is_some() {
                self.sources.offer(partition);
                continue;
            }
            let backoff = partition.retry_at().filter(|&at| at > now);
            retry_at = retry_at.into_iter().chain(backoff).min();
            match partition.need() {
                Need::Records(offset) if backoff.is_none() && self.sources.has_room(partition) => {
                    let route = &partition.route;
                    let max_bytes =
                        self.sources.fetch_size(partition).try_into().unwrap_or(i32::MAX);
                    let (topic_id, leader_epoch) = (route.topic_id, route.leader_epoch);
                    asks.push(Ask {
                        name: partition.name.clone(),
                        entry: Entry { topic_id, offset, max_bytes, leader_epoch },
                        version: partition.version(),
                        served: partition.served,
                        lacks_watermarks: partition.watermarks.is_none(),
                    });
                    accepts_follower &= route.leader_only_until.is_none_or(|until| now >= until);
                    has_idle_reader |=
                        partition.buffer.is_empty() && self.queues.is_dry(partition.queue);
                    if !partition.heard {
                        // Its watermarks, and any end-of-partition event, should not wait.
                        wait = Duration::ZERO;
                    }
                }
                Need::Nothing => {}
                // A partition that is left out cannot join until the broker answers. The more
                // recently it was active, the sooner it is likely to want to.
                _ => {
                    let likely = backoff.map_or_else(|| now - partition.stirred_at, |at| at - now);
                    wait = wait.min(likely.max(SHORTEST_WAIT));
                }
            }
        }
        if asks.is_empty() {
            self.sources.leave_line(broker);
            return Plan::Wait(retry_at);
        }

        let wanted =
            asks.iter().map(|ask| ask.entry.max_bytes as usize).fold(0, usize::saturating_add);
        if let Some(room) = self.sources.reserve(broker, wanted, now) {
            return Plan::Fetch(Fetch { asks, room, wait, accepts_follower });
        }
        let in_line = self.sources.starved.iter_mut().find(|(starved, _)| *starved == broker);
        if let Some((_, since)) = in_line.filter(|(_, since)| now >= *since + STARVATION)
            && has_idle_reader
        {
            *since = now;
            self.make_room();
        }
        Plan::Wait(Some(now + STARVATION))
    }

    /// Ends a source that no partition leads to, and says whether it did.
    pub(super) fn retire(&mut self, broker: i32) -> bool {
        let unused = self.partitions.values().all(|it| it.route.broker() != Some(broker));
        if unused {
            self.sources.running.remove(&broker);
            self.sources.leave_line(broker);
        }
        unused
    }
}
