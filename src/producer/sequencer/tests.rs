use std::collections::BTreeMap;
use std::ops::Range;

use proptest::prelude::*;

use super::*;

/// A batch is the numbers of its records.
type Batch = Range<usize>;

impl RecordCount for Batch {
    fn count(&self) -> usize {
        self.len()
    }
}

const ID: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 7, epoch: 0 };

fn code(code: ErrorCode) -> Error {
    Error::from_code(code, None)
}

fn out_of_order() -> Error {
    code(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
}

fn unanswered() -> Error {
    Error::new(ErrorKind::Connection, "cut").maybe_written(true)
}

/// Sends the next batch, and gives its epoch and sequence number.
fn send(sequencer: &mut Sequencer<Batch>) -> (Attempt, (i16, i32)) {
    assert!(sequencer.has_room() && sequencer.prepare(Some(ID)));
    let (attempt, _, numbers) = sequencer.send().unwrap();
    (attempt, numbers.map_or((-1, -1), |(id_and_epoch, sequence)| (id_and_epoch.epoch, sequence)))
}

/// One record has been written, and `batches` more batches of ten are queued.
fn after_first_ack(mode: Mode, batches: usize) -> Sequencer<Batch> {
    let mut sequencer = Sequencer::new(mode, u32::MAX);
    sequencer.push(0..1);
    let (attempt, _) = send(&mut sequencer);
    sequencer.succeeded(attempt);
    (0..batches).for_each(|n| sequencer.push(n * 10 + 1..n * 10 + 11));
    sequencer
}

#[test]
fn pipelines_only_after_a_success_and_never_past_five() {
    let mut sequencer = Sequencer::new(Mode::Idempotent, 1);
    (0..9).for_each(|n| sequencer.push(n..n + 1));
    let (first, _) = send(&mut sequencer);
    assert!(!sequencer.has_room());
    sequencer.succeeded(first);
    let sequences = [(); 5].map(|()| send(&mut sequencer).1.1);
    assert_eq!(sequences, [1, 2, 3, 4, 5]);
    assert!(!sequencer.has_room());
}

#[test]
fn a_new_leader_must_accept_one_batch_before_it_gets_more() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 2);
    sequencer.leader_changed();
    send(&mut sequencer);
    assert!(!sequencer.has_room());
}

#[test]
fn without_idempotence_order_allows_one_batch_and_disorder_any() {
    let mut ordered = after_first_ack(Mode::Ordered, 2);
    assert_eq!(send(&mut ordered).1, (-1, -1));
    assert!(!ordered.has_room());
    let mut unordered = after_first_ack(Mode::Unordered, 8);
    (0..8).for_each(|_| _ = send(&mut unordered));
}

#[test]
fn batches_behind_a_failure_are_retried_in_order_under_the_same_epoch() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 2);
    let [(first, _), (second, _)] = [(); 2].map(|()| send(&mut sequencer));
    let refusal = code(ErrorCode::NOT_ENOUGH_REPLICAS);
    assert!(matches!(sequencer.failed(first, refusal), FailureAction::Retry(_)));
    assert!(!sequencer.has_room());
    assert!(matches!(sequencer.failed(second, out_of_order()), FailureAction::Ignore));
    let (first, numbers) = send(&mut sequencer);
    assert_eq!(numbers, (0, 1));
    sequencer.succeeded(first);
    assert_eq!(send(&mut sequencer).1, (0, 11));
}

#[test]
fn a_later_refusal_does_not_undo_uncertainty() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 1);
    let (attempt, _) = send(&mut sequencer);
    sequencer.failed(attempt, unanswered());
    let (attempt, _) = send(&mut sequencer);
    let action = sequencer.failed(attempt, code(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert!(matches!(action, FailureAction::GiveUp(_, error) if error.may_have_been_written()));
}

#[test]
fn an_uncertain_batch_is_resolved_under_its_own_epoch_before_a_gap_bumps_it() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 3);
    let [(first, _), (second, _)] = [(); 2].map(|()| send(&mut sequencer));
    sequencer.failed(first, unanswered());
    sequencer.failed(second, unanswered());
    assert_eq!(sequencer.give_up_oldest(), Some((1..11, true)));
    let (second, numbers) = send(&mut sequencer);
    assert_eq!(numbers, (0, 11));
    sequencer.succeeded(second);
    assert_eq!(send(&mut sequencer).1, (1, 0));
}

#[test]
fn an_uncertain_batch_fails_as_unknown_once_the_broker_has_forgotten_us() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 2);
    let (attempt, _) = send(&mut sequencer);
    sequencer.failed(attempt, unanswered());
    let (attempt, _) = send(&mut sequencer);
    let action = sequencer.failed(attempt, code(ErrorCode::UNKNOWN_PRODUCER_ID));
    assert!(matches!(action, FailureAction::GiveUp(_, error) if error.may_have_been_written()));
    assert_eq!(send(&mut sequencer).1, (1, 0));
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 2);
    sequencer.next_sequence = i32::MAX - 3;
    assert_eq!(send(&mut sequencer).1, (0, i32::MAX - 3));
    assert_eq!(send(&mut sequencer).1, (0, 6));
}

#[test]
fn the_last_epoch_is_followed_by_a_new_id() {
    let last = ProducerIdAndEpoch { epoch: i16::MAX, ..ID };
    let mut sequencer = after_first_ack(Mode::Idempotent, 2);
    sequencer.id_and_epoch = Some(last);
    let (attempt, _) = send(&mut sequencer);
    sequencer.failed(attempt, code(ErrorCode::POLICY_VIOLATION));
    assert!(!sequencer.prepare(Some(ID)));
    let fresh = ProducerIdAndEpoch { id: 8, epoch: 0 };
    assert!(sequencer.prepare(Some(fresh)));
    assert_eq!(sequencer.send().unwrap().2, Some((fresh, 0)));
}

#[test]
fn a_transactional_gap_waits_for_the_coordinators_epoch() {
    let mut sequencer = after_first_ack(Mode::Transactional, 2);
    let (attempt, _) = send(&mut sequencer);
    assert!(matches!(sequencer.failed(attempt, out_of_order()), FailureAction::GiveUp(..)));
    assert!(!sequencer.prepare(Some(ID)));
    assert!(sequencer.prepare(Some(ProducerIdAndEpoch { epoch: 1, ..ID })));
}

#[test]
fn halves_take_over_the_sequence_numbers_of_the_whole() {
    let mut sequencer = after_first_ack(Mode::Transactional, 1);
    let (attempt, _) = send(&mut sequencer);
    let FailureAction::Split(_, parent, _) =
        sequencer.failed(attempt, code(ErrorCode::MESSAGE_TOO_LARGE))
    else {
        panic!("the batch was not split");
    };
    sequencer.replace(parent, vec![1..6, 6..11]);
    let (attempt, numbers) = send(&mut sequencer);
    sequencer.succeeded(attempt);
    assert_eq!([numbers, send(&mut sequencer).1], [(0, 1), (0, 6)]);
}

/// Cuts the connection under the first five of eight batches of ten, and then sends everything to a
/// broker that refuses any batch with one of `bad`. Gives the records that failed.
fn failures_after_a_cut(bad: &[usize], names_bad_records: bool) -> Vec<usize> {
    let (mut sequencer, mut log) = (after_first_ack(Mode::Idempotent, 8), Log::default());
    log.append(0..1, (0, 0)).unwrap();
    for (attempt, _) in [(); 5].map(|()| send(&mut sequencer)) {
        sequencer.failed(attempt, unanswered());
    }
    let (mut wire, mut failed) = (VecDeque::new(), Vec::new());
    while !sequencer.is_idle() {
        while let Some(batch) = sequencer.next().filter(|_| sequencer.has_room()).cloned() {
            wire.push_back((batch, send(&mut sequencer)));
        }
        let (batch, (attempt, numbers)) = wire.pop_front().unwrap();
        let bad_record = bad.iter().copied().find(|record| batch.contains(record));
        let answer = match bad_record {
            Some(_) => Err(code(ErrorCode::MESSAGE_TOO_LARGE)),
            None => log.append(batch, numbers),
        };
        match answer.map_err(|error| sequencer.failed(attempt, error)) {
            Ok(()) => _ = sequencer.succeeded(attempt),
            Err(FailureAction::GiveUp(batch, _)) => failed.extend(batch),
            Err(FailureAction::Split(Range { start, end }, parent, _)) => {
                let left_out = bad_record.filter(|_| names_bad_records);
                failed.extend(left_out);
                let middle = start.midpoint(end);
                let parts = match left_out {
                    Some(record) => [start..record, record + 1..end],
                    None => [start..middle, middle..end],
                };
                sequencer.replace(parent, parts.into_iter().filter(|it| !it.is_empty()).collect());
            }
            Err(FailureAction::Retry(_) | FailureAction::Ignore) => {}
        }
    }
    failed.sort_unstable();
    assert_eq!(log.records, Vec::from_iter((0..81).filter(|record| !failed.contains(record))));
    failed
}

#[test]
fn a_refused_record_fails_alone_though_an_earlier_attempt_went_unanswered() {
    for bad in [&[5][..], &[10], &[12], &[15, 25, 35], &[2, 3, 22, 50, 71]] {
        assert_eq!(failures_after_a_cut(bad, false), bad);
        assert_eq!(failures_after_a_cut(bad, true), bad);
    }
    assert_eq!(failures_after_a_cut(&[1], true), [1]);
}

#[test]
fn a_refusal_behind_another_does_not_cost_the_batch_between_them() {
    let mut sequencer = after_first_ack(Mode::Idempotent, 4);
    let [first, second, third, fourth] = [(); 4].map(|()| send(&mut sequencer).0);
    let invalid = || code(ErrorCode::INVALID_RECORD);
    let FailureAction::Split(_, parent, _) = sequencer.failed(first, invalid()) else {
        panic!("the batch was not split");
    };
    sequencer.replace(parent, vec![2..6, 6..11]);
    sequencer.failed(second, out_of_order());
    assert!(matches!(sequencer.failed(third, invalid()), FailureAction::Ignore));
    sequencer.failed(fourth, unanswered());
    for _ in 0..2 {
        let (kept, _) = send(&mut sequencer);
        sequencer.succeeded(kept);
    }
    let (second, _) = send(&mut sequencer);
    assert!(matches!(sequencer.failed(second, out_of_order()), FailureAction::Retry(_)));
    assert_eq!(send(&mut sequencer).1, (1, 0));
}

#[test]
fn halves_are_not_sent_anew_while_the_log_may_have_their_whole() {
    assert_eq!(failures_after_a_cut(&[1], false), Vec::from_iter(1..11));
}

/// A partition as Kafka keeps it: it knows a retry by its numbers alone.
#[derive(Default)]
struct Log {
    records: Vec<usize>,
    epoch: i16,
    recent: VecDeque<(i32, usize)>,
}

impl Log {
    fn append(&mut self, batch: Batch, (epoch, sequence): (i16, i32)) -> Result<(), Error> {
        if epoch == self.epoch && self.recent.contains(&(sequence, batch.len())) {
            return Ok(());
        }
        if let Some(&(last, count)) = self.recent.back() {
            if sequence != if epoch == self.epoch { advance(last, count) } else { 0 } {
                return Err(out_of_order());
            }
            self.recent.drain(..usize::from(self.recent.len() == REMEMBERED_BATCHES));
        }
        self.recent.retain(|_| epoch == self.epoch);
        self.recent.push_back((sequence, batch.len()));
        self.epoch = epoch;
        self.records.extend(batch);
        Ok(())
    }
}

proptest! {
    /// Each step is a send, an answer of some kind, or the giving up of a batch.
    #[test]
    fn outcomes_agree_with_the_log(steps in prop::collection::vec(0..16u8, 0..300)) {
        let (mut sequencer, mut log) = (Sequencer::new(Mode::Idempotent, u32::MAX), Log::default());
        (0..30).for_each(|n| sequencer.push(n * 4..n * 4 + 4));
        let mut wire = VecDeque::new();
        // `None` is unknown.
        let mut outcomes: BTreeMap<usize, Option<bool>> = BTreeMap::new();
        let mut record_outcome = |batch: Batch, outcome| {
            batch.for_each(|record| assert!(outcomes.insert(record, outcome).is_none()));
        };
        let calm = [0, 8].into_iter().cycle().take(1000);
        for step in steps.into_iter().chain(calm) {
            if step < 7 {
                if sequencer.has_room() && sequencer.next().is_some() {
                    let batch = sequencer.next().cloned().unwrap();
                    wire.push_back((batch, send(&mut sequencer)));
                }
            } else if step == 7 {
                let given_up =
                    if wire.len() % 2 == 0 { sequencer.give_up_oldest() } else { sequencer.give_up_next() };
                given_up.into_iter().for_each(|(b, uncertain)| record_outcome(b, (!uncertain).then_some(false)));
            } else if let Some((batch, (attempt, numbers))) = wire.pop_front() {
                let answer = match step {
                    11 => Err(code(ErrorCode::MESSAGE_TOO_LARGE)),
                    12 => Err(code(ErrorCode::NOT_ENOUGH_REPLICAS)),
                    13 => Err(code(ErrorCode::POLICY_VIOLATION)),
                    14 => Err(unanswered()),
                    15 => log.append(batch, numbers).and(Err(unanswered())),
                    _ => log.append(batch, numbers),
                };
                match answer.map_err(|error| sequencer.failed(attempt, error)) {
                    Ok(()) => sequencer.succeeded(attempt).into_iter().for_each(|b| record_outcome(b, Some(true))),
                    Err(FailureAction::GiveUp(b, e)) => record_outcome(b, (!e.may_have_been_written()).then_some(false)),
                    Err(FailureAction::Split(Range { start, end }, parent, e)) => {
                        let middle = start.midpoint(end);
                        let mut parts = vec![start..middle, middle..end];
                        if log.records.len() % 3 == 0 {
                            record_outcome(parts.remove(0), (!e.may_have_been_written()).then_some(false));
                        }
                        sequencer.replace(parent, parts);
                    }
                    Err(FailureAction::Retry(_) | FailureAction::Ignore) => {}
                }
            }
        }
        prop_assert!(log.records.is_sorted_by(|a, b| a < b), "{:?}", log.records);
        prop_assert_eq!(outcomes.len(), 120);
        for (record, outcome) in outcomes {
            prop_assert!(outcome.is_none_or(|written| written == log.records.contains(&record)), "{}", record);
        }
    }
}
