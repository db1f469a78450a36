//! All that the consumer knows about one assigned partition.

use tokio::time::Instant;
use uuid::Uuid;

use super::buffer::{Buffer, Segment};
use super::commits::Ledger;
use super::locator::{Locator, Move, Need};
use super::log_watch::{LastRead, LogWatch};
use super::{Origin, Place, QueueId, Tenure, Unreadable};
use crate::cluster::{Backoff, LogId, Metadata};
use crate::config::ConsumerSettings;
use crate::consumer::group::Ownership;
use crate::consumer::{PartitionStatus, Position, Reset, ResetReason, Watermarks};
use crate::error::{Error, ErrorKind};
use crate::topic::TopicPartition;

/// Tags work in flight. Its result counts only if the partition still has the same version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version(Tenure, u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The application may still choose where to start.
    Offered,
    Active,
    Revoking,
}

/// Where a partition's data is.
#[derive(Default)]
pub(crate) struct Route {
    pub(crate) topic_id: Option<Uuid>,
    pub(crate) leader: Option<i32>,
    pub(crate) leader_epoch: Option<i32>,
    /// The replica that the leader sent us to, and when to ask the leader again.
    pub(crate) follower: Option<(i32, Instant)>,
    /// After a follower has failed, the leader is not asked for another until this time.
    pub(crate) leader_only_until: Option<Instant>,
}

impl Route {
    pub(crate) fn broker(&self) -> Option<i32> {
        self.follower.map(|(follower, _)| follower).or(self.leader)
    }
}

/// A run of failures.
pub(super) struct Trouble {
    pub(super) since: Instant,
    pub(super) retry_at: Instant,
    pub(super) backoff: Backoff,
}

/// Why a partition waits for the application.
pub(super) struct Stop {
    pub(super) error: Error,
    pub(super) reported_at: Instant,
    /// Set when an unreadable batch is the cause.
    pub(super) resume_at: Option<i64>,
}

pub(crate) struct Partition {
    pub(crate) name: TopicPartition,
    pub(super) tenure: Tenure,
    changes: u64,
    /// `None` under manual assignment.
    pub(super) ownership: Option<Ownership>,
    pub(super) stage: Stage,
    pub(crate) paused: bool,

    pub(super) log: LogWatch,
    pub(crate) route: Route,
    /// Owns the fetch position, which runs ahead of `position` by what is in `buffer`.
    pub(super) locator: Locator,
    pub(super) lookup_pending: Option<Version>,
    pub(super) trouble: Option<Trouble>,
    pub(super) stop: Option<Stop>,
    pub(crate) watermarks: Option<Watermarks>,
    /// Whether a fetch has been answered since the position last jumped.
    pub(crate) heard: bool,
    /// When it last got data, or otherwise changed in a way that suggests it will soon want more.
    pub(crate) stirred_at: Instant,
    /// The number of the response that last had data for it.
    pub(crate) served: u64,
    pub(crate) largest_batch: usize,
    /// Nothing more is fetched until the reader has emptied the buffer, and asked for more.
    pub(crate) waits_for_reader: bool,

    pub(crate) buffer: Buffer,
    /// How far delivery has come. Call `settle` first, since a stream may hold a loan.
    pub(super) position: Option<Place>,
    /// Where the position last jumped to.
    start: i64,
    pub(super) ledger: Ledger,

    pub(crate) queue: QueueId,
    /// Whether it is in its queue's list of partitions with something to say.
    pub(super) listed: bool,
    pub(super) error: Option<Error>,
    pub(super) reset: Option<Reset>,
    reports_end: bool,
    pub(super) reported_end: Option<i64>,
}

impl Partition {
    pub(super) fn new(name: TopicPartition, tenure: Tenure, settings: &ConsumerSettings) -> Self {
        Self {
            locator: Locator::new(settings.reset_for(name.topic())),
            name,
            tenure,
            changes: 0,
            ownership: None,
            stage: Stage::Active,
            paused: false,
            log: LogWatch::default(),
            route: Route::default(),
            lookup_pending: None,
            trouble: None,
            stop: None,
            watermarks: None,
            heard: false,
            stirred_at: Instant::now(),
            served: 0,
            largest_batch: 0,
            waits_for_reader: false,
            buffer: Buffer::default(),
            position: None,
            start: 0,
            ledger: Ledger::default(),
            queue: QueueId::MAIN,
            listed: false,
            error: None,
            reset: None,
            reports_end: settings.end_of_partition_events,
            reported_end: None,
        }
    }

    pub(crate) fn version(&self) -> Version {
        Version(self.tenure, self.changes)
    }

    pub(super) fn origin(&self) -> Origin {
        Origin { tenure: self.tenure, log: self.log.current() }
    }

    /// What the application last knew of the partition, unless reading never began.
    pub(super) fn last_read(&self) -> Option<LastRead> {
        let position = self.position.map(|place| place.offset);
        let read = || LastRead { log: self.log.current(), position };
        self.log.untold().or_else(|| self.locator.has_started().then(read))
    }

    pub(crate) fn need(&self) -> Need {
        match self.stage {
            Stage::Revoking => Need::Nothing,
            Stage::Offered | Stage::Active => self.locator.need(self.route.leader_epoch),
        }
    }

    pub(crate) fn retry_at(&self) -> Option<Instant> {
        self.trouble.as_ref().map(|trouble| trouble.retry_at)
    }

    pub(super) fn has_output(&self) -> bool {
        self.stage == Stage::Active
            && !self.paused
            && (!self.buffer.is_empty()
                || self.error.is_some()
                || self.reset.is_some()
                || self.waits_for_reader
                || self.unreported_end().is_some())
    }

    pub(super) fn unreported_end(&self) -> Option<i64> {
        let offset = self.position?.offset;
        (self.reports_end
            && self.heard
            && self.buffer.is_empty()
            && offset >= self.watermarks?.end
            && self.reported_end != Some(offset))
        .then_some(offset)
    }

    /// Brings the position up to date, and says whether a stream had moved it.
    pub(crate) fn settle(&mut self) -> bool {
        let claimed = self.buffer.recall();
        self.position = self.buffer.catch_up().or(self.position);
        claimed > 0
    }

    /// Frees the expanded records. The next reader expands them again.
    pub(crate) fn close_open(&mut self) {
        self.settle();
        if let (Some(_), Some(position)) = (self.buffer.open.take(), self.position) {
            self.ledger.point.forget_from(position.offset);
        }
    }

    /// Drops all that was fetched and not delivered, and all work in flight.
    pub(crate) fn discard(&mut self) {
        self.close_open();
        self.changes += 1;
        self.heard = false;
        self.waits_for_reader = false;
        if let (false, Some(position)) = (self.buffer.is_empty(), self.position) {
            self.locator.fall_back(position);
        }
        self.buffer = Buffer::default();
    }

    /// Takes the data of a fetch that was made at the current version and leader epoch.
    pub(crate) fn receive(&mut self, segments: Vec<Segment>) {
        self.trouble = None;
        self.heard = true;
        self.locator.note_fetched();
        for segment in segments {
            self.locator.advance(segment.next, self.route.leader_epoch);
            self.position = self.buffer.push(segment).or(self.position);
        }
    }

    pub(crate) fn seek(&mut self, position: Position) {
        self.discard();
        (self.position, self.stop, self.error, self.reset) = (None, None, None, None);
        (self.trouble, self.reported_end) = (None, None);
        self.stirred_at = Instant::now();
        if position != Position::Committed {
            self.log.note_told();
        }
        let step = self.locator.seek(position);
        self.follow(step);
    }

    /// The leader says that the fetch position is outside its log.
    pub(crate) fn out_of_range(&mut self) {
        if self.buffer.is_empty() {
            self.discard();
            let step = self.locator.on_out_of_range();
            self.follow(step);
        } else {
            // What is buffered was in the log, and may be the last copy.
            self.waits_for_reader = true;
        }
    }

    /// A fetch has met something unreadable. What lies before it is delivered first.
    pub(crate) fn jam(&mut self, unreadable: Unreadable) {
        if self.buffer.is_empty() {
            self.stop_at(unreadable);
        } else {
            self.waits_for_reader = true;
        }
    }

    pub(super) fn stop_at(&mut self, Unreadable { error, resume_at }: Unreadable) {
        let step = self.locator.stop(error);
        self.follow(step);
        if let Some(stop) = &mut self.stop {
            stop.resume_at = Some(resume_at);
        }
    }

    pub(super) fn follow(&mut self, step: Move) {
        match step {
            Move::Pending => {}
            Move::To(place, reason) => {
                self.changes += 1;
                self.heard = false;
                self.start = place.offset;
                self.ledger.restart_at(place.offset);
                let from = self.position.replace(place).map(|place| place.offset);
                let from = self.log.untold().map_or(from, |last| last.position);
                if let Some(reason) = reason {
                    self.report_reset(reason, from, place.offset);
                }
            }
            Move::Stop(error) => {
                self.discard();
                // After a change of log, the position that is missing is the one in the old log.
                let last = self.log.untold().and_then(|last| last.position);
                let last = last.filter(|_| error.kind() == ErrorKind::NoOffset);
                let error = last.into_iter().fold(error, Error::at_offset).in_partition(&self.name);
                self.error = Some(error.clone());
                self.stop = Some(Stop { error, reported_at: Instant::now(), resume_at: None });
            }
        }
    }

    fn report_reset(&mut self, reason: ResetReason, from: Option<i64>, to: i64) {
        let partition = self.name.clone();
        if reason != ResetReason::NoCommit {
            tracing::warn!(%partition, ?reason, from, to, "the position was reset");
        } else if self.locator.skips_old_records() && to > 0 {
            tracing::warn!(%partition, to, "no commit: auto.offset.reset=latest skips older records");
        } else {
            tracing::debug!(%partition, to, "no commit: starting by the reset policy");
        }
        self.reset = Some(Reset { partition, reason, from, to });
    }

    pub(super) fn reroute(&mut self, metadata: &Metadata) {
        let log = LogId::of(metadata, self.name.topic());
        match self.log.change_to(log) {
            Some(reason) => self.start_over_in(log, reason),
            None => self.log.learn(log),
        }
        let known = metadata.partition(&self.name);
        let leader = known.and_then(|known| known.leader);
        let leader_epoch = known.and_then(|known| known.leader_epoch);
        if (leader, leader_epoch) != (self.route.leader, self.route.leader_epoch) {
            self.route = Route { leader, leader_epoch, ..Route::default() };
            self.stirred_at = Instant::now();
            self.trouble = None;
        }
        self.route.topic_id = self.log.current().topic_id();
    }

    /// Forgets all that was known of the log that the partition's name used to mean.
    fn start_over_in(&mut self, log: LogId, reason: ResetReason) {
        self.discard();
        self.log = LogWatch::new(log, self.last_read().filter(|_| !self.locator.is_seeking()));
        (self.route, self.ledger) = (Route::default(), Ledger::default());
        (self.position, self.stop, self.error, self.reset) = (None, None, None, None);
        (self.watermarks, self.reported_end, self.trouble) = (None, None, None);
        let step = self.locator.on_new_log(reason);
        self.follow(step);
    }

    pub(crate) fn status(&mut self, done: Option<i64>) -> PartitionStatus {
        self.settle();
        PartitionStatus {
            partition: self.name.clone(),
            start: self.position.map(|_| self.start),
            position: self.position.map(|place| place.offset),
            fetched: self.buffer.end().or(self.position).map(|place| place.offset),
            done,
            committed: self.ledger.committed(),
            watermarks: self.watermarks,
            broker: self.route.broker(),
            buffered_bytes: self.buffer.bytes(),
            paused: self.paused,
        }
    }
}
