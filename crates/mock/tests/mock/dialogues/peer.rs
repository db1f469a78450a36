//! A client that does nothing but send a request and read its answer.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub(crate) struct Peer {
    stream: Box<dyn Stream>,
}

impl Peer {
    pub(crate) fn over(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream) }
    }

    pub(crate) async fn dial(address: &str) -> Self {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self::over(socket)
    }

    pub(crate) async fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.send(request, version).await;
        self.receive::<R>(version).await
    }

    /// Repeats a request until its answer shows that the broker has caught up.
    pub(crate) async fn until<R: Request>(
        &mut self,
        request: &R,
        version: i16,
        done: impl Fn(&R::Response) -> bool,
    ) -> R::Response {
        let attempts = async {
            loop {
                match self.call(request, version).await {
                    response if done(&response) => return response,
                    _ => sleep(Duration::from_millis(20)).await,
                }
            }
        };
        timeout(PATIENCE, attempts).await.expect("the awaited answer never came")
    }

    pub(crate) async fn send<R: Request>(&mut self, request: &R, version: i16) {
        self.send_frame(&encode(request, version)).await;
    }

    pub(crate) async fn send_frame(&mut self, frame: &[u8]) {
        let size = (frame.len() as u32).to_be_bytes();
        self.stream.write_all(&[&size, frame].concat()).await.unwrap();
    }

    pub(crate) async fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut frame = self.receive_frame().await.expect("the broker hung up");
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, i32::from(R::KEY));
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty(), "bytes follow the response");
        response
    }

    pub(crate) async fn receive_frame(&mut self) -> io::Result<Bytes> {
        let read = async {
            let mut frame = vec![0; self.stream.read_u32().await? as usize];
            self.stream.read_exact(&mut frame).await.map(|_| frame.into())
        };
        timeout(PATIENCE, read).await.expect("the broker is silent")
    }
}

pub(crate) fn encode<R: Request>(request: &R, version: i16) -> BytesMut {
    let mut frame = BytesMut::new();
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(R::KEY.into())
        .with_client_id(Some("peer".into()));
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    frame
}

/// A coordinator that is loading, or that is still writing a transaction's markers.
pub(crate) fn is_transient(code: i16) -> bool {
    matches!(code, 14 | 15 | 16 | 51)
}
