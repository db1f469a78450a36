//! The connectors that take the place of milena's own.

use std::io;
use std::net::SocketAddr;

use milena::{ClientBuilder, Connector};
use tokio::net::TcpStream;

use crate::config::Rewriter;

pub(super) fn rewriting(builder: ClientBuilder, rewrite: Rewriter) -> ClientBuilder {
    builder.connector(Rewriting(rewrite))
}

struct Rewriting(Rewriter);

impl Connector for Rewriting {
    type Stream = TcpStream;

    /// Each has its port, which the application may have changed too.
    async fn addresses(&self, host: &str, port: u16) -> io::Result<Vec<String>> {
        let (rewrite, host) = (self.0.clone(), host.to_owned());
        let rewritten = tokio::task::spawn_blocking(move || rewrite(&host, port)).await?;
        Ok(tokio::net::lookup_host(rewritten).await?.map(|address| address.to_string()).collect())
    }

    async fn connect(&self, address: &str, _: u16) -> io::Result<TcpStream> {
        let address: SocketAddr = address.parse().map_err(io::Error::other)?;
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// librdkafka lets a client have no brokers, and milena does not. This name is never looked up.
pub(super) fn without_brokers(builder: ClientBuilder) -> ClientBuilder {
    builder.brokers("unset.invalid").connector(|_: String, _: u16| async {
        Err::<TcpStream, _>(io::Error::other("bootstrap.servers names no broker"))
    })
}
