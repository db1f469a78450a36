//! The connection to one leader, and when its next Produce request leaves.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use kafka_protocol::messages::ProduceResponse;
use tokio::time::Instant;
use tracing::instrument::Instrumented;

use super::requests::lacks_codec;
use super::{Driver, Event};
use crate::cluster::{Backoff, BrokerLink, Cluster};
use crate::config::ProducerSettings;
use crate::error::{Error, Result};
use crate::net::{Connection, Reply};
use crate::producer::sequencer::Attempt;

/// Without `max.in.flight.requests.per.connection`, this many requests may always be in flight.
const USUAL_IN_FLIGHT: usize = 5;
/// Full requests may go beyond that, up to one for each millisecond of the round trip. That is
/// about a gigabyte a second on any link, and changes nothing on a local one.
const MOST_IN_FLIGHT: usize = 64;

/// Sends Produce requests to one broker.
///
/// Invariants:
///
/// - No more requests are in flight than [`has_room`](Self::has_room) allows, and their responses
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
    pub(super) lacks_codec: bool,
    /// The last request had no room for all the batches that were waiting.
    pub(super) is_backed_up: bool,
    link: BrokerLink,
    dialling: bool,
    backoff: Backoff,
    in_flight: VecDeque<InFlight>,
    /// The application has begun to await a delivery, which ends the default linger.
    awaited: bool,
    last_send: Option<Instant>,
}

pub(super) struct InFlight {
    pub(super) reply: ProduceReply,
    pub(super) connection: Connection,
    pub(super) attempts: Vec<(usize, Attempt)>,
}

pub(super) enum ProduceReply {
    Answered(Instrumented<Reply<ProduceResponse>>),
    /// Under acks=0.
    Unanswered(Instrumented<Reply<()>>),
}

pub(super) struct CompletedRequest {
    pub(super) outcome: Result<Option<ProduceResponse>>,
    pub(super) connection: Connection,
    /// Sorted by sender index.
    pub(super) attempts: Vec<(usize, Attempt)>,
}

impl BrokerSender {
    pub(super) fn new(cluster: &Cluster, broker: i32) -> Self {
        Self {
            waiting_senders: VecDeque::new(),
            due: None,
            connection: None,
            failure: None,
            lacks_codec: false,
            is_backed_up: false,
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

    fn has_room(&self, settings: &ProducerSettings) -> bool {
        let for_the_link = self.connection.as_ref().filter(|_| self.is_backed_up);
        let for_the_link = for_the_link.map_or(0, |it| it.round_trip().as_millis() as usize);
        let by_default = for_the_link.clamp(USUAL_IN_FLIGHT, MOST_IN_FLIGHT);
        self.in_flight.len() < settings.max_in_flight.unwrap_or(by_default)
    }

    /// Answers are taken strictly in the order of their requests.
    pub(super) fn poll_response(&mut self, cx: &mut Context<'_>) -> Option<CompletedRequest> {
        let polled = match &mut self.in_flight.front_mut()?.reply {
            ProduceReply::Answered(reply) => reply.poll_unpin(cx).map_ok(Some),
            ProduceReply::Unanswered(reply) => reply.poll_unpin(cx).map_ok(|()| None),
        };
        let Poll::Ready(outcome) = polled else { return None };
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
        if !broker_sender.has_room(&self.settings) {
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
            (broker_sender.due, broker_sender.awaited) = (None, false);
            broker_sender.is_backed_up = false;
            if let Some(request) = self.send_request(broker, connection) {
                let broker_sender = self.brokers.get_mut(&broker)?;
                broker_sender.in_flight.push_back(request);
                broker_sender.last_send = Some(self.now);
            }
        }
        let broker_sender = self.brokers.get(&broker)?;
        broker_sender.due.filter(|_| broker_sender.has_room(&self.settings))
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
}
