//! Building a Produce request from the batches that wait for one broker.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use tracing::Instrument;

use super::Driver;
use super::broker_sender::{InFlight, ProduceReply};
use super::partition_sender::Batch;
use crate::config::{Acks, Compression, ProducerSettings, wire_millis};
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::producer::accumulator::{BatchContext, OpenBatch, PARTITION_OVERHEAD};
use crate::producer::report::Purge;
use crate::producer::sequencer::Attempt;
use crate::producer::transaction::{PRODUCE_V2, TransactionVersion};
use crate::record::{BatchWriter, CompressedPayload, Compressor, ProducerStamp, StampedBatch};
use crate::topic::TopicPartition;
use crate::wire::Produce;

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_FETCH_WITH_ZSTD: i16 = 10;

/// The lists that each request needs for a while. They are kept for their memory, and are empty
/// between uses.
#[derive(Default)]
pub(super) struct Lists {
    batches: Vec<(TopicPartition, StampedBatch)>,
    visited: Vec<usize>,
    /// One for each request that has been in flight at the same time.
    pub(super) attempts: Vec<Vec<(usize, Attempt)>>,
    pub(super) results: Vec<Option<(usize, usize)>>,
}

enum NextBatch {
    Taken(Attempt, StampedBatch),
    NotNow,
    TooLarge,
}

impl Driver {
    /// Sends nothing if no batch can go.
    pub(super) fn send_request(&mut self, broker: i32, connection: Connection) -> Option<InFlight> {
        let version = self.produce_version(&connection);
        let mut attempts = self.lists.attempts.pop().unwrap_or_default();
        self.drain_batches(broker, version.as_ref().err(), &mut attempts);
        let Some(version) = version.ok().filter(|_| !attempts.is_empty()) else {
            self.lists.attempts.push(attempts);
            return None;
        };
        if let Some(manager) = &mut self.transactions {
            manager.machine.produce_attempted();
        }
        attempts.sort_unstable_by_key(|(sender_index, _)| *sender_index);
        self.lists.batches.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let reply = self.write_request(&connection, version);
        self.lists.batches.clear();
        Some(InFlight { reply, connection, attempts })
    }

    fn write_request(&self, connection: &Connection, version: i16) -> ProduceReply {
        let timeout = self.request_timeout();
        let request = Produce {
            transactional_id: self.settings.transactional_id.as_deref(),
            acks: match self.settings.acks {
                Acks::None => 0,
                Acks::Leader => 1,
                Acks::All => -1,
            },
            // The broker should time out before the client does, so that its response gives the
            // reason.
            timeout_ms: wire_millis(timeout - timeout / 10),
            batches: &self.lists.batches,
        };
        let span = tracing::debug_span!(
            "send",
            otel.kind = "producer",
            messaging.system = "kafka",
            messaging.operation.name = "send",
            messaging.operation.r#type = "send",
            messaging.destination.name = request.sole_topic(),
            messaging.batch.message_count =
                request.batches.iter().map(|(_, batch)| batch.count()).sum::<usize>(),
            server.address = connection.endpoint().address.host,
            server.port = connection.endpoint().address.port,
        );
        match self.settings.acks {
            Acks::None => ProduceReply::Unanswered(
                connection.send_unanswered(&request, version, timeout).instrument(span),
            ),
            _ => {
                ProduceReply::Answered(connection.send(&request, version, timeout).instrument(span))
            }
        }
    }

    fn request_timeout(&self) -> Duration {
        let usual = self.cluster.settings().request_timeout;
        let delivery = self.settings.delivery_timeout.filter(|_| self.settings.librdkafka_rules);
        delivery.map_or(usual, |delivery| usual.min(delivery))
    }

    /// Takes one batch from each waiting partition in turn, until the request is full.
    fn drain_batches(
        &mut self,
        broker: i32,
        unsupported: Option<&Error>,
        attempts: &mut Vec<(usize, Attempt)>,
    ) {
        let mut visited = std::mem::take(&mut self.lists.visited);
        let mut room = self.accumulator.request_room;
        while let Some(index) = self
            .brokers
            .get_mut(&broker)
            .and_then(|broker_sender| broker_sender.waiting_senders.pop_front())
        {
            if self.senders[index].queued_at != Some(broker) {
                continue;
            }
            let overhead = PARTITION_OVERHEAD + self.senders[index].partition.topic().len();
            let limit =
                if attempts.is_empty() { usize::MAX } else { room.saturating_sub(overhead) };
            let next_batch = match unsupported {
                None => self.next_batch(index, broker, limit),
                // The broker supports no usable Produce version, so no request will be sent. Fail
                // the queued batches, and do not take one that another thread has just opened.
                Some(error) => {
                    self.discard_partition(index, Purge::Queued, error);
                    NextBatch::NotNow
                }
            };
            match next_batch {
                NextBatch::Taken(attempt, batch) => {
                    room = room.saturating_sub(overhead + batch.size());
                    attempts.push((index, attempt));
                    self.lists.batches.push((self.senders[index].partition.clone(), batch));
                }
                NextBatch::NotNow => {}
                NextBatch::TooLarge => {
                    if let Some(broker_sender) = self.brokers.get_mut(&broker) {
                        broker_sender.waiting_senders.push_front(index);
                        (broker_sender.due, broker_sender.is_backed_up) = (Some(self.now), true);
                    }
                    break;
                }
            }
            self.senders[index].queued_at = None;
            visited.push(index);
        }
        visited.drain(..).for_each(|index| self.schedule(index));
        self.lists.visited = visited;
    }

    fn next_batch(&mut self, index: usize, broker: i32, limit: usize) -> NextBatch {
        if self.discarding.is_some() || self.next_send(index).is_none_or(|(to, _)| to != broker) {
            return NextBatch::NotNow;
        }
        let lacks_codec =
            self.brokers.get(&broker).is_some_and(|broker_sender| broker_sender.lacks_codec);
        let sender = &mut self.senders[index];
        if sender.last_failure.as_ref().is_some_and(|(_, retry_at)| *retry_at > self.now) {
            return NextBatch::NotNow;
        }
        match sender.sequencer.next() {
            Some(batch) if batch.sealed.size() > limit => return NextBatch::TooLarge,
            Some(batch) if lacks_codec && batch.size > limit => return NextBatch::TooLarge,
            Some(_) => {}
            None => {
                sender.queue.fit_first_to_limit(&self.accumulator);
                let Some(open) = sender.queue.take_if(|batch| batch.writer.size() <= limit) else {
                    return NextBatch::TooLarge;
                };
                let [open, late] = open.split_at_deadline(&self.accumulator, self.now);
                if let Some(OpenBatch { writer, context, compression, .. }) = open {
                    self.cluster.meters().batch_sent(broker, self.now - context.opened);
                    let compressed = compression.and_then(|it| it.take());
                    self.accumulator.resume_compressing();
                    let batch = self.seal(writer, compressed, context, Some(broker));
                    self.senders[index].sequencer.push(batch);
                }
                if let Some(late) = late {
                    self.fail_past_deadline(index, late);
                    self.senders[index].publish_count();
                    // In a transaction, that failure has doomed the rest.
                    return NextBatch::NotNow;
                }
            }
        }
        let sender = &mut self.senders[index];
        if sender.sent_to.replace(broker) != Some(broker) {
            sender.sequencer.leader_changed();
        }
        sender.used = true;
        let Some((attempt, batch, numbers)) = sender.sequencer.send() else {
            return NextBatch::NotNow;
        };
        if lacks_codec && !batch.context.must_compress {
            // It may have been compressed for an earlier leader.
            batch.sealed.drop_compressed_copy();
        }
        let stamp =
            numbers.map_or(ProducerStamp::NONE, |(id_and_epoch, base_sequence)| ProducerStamp {
                producer_id: id_and_epoch.id,
                epoch: id_and_epoch.epoch,
                base_sequence,
                transactional: self.transactions.is_some(),
            });
        NextBatch::Taken(attempt, batch.sealed.stamp(stamp))
    }

    /// Compresses the batch for this broker, unless another thread has made it `compressed`.
    pub(super) fn seal(
        &mut self,
        writer: BatchWriter,
        compressed: Option<CompressedPayload>,
        mut context: BatchContext,
        broker: Option<i32>,
    ) -> Batch {
        let (size, broker_sender) = (writer.size(), broker.and_then(|it| self.brokers.get(&it)));
        let mut sealed = writer.seal();
        match compressed {
            _ if broker_sender.is_some_and(|it| it.lacks_codec) => {}
            Some(compressed) => sealed.take_if_smaller(compressed),
            None => sealed.compress(&mut self.compressor),
        }
        if context.must_compress {
            // The record fitted its own topic in some codec, so try the two that pack best.
            let has_zstd =
                broker_sender.and_then(|it| it.connection.as_ref()).is_some_and(has_zstd);
            let codecs = [Some((Compression::Gzip, 9)), has_zstd.then_some((Compression::Zstd, 9))];
            for (codec, level) in codecs.into_iter().flatten() {
                sealed.compress(&mut Compressor::new(codec, Some(level)).unwrap_or_default());
            }
        }
        context.permit.overdraw_by(sealed.copy_size());
        Batch { sealed, size, context }
    }

    fn produce_version(&self, connection: &Connection) -> Result<i16> {
        let zstd = self.settings.compression == Compression::Zstd
            && !lacks_codec(&self.settings, connection);
        let oldest = if zstd { FIRST_WITH_ZSTD } else { 0 };
        let wanted = match self.transactions.as_ref().map(|manager| manager.machine.version()) {
            None => oldest..=i16::MAX,
            Some(TransactionVersion::One) => oldest..=PRODUCE_V2 - 1,
            Some(TransactionVersion::Two) => PRODUCE_V2..=i16::MAX,
        };
        connection.versions().pick_in::<Produce<'_>>(wanted).map_err(|error| {
            let what = if zstd { "producing with zstd" } else { "producing" };
            error.context(what).at_broker(connection.endpoint())
        })
    }
}

/// Some services take the Produce version that allows zstd, but offer no Fetch version in which
/// their consumers could read it.
fn has_zstd(connection: &Connection) -> bool {
    let versions = connection.versions();
    versions.pick_in::<Produce<'_>>(FIRST_WITH_ZSTD..).is_ok()
        && versions.pick_in::<FetchRequest>(FIRST_FETCH_WITH_ZSTD..).is_ok()
}

/// Whether zstd is set, and batches go uncompressed for want of it. Otherwise a broker that cannot
/// take it fails them.
pub(super) fn lacks_codec(settings: &ProducerSettings, connection: &Connection) -> bool {
    let takes_zstd = connection.versions().pick_in::<Produce<'_>>(FIRST_WITH_ZSTD..).is_ok();
    settings.compression == Compression::Zstd
        && !has_zstd(connection)
        && (takes_zstd || settings.allow_uncompressed)
}
