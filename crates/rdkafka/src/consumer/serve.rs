//! One step of a poll: a callback, a message or an error.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use milena::consumer::Event as Native;
use milena::{ErrorKind, TopicPartition};

use super::lane::{Item, Lane};
use super::{BaseConsumer, ConsumerContext};
use crate::client::Event;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, code_of};
use crate::message::BorrowedMessage;
use crate::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS,
};
use crate::{Offset, TopicPartitionList};

pub(super) const ASSIGN: &str = "assign";
const REVOKE: &str = "revoke";
const LOST: &str = "lost";

/// The stages of closing.
pub(super) const OPEN: u8 = 0;
pub(super) const ASKED_TO_CLOSE: u8 = 1;
const CLOSING: u8 = 2;

pub(super) enum Step<'a> {
    Item(KafkaResult<BorrowedMessage<'a>>),
    Rebalanced,
    Served,
    Idle,
}

/// Runs when a callback returns or panics.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl<C: ConsumerContext> BaseConsumer<C> {
    #[inline]
    pub(super) fn step(&self, lane: &Lane) -> Step<'_> {
        let is_main = std::ptr::eq(lane, &self.main);
        if is_main && let Some(event) = self.session.events.pop() {
            return self.serve(event);
        }
        if self.stage.load(SeqCst) != OPEN {
            return if is_main && self.start_closing() { Step::Rebalanced } else { Step::Idle };
        }
        match lane.take() {
            Some(Item::Record(record)) => {
                self.session.note_handed_over(&record);
                Step::Item(Ok(BorrowedMessage::consumed(record)))
            }
            Some(Item::News(Ok(event))) => self.answer(event),
            Some(Item::News(Err(error))) => self.report(&error),
            None => Step::Idle,
        }
    }

    pub(super) fn serve(&self, event: Event) -> Step<'_> {
        let error = match event {
            Event::Committed(outcome, offsets) => {
                self.client.context().commit_callback(outcome, &offsets);
                return Step::Served;
            }
            Event::Error(code, _) => Some(KafkaError::MessageConsumption(code)),
            Event::Fatal(code, _) => Some(KafkaError::MessageConsumptionFatal(code)),
            _ => None,
        };
        self.client.serve(event);
        error.map_or(Step::Served, |error| Step::Item(Err(error)))
    }

    /// Says whether it was this call that did.
    pub(super) fn start_closing(&self) -> bool {
        if self.stage.compare_exchange(ASKED_TO_CLOSE, CLOSING, SeqCst, SeqCst).is_err() {
            return false;
        }
        let _close = Finally(|| self.session.close());
        let book = self.session.book();
        let mut held = book.names();
        held.retain(|name| book.rebalances > 0 && !book.by_hand.contains(name));
        drop(book);
        if !held.is_empty() {
            // The group may have moved on without the application's having polled since.
            let owned = self.session.native.assignment();
            let is_lost = held.iter().any(|name| owned.binary_search(name).is_err());
            self.revoke(&held, if is_lost { LOST } else { REVOKE });
        }
        true
    }

    fn report(&self, error: &milena::Error) -> Step<'_> {
        let code = match error.kind() {
            ErrorKind::NoOffset | ErrorKind::OffsetOutOfRange => Code::AutoOffsetReset,
            _ => code_of(error),
        };
        if error.is_fatal() {
            self.session.events.fail(code, error.to_string());
            return Step::Served;
        }
        let was_reported = |topic| self.session.book().missing.remove(topic);
        if error.kind() == ErrorKind::UnknownTopic && error.topic().is_some_and(was_reported) {
            return Step::Served;
        }
        self.serve(Event::Error(code, error.to_string()))
    }

    /// Dropping the event is milena's signal to go on.
    fn answer(&self, event: Native) -> Step<'_> {
        if let Native::EndOfPartition { partition, .. } = &event {
            return Step::Item(Err(KafkaError::PartitionEOF(partition.partition())));
        }
        let _next = Finally(|| self.main.end_rebalance());
        match &event {
            Native::Assigned(assignment) => self.offer(assignment.partitions()),
            Native::Revoked(revocation) => self.revoke(revocation.partitions(), REVOKE),
            Native::Lost(partitions) => self.revoke(partitions, LOST),
            _ => {}
        }
        Step::Rebalanced
    }

    fn offer(&self, names: &[TopicPartition]) {
        self.session.book().offered.extend(names.iter().cloned());
        let _withhold = Finally(|| self.session.withhold_offered());
        self.call_rebalance(names, ASSIGN);
    }

    fn revoke(&self, names: &[TopicPartition], reason: &'static str) {
        self.session.book().is_lost = reason == LOST;
        let _release = Finally(|| {
            self.session.release(names);
            self.session.book().is_lost = false;
        });
        self.call_rebalance(names, reason);
    }

    fn call_rebalance(&self, names: &[TopicPartition], reason: &'static str) {
        let mut book = self.session.book();
        book.rebalances += 1;
        book.last_rebalance = Some((reason, Instant::now()));
        drop(book);
        self.client.native.debug("REBALANCE", || format!("{reason}: {names:?}"));
        let code = match reason {
            ASSIGN => RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS,
            _ => RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS,
        };
        let mut list = TopicPartitionList::of(names.iter().map(|it| (it.clone(), Offset::Invalid)));
        self.client.context().rebalance(self, code, &mut list);
    }
}
