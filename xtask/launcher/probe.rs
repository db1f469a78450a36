//! Asks a broker whether it is serving, without relying on the client under test.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);

/// A Metadata v4 request for no topics.
const REQUEST: &[u8] = &[
    0, 0, 0, 15, // size
    0, 3, 0, 4, // API key and version
    0, 0, 0, 1, // correlation id
    0xff, 0xff, // no client id
    0, 0, 0, 0, // no topics
    0, // do not create any
];

/// How many live brokers the broker on `port` knows.
pub(crate) fn live_brokers(port: u16) -> io::Result<usize> {
    let mut socket = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), TIMEOUT)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(REQUEST)?;
    // The size, the correlation id and the throttle time come before the count.
    let mut head = [0; 16];
    socket.read_exact(&mut head)?;
    let [.., a, b, c, d] = head;
    Ok(u32::from_be_bytes([a, b, c, d]) as usize)
}
