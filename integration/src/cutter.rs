//! A network that breaks, between milena and real brokers.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::Connector;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Notify;
use tokio::time::timeout;

const CHUNK: usize = 64 * 1024;
/// A client that has not come by then has given up the dial.
const DETOUR_WAIT: Duration = Duration::from_secs(5);

/// A connector whose connections a test can cut. Give a clone to `ClientBuilder::connector`.
#[derive(Clone, Default)]
pub struct Cutter {
    state: Arc<Mutex<State>>,
    cut_all: Arc<Notify>,
}

#[derive(Default)]
struct State {
    chance: f64,
    offline: bool,
    cuts: usize,
}

impl Cutter {
    /// One that passes everything until it is told otherwise.
    pub fn new() -> Self {
        Self::default()
    }

    /// From now on each piece of data, in either direction, has this chance of ending its
    /// connection part of the way through. That loses requests, and replies to what was done.
    pub fn cut_at_random(&self, chance: f64) {
        self.state.lock().unwrap().chance = chance;
    }

    /// Cuts every connection that is open now.
    pub fn cut_all(&self) {
        self.cut_all.notify_waiters();
    }

    /// While offline, there are no connections and new ones are refused.
    pub fn set_offline(&self, offline: bool) {
        self.state.lock().unwrap().offline = offline;
        if offline {
            self.cut_all();
        }
    }

    /// How many connections it has cut.
    pub fn cuts(&self) -> usize {
        self.state.lock().unwrap().cuts
    }

    /// For a client that takes no connector: a loopback port that leads one connection to the
    /// broker. It must be called within a runtime.
    pub fn detour(&self, host: &str, port: u16) -> io::Result<u16> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (entrance, cutter, host) = (socket.listen(1)?, self.clone(), host.to_owned());
        let address = entrance.local_addr()?;
        tokio::spawn(async move {
            let (mut client, _) = timeout(DETOUR_WAIT, entrance.accept()).await??;
            drop(entrance);
            client.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut cutter.connect(&host, port).await?)
                .await
        });
        Ok(address.port())
    }

    /// Copies until either side ends, or chance has it cut.
    async fn pump(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        while let length @ 1.. = from.read(&mut buffer).await? {
            if fastrand::f64() < self.state.lock().unwrap().chance {
                self.state.lock().unwrap().cuts += 1;
                return to.write_all(&buffer[..fastrand::usize(..length)]).await;
            }
            to.write_all(&buffer[..length]).await?;
        }
        Ok(())
    }
}

impl Connector for Cutter {
    type Stream = DuplexStream;

    async fn connect(&self, host: &str, port: u16) -> io::Result<DuplexStream> {
        let cut = Arc::clone(&self.cut_all).notified_owned();
        if self.state.lock().unwrap().offline {
            return Err(io::ErrorKind::NetworkUnreachable.into());
        }
        let broker = TcpStream::connect((host, port)).await?;
        broker.set_nodelay(true)?;

        let (near, far) = tokio::io::duplex(CHUNK);
        let (from_client, to_client) = tokio::io::split(far);
        let (from_broker, to_broker) = broker.into_split();
        let cutter = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = cut => cutter.state.lock().unwrap().cuts += 1,
                _ = cutter.pump(from_broker, to_client) => {}
                _ = cutter.pump(from_client, to_broker) => {}
            }
        });
        Ok(near)
    }
}
