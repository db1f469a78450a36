//! A network that breaks, between milena and real brokers.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::Connector;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

const CHUNK: usize = 64 * 1024;
/// A client that has not come by then has given up the dial.
const DETOUR_WAIT: Duration = Duration::from_secs(5);

/// A connector whose connections a test can cut. Give a clone to `ClientBuilder::connector`.
#[derive(Clone, Default)]
pub struct Cutter {
    state: Arc<Mutex<State>>,
    cut_all: Arc<Notify>,
    silent_ports: watch::Sender<BTreeSet<u16>>,
}

#[derive(Default)]
struct State {
    chance: f64,
    offline: bool,
    bytes_per_second: Option<usize>,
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

    /// From now on each connection carries at most this many bytes a second in each direction.
    pub fn limit_speed(&self, bytes_per_second: usize) {
        self.state.lock().unwrap().bytes_per_second = Some(bytes_per_second);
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

    /// While silent, the broker on this port is like a host that drops every packet: dials hang,
    /// and neither data nor a close gets through. What waited arrives once the silence ends.
    pub fn set_silent(&self, port: u16, silent: bool) {
        self.silent_ports.send_modify(|ports| {
            _ = if silent { ports.insert(port) } else { ports.remove(&port) };
        });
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

    async fn wait_out_silence(&self, port: u16) {
        let mut silent_ports = self.silent_ports.subscribe();
        drop(silent_ports.wait_for(|ports| !ports.contains(&port)).await);
    }

    /// Copies until either side ends, or chance has it cut.
    async fn pump(
        &self,
        port: u16,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            let read = from.read(&mut buffer).await;
            self.wait_out_silence(port).await;
            let length @ 1.. = read? else { return Ok(()) };
            if fastrand::f64() < self.state.lock().unwrap().chance {
                self.state.lock().unwrap().cuts += 1;
                return to.write_all(&buffer[..fastrand::usize(..length)]).await;
            }
            let speed = self.state.lock().unwrap().bytes_per_second;
            if let Some(speed) = speed {
                sleep(Duration::from_secs_f64(length as f64 / speed as f64)).await;
            }
            to.write_all(&buffer[..length]).await?;
        }
    }
}

impl Connector for Cutter {
    type Stream = DuplexStream;

    async fn connect(&self, host: &str, port: u16) -> io::Result<DuplexStream> {
        let cut = Arc::clone(&self.cut_all).notified_owned();
        if self.state.lock().unwrap().offline {
            return Err(io::ErrorKind::NetworkUnreachable.into());
        }
        self.wait_out_silence(port).await;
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
                _ = cutter.pump(port, from_broker, to_client) => {}
                _ = cutter.pump(port, from_client, to_broker) => {}
            }
        });
        Ok(near)
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_silent_host_passes_no_dial_no_data_and_no_close_until_it_is_back() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (cutter, port) = (Cutter::new(), listener.local_addr().unwrap().port());
        let mut client = cutter.connect("127.0.0.1", port).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();

        cutter.set_silent(port, true);
        server.write_all(b"late").await.unwrap();
        drop(server);
        let moment = Duration::from_millis(100);
        timeout(moment, cutter.connect("127.0.0.1", port)).await.unwrap_err();
        timeout(moment, client.read_u8()).await.unwrap_err();

        cutter.set_silent(port, false);
        let mut received = Vec::new();
        client.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, b"late");
    }
}
