use super::Decision::{Abort, Commit};
use super::*;

fn epoch(epoch: i16) -> Option<ProducerIdAndEpoch> {
    Some(ProducerIdAndEpoch { id: 7, epoch })
}

fn code(code: ErrorCode) -> Error {
    Error::from_code(code, None)
}

fn unanswered() -> Error {
    Error::new(ErrorKind::Connection, "cut").maybe_written(true)
}

fn partition() -> TopicPartition {
    ("t", 0).into()
}

fn open(version: TransactionVersion) -> TransactionMachine {
    let mut machine = TransactionMachine::new(false);
    assert_eq!(machine.next_request(true), None);
    machine.request_init();
    assert_eq!(machine.next_request(true), Some(TxnRequest::Init));
    machine.request_succeeded(TxnResponse { id_and_epoch: epoch(0), version: Some(version) });
    machine.poll_begin().unwrap().unwrap();
    machine
}

/// A transaction that has written, and whose commit is on its way.
fn committing(version: TransactionVersion) -> TransactionMachine {
    let mut machine = open(version);
    machine.produce_attempted();
    machine.decide(1, Commit);
    assert_eq!(machine.next_request(false), None);
    assert_eq!(machine.next_request(true), Some(TxnRequest::End(Commit)));
    machine
}

#[test]
fn version_one_adds_partitions_and_groups_before_using_them() {
    let mut machine = open(TransactionVersion::One);
    let offsets = vec![GroupOffset::new(partition(), 5)];
    let offsets = Arc::new(Offsets { group: GroupMetadata::new("g"), offsets });
    assert!(!machine.ensure_added(&partition()));
    machine.add_offsets(1, offsets.clone()).unwrap();
    machine.decide(1, Commit);
    for expected in [
        TxnRequest::AddPartitions(vec![partition()]),
        TxnRequest::AddGroup("g".to_owned()),
        TxnRequest::CommitOffsets(offsets),
        TxnRequest::End(Commit),
    ] {
        assert_eq!(machine.next_request(true), Some(expected));
        assert_eq!(machine.next_request(true), None);
        machine.request_succeeded(TxnResponse::default());
    }
    machine.poll_end(1, Commit).unwrap().unwrap();
}

#[test]
fn an_empty_transaction_asks_nothing() {
    let mut machine = open(TransactionVersion::Two);
    machine.decide(1, Commit);
    assert_eq!(machine.next_request(true), None);
    machine.poll_end(1, Commit).unwrap().unwrap();
}

#[test]
fn an_unanswered_commit_is_only_repeated_and_then_raises_the_epoch() {
    let mut machine = committing(TransactionVersion::One);
    machine.request_failed(unanswered());
    machine.decide(1, Abort);
    machine.abandon(1);
    assert_eq!(machine.next_request(true), Some(TxnRequest::End(Commit)));
    machine.request_succeeded(TxnResponse::default());
    assert!(machine.poll_end(1, Abort).unwrap().is_err());
    assert!(machine.poll_begin().is_none());
    assert_eq!(machine.next_request(true), Some(TxnRequest::Init));
}

#[test]
fn version_two_needs_no_other_epoch_than_the_commits() {
    let mut machine = committing(TransactionVersion::Two);
    machine.request_failed(unanswered());
    machine.next_request(true);
    machine.request_succeeded(TxnResponse {
        id_and_epoch: epoch(1),
        version: Some(TransactionVersion::Two),
    });
    assert_eq!((machine.next_request(true), machine.id_and_epoch()), (None, epoch(1)));
}

#[test]
fn fencing_after_an_unclear_commit_leaves_the_outcome_unknown() {
    for (first, unknown) in [
        (unanswered(), true),
        (code(ErrorCode::NOT_COORDINATOR), true),
        (code(ErrorCode::CONCURRENT_TRANSACTIONS), false),
    ] {
        let mut machine = committing(TransactionVersion::Two);
        machine.request_failed(first);
        machine.next_request(true);
        machine.request_failed(code(ErrorCode::PRODUCER_FENCED));
        let error = machine.poll_end(1, Commit).unwrap().unwrap_err();
        assert!(error.is_fatal() && error.may_have_been_written() == unknown, "{error}");
        assert_eq!(machine.next_request(true), None);
    }
}

#[test]
fn a_commit_that_nobody_awaits_turns_into_an_abort_when_a_record_fails() {
    let mut machine = open(TransactionVersion::Two);
    machine.produce_attempted();
    machine.decide(1, Commit);
    machine.abandon(1);
    machine.record_failed(code(ErrorCode::POLICY_VIOLATION));
    assert_eq!(machine.next_request(true), Some(TxnRequest::End(Abort)));
}

#[test]
fn a_transaction_that_may_have_started_is_aborted_and_gets_a_new_epoch() {
    let mut machine = open(TransactionVersion::One);
    machine.ensure_added(&partition());
    machine.next_request(false);
    machine.request_failed(unanswered());
    machine.decide(1, Abort);
    assert_eq!(machine.next_request(true), Some(TxnRequest::End(Abort)));
    machine.request_failed(code(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(machine.next_request(true), Some(TxnRequest::Init));
}

#[test]
fn the_version_changes_between_transactions_with_a_new_epoch() {
    let mut machine = committing(TransactionVersion::One);
    machine.request_succeeded(TxnResponse {
        id_and_epoch: None,
        version: Some(TransactionVersion::Two),
    });
    assert_eq!(
        (machine.version(), machine.next_request(true)),
        (TransactionVersion::One, Some(TxnRequest::Init))
    );
    machine.request_succeeded(TxnResponse {
        id_and_epoch: epoch(1),
        version: Some(TransactionVersion::Two),
    });
    assert_eq!(machine.version(), TransactionVersion::Two);
}

#[test]
fn a_late_call_learns_its_outcome_and_cannot_touch_the_next_transaction() {
    let mut machine = committing(TransactionVersion::Two);
    machine.request_succeeded(TxnResponse { id_and_epoch: epoch(1), version: None });
    machine.poll_begin().unwrap().unwrap();
    machine.abandon(1);
    machine.decide(1, Abort);
    machine.poll_end(1, Commit).unwrap().unwrap();
    assert!(machine.refusal().is_none());
}
