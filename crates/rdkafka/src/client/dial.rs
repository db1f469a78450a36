//! The connectors that take the place of milena's own.

use std::io;

use milena::ClientBuilder;
use tokio::net::TcpStream;

use crate::config::Rewriter;

pub(super) fn rewriting(builder: ClientBuilder, rewrite: Rewriter) -> ClientBuilder {
    builder.connector(move |host: String, port: u16| {
        let rewrite = rewrite.clone();
        async move {
            let address = tokio::task::spawn_blocking(move || rewrite(&host, port)).await?;
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        }
    })
}

/// librdkafka lets a client have no brokers, and milena does not. This name is never looked up.
pub(super) fn nowhere(builder: ClientBuilder) -> ClientBuilder {
    builder.brokers("unset.invalid").connector(|_: String, _: u16| async {
        Err::<TcpStream, _>(io::Error::other("bootstrap.servers names no broker"))
    })
}
