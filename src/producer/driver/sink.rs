//! One broker's connection, and the requests that go down it.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_core::future::BoxFuture;
use futures_util::TryFutureExt;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, ProduceResponse};
use tokio::time::Instant;
use tracing::Instrument;

use super::lane::Batch;
use super::{Driver, Event};
use crate::cluster::{Backoff, Cluster, Link};
use crate::config::{Acks, Compression, ProducerSettings, wire_millis};
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::producer::buffer::SLOT_OVERHEAD;
use crate::producer::report::Purge;
use crate::producer::sequencer::Attempt;
use crate::producer::transaction::{PRODUCE_V2, Version};
use crate::record::{Compressor, Stamp};
use crate::wire::{PagedProduce, str_bytes, topic_name};

const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_FETCH_WITH_ZSTD: i16 = 10;
/// Later versions name topics by id, which some services offer without having ids.
const LAST_WITH_NAMES: i16 = 12;

pub(super) struct Sink {
    /// Lanes take turns, so that none starves when a request is full.
    pub(super) queue: VecDeque<usize>,
    /// When the first of them should send. The others then ride along.
    pub(super) due: Option<Instant>,
    pub(super) connection: Option<Connection>,
    /// Why the last dial failed, and when the next may start.
    pub(super) failure: Option<(Error, Instant)>,
    /// The broker cannot take zstd, or cannot serve it, so its batches go uncompressed.
    lacks_codec: bool,
    link: Link,
    dialling: bool,
    backoff: Backoff,
    in_flight: VecDeque<InFlight>,
    awaited: bool,
    last_send: Option<Instant>,
}

struct InFlight {
    /// `None` under acks=0.
    reply: BoxFuture<'static, Result<Option<ProduceResponse>>>,
    connection: Connection,
    attempts: Vec<(usize, Attempt)>,
}

pub(super) struct Answered {
    pub(super) outcome: Result<Option<ProduceResponse>>,
    pub(super) connection: Connection,
    /// In order of lane.
    pub(super) attempts: Vec<(usize, Attempt)>,
}

/// One batch in a request.
struct Parcel {
    lane: usize,
    attempt: Attempt,
    records: usize,
    size: usize,
    /// The start of the batch.
    bytes: Bytes,
    pages: Vec<Bytes>,
}

enum Offer {
    Taken(Parcel),
    NotNow,
    TooLarge,
}

impl Sink {
    pub(super) fn new(cluster: &Cluster, broker: i32) -> Self {
        Self {
            queue: VecDeque::new(),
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
        self.awaited = !self.queue.is_empty();
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty() && !self.dialling
    }

    /// Answers are taken strictly in the order of their requests.
    pub(super) fn poll_answer(&mut self, cx: &mut Context<'_>) -> Option<Answered> {
        let Poll::Ready(outcome) = self.in_flight.front_mut()?.reply.as_mut().poll(cx) else {
            return None;
        };
        let InFlight { connection, attempts, .. } = self.in_flight.pop_front()?;
        Some(Answered { outcome, connection, attempts })
    }
}

impl Driver {
    /// Sends at most one request to each broker, so that its bytes leave while the next is being
    /// compressed. Gives the time at which there may be more to do.
    pub(super) fn send(&mut self) -> Option<Instant> {
        let (mut wake, mut next) = (None, self.sinks.keys().next().copied());
        while let Some(broker) = next {
            wake = wake.into_iter().chain(self.serve(broker)).min();
            next = self.sinks.range(broker..).nth(1).map(|(broker, _)| *broker);
        }
        wake
    }

    fn serve(&mut self, broker: i32) -> Option<Instant> {
        let sink = self.sinks.get_mut(&broker)?;
        sink.connection.take_if(|it| !it.is_open() || it.cluster_epoch() != self.cluster_epoch);
        // An unreachable broker is dialled even so: unkeyed records avoid it until it is back.
        if sink.queue.is_empty() && sink.failure.is_none() {
            return None;
        }
        let Some(connection) = &sink.connection else { return self.dial(broker) };
        if sink.in_flight.len() >= self.settings.max_in_flight {
            return None;
        }
        let quiet = sink.last_send.is_none_or(|last| last + self.settings.max_linger() <= self.now);
        let eager =
            self.settings.linger.is_none() && sink.in_flight.is_empty() && (sink.awaited || quiet);
        if eager || sink.due.is_some_and(|due| due <= self.now) {
            let connection = connection.clone();
            self.send_request(broker, connection);
        }
        let sink = self.sinks.get(&broker)?;
        sink.due.filter(|_| sink.in_flight.len() < self.settings.max_in_flight)
    }

    fn dial(&mut self, broker: i32) -> Option<Instant> {
        let sink = self.sinks.get_mut(&broker)?;
        // Requests on a new connection could overtake those on the old.
        if sink.dialling || !sink.in_flight.is_empty() {
            return None;
        }
        if let Some((_, retry_at)) = sink.failure.as_ref().filter(|(_, at)| *at > self.now) {
            return Some(*retry_at);
        }
        sink.dialling = true;
        let link = sink.link.clone();
        self.errands
            .push(Box::pin(async move { Event::Connected(broker, link.connection().await) }));
        None
    }

    pub(super) fn connected(&mut self, broker: i32, outcome: Result<Connection>) {
        let Some(sink) = self.sinks.get_mut(&broker) else { return };
        sink.dialling = false;
        match outcome {
            Ok(connection) => {
                sink.backoff.reset();
                let lacks_codec = lacks_codec(&self.settings, &connection);
                if lacks_codec && !sink.lacks_codec {
                    tracing::warn!(broker, "the broker lacks zstd, so its batches go uncompressed");
                }
                sink.lacks_codec = lacks_codec;
                (sink.connection, sink.failure) = (Some(connection), None);
            }
            Err(error) => {
                tracing::debug!(%error, "cannot connect to produce");
                sink.failure = Some((error, self.now + sink.backoff.next_delay()));
            }
        }
        let led = || (0..self.lanes.len()).filter(|&lane| self.lanes[lane].leader == Some(broker));
        led().for_each(|lane| self.publish_availability(lane));
        if led().next().is_none() {
            self.remove_sink(broker);
        }
    }

    /// It must have nothing in flight.
    pub(super) fn remove_sink(&mut self, broker: i32) {
        for index in self.sinks.remove(&broker).into_iter().flat_map(|sink| sink.queue) {
            self.lanes[index].queued_at.take_if(|at| *at == broker);
        }
    }

    fn send_request(&mut self, broker: i32, connection: Connection) {
        let version = self.produce_version(&connection);
        let mut batches = self.gather(broker, version.as_ref().err());
        let Ok(version) = version else { return };
        if batches.is_empty() {
            return;
        }
        if let Some(session) = &mut self.transactions {
            session.machine.produce_attempted();
        }

        batches.sort_unstable_by_key(|batch| (self.lanes[batch.lane].topic_number, batch.lane));
        let mut attempts: Vec<_> =
            batches.iter().map(|batch| (batch.lane, batch.attempt)).collect();
        attempts.sort_unstable_by_key(|(lane, _)| *lane);
        let records: usize = batches.iter().map(|batch| batch.records).sum();
        let request = self.request(batches);
        let timeout = self.cluster.settings().request_timeout;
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
        if let Some(sink) = self.sinks.get_mut(&broker) {
            sink.in_flight.push_back(InFlight { reply, connection, attempts });
            sink.last_send = Some(self.now);
        }
    }

    /// Takes one batch from each lane in turn, until the request is full.
    fn gather(&mut self, broker: i32, unsupported: Option<&Error>) -> Vec<Parcel> {
        let Some(sink) = self.sinks.get_mut(&broker) else { return Vec::new() };
        sink.due = None;
        sink.awaited = false;
        let waiting = sink.queue.len();
        let mut batches = Vec::with_capacity(waiting);
        let mut visited = Vec::with_capacity(waiting);
        let mut room = self.buffer.request_room;
        while let Some(index) = self.sinks.get_mut(&broker).and_then(|sink| sink.queue.pop_front())
        {
            if self.lanes[index].queued_at != Some(broker) {
                continue;
            }
            let slot = SLOT_OVERHEAD + self.lanes[index].partition.topic().len();
            let limit = if batches.is_empty() { usize::MAX } else { room.saturating_sub(slot) };
            let offer = match unsupported {
                None => self.offer(index, broker, limit),
                // No request will leave, so a batch that a sender opens now must not be taken.
                Some(error) => {
                    self.discard_lane(index, Purge::Queued, error);
                    Offer::NotNow
                }
            };
            match offer {
                Offer::Taken(batch) => {
                    room = room.saturating_sub(slot + batch.size);
                    batches.push(batch);
                }
                Offer::NotNow => {}
                Offer::TooLarge => {
                    if let Some(sink) = self.sinks.get_mut(&broker) {
                        sink.queue.push_front(index);
                        sink.due = Some(self.now);
                    }
                    break;
                }
            }
            self.lanes[index].queued_at = None;
            visited.push(index);
        }
        visited.into_iter().for_each(|index| self.schedule(index));
        batches
    }

    fn offer(&mut self, index: usize, broker: i32, limit: usize) -> Offer {
        if self.discarding.is_some() || self.next_send(index).is_none_or(|(to, _)| to != broker) {
            return Offer::NotNow;
        }
        let lacks_codec = self.sinks.get(&broker).is_some_and(|sink| sink.lacks_codec);
        let lane = &mut self.lanes[index];
        if lane.setback.as_ref().is_some_and(|(_, retry_at)| *retry_at > self.now) {
            return Offer::NotNow;
        }
        match lane.sequencer.next() {
            Some(batch) if batch.sealed.size() > limit => return Offer::TooLarge,
            Some(batch) if lacks_codec && batch.size > limit => return Offer::TooLarge,
            Some(_) => {}
            None => match lane.inbox.take_if(|batch| batch.writer.size() <= limit) {
                Some(open) => {
                    self.cluster.meters().batch_sent(broker, self.now - open.claim.opened);
                    let compressor =
                        if lacks_codec { &mut Compressor::default() } else { &mut self.compressor };
                    lane.sequencer.push(Batch::seal(open.writer, open.claim, compressor));
                }
                None => return Offer::TooLarge,
            },
        }
        if lane.sent_to.replace(broker) != Some(broker) {
            lane.sequencer.leader_changed();
        }
        lane.used = true;
        let Some((attempt, batch, numbers)) = lane.sequencer.send() else { return Offer::NotNow };
        if lacks_codec {
            // It may have been compressed for an earlier leader.
            batch.sealed.uncompress();
        }
        let stamp = numbers.map_or(Stamp::NONE, |(identity, base_sequence)| Stamp {
            producer_id: identity.id,
            epoch: identity.epoch,
            base_sequence,
            transactional: self.transactions.is_some(),
        });
        let (records, bytes) = (batch.sealed.count(), batch.sealed.stamp(stamp));
        let (size, pages) = (batch.sealed.size(), batch.sealed.pages().to_vec());
        Offer::Taken(Parcel { lane: index, attempt, records, size, bytes, pages })
    }

    fn produce_version(&self, connection: &Connection) -> Result<i16> {
        let zstd = self.settings.compression == Compression::Zstd
            && !lacks_codec(&self.settings, connection);
        let oldest = if zstd { FIRST_WITH_ZSTD } else { 0 };
        let wanted = match self.transactions.as_ref().map(|session| session.machine.version()) {
            None => oldest..=LAST_WITH_NAMES,
            Some(Version::One) => oldest..=PRODUCE_V2 - 1,
            Some(Version::Two) => PRODUCE_V2..=LAST_WITH_NAMES,
        };
        connection.versions().pick_in::<ProduceRequest>(wanted).map_err(|error| {
            let what = if zstd { "producing with zstd" } else { "producing" };
            error.context(what).at_broker(connection.endpoint())
        })
    }

    /// `batches` must be sorted by topic.
    fn request(&self, mut batches: Vec<Parcel>) -> PagedProduce {
        let pages = batches.iter_mut().map(|batch| std::mem::take(&mut batch.pages)).collect();
        let mut topics: Vec<TopicProduceData> = Vec::new();
        let mut last_topic = None;
        for Parcel { lane, bytes, .. } in batches {
            let lane = &self.lanes[lane];
            if last_topic.replace(lane.topic_number) != Some(lane.topic_number) {
                topics.push(
                    TopicProduceData::default().with_name(topic_name(lane.partition.topic())),
                );
            }
            let data = PartitionProduceData::default()
                .with_index(lane.partition.partition())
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
        // The broker should give up first, so that its answer says why.
        let timeout = self.cluster.settings().request_timeout.mul_f32(0.9);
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
fn lacks_codec(settings: &ProducerSettings, connection: &Connection) -> bool {
    let versions = connection.versions();
    settings.compression == Compression::Zstd
        && match versions.pick_in::<ProduceRequest>(FIRST_WITH_ZSTD..) {
            Ok(_) => versions.pick_in::<FetchRequest>(FIRST_FETCH_WITH_ZSTD..).is_err(),
            Err(_) => settings.allow_uncompressed,
        }
}

fn sole_topic(request: &ProduceRequest) -> Option<&str> {
    match &request.topic_data[..] {
        [topic] => Some(topic.name.as_str()),
        _ => None,
    }
}
