//! Finds the offset to fetch a partition from, and notices when it stops being valid.
//!
//! A position is reset only on proof: a reply that there is no commit, the leader's word that the
//! offset is out of range, a log that diverged, or a new topic id or cluster id. Failed lookups never
//! come here. A leader that is older than the position proves nothing until a newer one has been
//! looked for.

use std::time::Duration;

use tokio::time::Instant;

use super::Place;
use crate::cluster::OffsetQuery::{self, Earliest, Latest};
use crate::config::ResetPolicy;
use crate::consumer::{Position, ResetReason};
use crate::error::{Error, ErrorKind};

pub(crate) struct Locator {
    phase: Phase,
    policy: ResetPolicy,
    /// Where reading first started. A rewind with no commit comes back here, since asking the
    /// `latest` policy again would skip the records to be repeated.
    origin: Option<Place>,
    /// A fetch has succeeded, which shows that the position was in the log that the metadata named.
    has_fetched: bool,
    /// A leader epoch that the position has and the metadata lacks, and until when to look for it.
    missing_epoch: Option<(i32, Instant)>,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    AwaitingCommit,
    AwaitingOffset(Query, Option<ResetReason>),
    /// `checked` is the leader epoch under which `place` is known to be in the log.
    At {
        place: Place,
        checked: Option<i32>,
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
    Commit,
    Offset(OffsetQuery),
    /// Where this leader epoch ends in the leader's log.
    EpochEnd(i32),
    Records(i64),
    Nothing,
}

/// What an answer means for delivery.
#[derive(Debug)]
#[must_use]
pub(crate) enum Move {
    /// Another request must come first.
    Pending,
    To(Place, Option<ResetReason>),
    Stop(Error),
}

impl Locator {
    pub(crate) fn new(policy: ResetPolicy) -> Self {
        Self {
            phase: Phase::AwaitingCommit,
            policy,
            origin: None,
            has_fetched: false,
            missing_epoch: None,
        }
    }

    pub(crate) fn need(&self, leader_epoch: Option<i32>) -> Need {
        match self.phase {
            Phase::AwaitingCommit => Need::Commit,
            Phase::AwaitingOffset(Query::Beginning { .. }, _) => Need::Offset(Earliest),
            Phase::AwaitingOffset(Query::End { .. }, _) => Need::Offset(Latest),
            Phase::AwaitingOffset(Query::Time(time), _) => Need::Offset(OffsetQuery::Time(time)),
            Phase::At { place: Place { epoch: Some(read), .. }, checked }
                if leader_epoch.is_some_and(|now| now != read && Some(now) != checked) =>
            {
                Need::EpochEnd(read)
            }
            Phase::At { place, .. } => Need::Records(place.offset),
            Phase::Stopped => Need::Nothing,
        }
    }

    /// Whether the leader may be a former one that lacks the records before the position, as when a
    /// commit was made under a later epoch than the metadata knows. The doubt lasts for `patience`
    /// from the first call, since a commit may also carry an epoch that will never come.
    pub(crate) fn doubt_leader(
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

    pub(crate) fn wants_newer_metadata(&self, leader_epoch: Option<i32>, now: Instant) -> bool {
        self.missing_epoch.is_some_and(|(missing, until)| {
            now < until && self.epoch_after(leader_epoch) == Some(missing)
        })
    }

    pub(crate) fn is_beyond(&self, offset: i64) -> bool {
        matches!(self.phase, Phase::At { place, .. } if place.offset > offset)
    }

    fn epoch_after(&self, leader_epoch: Option<i32>) -> Option<i32> {
        let Phase::At { place, .. } = self.phase else { return None };
        place.epoch.filter(|&read| leader_epoch.is_some_and(|known| known < read))
    }

    pub(crate) fn skips_old_records(&self) -> bool {
        self.policy == ResetPolicy::Latest
    }

    pub(crate) fn seek(&mut self, position: Position) -> Move {
        let query = match position {
            Position::Committed => {
                self.phase = Phase::AwaitingCommit;
                return Move::Pending;
            }
            Position::Offset(offset) => return self.arrive(Place { offset, epoch: None }, None),
            Position::Beginning => Query::Beginning { at_least: 0 },
            Position::End => Query::End { minus: 0 },
            Position::BeforeEnd(count) => {
                Query::End { minus: count.try_into().unwrap_or(i64::MAX) }
            }
            Position::Time(time) => Query::Time(time),
        };
        self.ask(query, None)
    }

    /// `change` is why the commit was looked up, if the log is not the one that was last read.
    pub(crate) fn on_commit(&mut self, commit: Option<Place>, change: Option<ResetReason>) -> Move {
        match commit.or(self.origin) {
            Some(place) => self.arrive(place, change),
            None => self.reset(change.unwrap_or(ResetReason::NoCommit)),
        }
    }

    /// Takes the answer to [`Need::Offset`]. A time past the last record has none.
    pub(crate) fn on_offset(&mut self, offset: Option<i64>) -> Move {
        let Phase::AwaitingOffset(query, reason) = self.phase else { return Move::Pending };
        let offset = match (query, offset) {
            (Query::Time(_), None) => return self.ask(Query::End { minus: 0 }, reason),
            (_, None) => return Move::Pending,
            (Query::End { minus: minus @ 1.. }, Some(end)) => {
                return self.ask(Query::Beginning { at_least: end - minus }, reason);
            }
            (Query::Beginning { at_least }, Some(start)) => start.max(at_least),
            (_, Some(offset)) => offset,
        };
        self.arrive(Place { offset, epoch: None }, reason)
    }

    /// Takes the answer to [`Need::EpochEnd`], and returns where the logs part if that is before
    /// the fetch position. An undefined answer proves nothing.
    pub(crate) fn divergence(&mut self, end: Option<Place>, leader: Option<i32>) -> Option<Place> {
        let Phase::At { place, checked } = &mut self.phase else { return None };
        let divergence = end.filter(|end| end.offset < place.offset);
        if divergence.is_none() {
            *checked = leader;
        }
        divergence
    }

    pub(crate) fn on_truncation(&mut self, divergence: Place) -> Move {
        match self.policy {
            ResetPolicy::Error => self.refuse(ResetReason::Truncated, Some(divergence.offset)),
            _ => self.arrive(divergence, Some(ResetReason::Truncated)),
        }
    }

    pub(crate) fn on_out_of_range(&mut self) -> Move {
        self.reset(ResetReason::OutOfRange)
    }

    /// Whether it has ever had a position in this log.
    pub(crate) fn has_started(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether a seek of the application's waits for an answer from the leader.
    pub(crate) fn is_seeking(&self) -> bool {
        matches!(self.phase, Phase::AwaitingOffset(_, None))
    }

    /// The partition's name now means another log. A seek that is being looked up applies to that.
    pub(crate) fn on_new_log(&mut self, reason: ResetReason) -> Move {
        self.origin = None;
        let had_fetched = std::mem::take(&mut self.has_fetched);
        match reason {
            _ if self.is_seeking() => Move::Pending,
            // Deleting a topic deletes its commits, though a lagging coordinator may still have them.
            // Before any fetch, it may just be the metadata that was behind the commit.
            ResetReason::TopicRecreated if had_fetched => self.reset(reason),
            _ => self.seek(Position::Committed),
        }
    }

    pub(crate) fn note_fetched(&mut self) {
        self.has_fetched = true;
    }

    /// A fetch made under `leader_epoch` has brought everything before `place`.
    pub(crate) fn advance(&mut self, place: Place, leader_epoch: Option<i32>) {
        self.phase = Phase::At { place, checked: leader_epoch };
    }

    /// Fetched data was thrown away, so fetching goes back to where delivery is.
    pub(crate) fn fall_back(&mut self, place: Place) {
        if matches!(self.phase, Phase::At { .. }) {
            self.phase = Phase::At { place, checked: None };
        }
    }

    pub(crate) fn stop(&mut self, error: Error) -> Move {
        self.phase = Phase::Stopped;
        Move::Stop(error)
    }

    fn reset(&mut self, reason: ResetReason) -> Move {
        match self.policy {
            ResetPolicy::Error => self.refuse(reason, None),
            // All of a new topic was written after reading began, so even `latest` wants all of it.
            ResetPolicy::Latest if reason != ResetReason::TopicRecreated => {
                self.ask(Query::End { minus: 0 }, Some(reason))
            }
            ResetPolicy::Earliest | ResetPolicy::Latest => {
                self.ask(Query::Beginning { at_least: 0 }, Some(reason))
            }
        }
    }

    fn refuse(&mut self, reason: ResetReason, offset: Option<i64>) -> Move {
        let (kind, text) = match reason {
            ResetReason::NoCommit => (ErrorKind::NoOffset, "there is no committed offset"),
            ResetReason::OutOfRange => {
                (ErrorKind::OffsetOutOfRange, "the position is outside the log")
            }
            ResetReason::Truncated => {
                (ErrorKind::LogTruncated, "the log was cut here, below records already read")
            }
            ResetReason::TopicRecreated => {
                (ErrorKind::LogTruncated, "the topic was deleted and made again")
            }
            ResetReason::ClusterChanged => {
                (ErrorKind::NoOffset, "the client was led to another cluster, which has no commit")
            }
        };
        let error = Error::new(kind, text).advise("seek, or set auto.offset.reset");
        let current = match self.phase {
            Phase::At { place, .. } => Some(place.offset),
            _ => None,
        };
        self.stop(offset.or(current).into_iter().fold(error, Error::at_offset))
    }

    fn ask(&mut self, query: Query, reason: Option<ResetReason>) -> Move {
        self.phase = Phase::AwaitingOffset(query, reason);
        Move::Pending
    }

    fn arrive(&mut self, place: Place, reason: Option<ResetReason>) -> Move {
        self.phase = Phase::At { place, checked: None };
        self.origin.get_or_insert(place);
        self.missing_epoch = None;
        Move::To(place, reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading_at(offset: i64, epoch: i32) -> Locator {
        let mut locator = Locator::new(ResetPolicy::Earliest);
        locator.advance(Place { offset, epoch: Some(epoch) }, Some(epoch));
        locator
    }

    #[test]
    fn only_a_new_leader_epoch_calls_for_validation() {
        let mut locator = reading_at(10, 3);
        assert_eq!(locator.need(Some(3)), Need::Records(10));
        assert_eq!(locator.need(None), Need::Records(10));
        assert_eq!(locator.need(Some(4)), Need::EpochEnd(3));
        assert_eq!(locator.divergence(Some(Place { offset: 10, epoch: Some(3) }), Some(4)), None);
        assert_eq!(locator.need(Some(4)), Need::Records(10));
        assert_eq!(locator.need(Some(5)), Need::EpochEnd(3));
    }

    #[test]
    fn an_undefined_epoch_end_proves_no_loss() {
        let mut locator = reading_at(10, 3);
        assert_eq!(locator.divergence(None, Some(4)), None);
        assert_eq!(locator.need(Some(4)), Need::Records(10));
    }

    #[test]
    fn a_rewind_with_no_commit_does_not_skip_to_a_later_end() {
        let mut locator = Locator::new(ResetPolicy::Latest);
        assert!(matches!(locator.on_commit(None, None), Move::Pending));
        assert!(matches!(locator.on_offset(Some(7)), Move::To(_, Some(ResetReason::NoCommit))));
        locator.advance(Place { offset: 50, epoch: None }, None);
        assert!(matches!(locator.seek(Position::Committed), Move::Pending));
        assert!(matches!(locator.on_commit(None, None), Move::To(Place { offset: 7, .. }, None)));
    }

    #[test]
    fn a_commit_that_was_found_under_old_metadata_is_looked_up_again() {
        for (has_fetched, expected) in [(false, Need::Commit), (true, Need::Offset(Earliest))] {
            let mut locator = Locator::new(ResetPolicy::Earliest);
            let _ = locator.on_commit(Some(Place { offset: 24, epoch: None }), None);
            if has_fetched {
                locator.note_fetched();
            }
            let _ = locator.on_new_log(ResetReason::TopicRecreated);
            assert_eq!(locator.need(None), expected);
        }
    }

    #[test]
    fn counting_back_from_the_end_stops_at_the_beginning() {
        for (count, expected) in [(3, 17), (15, 10), (u64::MAX, 10)] {
            let mut locator = Locator::new(ResetPolicy::Error);
            let _ = locator.seek(Position::BeforeEnd(count));
            assert_eq!(locator.need(None), Need::Offset(Latest));
            let _ = locator.on_offset(Some(20));
            assert_eq!(locator.need(None), Need::Offset(Earliest));
            let _ = locator.on_offset(Some(10));
            assert_eq!(locator.need(None), Need::Records(expected));
        }
    }
}
