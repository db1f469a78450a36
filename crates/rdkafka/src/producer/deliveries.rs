//! Counts messages from `send` until their delivery report, and holds the reports for the next
//! poll.

use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use milena::ErrorKind;
use milena::producer::{Failed, Producer, Record, Rejected, Written};
use tokio::sync::Notify;

use super::record::RawMessage;
use crate::client::{ClientInner, Events};
use crate::error::{KafkaError, KafkaResult, RDKafkaError, RDKafkaErrorCode as Code};
use crate::error::{code_of, delivery_code};
use crate::message::{DeliveryResult, Produced};
use crate::statistics::{Statistics, Traffic, size_of_message};
use crate::wait::lock;

/// What librdkafka adds to a message's size before it compares that with `message.max.bytes`.
const RECORD_FRAMING: usize = 36;

/// librdkafka refuses a longer name at once, and leaves any other for the brokers to judge.
const LONGEST_TOPIC: usize = 512;

/// How the application learns of deliveries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reporting {
    /// A record's token is the application's opaque value.
    Callbacks,
    /// Each record has milena's own future, and its token is the size of its value.
    Futures,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Outcome {
    Written(Written),
    Failed(Failed),
}

/// A producer's queue limits and pending delivery reports.
///
/// Invariants:
///
/// - Each accepted message is reported once, by a callback or by its future, even if another
///   message's callback panics. A refused message is never reported.
/// - With callbacks, a message counts against `queue.buffering.max.messages` until a poll takes its
///   batch. With futures, it counts until its batch completes.
/// - A message counts as [`unreported`](Self::unreported) until its callback has returned, so
///   `flush` waits for callbacks.
/// - Callbacks run on the polling thread, with no lock held.
pub(super) struct DeliveryTracker {
    reporting: Reporting,
    max_message_bytes: usize,
    max_messages: usize,
    max_bytes: usize,
    /// Messages that take up room: those whose batch no poll has taken yet.
    messages: AtomicUsize,
    bytes: AtomicUsize,
    /// Messages whose batch is being reported.
    reporting_now: AtomicUsize,
    /// The completed batches that wait for a poll, each with how many of its messages have been
    /// reported.
    outcomes: Mutex<VecDeque<(Outcome, usize)>>,
    /// The length of `outcomes`, so that a poll which finds none takes no lock.
    waiting: AtomicUsize,
    /// Kept only for statistics.
    written: Option<Traffic>,
    is_idempotent: bool,
    is_gapless: bool,
    events: Arc<Events>,
    /// Notified when the count of unreported messages and events has fallen.
    pub(super) progress: Notify,
}

impl DeliveryTracker {
    pub(super) fn new(client: &ClientInner, reporting: Reporting) -> Self {
        let config = &client.config;
        let max_messages = Some(config.size("queue.buffering.max.messages")).filter(|&it| it > 0);
        Self {
            reporting,
            max_message_bytes: config.size("message.max.bytes"),
            max_messages: max_messages.unwrap_or(usize::MAX),
            max_bytes: config.size("queue.buffering.max.kbytes").saturating_mul(1024),
            messages: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            reporting_now: AtomicUsize::new(0),
            outcomes: Mutex::default(),
            waiting: AtomicUsize::new(0),
            written: Traffic::if_wanted(config),
            is_idempotent: config.flag("enable.idempotence"),
            is_gapless: config.flag("enable.gapless.guarantee")
                && config.text("transactional.id").is_empty(),
            events: client.events.clone(),
            progress: Notify::new(),
        }
    }

    pub(super) fn unreported(&self) -> usize {
        // Read in the order in which a message passes through the counters, so that one on the move
        // is not missed.
        self.messages.load(SeqCst) + self.reporting_now.load(SeqCst)
    }

    /// Counts the message, and has `enqueue` give it to milena if the queue has room.
    #[inline]
    pub(super) fn send<'a, T>(
        &self,
        message: &RawMessage<'a>,
        token: u64,
        enqueue: impl FnOnce(Record<'a>) -> Result<T, Rejected<'a>>,
    ) -> KafkaResult<T> {
        let refuse = |code| Err(KafkaError::MessageProduction(code));
        if self.events.fatal().is_some() {
            return refuse(Code::Fatal);
        }
        let size = message.payload.map_or(0, <[u8]>::len);
        let headers = message.headers.map(|headers| headers.as_borrowed());
        let extras = message.key.map_or(0, <[u8]>::len) + headers.map_or(0, |it| it.size());
        if size.saturating_add(extras + RECORD_FRAMING) > self.max_message_bytes {
            return refuse(Code::MessageSizeTooLarge);
        }
        // Applications retry a full queue in a tight loop, so check it first without writing to the
        // shared counters.
        if self.messages.load(SeqCst) >= self.max_messages {
            return refuse(Code::QueueFull);
        }

        let mut record = Record::to(message.topic)
            .maybe_key(message.key)
            .maybe_value(message.payload)
            .token(if self.reporting == Reporting::Futures { size as u64 } else { token });
        if let Some(partition) = message.partition.filter(|&it| it != super::PARTITION_UA) {
            record = record.partition(partition);
        }
        if let Some(timestamp) = message.timestamp.filter(|&time| time != 0) {
            record = record.timestamp(timestamp);
        }
        if let Some(headers) = headers {
            record = headers.raw().fold(record, |it, (key, value)| it.nullable_header(key, value));
        }

        let is_full = (self.messages.fetch_add(1, SeqCst) >= self.max_messages)
            | (self.bytes.fetch_add(size, SeqCst).saturating_add(size) > self.max_bytes);
        let outcome = match is_full {
            true => refuse(Code::QueueFull),
            false => enqueue(record).map_err(|it| refusal(it.error(), message)),
        };
        outcome.inspect_err(|_| self.release(1, size))
    }

    /// Called by milena for each batch.
    pub(super) fn on_batch_complete(&self, outcome: Outcome) {
        match &outcome {
            Outcome::Written(batch) => self.count(batch),
            Outcome::Failed(batch) if self.is_gapless && batch.error().is_fatal() => {
                self.events.fail(Code::GaplessGuarantee, batch.error().to_string());
            }
            Outcome::Failed(batch) => note_if_fatal(&self.events, batch.error()),
        }
        match (self.reporting, &outcome) {
            (Reporting::Futures, Outcome::Written(batch)) => {
                self.release(batch.count(), batch.tokens().sum::<u64>() as usize);
            }
            (Reporting::Futures, Outcome::Failed(batch)) => {
                self.release(batch.count(), batch.tokens().sum::<u64>() as usize);
            }
            (Reporting::Callbacks, _) => {
                self.change_outcomes(|all| all.push_back((outcome, 0)));
                self.events.notifier.notify();
            }
        }
    }

    /// Gives each waiting report to `report` once, with its message's token. Returns whether there
    /// were any.
    pub(super) fn report(&self, report: impl Fn(&DeliveryResult<'_>, u64)) -> bool {
        let count = self.waiting.load(SeqCst);
        for _ in 0..count {
            let Some((outcome, done)) = self.change_outcomes(VecDeque::pop_front) else { break };
            let mut batch_report = BatchReport::start(self, &outcome, done);
            match &outcome {
                Outcome::Written(batch) => {
                    for (index, record) in batch.records().enumerate().skip(done) {
                        let offset =
                            batch.first_offset().and_then(|it| it.checked_add(index as i64));
                        batch_report.take(&record);
                        let produced = Produced::new(&record, offset, batch.log_append_time());
                        report(&Ok(produced.message()), record.get_token());
                    }
                }
                Outcome::Failed(batch) => {
                    let error = KafkaError::MessageProduction(delivery_code(batch.error()));
                    for record in batch.records().skip(done) {
                        batch_report.take(&record);
                        let produced = Produced::new(&record, None, None);
                        report(&Err((error.clone(), produced.message())), record.get_token());
                    }
                }
            }
        }
        count > 0
    }

    pub(super) fn describe(&self, producer: &Producer, statistics: &mut Statistics) {
        statistics.msg_cnt = self.unreported() as u64;
        statistics.msg_size = self.bytes.load(SeqCst) as u64;
        statistics.msg_max =
            if self.max_messages == usize::MAX { 0 } else { self.max_messages as u64 };
        statistics.msg_size_max = self.max_bytes as u64;
        let Some(written) = &self.written else { return };
        for (name, messages, bytes) in written.totals() {
            let partition = statistics.partition(&name);
            (partition.txmsgs, partition.txbytes, partition.msgs) = (messages, bytes, messages);
            if self.is_idempotent {
                let sequence = messages as i64 & i64::from(i32::MAX);
                (partition.next_ack_seq, partition.next_err_seq) = (sequence, sequence);
                partition.acked_msgid = messages;
            }
        }
        written.describe_batches(statistics);
        for (name, buffered) in producer.buffered_by_partition() {
            let (partition, unsent) = (statistics.partition(&name), buffered.unsent());
            partition.msgq_cnt = unsent.records() as i64;
            partition.msgq_bytes = unsent.bytes() as u64;
            partition.msgs_inflight = (buffered.records() - unsent.records()) as i64;
            partition.msgs += buffered.records() as u64;
        }
    }

    fn change_outcomes<T>(&self, change: impl FnOnce(&mut VecDeque<(Outcome, usize)>) -> T) -> T {
        let mut outcomes = lock(&self.outcomes);
        let result = change(&mut outcomes);
        self.waiting.store(outcomes.len(), SeqCst);
        result
    }

    fn count(&self, batch: &Written) {
        let Some(written) = &self.written else { return };
        let bytes = batch.records().map(|it| size_of_message(it.get_key(), it.get_value())).sum();
        written.add(batch.topic(), batch.partition(), batch.count() as u64, bytes);
        written.add_batch(batch.topic(), batch.count(), batch.size());
    }

    fn release(&self, messages: usize, bytes: usize) {
        self.bytes.fetch_sub(bytes, SeqCst);
        self.messages.fetch_sub(messages, SeqCst);
        self.progress.notify_waiters();
    }
}

/// The reporting of one batch. If a callback panics, the rest go back for the next poll.
struct BatchReport<'a> {
    deliveries: &'a DeliveryTracker,
    outcome: &'a Outcome,
    count: usize,
    taken: usize,
    done: usize,
    bytes: usize,
}

impl<'a> BatchReport<'a> {
    fn start(deliveries: &'a DeliveryTracker, outcome: &'a Outcome, done: usize) -> Self {
        let count = match outcome {
            Outcome::Written(batch) => batch.count(),
            Outcome::Failed(batch) => batch.count(),
        };
        // Free the queue space first, so that a callback can send again. `reporting_now` keeps a
        // flush waiting.
        deliveries.reporting_now.fetch_add(count - done, SeqCst);
        deliveries.messages.fetch_sub(count - done, SeqCst);
        Self { deliveries, outcome, count, taken: count - done, done, bytes: 0 }
    }

    #[inline]
    fn take(&mut self, record: &Record<'_>) {
        self.done += 1;
        self.bytes += record.get_value().map_or(0, <[u8]>::len);
    }
}

impl Drop for BatchReport<'_> {
    fn drop(&mut self) {
        if self.done < self.count {
            self.deliveries.messages.fetch_add(self.count - self.done, SeqCst);
            self.deliveries
                .change_outcomes(|all| all.push_front((self.outcome.clone(), self.done)));
        }
        self.deliveries.reporting_now.fetch_sub(self.taken, SeqCst);
        self.deliveries.release(0, self.bytes);
    }
}

#[cold]
fn refusal(error: &milena::Error, message: &RawMessage<'_>) -> KafkaError {
    if let Err(nul) = CString::new(message.topic) {
        return nul.into();
    }
    KafkaError::MessageProduction(match error.kind() {
        _ if error.is_fatal() => Code::Fatal,
        _ if error.must_abort() => Code::State,
        ErrorKind::InvalidInput if message.topic.is_empty() => Code::InvalidTopic,
        ErrorKind::InvalidInput if message.topic.len() > LONGEST_TOPIC => Code::InvalidArgument,
        // Outside a transaction.
        ErrorKind::InvalidInput => Code::State,
        _ => code_of(error),
    })
}

pub(super) fn note_if_fatal(events: &Events, error: &milena::Error) {
    if error.is_fatal() && error.kind() != ErrorKind::Closed {
        events.fail(RDKafkaError::from_native(error).code(), error.to_string());
    }
}
