//! Connections: frames in, frames out, one request at a time.

mod frame;
mod port;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;

pub(crate) use frame::{Frame, put_unsigned_varint};
pub(crate) use port::Port;

use crate::api::{self, Peer, Unanswered};
use crate::fault::Loss;
use crate::state::Shared;

/// `socket.request.max.bytes`
const MAX_REQUEST_BYTES: usize = 100 << 20;

/// Memory beyond this is taken only as a request's bytes arrive.
const MAX_RESERVED_BYTES: usize = 2 << 20;

/// A connection that a broker has accepted.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    peer: Peer,
    cut: oneshot::Receiver<()>,
}

impl Connection {
    pub(crate) fn open(shared: &Arc<Shared>, broker: i32) -> io::Result<Self> {
        let state = &mut *shared.lock();
        let running = state.layout.is_running(broker);
        let Some(node) = state.nodes.get_mut(&broker).filter(|node| running && !node.unreachable)
        else {
            let message = format!("mock broker {broker} is down");
            return Err(io::Error::new(io::ErrorKind::ConnectionRefused, message));
        };
        let connection = state.ids.connection();
        let (cutter, cut) = oneshot::channel();
        node.connections.insert(connection, cutter);
        Ok(Self { shared: shared.clone(), peer: Peer { broker, connection }, cut })
    }

    pub(crate) async fn serve(mut self, stream: impl AsyncRead + AsyncWrite) {
        let stream = std::pin::pin!(stream);
        tokio::select! {
            biased;
            _ = &mut self.cut => {}
            Err(error) = converse(&self.shared, self.peer, stream) => {
                let broker = self.peer.broker;
                if error.kind() == io::ErrorKind::InvalidData {
                    tracing::warn!(broker, %error, "the mock broker closes a connection");
                } else {
                    tracing::trace!(broker, %error, "a connection to the mock broker ended");
                }
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        if let Some(node) = state.nodes.get_mut(&self.peer.broker) {
            node.connections.remove(&self.peer.connection);
        }
        state.close_share_sessions_of(self.peer.broker, self.peer.connection);
    }
}

/// Serves a broker's port. A broker that is down keeps it, so that no other process can take it
/// before a restart, and closes what it accepts.
pub(crate) async fn accept(shared: Arc<Shared>, broker: i32, port: Arc<Port>) {
    loop {
        match std::future::poll_fn(|cx| port.poll_accept(cx)).await {
            Ok(socket) => {
                if let Ok(connection) = Connection::open(&shared, broker) {
                    _ = socket.set_nodelay(true);
                    tokio::spawn(connection.serve(socket));
                }
            }
            Err(error) => {
                tracing::warn!(broker, %error, "the mock broker cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    shared: &Shared,
    peer: Peer,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<std::convert::Infallible> {
    loop {
        let request = read_frame(&mut stream).await?;
        match api::dispatch(shared, peer, request).await {
            Ok((mut frame, throttle)) => {
                stream.write_all_buf(&mut frame).await?;
                stream.flush().await?;
                if !throttle.is_zero() {
                    tokio::time::sleep(throttle).await;
                }
            }
            Err(Unanswered::Lost(loss)) => {
                if loss == Loss::Silence {
                    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
                }
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            Err(Unanswered::Invalid(reason)) => {
                return Err(io::Error::new(io::ErrorKind::InvalidData, reason));
            }
        }
    }
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let size = stream.read_u32().await? as usize;
    if size > MAX_REQUEST_BYTES {
        let message = format!("a request of {size} bytes is over the limit of {MAX_REQUEST_BYTES}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    let mut frame = Vec::with_capacity(size.min(MAX_RESERVED_BYTES));
    while frame.len() < size {
        let missing = size - frame.len();
        if stream.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(frame.into())
}
