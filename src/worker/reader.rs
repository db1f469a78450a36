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

use super::assignment::{AssignedPartition, Hold, Phase, PollLock, RecordSlice};
use super::engine::Engine;
use super::letter::not_before;
use super::read_ahead;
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
    /// Records of the retry topic whose time has not come, and those that the lane has put back.
    /// Their partitions are paused in the consumer, so that no later record overtakes them.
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
    ///
    /// `room` is how many more records the lane has room for, which a poll may usually exceed.
    pub(super) async fn next(&mut self, room: usize) -> Option<RecordSlice> {
        let engine = self.engine.clone();
        while !engine.control.is_stopping() {
            let (resumed, room_changed) = (engine.control.changed(), engine.read_ahead.changed());
            if let Some(slice) = self.take_due() {
                return Some(slice);
            }
            let fronts = self.waiting.values().filter_map(VecDeque::front);
            let next_due = fronts.filter(|it| !it.1.partition().is_paused()).map(|it| it.0).min();
            if engine.read_ahead.is_full() {
                // The consumer would drop other partitions' data to fetch for a reader that waits.
                self.events = self.assignment.queue.events();
            }
            let poll = |cx: &mut Context<'_>| match engine.read_ahead.is_full() {
                true => Poll::Pending,
                false => {
                    self.events.set_max_records(poll_limit(&engine, room));
                    self.assignment.poll_take(&mut self.events, cx)
                }
            };
            let taken = tokio::select! {
                biased;
                taken = poll_fn(poll) => taken?,
                changed = self.updates.changed() => {
                    self.assignment = changed.ok().map(|()| self.updates.borrow_and_update().clone())?;
                    self.events = self.assignment.queue.events();
                    continue;
                }
                () = async { tokio::time::sleep_until(next_due.unwrap_or_else(Instant::now)).await },
                    if next_due.is_some() => continue,
                () = resumed, if !self.waiting.is_empty() => continue,
                () = room_changed => continue,
                () = engine.control.stopping() => break,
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

    pub(super) fn is_paused(&self) -> bool {
        self.assignment.assignments.values().all(|assigned| assigned.is_paused())
    }

    pub(super) fn must_copy(&self) -> bool {
        read_ahead::must_copy(&self.consumer)
    }

    /// Makes these the next records of their partition. They come again once it is not paused.
    pub(super) fn put_back(&mut self, mut slice: RecordSlice) {
        self.waiting_of(&mut slice).push_front((Instant::now(), slice));
    }

    fn waiting_of(&mut self, slice: &mut RecordSlice) -> &mut VecDeque<(Instant, RecordSlice)> {
        slice.partition().set_hold(&self.consumer, Hold::RecordsWaiting, true);
        slice.records.detach();
        self.waiting.entry(slice.records.topic_partition().clone()).or_default()
    }

    /// Holds records of the retry topic until they are due. Only their partition is paused, so the
    /// lane's other partitions go on.
    fn hold_back(&mut self, mut slice: RecordSlice) {
        let (now, now_millis) = (Instant::now(), self.engine.now_millis());
        // A header from a wrong clock must not stop the partition for years.
        let longest = self.engine.options.on_failure.max_delay;
        let queue = self.waiting_of(&mut slice);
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
        self.waiting.retain(|_, queue| {
            queue.retain(|(_, slice)| slice.phase() == Phase::Active);
            let is_due = |(time, slice): &(Instant, RecordSlice)| {
                *time <= Instant::now() && !slice.partition().is_paused()
            };
            if due.is_none() && queue.front().is_some_and(is_due) {
                due = queue.pop_front().map(|(_, slice)| slice);
                if let Some(last) = due.as_ref().filter(|_| queue.is_empty()) {
                    last.partition().set_hold(&self.consumer, Hold::RecordsWaiting, false);
                }
            }
            !queue.is_empty()
        });
        due
    }
}

/// The most records in the next poll, besides `max.poll.records`.
fn poll_limit(engine: &Engine, room: usize) -> usize {
    let mut limit = if engine.held_by_stuck_lanes.is_full() { room } else { usize::MAX };
    // At-most-once commits whatever is polled, so the handler must be able to take it soon.
    if engine.consumer_config.at_most_once {
        limit = limit.min(engine.control.limiter.one_second().0);
    }
    limit
}
