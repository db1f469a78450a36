//! A broker's loopback port.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// What the standard library asks for.
const BACKLOG: u32 = 128;

/// It stays bound while it refuses connections, so that no other process takes it. Its methods
/// need the cluster's runtime.
pub(crate) struct Port {
    address: SocketAddr,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    listener: Option<TcpListener>,
    /// Holds the port while nothing listens.
    holder: Option<TcpSocket>,
    acceptor: Option<Waker>,
}

impl Port {
    /// Listens on this port, or with 0 on any.
    pub(crate) fn open(number: u16) -> io::Result<Self> {
        let listener = bind((Ipv4Addr::LOCALHOST, number).into())?.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        Ok(Self {
            address,
            state: Mutex::new(State { listener: Some(listener), ..State::default() }),
        })
    }

    pub(crate) fn number(&self) -> u16 {
        self.address.port()
    }

    pub(crate) fn set_listening(&self, listens: bool) -> io::Result<()> {
        let mut state = self.state();
        if listens && state.listener.is_none() {
            let socket = state.holder.take().map_or_else(|| bind(self.address), Ok)?;
            state.listener = Some(socket.listen(BACKLOG)?);
            state.acceptor.take().into_iter().for_each(Waker::wake);
        } else if !listens && state.listener.take().is_some() {
            state.holder = Some(bind(self.address)?);
        }
        Ok(())
    }

    pub(super) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<TcpStream>> {
        let mut state = self.state();
        state.acceptor = Some(cx.waker().clone());
        let listener = state.listener.as_ref();
        listener.map_or(Poll::Pending, |it| it.poll_accept(cx).map_ok(|(stream, _)| stream))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    // Closed connections linger on the port. On Windows the option would let others steal it.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}
