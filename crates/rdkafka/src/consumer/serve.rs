//! One step of a poll: a callback, a message or an error.

use std::sync::atomic::Ordering::SeqCst;

use milena::ErrorKind;
use milena::consumer::Event as Native;

use super::queue::{Item, MessageQueue};
use super::unreadable::Verdict;
use super::{BaseConsumer, ConsumerContext};
use crate::client::Event;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, code_of};
use crate::message::BorrowedMessage;
use crate::wait::Finally;

/// The stages of closing.
pub(super) const OPEN: u8 = 0;
pub(super) const ASKED_TO_CLOSE: u8 = 1;
const CLOSING: u8 = 2;

pub(super) enum Step<'a> {
    Item(KafkaResult<BorrowedMessage<'a>>),
    /// A callback has run that ends a poll: one for a rebalance, or for an automatic commit.
    Interrupted,
    Served,
    Idle,
}

impl<C: ConsumerContext> BaseConsumer<C> {
    #[inline]
    pub(super) fn step(&self, queue: &MessageQueue) -> Step<'_> {
        let is_main = std::ptr::eq(queue, &self.queues.main);
        if is_main && let Some(event) = self.inner.events.pop() {
            return self.serve(event);
        }
        if self.stage.load(SeqCst) != OPEN {
            return if is_main && self.start_closing() { Step::Interrupted } else { Step::Idle };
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
            Event::Committed { outcome, offsets, is_automatic } => {
                self.client.context().commit_callback(outcome, &offsets);
                return if is_automatic { Step::Interrupted } else { Step::Served };
            }
            Event::Unsubscribed if self.revoke_empty_offer() => return Step::Interrupted,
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
        self.revoke_all();
        true
    }

    fn report(&self, error: &milena::Error) -> Step<'_> {
        let code = match (self.inner.on_unreadable(error), error.kind()) {
            (Some(Verdict::Report(code)), _) => code,
            (Some(Verdict::KeepQuiet), _) => return Step::Served,
            (None, ErrorKind::NoOffset | ErrorKind::OffsetOutOfRange) => Code::AutoOffsetReset,
            (None, _) => code_of(error),
        };
        if error.is_fatal() {
            self.inner.events.fail(code, error.to_string());
            return Step::Served;
        }
        if self.was_reported(error) {
            return Step::Served;
        }
        self.serve(Event::Error(code, error.to_string()))
    }

    /// Whether this crate has told the application already that a topic or partition is missing.
    fn was_reported(&self, error: &milena::Error) -> bool {
        let mut state = self.inner.state();
        match (error.kind(), error.topic(), error.partition()) {
            (ErrorKind::UnknownTopic, Some(topic), _) => state.missing.remove(topic),
            (ErrorKind::UnknownPartition, Some(topic), Some(partition)) => state
                .find(topic, partition)
                .is_some_and(|assigned| std::mem::replace(&mut assigned.is_missing, true)),
            _ => false,
        }
    }

    fn on_event(&self, event: Native) -> Step<'_> {
        let Native::EndOfPartition { partition, offset, .. } = event else {
            self.announce(event);
            return Step::Interrupted;
        };
        let reason = format!("Fetch of {partition} reached end of partition at offset {offset}");
        self.client.serve(Event::Error(Code::PartitionEOF, reason));
        Step::Item(Err(KafkaError::PartitionEOF(partition.partition())))
    }
}
