//! Producers, with and without transactions.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use milena::producer::{Acks, Delivery, Producer, ProducerBuilder, Purge, Receipt, Transaction};
use milena::{Client, Compression, Error, ErrorKind, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::App;
use crate::history::{Event, Fate, Id, Origin, Outcome, Recorder, Stamp};
use crate::payload::{self, INPUT, Payload};

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

struct Writer {
    id: Id,
    producer: Producer,
    /// Whether outcomes come through the producer's handlers, and deliveries are dropped.
    has_handlers: bool,
    waits: JoinSet<()>,
}

fn failure(error: &Error) -> Outcome {
    if error.may_have_been_written() { Outcome::Unknown } else { Outcome::NotWritten }
}

fn outcome(result: &Result<Receipt>) -> Outcome {
    result.as_ref().map_or_else(failure, |receipt| {
        let stamp = payload::stamp(receipt.timestamp_type(), receipt.timestamp());
        Outcome::Written(
            payload::place(receipt.topic(), receipt.partition()),
            receipt.offset(),
            stamp,
        )
    })
}

/// Has the producer report every record's outcome by itself.
pub(super) fn reporting(builder: ProducerBuilder, history: &Recorder) -> ProducerBuilder {
    let (successes, failures) = (history.clone(), history.clone());
    builder
        .on_success(move |written| {
            let partition = payload::place(written.topic(), written.partition());
            for (index, record) in (0..).zip(written.tokens().map(|token| token as Id)) {
                let stamp = match written.log_append_time() {
                    Some(_) => Stamp::Appended,
                    None => Stamp::Created(payload::timestamp(record)),
                };
                let offset = written.first_offset().map(|first| first + index);
                let outcome = Outcome::Written(partition, offset, stamp);
                successes.record(Event::Settled { record, outcome });
            }
        })
        .on_failure(move |failed| {
            failures.record(Event::Note(format!("{failed:?}")));
            for token in failed.tokens() {
                failures.record(Event::Settled {
                    record: token as Id,
                    outcome: failure(failed.error()),
                });
            }
        })
}

impl App {
    pub(super) async fn write(&mut self, client: &Client, origin: Origin) -> Result<()> {
        let builder = client.producer().idempotence(origin == Origin::Idempotent);
        let is_blind = origin == Origin::Unacknowledged;
        let mut writer = self.writer(if is_blind { builder.acks(Acks::None) } else { builder })?;
        while !self.stop.is_raised() {
            self.burst(&mut writer, origin).await;
            match self.rng.u8(..30) {
                0 => drop(writer.producer.purge(self.pick(&[Purge::Queued, Purge::All]))),
                1..4 => {
                    let limit = self.timing.delivery + self.timing.slack;
                    let patience = self.up_to(limit * 2);
                    let flush = timeout(patience, writer.producer.flush());
                    let _failures = self.history.timed("flush", limit, flush).await;
                }
                _ => self.rest().await,
            }
        }
        // No partition may be left unable to write.
        while self.healed.is_raised() && !self.probe(&mut writer, origin).await {
            self.rest().await;
        }
        // Without answers a probe proves nothing, so the log must show that a series arrives.
        if is_blind && self.healed.is_raised() {
            for _ in 0..4 {
                sleep(Duration::from_secs(1)).await;
                self.probe(&mut writer, origin).await;
            }
        }
        self.close(writer).await;
        Ok(())
    }

    pub(super) async fn transact(&mut self, client: &Client) -> Result<()> {
        let mut writer = self.writer(client.producer().transactional_id(&self.name))?;
        let mut proven = false;
        while !self.stop.is_raised() || (self.healed.is_raised() && !proven) {
            let transaction = match self.call_or_drop("begin", writer.producer.begin()).await {
                Some(Ok(transaction)) => transaction,
                Some(Err(error)) if !error.is_retriable() => return Err(error),
                _ => continue,
            };
            let (id, is_probe) = (self.history.id(), self.healed.is_raised());
            for _ in 0..self.rng.u8(..3) {
                self.burst(&mut writer, Origin::Transaction(id)).await;
                sleep(self.up_to(self.timing.work)).await;
            }
            let whole = is_probe && self.probe(&mut writer, Origin::Transaction(id)).await;
            match self.end(transaction, id).await {
                Ok(committed) => proven |= committed && whole,
                Err(error) => return Err(error),
            }
            if !self.one_in(3) {
                self.rest().await;
            }
        }
        self.close(writer).await;
        Ok(())
    }

    /// Ends a transaction in one of the ways there are, and says whether it has committed.
    async fn end(&mut self, transaction: Transaction, id: Id) -> Result<bool> {
        let history = self.history.clone();
        let decide = |fate| history.record(Event::Decided { transaction: id, fate });
        let mut commits = !self.one_in(4);
        while commits {
            decide(Fate::Unknown);
            match self.call_or_drop("commit", transaction.commit()).await {
                Some(Ok(())) => {
                    decide(Fate::Committed);
                    return Ok(true);
                }
                Some(Err(error)) if !error.is_retriable() => {
                    if !error.may_have_been_written() {
                        decide(Fate::Aborted);
                    }
                    if !error.must_abort() {
                        return Err(error);
                    }
                    commits = false;
                }
                _ => commits = !self.one_in(3),
            }
        }
        while !self.one_in(4) {
            match self.call_or_drop("abort", transaction.abort()).await {
                Some(Ok(())) => decide(Fate::Aborted),
                // The commit had gone too far.
                Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => {
                    decide(Fate::Committed)
                }
                Some(Err(error)) if !error.is_retriable() => return Err(error),
                _ => continue,
            }
            break;
        }
        Ok(false)
    }

    /// The settings that every kind of writer varies.
    pub(super) fn vary_producer(&mut self, builder: ProducerBuilder) -> ProducerBuilder {
        let mut builder = (builder.compression(self.pick(&CODECS)))
            .batch_records(self.pick(&[1, 2, 3, 100]))
            .buffer_bytes(self.pick(&[2000, 1 << 20, 1 << 20]))
            .max_in_flight(self.pick(&[1, 2, 5, 5]));
        if self.one_in(2) {
            builder = builder.linger(self.up_to(Duration::from_millis(50)));
        }
        if self.one_in(6) {
            builder = builder.set("retries", "1");
        }
        builder
    }

    fn writer(&mut self, builder: ProducerBuilder) -> Result<Writer> {
        let mut builder = self.vary_producer(builder);
        let has_handlers = self.one_in(2);
        if has_handlers {
            builder = reporting(builder, &self.history);
        }
        Ok(Writer {
            id: self.history.id(),
            producer: builder.build()?,
            has_handlers,
            waits: JoinSet::new(),
        })
    }

    pub(super) async fn rest(&mut self) {
        let _stopped = timeout(self.up_to(self.timing.pause), self.stop.clone().raised()).await;
    }

    async fn enqueue(
        &mut self,
        writer: &Writer,
        origin: Origin,
        partition: Option<i32>,
    ) -> Option<(Id, Delivery)> {
        let payload = Payload::new(self.history.id());
        let (record, content) = (payload.id, payload.content());
        let mut message = payload.into_record(INPUT);
        if let Some(partition) = partition {
            message = message.partition(partition);
        } else if self.reckless && self.one_in(8) {
            message = message.deadline(tokio::time::Instant::now() + self.up_to(self.timing.pause));
        }
        // A record that is refused is no part of its transaction. If it were written all the same,
        // the log would hold a record that nobody sent.
        let delivery =
            self.call_or_drop("enqueue", writer.producer.enqueue(message)).await?.ok()?;
        self.history.record(Event::Sent { content, writer: writer.id, origin });
        Some((record, delivery))
    }

    async fn burst(&mut self, writer: &mut Writer, origin: Origin) {
        let (history, limit) = (self.history.clone(), self.timing.delivery + self.timing.slack);
        let mut outcomes = FuturesUnordered::new();
        for _ in 0..self.rng.u8(1..8) {
            if let Some((record, delivery)) = self.enqueue(writer, origin, None).await
                && !writer.has_handlers
            {
                outcomes.push(async move {
                    Event::Settled { record, outcome: outcome(&delivery.await) }
                });
            }
        }
        while writer.waits.try_join_next().is_some() {}
        writer.waits.spawn(async move {
            let all = async {
                while let Some(settled) = outcomes.next().await {
                    history.record(settled);
                }
            };
            history.timed("delivery", limit, all).await;
        });
    }

    /// Whether a record can be written to each partition.
    async fn probe(&mut self, writer: &mut Writer, origin: Origin) -> bool {
        let count = self.call("partition_count", writer.producer.partition_count(INPUT)).await;
        for partition in 0..*count.as_ref().unwrap_or(&0) {
            let Some((record, delivery)) = self.enqueue(writer, origin, Some(partition)).await
            else {
                return false;
            };
            let result = delivery.await;
            if !writer.has_handlers {
                self.history.record(Event::Settled { record, outcome: outcome(&result) });
            }
            if result.is_err() {
                return false;
            }
        }
        count.is_ok()
    }

    async fn close(&mut self, Writer { id, producer, waits, .. }: Writer) {
        match self.rng.u8(..4) {
            0 => drop(producer),
            1 => drop(self.call("the producer's abort", producer.abort()).await),
            _ => drop(self.call_or_drop("the producer's close", producer.close()).await),
        }
        waits.join_all().await;
        self.history.record(Event::Closed { writer: id });
    }
}
