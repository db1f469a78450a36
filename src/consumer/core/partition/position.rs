//! Finds the offset to fetch a partition from, and notices when it stops being valid.
//!
//! A position is reset only on proof: a reply that there is no commit, the leader's answer that the
//! offset is out of range, a log that diverged, or a new topic id or cluster id. Failed lookups never
//! come here. A leader that is older than the position proves nothing until a newer one has been
//! looked for.

use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::OffsetQuery::{self, Earliest, Latest};
use crate::config::ResetPolicy;
use crate::consumer::offset::OffsetAndEpoch;
use crate::consumer::position::Position;
use crate::consumer::reset::ResetReason;
use crate::error::{Error, ErrorKind};

/// Where one partition is fetched from next, or the lookup that must come first. It runs ahead of
/// the position of delivery by what is buffered.
pub(super) struct FetchPosition {
    phase: Phase,
    policy: ResetPolicy,
    /// Where reading first started. A rewind with no commit comes back here, since asking the
    /// `latest` policy again would skip the records to be repeated.
    first_start: Option<OffsetAndEpoch>,
    /// A fetch has succeeded, which shows that the position was in the log that the metadata named.
    has_fetched: bool,
    /// A leader epoch that the position has and the metadata lacks, and until when to look for it.
    missing_epoch: Option<(i32, Instant)>,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    AwaitingCommittedOffset,
    AwaitingOffset(Query, Option<ResetReason>),
    /// `validated` is the leader epoch under which `at` is known to be in the log.
    At {
        at: OffsetAndEpoch,
        validated: Option<i32>,
    },
    Stopped,
}

#[derive(Debug, Clone, Copy)]
enum Query {
    Beginning { at_least: i64 },
    End { minus: i64 },
    Time(i64),
}

/// The request that a partition is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    CommittedOffset,
    Offset(OffsetQuery),
    /// Where this leader epoch ends in the leader's log.
    EpochEnd(i32),
    Records(i64),
    Nothing,
}

/// What a change of the fetch position means for delivery.
#[derive(Debug)]
#[must_use]
pub(super) enum Transition {
    /// Another request must come first.
    Pending,
    To(OffsetAndEpoch, Option<ResetReason>),
    Stop(Error),
}

impl FetchPosition {
    pub(super) fn new(policy: ResetPolicy) -> Self {
        Self {
            phase: Phase::AwaitingCommittedOffset,
            policy,
            first_start: None,
            has_fetched: false,
            missing_epoch: None,
        }
    }

    pub(super) fn need(&self, leader_epoch: Option<i32>) -> Need {
        match self.phase {
            Phase::AwaitingCommittedOffset => Need::CommittedOffset,
            Phase::AwaitingOffset(Query::Beginning { .. }, _) => Need::Offset(Earliest),
            Phase::AwaitingOffset(Query::End { .. }, _) => Need::Offset(Latest),
            Phase::AwaitingOffset(Query::Time(time), _) => Need::Offset(OffsetQuery::Time(time)),
            Phase::At { at: OffsetAndEpoch { epoch: Some(read), .. }, validated }
                if leader_epoch.is_some_and(|now| now != read && Some(now) != validated) =>
            {
                Need::EpochEnd(read)
            }
            Phase::At { at, .. } => Need::Records(at.offset),
            Phase::Stopped => Need::Nothing,
        }
    }

    /// Whether the leader may be a former one that lacks the records before the position, as when a
    /// commit was made under a later epoch than the metadata knows. The suspicion lasts for `patience`
    /// from the first call, since a commit may also carry an epoch that will never come.
    pub(super) fn suspect_stale_leader(
        &mut self,
        leader_epoch: Option<i32>,
        patience: Duration,
        now: Instant,
    ) -> bool {
        if let Some(epoch) = self.epoch_after(leader_epoch) {
            self.missing_epoch.take_if(|(missing, _)| *missing != epoch);
            self.missing_epoch.get_or_insert((epoch, now + patience));
        }
        self.wants_newer_metadata(leader_epoch, now)
    }

    pub(super) fn wants_newer_metadata(&self, leader_epoch: Option<i32>, now: Instant) -> bool {
        self.missing_epoch.is_some_and(|(missing, until)| {
            now < until && self.epoch_after(leader_epoch) == Some(missing)
        })
    }

    pub(super) fn is_beyond(&self, offset: i64) -> bool {
        matches!(self.phase, Phase::At { at, .. } if at.offset > offset)
    }

    fn epoch_after(&self, leader_epoch: Option<i32>) -> Option<i32> {
        let Phase::At { at, .. } = self.phase else { return None };
        at.epoch.filter(|&read| leader_epoch.is_some_and(|known| known < read))
    }

    pub(super) fn skips_old_records(&self) -> bool {
        self.policy == ResetPolicy::Latest
    }

    pub(super) fn seek(&mut self, position: Position) -> Transition {
        let query = match position {
            Position::Committed => {
                self.phase = Phase::AwaitingCommittedOffset;
                return Transition::Pending;
            }
            Position::Offset(offset) => {
                return self.start_at(OffsetAndEpoch { offset, epoch: None }, None);
            }
            Position::Beginning => Query::Beginning { at_least: 0 },
            Position::End => Query::End { minus: 0 },
            Position::BeforeEnd(count) => {
                Query::End { minus: count.try_into().unwrap_or(i64::MAX) }
            }
            Position::Time(time) => Query::Time(time),
        };
        self.look_up(query, None)
    }

    /// `change` is why the commit was looked up, if the log is not the one that was last read.
    pub(super) fn on_committed_offset(
        &mut self,
        commit: Option<OffsetAndEpoch>,
        change: Option<ResetReason>,
    ) -> Transition {
        match commit.or(self.first_start) {
            Some(at) => self.start_at(at, change),
            None => self.reset(change.unwrap_or(ResetReason::NoCommit)),
        }
    }

    /// Takes the answer to [`Need::Offset`]. A time past the last record has none.
    pub(super) fn on_offset(&mut self, offset: Option<i64>) -> Transition {
        let Phase::AwaitingOffset(query, reason) = self.phase else { return Transition::Pending };
        let offset = match (query, offset) {
            (Query::Time(_), None) => return self.look_up(Query::End { minus: 0 }, reason),
            (_, None) => return Transition::Pending,
            (Query::End { minus: minus @ 1.. }, Some(end)) => {
                return self.look_up(Query::Beginning { at_least: end - minus }, reason);
            }
            (Query::Beginning { at_least }, Some(start)) => start.max(at_least),
            (_, Some(offset)) => offset,
        };
        self.start_at(OffsetAndEpoch { offset, epoch: None }, reason)
    }

    /// Takes the answer to [`Need::EpochEnd`], and returns where the logs part if that is before
    /// the fetch position. An undefined answer proves nothing.
    pub(super) fn divergence(
        &mut self,
        end: Option<OffsetAndEpoch>,
        leader: Option<i32>,
    ) -> Option<OffsetAndEpoch> {
        let Phase::At { at, validated } = &mut self.phase else { return None };
        let divergence = end.filter(|end| end.offset < at.offset);
        if divergence.is_none() {
            *validated = leader;
        }
        divergence
    }

    pub(super) fn on_truncation(&mut self, divergence: OffsetAndEpoch) -> Transition {
        match self.policy {
            ResetPolicy::Error => self.stop_for(ResetReason::Truncated, Some(divergence.offset)),
            _ => self.start_at(divergence, Some(ResetReason::Truncated)),
        }
    }

    pub(super) fn on_out_of_range(&mut self) -> Transition {
        self.reset(ResetReason::OutOfRange)
    }

    /// Whether it has ever had a position in this log.
    pub(super) fn has_started(&self) -> bool {
        self.first_start.is_some()
    }

    /// Whether a seek of the application's waits for an answer from the leader.
    pub(super) fn is_seeking(&self) -> bool {
        matches!(self.phase, Phase::AwaitingOffset(_, None))
    }

    /// The partition's name now means another log. A seek that is being looked up applies to that.
    pub(super) fn on_new_log(&mut self, reason: ResetReason) -> Transition {
        self.first_start = None;
        let had_fetched = std::mem::take(&mut self.has_fetched);
        match reason {
            _ if self.is_seeking() => Transition::Pending,
            // Deleting a topic deletes its commits, though a lagging coordinator may still have them.
            // Before any fetch, it may just be the metadata that was behind the commit.
            ResetReason::TopicRecreated if had_fetched => self.reset(reason),
            _ => self.seek(Position::Committed),
        }
    }

    pub(super) fn note_fetched(&mut self) {
        self.has_fetched = true;
    }

    /// A fetch made under `leader_epoch` has brought everything before `at`.
    pub(super) fn advance(&mut self, at: OffsetAndEpoch, leader_epoch: Option<i32>) {
        self.phase = Phase::At { at, validated: leader_epoch };
    }

    /// Fetched data was thrown away, so fetching goes back to where delivery is.
    pub(super) fn rewind(&mut self, at: OffsetAndEpoch) {
        if matches!(self.phase, Phase::At { .. }) {
            self.phase = Phase::At { at, validated: None };
        }
    }

    pub(super) fn stop(&mut self) {
        self.phase = Phase::Stopped;
    }

    fn reset(&mut self, reason: ResetReason) -> Transition {
        match self.policy {
            ResetPolicy::Error => self.stop_for(reason, None),
            // All of a new topic was written after reading began, so even `latest` wants all of it.
            ResetPolicy::Latest if reason != ResetReason::TopicRecreated => {
                self.look_up(Query::End { minus: 0 }, Some(reason))
            }
            ResetPolicy::Earliest | ResetPolicy::Latest => {
                self.look_up(Query::Beginning { at_least: 0 }, Some(reason))
            }
        }
    }

    fn stop_for(&mut self, reason: ResetReason, offset: Option<i64>) -> Transition {
        let (kind, text) = match reason {
            ResetReason::NoCommit => (ErrorKind::NoOffset, "there is no committed offset"),
            ResetReason::OutOfRange => {
                (ErrorKind::OffsetOutOfRange, "the position is outside the log")
            }
            ResetReason::Truncated => {
                (ErrorKind::LogTruncated, "the log was truncated here, below records already read")
            }
            ResetReason::TopicRecreated => {
                (ErrorKind::LogTruncated, "the topic was deleted and recreated")
            }
            ResetReason::ClusterChanged => (
                ErrorKind::NoOffset,
                "the client has switched to another cluster, which has no commit",
            ),
        };
        let error = Error::new(kind, text).advise("seek, or set auto.offset.reset");
        let current = match self.phase {
            Phase::At { at, .. } => Some(at.offset),
            _ => None,
        };
        self.stop();
        Transition::Stop(offset.or(current).into_iter().fold(error, Error::at_offset))
    }

    fn look_up(&mut self, query: Query, reason: Option<ResetReason>) -> Transition {
        self.phase = Phase::AwaitingOffset(query, reason);
        Transition::Pending
    }

    fn start_at(&mut self, at: OffsetAndEpoch, reason: Option<ResetReason>) -> Transition {
        self.phase = Phase::At { at, validated: None };
        self.first_start.get_or_insert(at);
        self.missing_epoch = None;
        Transition::To(at, reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading_at(offset: i64, epoch: i32) -> FetchPosition {
        let mut position = FetchPosition::new(ResetPolicy::Earliest);
        position.advance(OffsetAndEpoch { offset, epoch: Some(epoch) }, Some(epoch));
        position
    }

    #[test]
    fn only_a_new_leader_epoch_calls_for_validation() {
        let mut position = reading_at(10, 3);
        assert_eq!(position.need(Some(3)), Need::Records(10));
        assert_eq!(position.need(None), Need::Records(10));
        assert_eq!(position.need(Some(4)), Need::EpochEnd(3));
        assert_eq!(
            position.divergence(Some(OffsetAndEpoch { offset: 10, epoch: Some(3) }), Some(4)),
            None
        );
        assert_eq!(position.need(Some(4)), Need::Records(10));
        assert_eq!(position.need(Some(5)), Need::EpochEnd(3));
    }

    #[test]
    fn an_undefined_epoch_end_proves_no_loss() {
        let mut position = reading_at(10, 3);
        assert_eq!(position.divergence(None, Some(4)), None);
        assert_eq!(position.need(Some(4)), Need::Records(10));
    }

    #[test]
    fn a_rewind_with_no_commit_does_not_skip_to_a_later_end() {
        let mut position = FetchPosition::new(ResetPolicy::Latest);
        assert!(matches!(position.on_committed_offset(None, None), Transition::Pending));
        assert!(matches!(
            position.on_offset(Some(7)),
            Transition::To(_, Some(ResetReason::NoCommit))
        ));
        position.advance(OffsetAndEpoch { offset: 50, epoch: None }, None);
        assert!(matches!(position.seek(Position::Committed), Transition::Pending));
        assert!(matches!(
            position.on_committed_offset(None, None),
            Transition::To(OffsetAndEpoch { offset: 7, .. }, None)
        ));
    }

    #[test]
    fn a_commit_that_was_found_under_old_metadata_is_looked_up_again() {
        for (has_fetched, expected) in
            [(false, Need::CommittedOffset), (true, Need::Offset(Earliest))]
        {
            let mut position = FetchPosition::new(ResetPolicy::Earliest);
            let _ = position
                .on_committed_offset(Some(OffsetAndEpoch { offset: 24, epoch: None }), None);
            if has_fetched {
                position.note_fetched();
            }
            let _ = position.on_new_log(ResetReason::TopicRecreated);
            assert_eq!(position.need(None), expected);
        }
    }

    #[test]
    fn counting_back_from_the_end_stops_at_the_beginning() {
        for (count, expected) in [(3, 17), (15, 10), (u64::MAX, 10)] {
            let mut position = FetchPosition::new(ResetPolicy::Error);
            let _ = position.seek(Position::BeforeEnd(count));
            assert_eq!(position.need(None), Need::Offset(Latest));
            let _ = position.on_offset(Some(20));
            assert_eq!(position.need(None), Need::Offset(Earliest));
            let _ = position.on_offset(Some(10));
            assert_eq!(position.need(None), Need::Records(expected));
        }
    }
}
