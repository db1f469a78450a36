//! Reads a lane's records from the consumer. While the lane is busy it does not poll, so what was
//! fetched for its partitions stays buffered in the consumer.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::Instant;

use super::assignment::{AssignedPartition, Phase, PollLock, RecordSlice};
use super::engine::Engine;
use super::forward::not_before;
use crate::consumer::{Consumer, Event, EventStream, Queue};
use crate::error::Result;
use crate::topic::TopicPartition;

/// The partitions that a lane reads at one moment. Each change creates a new queue, so records from
/// the old queue cannot be attributed to a later assignment epoch.
pub(super) struct LaneAssignment {
    pub(super) queue: Queue,
    pub(super) assignments: BTreeMap<TopicPartition, AssignedPartition>,
    pub(super) poll_lock: PollLock,
}

impl LaneAssignment {
    /// Takes the queue's next event and records it in its [`AssignedPartition`], both under the
    /// [`PollLock`]. An event without records gives `Ok(None)`.
    fn poll_take(
        &self,
        events: &mut EventStream,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Option<RecordSlice>>>> {
        self.poll_lock.during(|| events.poll_next_unpin(cx).map_ok(|event| self.accept(event)))
    }

    fn accept(&self, event: Event) -> Option<RecordSlice> {
        match event {
            Event::Records(records) => {
                Some(self.assignments.get(records.topic_partition())?.track(records))
            }
            Event::EndOfPartition { partition, offset } => {
                self.assignments.get(&partition)?.reached_end(offset);
                None
            }
            _ => None,
        }
    }
}

pub(super) struct LaneReader {
    engine: Arc<Engine>,
    consumer: Consumer,
    updates: watch::Receiver<Arc<LaneAssignment>>,
    assignment: Arc<LaneAssignment>,
    events: EventStream,
    /// Records of the retry topic whose time has not come. Their partitions are paused.
    waiting: BTreeMap<TopicPartition, VecDeque<(Instant, RecordSlice)>>,
}

impl LaneReader {
    pub(super) fn new(
        engine: Arc<Engine>,
        consumer: Consumer,
        mut updates: watch::Receiver<Arc<LaneAssignment>>,
    ) -> Self {
        let assignment = updates.borrow_and_update().clone();
        let events = assignment.queue.events();
        Self { engine, consumer, updates, assignment, events, waiting: BTreeMap::new() }
    }

    /// The next records, or `None` when the lane is to end. Cancel-safe.
    pub(super) async fn next(&mut self) -> Option<RecordSlice> {
        while !self.engine.stopping.is_raised() {
            if let Some(slice) = self.take_due() {
                return Some(slice);
            }
            let next_due = self.waiting.values().filter_map(|queue| Some(queue.front()?.0)).min();
            let taken = tokio::select! {
                biased;
                taken = poll_fn(|cx| self.assignment.poll_take(&mut self.events, cx)) => taken?,
                changed = self.updates.changed() => {
                    self.assignment = changed.ok().map(|()| self.updates.borrow_and_update().clone())?;
                    self.events = self.assignment.queue.events();
                    continue;
                }
                () = async { tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now)).await },
                    if next_due.is_some() => continue,
                () = self.engine.stopping.wait() => break,
            };
            let retry_topic = self.engine.options.on_failure.retry_topic.as_deref();
            match taken {
                Ok(Some(slice)) if Some(slice.records.topic()) == retry_topic => {
                    self.hold_back(slice)
                }
                Ok(Some(slice)) => return Some(slice),
                Ok(None) => {}
                Err(error) => self.engine.on_consumer_error(error),
            }
        }
        None
    }

    /// Holds records of the retry topic until they are due. Only their partition is paused, so the
    /// lane's other partitions go on.
    fn hold_back(&mut self, mut slice: RecordSlice) {
        let partition = slice.records.topic_partition().clone();
        // This fails only if the partition is no longer assigned, and its records are then dropped.
        let _gone = self.consumer.pause([&partition]);
        let queue = self.waiting.entry(partition).or_default();

        let (now, now_millis) = (Instant::now(), self.engine.now_millis());
        // A header from a wrong clock must not stop the partition for years.
        let longest = self.engine.options.on_failure.max_delay;
        while let Some(first) = slice.records.first().map(|record| not_before(&record)) {
            let time = first.max(now_millis);
            let count =
                slice.records.iter().take_while(|record| not_before(record) <= time).count();
            let wait = Duration::from_millis(time - now_millis).min(longest);
            queue.push_back((now + wait, slice.take_front(count)));
        }
    }

    fn take_due(&mut self) -> Option<RecordSlice> {
        let mut due = None;
        self.waiting.retain(|partition, queue| {
            queue.retain(|(_, slice)| slice.phase() == Phase::Active);
            if due.is_none() && queue.front().is_some_and(|(time, _)| *time <= Instant::now()) {
                due = queue.pop_front().map(|(_, slice)| slice);
            }
            if queue.is_empty() {
                let _gone = self.consumer.resume([partition]);
            }
            !queue.is_empty()
        });
        due
    }
}

impl Drop for LaneReader {
    fn drop(&mut self) {
        // If a partition was revoked and assigned again just before `hold_back` paused it, the
        // pause applies to the new assignment and must be undone.
        let _gone = self.consumer.resume(self.waiting.keys());
    }
}
