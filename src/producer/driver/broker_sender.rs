//! The connection to one leader, and the building of its Produce requests.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_core::future::BoxFuture;
use futures_util::TryFutureExt;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, ProduceResponse};
use tokio::time::Instant;
use tracing::Instrument;

use super::partition_sender::Batch;
use super::{Driver, Event};
use crate::cluster::{Backoff, BrokerLink, Cluster};
use crate::config::{Acks, Compression, ProducerSettings, wire_millis};
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::producer::accumulator::{BatchContext, OpenBatch, PARTITION_OVERHEAD};
use crate::producer::report::Purge;
use crate::producer::sequencer::Attempt;
use crate::producer::transaction::{PRODUCE_V2, TransactionVersion};
use crate::record::{BatchWriter, Compressor, ProducerStamp};
use crate::wire::{PagedProduce, str_bytes, topic_name};

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_FETCH_WITH_ZSTD: i16 = 10;
/// Later versions name topics by id, which some services offer without having ids.
const LAST_WITH_NAMES: i16 = 12;

/// Sends Produce requests to one broker.
///
/// Invariants:
///
/// - At most `max.in.flight.requests.per.connection` requests are in flight, and their responses
///   are handled in the order of the requests.
/// - A request has at most one batch of each partition.
/// - A new connection is dialled only when nothing is in flight on the old one.
pub(super) struct BrokerSender {
    /// The indexes of partitions with a batch for this broker. They take turns, so that none
    /// starves when requests are full.
    pub(super) waiting_senders: VecDeque<usize>,
    /// When the earliest of their batches is due. The others go in the same request.
    pub(super) due: Option<Instant>,
    pub(super) connection: Option<Connection>,
    /// Why the last dial failed, and when the next may start.
    pub(super) failure: Option<(Error, Instant)>,
    /// The broker cannot take zstd, or cannot serve it, so its batches go uncompressed.
    lacks_codec: bool,
    link: BrokerLink,
    dialling: bool,
    backoff: Backoff,
    in_flight: VecDeque<InFlight>,
    /// The application has begun to await a delivery, which ends the default linger.
    awaited: bool,
    last_send: Option<Instant>,
}

struct InFlight {
    /// `None` under acks=0.
    reply: BoxFuture<'static, Result<Option<ProduceResponse>>>,
    connection: Connection,
    attempts: Vec<(usize, Attempt)>,
}

pub(super) struct CompletedRequest {
    pub(super) outcome: Result<Option<ProduceResponse>>,
    pub(super) connection: Connection,
    /// Sorted by sender index.
    pub(super) attempts: Vec<(usize, Attempt)>,
}

/// One batch in a request.
struct OutgoingBatch {
    sender_index: usize,
    attempt: Attempt,
    records: usize,
    size: usize,
    /// The start of the batch.
    bytes: Bytes,
    pages: Vec<Bytes>,
}

enum NextBatch {
    Taken(OutgoingBatch),
    NotNow,
    TooLarge,
}

impl BrokerSender {
    pub(super) fn new(cluster: &Cluster, broker: i32) -> Self {
        Self {
            waiting_senders: VecDeque::new(),
            due: None,
            connection: None,
            failure: None,
            lacks_codec: false,
            link: cluster.link(broker),
            dialling: false,
            backoff: cluster.backoff(),
            in_flight: VecDeque::new(),
            awaited: false,
            last_send: None,
        }
    }

    pub(super) fn note_awaited(&mut self) {
        self.awaited = !self.waiting_senders.is_empty();
    }

    pub(super) fn is_idle(&self) -> bool {
        self.waiting_senders.is_empty() && self.in_flight.is_empty() && !self.dialling
    }

    /// Answers are taken strictly in the order of their requests.
    pub(super) fn poll_response(&mut self, cx: &mut Context<'_>) -> Option<CompletedRequest> {
        let Poll::Ready(outcome) = self.in_flight.front_mut()?.reply.as_mut().poll(cx) else {
            return None;
        };
        let InFlight { connection, attempts, .. } = self.in_flight.pop_front()?;
        Some(CompletedRequest { outcome, connection, attempts })
    }
}

impl Driver {
    /// Sends at most one request to each broker, so that its bytes leave while the next is being
    /// compressed. Gives the time at which there may be more to do.
    pub(super) fn send(&mut self) -> Option<Instant> {
        let (mut wake, mut next) = (None, self.brokers.keys().next().copied());
        while let Some(broker) = next {
            wake = wake.into_iter().chain(self.send_to(broker)).min();
            next = self.brokers.range(broker..).nth(1).map(|(broker, _)| *broker);
        }
        wake
    }

    fn send_to(&mut self, broker: i32) -> Option<Instant> {
        let broker_sender = self.brokers.get_mut(&broker)?;
        broker_sender
            .connection
            .take_if(|it| !it.is_open() || it.cluster_epoch() != self.cluster_epoch);
        // Keep dialling an unreachable broker even with nothing to send. Unkeyed records avoid its
        // partitions until a dial succeeds.
        if broker_sender.waiting_senders.is_empty() && broker_sender.failure.is_none() {
            return None;
        }
        let Some(connection) = &broker_sender.connection else { return self.dial(broker) };
        if broker_sender.in_flight.len() >= self.settings.max_in_flight {
            return None;
        }
        let quiet = broker_sender
            .last_send
            .is_none_or(|last| last + self.settings.max_linger() <= self.now);
        let eager = self.settings.linger.is_none()
            && broker_sender.in_flight.is_empty()
            && (broker_sender.awaited || quiet);
        if eager || broker_sender.due.is_some_and(|due| due <= self.now) {
            let connection = connection.clone();
            self.send_request(broker, connection);
        }
        let broker_sender = self.brokers.get(&broker)?;
        broker_sender.due.filter(|_| broker_sender.in_flight.len() < self.settings.max_in_flight)
    }

    fn dial(&mut self, broker: i32) -> Option<Instant> {
        let broker_sender = self.brokers.get_mut(&broker)?;
        // Requests on a new connection could overtake those on the old.
        if broker_sender.dialling || !broker_sender.in_flight.is_empty() {
            return None;
        }
        if let Some((_, retry_at)) = broker_sender.failure.as_ref().filter(|(_, at)| *at > self.now)
        {
            return Some(*retry_at);
        }
        broker_sender.dialling = true;
        let link = broker_sender.link.clone();
        self.pending_io
            .push(Box::pin(async move { Event::Connected(broker, link.connection().await) }));
        None
    }

    pub(super) fn connected(&mut self, broker: i32, outcome: Result<Connection>) {
        let Some(broker_sender) = self.brokers.get_mut(&broker) else { return };
        broker_sender.dialling = false;
        match outcome {
            Ok(connection) => {
                broker_sender.backoff.reset();
                let lacks_codec = lacks_codec(&self.settings, &connection);
                if lacks_codec && !broker_sender.lacks_codec {
                    tracing::warn!(broker, "the broker lacks zstd, so its batches go uncompressed");
                }
                broker_sender.lacks_codec = lacks_codec;
                (broker_sender.connection, broker_sender.failure) = (Some(connection), None);
            }
            Err(error) => {
                tracing::debug!(%error, "cannot connect to produce");
                broker_sender.failure =
                    Some((error, self.now + broker_sender.backoff.next_delay()));
            }
        }
        let led = || {
            (0..self.senders.len())
                .filter(|&sender_index| self.senders[sender_index].leader == Some(broker))
        };
        led().for_each(|sender_index| self.publish_availability(sender_index));
        if led().next().is_none() {
            self.remove_broker(broker);
        }
    }

    /// The broker must have no request in flight.
    pub(super) fn remove_broker(&mut self, broker: i32) {
        for index in self
            .brokers
            .remove(&broker)
            .into_iter()
            .flat_map(|broker_sender| broker_sender.waiting_senders)
        {
            self.senders[index].queued_at.take_if(|at| *at == broker);
        }
    }

    fn send_request(&mut self, broker: i32, connection: Connection) {
        let version = self.produce_version(&connection);
        let mut batches = self.drain_batches(broker, version.as_ref().err());
        let Ok(version) = version else { return };
        if batches.is_empty() {
            return;
        }
        if let Some(manager) = &mut self.transactions {
            manager.machine.produce_attempted();
        }

        batches.sort_unstable_by_key(|batch| {
            (self.senders[batch.sender_index].topic_number, batch.sender_index)
        });
        let mut attempts: Vec<_> =
            batches.iter().map(|batch| (batch.sender_index, batch.attempt)).collect();
        attempts.sort_unstable_by_key(|(sender_index, _)| *sender_index);
        let records: usize = batches.iter().map(|batch| batch.records).sum();
        let request = self.request(batches);
        let timeout = self.request_timeout();
        let span = tracing::debug_span!(
            "send",
            otel.kind = "producer",
            messaging.system = "kafka",
            messaging.operation.name = "send",
            messaging.operation.r#type = "send",
            messaging.destination.name = sole_topic(&request.request),
            messaging.batch.message_count = records,
            server.address = connection.endpoint().address.host,
            server.port = connection.endpoint().address.port,
        );
        let reply: BoxFuture<'static, _> = match self.settings.acks {
            Acks::None => Box::pin(
                connection
                    .send_unanswered(&request, version, timeout)
                    .map_ok(|()| None)
                    .instrument(span),
            ),
            _ => {
                Box::pin(connection.send(&request, version, timeout).map_ok(Some).instrument(span))
            }
        };
        if let Some(broker_sender) = self.brokers.get_mut(&broker) {
            broker_sender.in_flight.push_back(InFlight { reply, connection, attempts });
            broker_sender.last_send = Some(self.now);
        }
    }

    fn request_timeout(&self) -> Duration {
        let usual = self.cluster.settings().request_timeout;
        let delivery = self.settings.delivery_timeout.filter(|_| self.settings.librdkafka_rules);
        delivery.map_or(usual, |delivery| usual.min(delivery))
    }

    /// Takes one batch from each waiting partition in turn, until the request is full.
    fn drain_batches(&mut self, broker: i32, unsupported: Option<&Error>) -> Vec<OutgoingBatch> {
        let Some(broker_sender) = self.brokers.get_mut(&broker) else { return Vec::new() };
        broker_sender.due = None;
        broker_sender.awaited = false;
        let waiting_count = broker_sender.waiting_senders.len();
        let mut batches = Vec::with_capacity(waiting_count);
        let mut visited = Vec::with_capacity(waiting_count);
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
            let limit = if batches.is_empty() { usize::MAX } else { room.saturating_sub(overhead) };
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
                NextBatch::Taken(batch) => {
                    room = room.saturating_sub(overhead + batch.size);
                    batches.push(batch);
                }
                NextBatch::NotNow => {}
                NextBatch::TooLarge => {
                    if let Some(broker_sender) = self.brokers.get_mut(&broker) {
                        broker_sender.waiting_senders.push_front(index);
                        broker_sender.due = Some(self.now);
                    }
                    break;
                }
            }
            self.senders[index].queued_at = None;
            visited.push(index);
        }
        visited.into_iter().for_each(|index| self.schedule(index));
        batches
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
                let Some(open) = sender.queue.take_if(|batch| batch.writer.size() <= limit) else {
                    return NextBatch::TooLarge;
                };
                let [open, late] = open.split_at_deadline(&self.accumulator, self.now);
                if let Some(OpenBatch { writer, context, .. }) = open {
                    self.cluster.meters().batch_sent(broker, self.now - context.opened);
                    let batch = self.seal(writer, context, Some(broker));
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
        let (records, bytes) = (batch.sealed.count(), batch.sealed.stamp(stamp));
        let (size, pages) = (batch.sealed.size(), batch.sealed.pages().to_vec());
        NextBatch::Taken(OutgoingBatch {
            sender_index: index,
            attempt,
            records,
            size,
            bytes,
            pages,
        })
    }

    /// Compresses the batch for this broker.
    pub(super) fn seal(
        &mut self,
        writer: BatchWriter,
        mut context: BatchContext,
        broker: Option<i32>,
    ) -> Batch {
        let (size, broker_sender) = (writer.size(), broker.and_then(|it| self.brokers.get(&it)));
        let mut sealed = match broker_sender.is_some_and(|it| it.lacks_codec) {
            true => writer.seal(&mut Compressor::default()),
            false => writer.seal(&mut self.compressor),
        };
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
            None => oldest..=LAST_WITH_NAMES,
            Some(TransactionVersion::One) => oldest..=PRODUCE_V2 - 1,
            Some(TransactionVersion::Two) => PRODUCE_V2..=LAST_WITH_NAMES,
        };
        connection.versions().pick_in::<ProduceRequest>(wanted).map_err(|error| {
            let what = if zstd { "producing with zstd" } else { "producing" };
            error.context(what).at_broker(connection.endpoint())
        })
    }

    /// `batches` must be sorted by topic.
    fn request(&self, mut batches: Vec<OutgoingBatch>) -> PagedProduce {
        let pages = batches.iter_mut().map(|batch| std::mem::take(&mut batch.pages)).collect();
        let mut topics: Vec<TopicProduceData> = Vec::new();
        let mut last_topic = None;
        for OutgoingBatch { sender_index, bytes, .. } in batches {
            let sender = &self.senders[sender_index];
            if last_topic.replace(sender.topic_number) != Some(sender.topic_number) {
                topics.push(
                    TopicProduceData::default().with_name(topic_name(sender.partition.topic())),
                );
            }
            let data = PartitionProduceData::default()
                .with_index(sender.partition.partition())
                .with_records(Some(bytes));
            if let Some(topic) = topics.last_mut() {
                topic.partition_data.push(data);
            }
        }
        let acks = match self.settings.acks {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        };
        // The broker should time out before the client does, so that its response gives the reason.
        let timeout = self.request_timeout().mul_f32(0.9);
        let request = ProduceRequest::default()
            .with_transactional_id(
                self.settings.transactional_id.as_deref().map(|id| str_bytes(id).into()),
            )
            .with_acks(acks)
            .with_timeout_ms(wire_millis(timeout))
            .with_topic_data(topics);
        PagedProduce { request, pages }
    }
}

/// Some services take the Produce version that allows zstd, but offer no Fetch version in which
/// their consumers could read it.
fn has_zstd(connection: &Connection) -> bool {
    let versions = connection.versions();
    versions.pick_in::<ProduceRequest>(FIRST_WITH_ZSTD..).is_ok()
        && versions.pick_in::<FetchRequest>(FIRST_FETCH_WITH_ZSTD..).is_ok()
}

/// Whether zstd is set, and batches go uncompressed for want of it. Otherwise a broker that cannot
/// take it fails them.
fn lacks_codec(settings: &ProducerSettings, connection: &Connection) -> bool {
    let takes_zstd = connection.versions().pick_in::<ProduceRequest>(FIRST_WITH_ZSTD..).is_ok();
    settings.compression == Compression::Zstd
        && !has_zstd(connection)
        && (takes_zstd || settings.allow_uncompressed)
}

fn sole_topic(request: &ProduceRequest) -> Option<&str> {
    match &request.topic_data[..] {
        [topic] => Some(topic.name.as_str()),
        _ => None,
    }
}
