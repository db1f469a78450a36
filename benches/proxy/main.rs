//! A proxy on loopback that adds a round trip of as many milliseconds as its argument says.
//!
//! It prints its address, and then reads the server's as a line of input, because a broker must know
//! what to advertise before it starts. It stops when its input ends.

mod link;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let millis = env::args().nth(1).context("usage: bench-proxy MILLISECONDS")?;
    let round_trip = Duration::from_millis(millis.parse()?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    println!("{}", listener.local_addr()?);
    let Some(line) = io::stdin().lines().next() else { return Ok(()) };
    let server: SocketAddr = line?.parse()?;

    thread::spawn(move || {
        for client in listener.incoming() {
            thread::spawn(move || {
                if let Err(error) = client.and_then(|it| link::join(&it, server, round_trip)) {
                    eprintln!("the proxy cannot serve a connection: {error}");
                }
            });
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
