//! The default connector.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};

use super::Connector;
use crate::config::{AddressFamily, ClientSettings};

/// Shorter than the idle limits of the common cloud load balancers.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Resolves the host on every dial, since brokers move.
pub(crate) struct Tcp {
    family: AddressFamily,
    send_buffer: Option<u32>,
    receive_buffer: Option<u32>,
}

impl Tcp {
    pub(crate) fn new(settings: &ClientSettings) -> Self {
        Self {
            family: settings.address_family,
            send_buffer: settings.send_buffer_bytes,
            receive_buffer: settings.receive_buffer_bytes,
        }
    }

    fn allows(&self, address: &SocketAddr) -> bool {
        match self.family {
            AddressFamily::Any => true,
            AddressFamily::V4 => address.is_ipv4(),
            AddressFamily::V6 => address.is_ipv6(),
        }
    }

    async fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if let Some(bytes) = self.send_buffer {
            socket.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.receive_buffer {
            socket.set_recv_buffer_size(bytes)?;
        }
        let stream = socket.connect(address).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        Ok(stream)
    }
}

impl Connector for Tcp {
    type Stream = TcpStream;

    /// Each has its port, because only in that form does an IPv6 address keep its zone.
    async fn addresses(&self, host: &str, port: u16) -> io::Result<Vec<String>> {
        let found = tokio::net::lookup_host((host, port)).await?;
        let allowed: Vec<_> = found.filter(|it| self.allows(it)).map(|it| it.to_string()).collect();
        if allowed.is_empty() {
            return Err(io::Error::other(
                "the host has no address that broker.address.family allows",
            ));
        }
        Ok(allowed)
    }

    async fn connect(&self, address: &str, _: u16) -> io::Result<TcpStream> {
        self.dial(address.parse().map_err(io::Error::other)?).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn sockets_have_keepalive_and_no_delay() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let tcp = Tcp::new(&ClientSettings::default());
        let addresses = tcp.addresses("127.0.0.1", port).await.unwrap();
        let stream = tcp.connect(&addresses[0], port).await.unwrap();
        assert!(stream.nodelay().unwrap() && SockRef::from(&stream).keepalive().unwrap());
    }
}
