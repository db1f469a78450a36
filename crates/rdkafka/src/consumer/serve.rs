//! One step of a poll: a callback, a message or an error.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use milena::consumer::Event as Native;
use milena::{ErrorKind, TopicPartition};

use super::queue::{Item, MessageQueue};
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
    pub(super) fn step(&self, queue: &MessageQueue) -> Step<'_> {
        let is_main = std::ptr::eq(queue, &self.main);
        if is_main && let Some(event) = self.inner.events.pop() {
            return self.serve(event);
        }
        if self.stage.load(SeqCst) != OPEN {
            return if is_main && self.start_closing() { Step::Rebalanced } else { Step::Idle };
        }
        match queue.take() {
            Some(Item::Record(record)) => {
                self.inner.on_delivered(&record);
                Step::Item(Ok(BorrowedMessage::consumed(record)))
            }
            Some(Item::Event(Ok(event))) => self.on_event(event),
            Some(Item::Event(Err(error))) => self.report(&error),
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

    /// Runs the revoke callback and starts the close, if one was asked for. Returns whether this
    /// call started it.
    pub(super) fn start_closing(&self) -> bool {
        if self.stage.compare_exchange(ASKED_TO_CLOSE, CLOSING, SeqCst, SeqCst).is_err() {
            return false;
        }
        let _close = Finally(|| self.inner.close());
        let state = self.inner.state();
        let mut held = state.names();
        held.retain(|name| state.rebalances > 0 && !state.manual.contains(name));
        drop(state);
        if !held.is_empty() {
            // The partitions may have been lost since the application last polled.
            let owned = self.inner.native.assignment();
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
            self.inner.events.fail(code, error.to_string());
            return Step::Served;
        }
        let was_reported = |topic| self.inner.state().missing.remove(topic);
        if error.kind() == ErrorKind::UnknownTopic && error.topic().is_some_and(was_reported) {
            return Step::Served;
        }
        self.serve(Event::Error(code, error.to_string()))
    }

    /// Runs the callback for a rebalance event. milena goes on with the rebalance when the event is
    /// dropped.
    fn on_event(&self, event: Native) -> Step<'_> {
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
        self.inner.state().offered.extend(names.iter().cloned());
        let _pause = Finally(|| self.inner.pause_offered());
        self.call_rebalance(names, ASSIGN);
    }

    fn revoke(&self, names: &[TopicPartition], reason: &'static str) {
        self.inner.state().is_lost = reason == LOST;
        let _release = Finally(|| {
            self.inner.release(names);
            self.inner.state().is_lost = false;
        });
        self.call_rebalance(names, reason);
    }

    fn call_rebalance(&self, names: &[TopicPartition], reason: &'static str) {
        let mut state = self.inner.state();
        state.rebalances += 1;
        state.last_rebalance = Some((reason, Instant::now()));
        drop(state);
        self.client.inner.debug("REBALANCE", || format!("{reason}: {names:?}"));
        let code = match reason {
            ASSIGN => RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS,
            _ => RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS,
        };
        let mut list = TopicPartitionList::of(names.iter().map(|it| (it.clone(), Offset::Invalid)));
        self.client.context().rebalance(self, code, &mut list);
    }
}
