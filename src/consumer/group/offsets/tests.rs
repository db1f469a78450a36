use std::time::Duration;

use tokio::sync::oneshot::{self, Receiver};
use tokio::time::Instant;

use super::{CommitQueue, MembershipProblem, PartitionResults};
use crate::cluster::LogId;
use crate::consumer::group::membership::{Identity, MemberStatus};
use crate::consumer::group::owned::OwnedPartitions;
use crate::consumer::group::testing::{MOMENT, backoff, partitions};
use crate::consumer::group::{Commit, Committed};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::topic::TopicPartition;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A member that owns partitions 0 and 1.
struct Harness {
    queue: CommitQueue,
    owned: OwnedPartitions,
    status: MemberStatus,
    now: Instant,
}

fn member(generation: i32) -> MemberStatus {
    MemberStatus::Stable(Identity { member_id: "m".to_owned(), generation })
}

impl Harness {
    fn new() -> Self {
        let mut owned = OwnedPartitions::new(TIMEOUT, MOMENT);
        owned.assign(partitions(&[0, 1]));
        let queue = CommitQueue::new(TIMEOUT, backoff());
        Self { queue, owned, status: member(1), now: Instant::now() }
    }

    fn prepare(&self, offsets: &[(i32, i64)]) -> Vec<Commit> {
        let commits = offsets.iter().map(|&(number, offset)| {
            let partition = TopicPartition::new("t", number);
            let committed = Committed { offset, leader_epoch: None, metadata: String::new() };
            let epoch = self.owned.epoch_of(&partition);
            Commit { partition, committed, log: LogId::default(), epoch }
        });
        commits.collect()
    }

    fn push(&mut self, commits: Vec<Commit>) -> Receiver<Result<()>> {
        let (reply, outcome) = oneshot::channel();
        self.queue.push(commits, reply, &self.owned, self.now);
        outcome
    }

    fn commit(&mut self, offsets: &[(i32, i64)]) -> Receiver<Result<()>> {
        self.push(self.prepare(offsets))
    }

    fn next_request(&mut self) -> Option<Vec<(i32, i64)>> {
        self.now += MOMENT;
        let batch = self.queue.poll(&self.status, false, self.now)?;
        Some(batch.offsets.iter().map(|(at, it)| (at.partition(), it.committed.offset)).collect())
    }

    fn answer(&mut self, codes: &[(i32, ErrorCode)]) -> Option<MembershipProblem> {
        let results: PartitionResults = (codes.iter())
            .map(|&(number, code)| (("t", number).into(), Error::check(code.number())))
            .collect();
        self.queue.handle(Ok(results), &self.status, self.now)
    }
}

fn failure(mut outcome: Receiver<Result<()>>) -> Error {
    outcome.try_recv().expect("the commit has not ended").unwrap_err()
}

#[test]
fn a_retry_is_merged_with_newer_commits_and_never_follows_them() {
    let mut harness = Harness::new();
    let mut old = harness.commit(&[(0, 5), (1, 5)]);
    assert_eq!(harness.next_request().unwrap(), [(0, 5), (1, 5)]);
    let mut new = harness.commit(&[(0, 9)]);
    assert_eq!(harness.next_request(), None);

    let loading = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    harness.answer(&[(0, loading), (1, loading)]);
    assert_eq!(harness.next_request().unwrap(), [(0, 9), (1, 5)]);
    harness.answer(&[(0, ErrorCode::NONE), (1, ErrorCode::NONE)]);
    old.try_recv().unwrap().unwrap();
    new.try_recv().unwrap().unwrap();
    assert_eq!(harness.next_request(), None);
}

#[test]
fn an_offset_from_an_earlier_assignment_epoch_is_refused_after_the_partition_returns() {
    let mut harness = Harness::new();
    let late = harness.prepare(&[(0, 5)]);
    harness.owned.lose();
    harness.owned.assign(partitions(&[0]));
    assert_eq!(failure(harness.push(late)).kind(), ErrorKind::NotAssigned);
    assert_eq!(harness.next_request(), None);
}

#[test]
fn a_commit_that_a_rebalance_overtook_goes_again_afterwards() {
    let mut harness = Harness::new();
    let _outcome = harness.commit(&[(0, 5)]);
    harness.next_request().unwrap();
    harness.status =
        MemberStatus::Rebalancing(Some(Identity { member_id: "m".to_owned(), generation: 1 }));
    assert!(harness.answer(&[(0, ErrorCode::ILLEGAL_GENERATION)]).is_none());
    assert_eq!(harness.next_request(), None);

    harness.status = member(2);
    assert_eq!(harness.next_request().unwrap(), [(0, 5)]);
}

#[test]
fn one_callers_bad_offset_does_not_fail_anothers_commit() {
    let mut harness = Harness::new();
    let (bad, _good) = (harness.commit(&[(0, -1)]), harness.commit(&[(1, 5)]));
    assert_eq!(failure(bad).kind(), ErrorKind::InvalidInput);
    assert_eq!(harness.next_request().unwrap(), [(1, 5)]);
}

#[test]
fn a_commit_in_flight_ends_by_its_deadline_as_unknown() {
    let mut harness = Harness::new();
    let outcome = harness.commit(&[(0, 5)]);
    harness.next_request().unwrap();
    harness.now = harness.queue.deadline().unwrap();
    assert_eq!(harness.next_request(), None);
    let error = failure(outcome);
    assert!(error.kind() == ErrorKind::Timeout && error.may_have_been_written(), "{error}");
}
