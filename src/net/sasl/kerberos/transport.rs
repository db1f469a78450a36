//! Getting one answer from any KDC of a realm.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket, lookup_host};

use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::net::first_success;

const PORT: u16 = 88;
/// Short enough for a dial to report a silent KDC before its own time is up.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: u32 = 1 << 20;

/// Tries TCP first, since Active Directory's tickets do not fit a datagram. Old KDCs have only UDP.
pub(super) async fn ask(realm: &str, kdcs: &[String], request: &[u8]) -> Result<Vec<u8>> {
    let routes =
        [true, false].into_iter().flat_map(|is_tcp| kdcs.iter().map(move |kdc| (kdc, is_tcp)));
    let attempts = routes.map(|(kdc, is_tcp)| async move {
        let outcome = tokio::time::timeout(TIMEOUT, ask_one(kdc, is_tcp, request)).await;
        outcome.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    });
    first_success(attempts.collect()).await.map_err(|failures| {
        let error = Error::new(
            ErrorKind::Connection,
            format!("no KDC of {realm} answers at {}", kdcs.join(", ")),
        );
        failures.into_iter().take(1).fold(error, Error::caused_by)
    })
}

async fn ask_one(kdc: &str, is_tcp: bool, request: &[u8]) -> io::Result<Vec<u8>> {
    let kdc = ["tcp/", "udp/"].iter().find_map(|prefix| kdc.strip_prefix(prefix)).unwrap_or(kdc);
    let Address { host, port } = Address::parse_or(kdc, PORT).map_err(io::Error::other)?;
    let addresses = lookup_host((host, port)).await?.map(|address| async move {
        if is_tcp { over_tcp(address, request).await } else { over_udp(address, request).await }
    });
    let first =
        |failures: Vec<_>| failures.into_iter().next().unwrap_or(io::ErrorKind::NotFound.into());
    first_success(addresses.collect()).await.map_err(first)
}

async fn over_tcp(address: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).await?;
    let size = stream.read_u32().await?;
    if size > MAX_REPLY_BYTES {
        return Err(io::Error::other("what answers is no KDC"));
    }
    let mut reply = vec![0; size as usize];
    stream.read_exact(&mut reply).await.map(|_| reply)
}

async fn over_udp(address: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let own: SocketAddr = match address {
        _ if address.ip().is_loopback() => (address.ip(), 0).into(),
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
    };
    let socket = UdpSocket::bind(own).await?;
    socket.connect(address).await?;
    socket.send(request).await?;
    let mut reply = Vec::with_capacity(u16::MAX.into());
    socket.recv_buf(&mut reply).await?;
    // TCP may only be slow, and is then still to be waited for.
    if super::refusal::is_too_large_for_udp(&reply) {
        return Err(io::Error::other("its answer does not fit a datagram"));
    }
    Ok(reply)
}
