//! A lane's source of records. While the lane does not ask, its partitions deliver nothing, and
//! what was fetched for them waits in the consumer.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::engine::Engine;
use super::forward::not_before;
use super::lease::{IntakeLock, Lease, Part, Phase};
use crate::consumer::{Consumer, Event, EventStream, Queue};
use crate::error::Result;
use crate::topic::TopicPartition;

/// A lane's partitions at one moment. Each change makes a new queue, so records that came from an
/// old one can never be taken for those of a later assignment.
pub(super) struct Seat {
    pub(super) queue: Queue,
    pub(super) leases: BTreeMap<TopicPartition, Lease>,
    pub(super) intake_lock: IntakeLock,
}

impl Seat {
    /// Takes the next of the queue's `events`, and tells its partition's lease in the same step.
    /// An event that brings no records gives `Ok(None)`.
    fn poll_take(
        &self,
        events: &mut EventStream,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Option<Part>>>> {
        self.intake_lock.during(|| events.poll_next_unpin(cx).map_ok(|event| self.accept(event)))
    }

    fn accept(&self, event: Event) -> Option<Part> {
        match event {
            Event::Records(records) => {
                Some(self.leases.get(records.topic_partition())?.cover(records))
            }
            Event::EndOfPartition { partition, offset } => {
                self.leases.get(&partition)?.reached_end(offset);
                None
            }
            _ => None,
        }
    }
}

pub(super) struct Intake {
    engine: Arc<Engine>,
    consumer: Consumer,
    seats: watch::Receiver<Arc<Seat>>,
    seat: Arc<Seat>,
    events: EventStream,
    /// Records of the retry topic whose time has not come. Their partitions are paused.
    waiting: BTreeMap<TopicPartition, VecDeque<(Instant, Part)>>,
}

impl Intake {
    pub(super) fn new(
        engine: Arc<Engine>,
        consumer: Consumer,
        mut seats: watch::Receiver<Arc<Seat>>,
    ) -> Self {
        let seat = seats.borrow_and_update().clone();
        let events = seat.queue.events();
        Self { engine, consumer, seats, seat, events, waiting: BTreeMap::new() }
    }

    /// The next records, or `None` when the lane is to end. Cancel-safe.
    pub(super) async fn next(&mut self) -> Option<Part> {
        while !self.engine.stopping.is_raised() {
            if let Some(part) = self.take_due() {
                return Some(part);
            }
            let next_due = self.waiting.values().filter_map(|line| Some(line.front()?.0)).min();
            let taken = tokio::select! {
                biased;
                taken = poll_fn(|cx| self.seat.poll_take(&mut self.events, cx)) => taken?,
                changed = self.seats.changed() => {
                    self.seat = changed.ok().map(|()| self.seats.borrow_and_update().clone())?;
                    self.events = self.seat.queue.events();
                    continue;
                }
                () = async { tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now)).await },
                    if next_due.is_some() => continue,
                () = self.engine.stopping.wait() => break,
            };
            let retry_topic = self.engine.options.on_failure.retry_topic.as_deref();
            match taken {
                Ok(Some(part)) if Some(part.records.topic()) == retry_topic => self.hold_back(part),
                Ok(Some(part)) => return Some(part),
                Ok(None) => {}
                Err(error) => self.engine.on_consumer_error(error),
            }
        }
        None
    }

    /// Lets retries wait without holding up the other partitions of the lane.
    fn hold_back(&mut self, mut part: Part) {
        let partition = part.records.topic_partition().clone();
        // It fails only for a partition that has gone, whose records are then dropped.
        let _gone = self.consumer.pause([&partition]);
        let line = self.waiting.entry(partition).or_default();

        let (now, now_millis) = (Instant::now(), self.engine.now_millis());
        // A header from a wrong clock must not stop the partition for years.
        let longest = self.engine.options.on_failure.max_delay;
        while let Some(first) = part.records.first().map(|record| not_before(&record)) {
            let time = first.max(now_millis);
            let count = part.records.iter().take_while(|record| not_before(record) <= time).count();
            let wait = Duration::from_millis(time - now_millis).min(longest);
            line.push_back((now + wait, part.take_front(count)));
        }
    }

    fn take_due(&mut self) -> Option<Part> {
        let mut due = None;
        self.waiting.retain(|partition, line| {
            line.retain(|(_, part)| part.phase() == Phase::Active);
            if due.is_none() && line.front().is_some_and(|(time, _)| *time <= Instant::now()) {
                due = line.pop_front().map(|(_, part)| part);
            }
            if line.is_empty() {
                let _gone = self.consumer.resume([partition]);
            }
            !line.is_empty()
        });
        due
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        // The pause may have come late, and hit the partition's next assignment.
        let _gone = self.consumer.resume(self.waiting.keys());
    }
}
