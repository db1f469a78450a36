//! An HTTP service on loopback, in the place of a token endpoint, a cloud's service or a proxy.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::rig::acceptor;

#[derive(Debug, Clone, Default)]
pub(super) struct Request {
    /// Counts from 0.
    pub(super) number: usize,
    pub(super) method: String,
    pub(super) target: String,
    /// By their names in lower case.
    pub(super) headers: BTreeMap<String, String>,
    pub(super) form: BTreeMap<String, String>,
    pub(super) was_tunnelled: bool,
}

type Answer = dyn Fn(&Request) -> (u16, String) + Send + Sync;

/// It speaks HTTP and HTTPS on one port. As a proxy, it is itself the far end of every tunnel.
#[derive(Clone)]
pub(super) struct StandIn {
    pub(super) address: String,
    requests: Arc<Mutex<Vec<Request>>>,
    answer: Arc<Answer>,
}

impl StandIn {
    /// `answer` gives the status and the body.
    pub(super) async fn start(
        answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let this = Self { address, requests: Arc::default(), answer: Arc::new(answer) };
        let server = this.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(socket));
            }
        });
        this
    }

    pub(super) fn url(&self) -> String {
        format!("https://{}/oauth/token", self.address)
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    async fn serve(self, mut socket: TcpStream) -> io::Result<()> {
        const TLS_HANDSHAKE: u8 = 22;
        let mut first = [0];
        socket.peek(&mut first).await?;
        let is_tunnel = first == *b"C";
        if is_tunnel {
            read_request(&mut socket).await?;
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else if first != [TLS_HANDSHAKE] {
            return self.respond(socket, false).await;
        }
        self.respond(acceptor("services.chain", "services.key").accept(socket).await?, is_tunnel)
            .await
    }

    async fn respond(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        was_tunnelled: bool,
    ) -> io::Result<()> {
        let mut request = Request { was_tunnelled, ..read_request(&mut stream).await? };
        let (status, body) = {
            let mut requests = self.requests.lock().unwrap();
            request.number = requests.len();
            requests.push(request.clone());
            (self.answer)(&request)
        };
        // Only the service for AWS's instances needs the last header.
        let response = format!(
            "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\
             X-Aws-Ec2-Metadata-Token-Ttl-Seconds: 600\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await
    }
}

async fn read_request(stream: impl AsyncRead + Unpin) -> io::Result<Request> {
    let (mut lines, mut request) = (BufReader::new(stream).lines(), Request::default());
    let first = lines.next_line().await?.unwrap_or_default();
    let mut words = first.split(' ').map(str::to_owned);
    (request.method, request.target) =
        words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(": ") {
        request.headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body =
        vec![0; request.headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    lines.into_inner().read_exact(&mut body).await?;
    request.form = form_urlencoded::parse(&body).into_owned().collect();
    Ok(request)
}
