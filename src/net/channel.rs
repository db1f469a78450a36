//! A byte stream as Kafka frames. Handshakes use it one request at a time, and the driver pipelined.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::connector::Stream;
use super::driver::MAX_THROTTLE;
use super::frames::{FrameReader, FrameWriter};
use crate::config::ClientSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::BrokerMeter;
use crate::wire::{self, Frame, Request};

/// Not 0, which a peer that sends only zeros would match.
const FIRST_HANDSHAKE_ID: i32 = 1;

pub(super) struct Channel {
    stream: Stream,
    reader: FrameReader,
    writer: FrameWriter,
    /// Set once a request with acks=0 has been sent. Some services answer those anyway, so a
    /// response with an unknown correlation id is then skipped.
    ignores_unknown_ids: bool,
    next_id: i32,
    /// The throttle time in the response to the last [`call`](Self::call).
    pub(super) throttle: Duration,
    /// The least time that any call has taken.
    pub(super) round_trip: Duration,
    pub(super) settings: Arc<ClientSettings>,
    pub(super) meter: Arc<BrokerMeter>,
}

impl Channel {
    pub(super) fn new(
        stream: Stream,
        settings: Arc<ClientSettings>,
        meter: Arc<BrokerMeter>,
    ) -> Self {
        Self {
            stream,
            reader: FrameReader::new(settings.max_frame_bytes),
            writer: FrameWriter::default(),
            ignores_unknown_ids: false,
            next_id: FIRST_HANDSHAKE_ID,
            throttle: Duration::ZERO,
            round_trip: Duration::MAX,
            settings,
            meter,
        }
    }

    pub(super) fn push(
        &mut self,
        api: &'static str,
        frame: Frame,
        waited: Duration,
        expects_response: bool,
    ) {
        self.meter.sent(api, frame.size(), waited);
        self.ignores_unknown_ids |= !expects_response;
        self.writer.push(frame);
    }

    /// Ready once everything pushed has been written.
    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.writer.poll_write(cx, &mut self.stream)
    }

    /// The response with this correlation id. With none, it only watches for a failure.
    pub(super) fn poll_response(
        &mut self,
        cx: &mut Context<'_>,
        wanted: Option<i32>,
    ) -> Poll<Result<Bytes>> {
        loop {
            let is_expected = |id| Some(id) == wanted || self.ignores_unknown_ids;
            let (id, frame) = ready!(self.reader.poll_frame(cx, &mut self.stream, is_expected))?;
            self.meter.received(frame.len() + 4);
            if Some(id) == wanted {
                return Poll::Ready(Ok(frame));
            }
        }
    }

    /// How much has arrived of a response that is not whole yet.
    pub(super) fn partial_bytes(&self) -> Option<usize> {
        self.reader.partial_bytes()
    }

    /// One round trip, with nothing else in flight.
    pub(super) async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response> {
        let id = self.next_id;
        self.next_id = id.checked_add(1).unwrap_or(FIRST_HANDSHAKE_ID);
        let frame = wire::encode(request, version, id, &self.settings.client_id)?;
        self.push(R::NAME, frame, Duration::ZERO, true);

        let (sent, limit) = (Instant::now(), self.settings.request_timeout);
        let round_trip = poll_fn(|cx| {
            // Read even if the write failed, since the peer may have sent the reason before it
            // closed.
            let written = self.poll_write(cx);
            match (self.poll_response(cx, Some(id)), written) {
                (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
                (response, _) => response,
            }
        });
        let frame = tokio::time::timeout(limit, round_trip).await.map_err(|_| {
            Error::new(ErrorKind::Timeout, format!("no answer to {} within {limit:?}", R::NAME))
        })??;
        let response = wire::decode::<R>(frame, version)?;
        self.throttle = R::throttle(&response, version).min(MAX_THROTTLE);
        let took = sent.elapsed();
        self.round_trip = self.round_trip.min(took);
        self.meter.answered(took, self.throttle);
        Ok(response)
    }
}
