//! How the client opens byte streams, which applications and tests can replace.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

/// Opens the byte stream to a broker, in place of plain TCP: through a proxy, to a rewritten
/// address, or in memory. TLS and SASL still run on top of it, for the address asked for.
///
/// A closure from host and port to a stream is a connector:
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> milena::Result<()> {
/// use tokio::net::TcpStream;
///
/// let through_a_tunnel = milena::Client::builder()
///     .brokers("kafka.internal:9092")
///     .connector(|_host: String, port: u16| async move {
///         let stream = TcpStream::connect(("127.0.0.1", port)).await?;
///         stream.set_nodelay(true)?;
///         Ok(stream)
///     })
///     .build()?;
/// # Ok(()) }
/// ```
pub trait Connector: Send + Sync + 'static {
    /// The stream that it opens.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// The addresses that a host name has. Each is given to [`connect`](Self::connect) as the host,
    /// until a connection is ready for requests. By default there is one, the name itself.
    ///
    /// A connector that resolves names should do so here. It cannot tell by itself when an address
    /// accepts a connection and then hangs up, falls silent or turns out to be another broker.
    fn addresses(
        &self,
        host: &str,
        port: u16,
    ) -> impl Future<Output = io::Result<Vec<String>>> + Send {
        let _ = port;
        std::future::ready(Ok(vec![host.to_owned()]))
    }

    /// Connects to a bootstrap address, or to one that the cluster announced. The future is
    /// dropped when it takes too long or another broker answers first.
    fn connect(
        &self,
        host: &str,
        port: u16,
    ) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl<F, Fut, S> Connector for F
where
    F: Fn(String, u16) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = io::Result<S>> + Send,
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    type Stream = S;

    fn connect(&self, host: &str, port: u16) -> impl Future<Output = io::Result<S>> + Send {
        self(host.to_owned(), port)
    }
}

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Transport for S {}

pub(crate) type Stream = Box<dyn Transport>;

/// A [`Connector`] with its types erased, so that they stay out of the client's.
pub(crate) trait DynConnector: Send + Sync {
    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<String>>>;

    fn open<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Stream>>;
}

impl<C: Connector> DynConnector for C {
    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<String>>> {
        Box::pin(self.addresses(host, port))
    }

    fn open<'a>(&'a self, host: &'a str, port: u16) -> BoxFuture<'a, io::Result<Stream>> {
        Box::pin(async move { Ok(Box::new(self.connect(host, port).await?) as Stream) })
    }
}
