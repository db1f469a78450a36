//! The network between one process and the mock's brokers.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use fastrand::Rng;
use milena::Connector;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::{Deadness, Line, Network, Place, lock};

/// One process's place on the network. Its connections take time, and can be cut or go silent.
#[derive(Clone)]
pub(crate) struct Host {
    network: Network,
    state: Arc<Mutex<State>>,
}

struct State {
    rng: Rng,
    latency: u64,
    /// Connections that were made under an earlier number are cut.
    cuts: u32,
    /// Nothing passes before this, in either direction.
    silent_until: Instant,
    is_dead: bool,
    /// The number of pieces of data, in either direction, after which one is cut half way.
    fuse: Option<u32>,
    dials: u64,
    /// One for each end of a connection.
    readers: Vec<Option<Waker>>,
}

impl Host {
    /// Data takes from 1 ms to `latency` ms.
    pub(crate) fn new(network: &Network, rng: Rng, latency: u64) -> Self {
        let state = State {
            rng,
            latency,
            cuts: 0,
            silent_until: Instant::now(),
            is_dead: false,
            fuse: None,
            dials: 0,
            readers: Vec::new(),
        };
        Self { network: network.clone(), state: Arc::new(Mutex::new(state)) }
    }

    pub(crate) fn cut(&self) {
        let mut state = lock(&self.state);
        state.cuts += 1;
        state.readers.iter_mut().filter_map(Option::take).for_each(Waker::wake);
    }

    pub(crate) fn cut_within_a_frame(&self, after: u32) {
        lock(&self.state).fuse = Some(after);
    }

    pub(crate) fn fall_silent(&self, time: Duration) {
        lock(&self.state).silent_until = Instant::now() + time;
    }

    /// Nothing that the process does from now on reaches a broker.
    pub(crate) fn kill(&self) {
        lock(&self.state).is_dead = true;
        self.cut();
    }

    /// Gives the time at which data flows again.
    pub(crate) fn heal(&self) -> Instant {
        let mut state = lock(&self.state);
        state.fuse = None;
        state.silent_until
    }

    pub(crate) fn dials(&self) -> u64 {
        lock(&self.state).dials
    }

    fn wire(&self, stream: DuplexStream, link: &Arc<()>, line: &Line) -> Wire {
        let mut state = lock(&self.state);
        state.readers.push(None);
        Wire {
            stream,
            host: self.state.clone(),
            link: link.clone(),
            line: line.clone(),
            number: state.readers.len() - 1,
            cuts: state.cuts,
            arrived: Vec::new(),
            delay: None,
            is_torn: false,
        }
    }
}

impl Connector for Host {
    type Stream = Wire;

    async fn addresses(&self, host: &str, _port: u16) -> io::Result<Vec<String>> {
        Ok(self.network.addresses(host))
    }

    async fn connect(&self, host: &str, _port: u16) -> io::Result<Wire> {
        let delay = {
            let mut state = lock(&self.state);
            state.dials += 1;
            state.delay()
        };
        sleep(delay).await;
        if lock(&self.state).is_dead {
            std::future::pending::<()>().await;
        }
        let ((near, far), link) = (tokio::io::duplex(1 << 16), Arc::new(()));
        let (how, line) = match self.network.place(host) {
            Place::Dead(how) => (Some(how), Line::dead(how)),
            Place::Broker(_, _, line) if line.silence().is_some() => (line.silence(), line),
            Place::Broker(cluster, broker, line) => {
                cluster.serve(broker, self.wire(far, &link, &line))?;
                (None, line)
            }
        };
        match how {
            Some(Deadness::Refuses) => Err(io::ErrorKind::ConnectionRefused.into()),
            Some(Deadness::DropsPackets) => std::future::pending().await,
            _ => Ok(self.wire(near, &link, &line)),
        }
    }
}

impl State {
    fn delay(&mut self) -> Duration {
        let silence = self.silent_until.saturating_duration_since(Instant::now());
        silence + Duration::from_millis(self.rng.u64(1..=self.latency))
    }
}

/// One end of a connection. What it reads is held back for the time that the network takes.
pub(crate) struct Wire {
    stream: DuplexStream,
    host: Arc<Mutex<State>>,
    /// Shared by the two ends.
    link: Arc<()>,
    line: Line,
    number: usize,
    cuts: u32,
    arrived: Vec<u8>,
    /// With whether a silence is part of it.
    delay: Option<(Pin<Box<Sleep>>, bool)>,
    is_torn: bool,
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = &mut *self;
        let mut host = lock(&this.host);
        if host.cuts != this.cuts || (this.is_torn && this.arrived.is_empty()) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        host.readers[this.number] = Some(cx.waker().clone());
        ready!(this.line.poll_open(cx))?;
        if this.arrived.is_empty() {
            let mut space = [0; 4096];
            let mut piece = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut this.stream).poll_read(cx, &mut piece))?;
            this.arrived.extend(piece.filled());
            if this.arrived.is_empty() {
                return Poll::Ready(Ok(()));
            }
            this.is_torn = host.fuse == Some(0);
            host.fuse = host.fuse.and_then(|left| left.checked_sub(1));
            if this.is_torn {
                this.arrived.truncate(host.rng.usize(1..=this.arrived.len()));
            }
            this.delay = Some((Box::pin(sleep(host.delay())), host.silent_until > Instant::now()));
        }
        if let Some((delay, was_silent)) = &mut this.delay {
            ready!(delay.as_mut().poll(cx));
            // What a closed connection still had to send is lost with it.
            if *was_silent && Arc::strong_count(&this.link) == 1 {
                return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
            }
            this.delay = None;
        }
        let length = this.arrived.len().min(out.remaining());
        out.put_slice(this.arrived.drain(..length).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.line.poll_open(cx)?.is_pending() {
            return Poll::Ready(Ok(data.len()));
        }
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
