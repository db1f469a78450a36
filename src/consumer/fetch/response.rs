//! Takes a fetch's outcome into the partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use tokio::time::Instant;

use super::plan::{Ask, Fetch};
use super::scan::{Aborts, Scan, scan};
use crate::cluster::Broker;
use crate::config::{ConsumerSettings, Isolation};
use crate::consumer::Watermarks;
use crate::consumer::engine::{Lease, Need, Partition, Segment, State};
use crate::error::{Error, ErrorCode};

/// What a response and each partition in it take in memory, besides the records.
const OVERHEAD: usize = 128;
/// How long a failed follower keeps its partitions with the leader.
const FOLLOWER_PENALTY: Duration = Duration::from_secs(30);

/// A response, with its batch headers already walked, so that the lock is held briefly.
pub(super) struct Harvest {
    /// One for each [`Ask`]. A session leaves out the partitions that have nothing new.
    answers: Vec<Option<Answer>>,
    size: usize,
    /// A throttled broker sends nothing at all, which does not mean that nothing is new.
    is_withheld: bool,
    brokers: Vec<Broker>,
}

enum Answer {
    Data { data: Bytes, scan: Scan, watermarks: Option<Watermarks>, follower: Option<i32> },
    Refused { code: ErrorCode, new_leader: Option<(i32, i32)> },
}

impl Harvest {
    pub(super) fn new(response: FetchResponse, asks: &[Ask], settings: &ConsumerSettings) -> Self {
        let names: BTreeMap<_, _> = (asks.chunk_by(|a, b| a.entry.topic_id == b.entry.topic_id))
            .filter_map(|run| Some((run[0].entry.topic_id?, run[0].name.topic())))
            .collect();
        let brokers = response.node_endpoints.iter().filter_map(|node| {
            Broker::announced(node.node_id.0, &node.host, node.port, node.rack.as_deref())
        });
        let mut harvest = Self {
            answers: asks.iter().map(|_| None).collect(),
            size: OVERHEAD,
            is_withheld: response.throttle_time_ms > 0 && response.responses.is_empty(),
            brokers: brokers.collect(),
        };
        for topic in response.responses {
            let name = names.get(&topic.topic_id).copied().unwrap_or(topic.topic.as_str());
            for data in topic.partitions {
                harvest.size += OVERHEAD + data.records.as_ref().map_or(0, Bytes::len);
                let key = (name, data.partition_index);
                let found =
                    asks.binary_search_by_key(&key, |it| (it.name.topic(), it.name.partition()));
                if let Ok(index) = found {
                    harvest.answers[index] = Some(Answer::new(data, &asks[index], settings));
                }
            }
        }
        harvest
    }
}

impl Answer {
    fn new(partition: PartitionData, ask: &Ask, settings: &ConsumerSettings) -> Self {
        let code = ErrorCode::new(partition.error_code);
        if code != ErrorCode::NONE {
            let leader =
                (partition.current_leader.leader_id.0, partition.current_leader.leader_epoch);
            return Self::Refused {
                code,
                new_leader: Some(leader).filter(|it| it.0 >= 0 && it.1 >= 0),
            };
        }
        let read_committed = settings.isolation == Isolation::ReadCommitted;
        let aborted = partition.aborted_transactions.filter(|_| read_committed).unwrap_or_default();
        let aborts = Aborts::new(aborted.iter().map(|it| (it.first_offset, it.producer_id.0)));
        let data = partition.records.unwrap_or_default();
        let (high, stable) = (partition.high_watermark, partition.last_stable_offset);
        let end = if read_committed && stable >= 0 { stable } else { high };
        Self::Data {
            scan: scan(&data, ask.entry.offset, aborts, settings),
            data,
            watermarks: (high >= 0).then_some(Watermarks {
                low: partition.log_start_offset.max(0),
                high,
                end,
            }),
            follower: Some(partition.preferred_read_replica.0).filter(|&id| id >= 0),
        }
    }
}

/// Whether nothing has happened to the partition that makes the answer to `ask` useless.
fn still_wants(partition: &Partition, ask: &Ask, broker: i32) -> bool {
    partition.version() == ask.version
        && partition.route.broker() == Some(broker)
        && partition.route.leader_epoch == ask.entry.leader_epoch
        && partition.need() == Need::Records(ask.entry.offset)
}

impl State {
    /// Returns whether any partition moved on.
    pub(super) fn take_harvest(&mut self, broker: i32, fetch: Fetch, harvest: Harvest) -> bool {
        let now = Instant::now();
        drop(fetch.room);
        let lease = Arc::new(self.sources.budget.charge(harvest.size));
        self.sources.responses += 1;
        let mut progressed = false;
        for (ask, answer) in fetch.asks.iter().zip(harvest.answers) {
            let Some(partition) = self.partitions.get_mut(&ask.name) else { continue };
            // The broker will not repeat these, even if the records are of no use any more.
            if let Some(Answer::Data { watermarks: Some(watermarks), .. }) = &answer
                && partition.route.topic_id == ask.entry.topic_id
            {
                partition.watermarks = Some(*watermarks);
            }
            if !still_wants(partition, ask, broker) {
                // Someone is steering, so the early reply is no sign of a spinning broker.
                progressed = true;
                continue;
            }
            match answer {
                None if harvest.is_withheld => {}
                None if partition.heard && partition.retry_at().is_none() => {}
                None => _ = self.update(&ask.name, |partition| partition.receive(Vec::new())),
                Some(Answer::Data { follower: Some(follower), .. }) if follower != broker => {
                    self.redirect(ask, follower, now);
                }
                Some(Answer::Data { data, scan, .. }) => {
                    progressed |= !scan.runs.is_empty() || !partition.heard;
                    self.take_data(ask, &data, scan, &lease, now);
                }
                Some(Answer::Refused { code, new_leader }) => {
                    if let Some((leader, epoch)) = new_leader {
                        let known = harvest.brokers.iter().find(|it| it.id == leader).cloned();
                        self.cluster.hint_leader(&ask.name, leader, epoch, known);
                    }
                    self.take_refusal(ask, broker, code, now);
                }
            }
        }
        progressed
    }

    fn take_data(&mut self, ask: &Ask, data: &Bytes, scan: Scan, lease: &Arc<Lease>, now: Instant) {
        let response = self.sources.responses;
        if !scan.runs.is_empty() {
            self.sources.usual_batch = scan.largest_batch;
        }
        self.update(&ask.name, |partition| {
            if !scan.runs.is_empty() {
                (partition.served, partition.stirred_at) = (response, now);
                partition.largest_batch = scan.largest_batch;
            }
            let segment =
                |(run, next)| Segment { data: data.slice(run), next, lease: lease.clone() };
            partition.receive(scan.runs.into_iter().map(segment).collect());
            if let Some(unreadable) = scan.jam {
                partition.jam(unreadable);
            }
        });
    }

    /// The leader has named a replica nearer to us (KIP-392).
    fn redirect(&mut self, ask: &Ask, follower: i32, now: Instant) {
        let is_known = self.cluster.metadata().broker(follower).is_some();
        let expires = now + self.cluster.settings().metadata_max_age.max(FOLLOWER_PENALTY);
        let is_followed = self.update(&ask.name, |Partition { route, .. }| {
            let is_welcome = route.leader_only_until.is_none_or(|until| now >= until);
            let follow = is_known && is_welcome && route.follower.is_none();
            route.follower = follow.then_some((follower, expires));
            if !follow {
                route.leader_only_until = Some(now + FOLLOWER_PENALTY);
            }
            follow
        });
        if is_followed == Some(false) {
            self.cluster.request_refresh();
            let error = Error::from_code(ErrorCode::REPLICA_NOT_AVAILABLE, None);
            self.back_off(&ask.name, &error, now);
        }
    }

    fn take_refusal(&mut self, ask: &Ask, broker: i32, code: ErrorCode, now: Instant) {
        if self.leave_follower(ask, now) {
            return;
        }
        if code == ErrorCode::OFFSET_OUT_OF_RANGE && !self.doubt_leader(&ask.name, now) {
            self.update(&ask.name, Partition::out_of_range);
            return;
        }
        // A broker that is behind on the epoch must catch up by itself.
        if code != ErrorCode::UNKNOWN_LEADER_EPOCH {
            self.cluster.request_refresh();
        }
        let error = Error::from_code(code, None).at_broker(format_args!("broker {broker}"));
        let retriable = error.is_retriable()
            || matches!(code, ErrorCode::UNKNOWN_SERVER_ERROR | ErrorCode::OFFSET_OUT_OF_RANGE);
        self.back_off(&ask.name, &error.retriable(retriable).context("fetching"), now);
    }

    /// Only the leader's word counts, so any failure at a follower leads back to it.
    fn leave_follower(&mut self, ask: &Ask, now: Instant) -> bool {
        let left = self.update(&ask.name, |Partition { route, .. }| {
            let left = route.follower.take().is_some();
            if left {
                route.leader_only_until = Some(now + FOLLOWER_PENALTY);
            }
            left
        });
        left == Some(true)
    }

    pub(super) fn fail_fetch(&mut self, broker: i32, fetch: Fetch, error: &Error) {
        let now = Instant::now();
        let session_ended =
            [ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ErrorCode::INVALID_FETCH_SESSION_EPOCH]
                .into_iter()
                .any(|code| error.has_code(code));
        if !session_ended {
            self.cluster.request_refresh();
        }
        let error = error.clone().context("fetching");
        for ask in &fetch.asks {
            let is_wanted =
                self.partitions.get(&ask.name).is_some_and(|it| still_wants(it, ask, broker));
            if is_wanted && (session_ended || !self.leave_follower(ask, now)) {
                self.back_off(&ask.name, &error, now);
            }
        }
    }
}
