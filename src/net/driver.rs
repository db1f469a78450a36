//! The task that owns a socket. It writes whole frames or closes, whatever its callers drop.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, Sleep};

use super::channel::Channel;
use super::mismatch::MismatchDetector;
use super::monitor::{OVERDUE_AFTER, Reporter};
use super::sasl::SaslSession;
use super::transfer::PartialResponse;
use crate::config::ClientSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::InFlight;
use crate::sync::queue;
use crate::wire::Frame;

/// Caps `throttle_time_ms`, with which a faulty broker could otherwise pause a connection for 24
/// days.
pub(super) const MAX_THROTTLE: Duration = Duration::from_secs(300);

/// A connection with no more requests than this in a second counts as quiet.
const QUIET_REQUESTS: u32 = 10;

/// A request on its way to the socket.
pub(super) struct QueuedRequest {
    pub(super) name: &'static str,
    pub(super) id: i32,
    pub(super) frame: Frame,
    pub(super) queued_at: Instant,
    pub(super) timeout: Duration,
    /// After this long without an answer, it is reported as overdue.
    pub(super) overdue_after: Duration,
    /// False for a produce with acks=0, which is complete once it is written.
    pub(super) expects_response: bool,
    pub(super) handler: Box<dyn ResponseHandler>,
}

pub(super) trait ResponseHandler: Send {
    /// Decodes the response and hands it over. Returns the response's throttle time.
    fn on_response(self: Box<Self>, frame: Bytes) -> Result<Duration>;

    fn fail(self: Box<Self>, error: Error);
}

struct Sent {
    request: QueuedRequest,
    at: Instant,
    _counted: InFlight,
}

/// The task that writes one connection's requests and reads its responses.
///
/// Invariants:
///
/// - A broker answers in order, so each response belongs to the oldest request that expects one.
/// - Only the oldest request's timeout runs, counted from `free_at` at the earliest, and afresh
///   while its response keeps arriving. When it passes the connection closes, since all later
///   responses would be stuck behind it.
/// - No new request is sent during a throttle. The SASL session is renewed only with nothing in
///   flight.
/// - Every request's handler is called before `run` returns. If the connection fails, requests
///   that were passed to the channel may have been written, and the others were not.
pub(super) struct ConnectionDriver {
    channel: Channel,
    session: Option<SaslSession>,
    requests: queue::Receiver<QueuedRequest>,
    /// Held back by a throttle, or until the SASL session is renewed.
    unsent: VecDeque<QueuedRequest>,
    awaiting_response: VecDeque<Sent>,
    awaiting_write: Vec<Sent>,
    partial_response: Option<PartialResponse>,
    /// When the broker could turn to the next request: its last response, plus any throttle.
    free_at: Instant,
    throttled: bool,
    /// When the present second of counting requests began, and how many it has had.
    recent_requests: (Instant, u32),
    max_idle: Option<Duration>,
    mismatch_detector: Arc<MismatchDetector>,
    reporter: Reporter,
    /// When the first request with acks=0 since the last overdue report was sent. Those get no
    /// response, so the watchdog has to probe whether the broker is still there.
    unconfirmed_since: Option<Instant>,
    next_report: Instant,
}

/// Why a connection stops carrying requests.
enum Stop {
    Unused,
    /// Until its SASL session is renewed.
    SessionDue,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl ConnectionDriver {
    pub(super) fn new(
        channel: Channel,
        session: Option<SaslSession>,
        requests: queue::Receiver<QueuedRequest>,
        settings: &ClientSettings,
        mismatch_detector: Arc<MismatchDetector>,
        reporter: Reporter,
    ) -> Self {
        reporter.set_round_trip(channel.round_trip);
        Self {
            free_at: Instant::now() + channel.throttle,
            throttled: !channel.throttle.is_zero(),
            recent_requests: (Instant::now(), 0),
            channel,
            session,
            requests,
            unsent: VecDeque::new(),
            awaiting_response: VecDeque::new(),
            awaiting_write: Vec::new(),
            partial_response: None,
            max_idle: settings.max_idle,
            mismatch_detector,
            reporter,
            unconfirmed_since: None,
            next_report: Instant::now(),
        }
    }

    pub(super) async fn run(mut self) {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let error = loop {
            let stop = poll_fn(|cx| match self.step(cx, timer.as_mut()) {
                Ok(()) => Poll::Pending,
                Err(stop) => Poll::Ready(stop),
            });
            match stop.await {
                // A request that arrives at this very moment is known not to have been sent.
                Stop::Unused => match self.reporter.reason_to_close() {
                    Some(reason) => break reason,
                    None => return self.fail_unsent(&idle()),
                },
                Stop::Failed(error) => break error,
                Stop::SessionDue => {
                    if let Err(error) = self.renew_session().await {
                        break error;
                    }
                }
            }
        };
        self.fail_all(error);
    }

    /// Renews the SASL session, and sends the waiting requests at once. Otherwise a very short
    /// session could be due again before any request was sent.
    async fn renew_session(&mut self) -> Result<()> {
        if let Some(session) = &mut self.session {
            session.renew(&mut self.channel).await?;
        }
        self.unsent.extend(self.requests.drain());
        self.release_unsent();
        Ok(())
    }

    /// Does all that can be done without waiting.
    fn step(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Stop> {
        loop {
            // Reading comes first, so that a request is not written to a peer known to be gone.
            self.read_responses(cx)?;
            while let Poll::Ready(request) = self.requests.poll_recv(cx) {
                self.unsent.push_back(request.ok_or(Stop::Unused)?);
            }
            self.write_requests(cx)?;

            let overdue_at = self.overdue_at();
            let Some(deadline) = self.next_deadline().into_iter().chain(overdue_at).min() else {
                return Ok(());
            };
            // A timer that fires early costs a wake-up. On a busy connection that is less than the
            // cost of moving it for each request, and on a quiet one it is more. `reset` alone
            // would not save it, since tokio puts off moving a timer to a later time.
            if deadline < timer.deadline() || timer.is_elapsed() {
                timer.as_mut().reset(deadline);
            } else if self.recent_requests.1 <= QUIET_REQUESTS && deadline > timer.deadline() {
                timer.set(tokio::time::sleep_until(deadline));
            }
            if timer.as_mut().poll(cx).is_pending() {
                return Ok(());
            }
            if Some(timer.deadline()) == overdue_at {
                self.report_overdue();
            } else if timer.deadline() == deadline {
                self.on_deadline()?;
            }
        }
    }

    fn read_responses(&mut self, cx: &mut Context<'_>) -> Result<()> {
        loop {
            let next = self.awaiting_response.front().map(|sent| sent.request.id);
            let Poll::Ready(frame) = self.channel.poll_response(cx, next)? else {
                self.channel.partial_bytes().into_iter().for_each(|it| self.note_arrived(it));
                return Ok(());
            };
            if let Some(mut partial) = self.partial_response.take() {
                partial.note(frame.len(), Instant::now());
                self.reporter.transferred(partial.finish(true));
            }
            if let Some(sent) = self.awaiting_response.pop_front() {
                let now = Instant::now();
                if now - sent.at < self.channel.round_trip {
                    self.channel.round_trip = now - sent.at;
                    self.reporter.set_round_trip(self.channel.round_trip);
                }
                let throttle = sent.request.handler.on_response(frame)?.min(MAX_THROTTLE);
                self.mismatch_detector.served();
                self.channel.meter.answered(now - sent.at, throttle);
                self.free_at = self.free_at.max(now + throttle);
                self.throttled |= !throttle.is_zero();
            }
        }
    }

    fn note_arrived(&mut self, bytes: usize) {
        let now = Instant::now();
        self.partial_response.get_or_insert(PartialResponse::new(now)).note(bytes, now);
    }

    fn write_requests(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        let wanted = !self.throttled && !self.unsent.is_empty();
        // An idle session may expire. A broker closes the connection for that only when the next
        // request arrives, and the session is renewed before it.
        let session_due = wanted && self.session.as_ref().is_some_and(SaslSession::is_due);
        if wanted && !session_due {
            self.release_unsent();
        }
        if self.channel.poll_write(cx)?.is_ready() {
            for sent in self.awaiting_write.drain(..) {
                self.free_at = self.free_at.max(Instant::now());
                sent.request.handler.on_response(Bytes::new())?;
            }
        }
        if session_due && self.oldest().is_none() { Err(Stop::SessionDue) } else { Ok(()) }
    }

    fn release_unsent(&mut self) {
        for mut request in self.unsent.drain(..) {
            let (frame, at) = (std::mem::take(&mut request.frame), Instant::now());
            self.recent_requests = match self.recent_requests {
                (since, count) if at < since + Duration::from_secs(1) => (since, count + 1),
                _ => (at, 1),
            };
            self.channel.push(
                request.name,
                frame,
                at - request.queued_at,
                request.expects_response,
            );
            let sent = Sent { request, at, _counted: self.channel.meter.in_flight() };
            if sent.request.expects_response {
                self.awaiting_response.push_back(sent);
            } else {
                self.unconfirmed_since.get_or_insert(sent.at);
                self.awaiting_write.push(sent);
            }
        }
    }

    fn oldest(&self) -> Option<&Sent> {
        self.awaiting_response.front().or(self.awaiting_write.first())
    }

    /// A broker answers in order, so a request's time starts when those before it are done. On a
    /// slow link a large response takes longer than any timeout, so its progress starts it again.
    fn waiting_since(&self, oldest: &Sent) -> Instant {
        let progress_at = self.partial_response.as_ref().map(PartialResponse::progress_at);
        oldest.at.max(self.free_at).max(progress_at.unwrap_or(oldest.at))
    }

    fn next_deadline(&self) -> Option<Instant> {
        match self.oldest() {
            _ if self.throttled => Some(self.free_at),
            Some(sent) => Some(self.waiting_since(sent) + sent.request.timeout),
            None => self.max_idle.map(|idle| self.free_at + idle),
        }
    }

    fn overdue_at(&self) -> Option<Instant> {
        let at = match self.oldest() {
            Some(sent) if sent.request.expects_response => {
                self.waiting_since(sent) + sent.request.overdue_after
            }
            unwritten => self.unconfirmed_since.or(unwritten.map(|sent| sent.at))? + OVERDUE_AFTER,
        };
        Some(at.max(self.next_report))
    }

    fn report_overdue(&mut self) {
        self.reporter.overdue();
        self.unconfirmed_since = None;
        self.next_report = Instant::now() + OVERDUE_AFTER;
    }

    fn on_deadline(&mut self) -> Result<(), Stop> {
        if std::mem::take(&mut self.throttled) {
            return Ok(());
        }
        let QueuedRequest { name, timeout, .. } = self.oldest().ok_or(Stop::Unused)?.request;
        Err(Error::new(ErrorKind::Timeout, format!("no answer to {name} within {timeout:?}"))
            .into())
    }

    fn fail_all(mut self, mut error: Error) {
        if self.session.is_none() && !self.awaiting_response.is_empty() {
            error = self.mismatch_detector.lost_without_sasl(error);
        }
        // Closed first, so that whoever sees the failure no longer sees an open connection.
        self.unsent.extend(self.requests.close());
        self.reporter.failed(&error);
        if let Some(partial) = self.partial_response.take() {
            self.reporter.transferred(partial.finish(false));
        }
        // Brokers close idle connections as a matter of course.
        if self.oldest().is_some() {
            tracing::debug!(server.address = %self.channel.meter.address(), %error, "connection lost");
            self.channel.meter.failed(&error);
        }
        for sent in self.awaiting_response.drain(..).chain(self.awaiting_write.drain(..)) {
            sent.request.handler.fail(error.clone().maybe_written(true));
        }
        self.fail_unsent(&error);
    }

    fn fail_unsent(mut self, error: &Error) {
        let queued = self.requests.close();
        self.unsent
            .into_iter()
            .chain(queued)
            .for_each(|request| request.handler.fail(error.clone()));
    }
}

fn idle() -> Error {
    Error::new(ErrorKind::Connection, "the connection was idle")
}
