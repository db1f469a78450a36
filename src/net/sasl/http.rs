//! Just enough HTTP/1.1 for a token endpoint: one POST on a connection of its own.

use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::config::{Address, ClientSettings};
use crate::error::{Error, ErrorKind, Result};
use crate::net::addresses::Addresses;
use crate::net::tls::{Tls, TlsConnector};
use crate::net::{DynConnector, Tcp};

const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub(super) struct Endpoint {
    authority: String,
    target: String,
    address: Address,
    tls: Option<TlsConnector>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Response {
    pub(super) status: u16,
    pub(super) body: Vec<u8>,
}

impl Endpoint {
    /// Errors do not quote the URL, which may hold a secret.
    pub(super) fn new(url: &str, tls: Option<Tls>) -> Result<Self> {
        let invalid = |why: &str| Error::config(format!("the token endpoint's URL {why}"));
        if !url.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid("holds characters that must be percent-encoded"));
        }
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (tls, default_port) = match (&*scheme.to_ascii_lowercase(), tls) {
            ("https", tls) => (Some(TlsConnector::new(tls.unwrap_or_default())?), 443),
            ("http", None) => (None, 80),
            ("http", Some(_)) => return Err(invalid("is not https, yet it has TLS settings")),
            _ => return Err(invalid("must begin with https:// or http://")),
        };
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let mut address =
            Address::parse(authority).map_err(|_| invalid("needs a host, and no user name"))?;
        if authority.ends_with(']') || !authority.contains(':') {
            address.port = default_port;
        }
        let is_local =
            address.host.parse().map_or(address.host == "localhost", |ip: IpAddr| ip.is_loopback());
        if tls.is_none() && !is_local {
            tracing::warn!(%address, "the token endpoint is not https, so the secret travels in the clear");
        }
        let target = if target.starts_with('/') { target.to_owned() } else { format!("/{target}") };
        Ok(Self { authority: authority.to_owned(), target, address, tls })
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    /// The caller bounds the time.
    pub(super) async fn post_form(&self, authorization: &str, form: &str) -> Result<Response> {
        let broken = |cause| Error::new(ErrorKind::Connection, "no answer").caused_by(cause);
        let Address { host, port } = &self.address;
        let tcp = &Tcp::new(&ClientSettings::default());
        let found = tcp.resolve(host, *port).await.map_err(broken)?;
        let open = |address: String| async move { tcp.open(&address, *port).await.map_err(broken) };
        let mut stream = Addresses::default().try_each(&self.address, found, open).await?;
        if let Some(tls) = &self.tls {
            stream = tls.connect(host, stream).await?;
        }
        let request = format!(
            "POST {} HTTP/1.1\r\nHost: {}\r\nAuthorization: {authorization}\r\n\
             User-Agent: milena\r\nAccept: application/json\r\nConnection: close\r\n\
             Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{form}",
            self.target,
            self.authority,
            form.len()
        );
        stream.write_all(request.as_bytes()).await.map_err(broken)?;
        stream.flush().await.map_err(broken)?;

        let mut received = Vec::new();
        while received.len() <= MAX_RESPONSE_BYTES {
            received.reserve(8192);
            let ended = match stream.read_buf(&mut received).await {
                // Many servers leave out TLS's closing message. Cut-off JSON does not parse.
                Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => true,
                outcome => outcome.map_err(broken)? == 0,
            };
            match parse(&received, ended)? {
                Some(response) => return Ok(response),
                None if ended => return Err(broken(std::io::ErrorKind::UnexpectedEof.into())),
                None => {}
            }
        }
        Err(malformed_response("the answer is over a megabyte"))
    }
}

/// `None` while more is to come.
fn parse(received: &[u8], ended: bool) -> Result<Option<Response>> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(size) = head.parse(received).map_err(|_| not_http())? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok().map(str::trim)
    };
    let rest = &received[size..];
    let body = if header("transfer-encoding").is_some_and(|e| e.eq_ignore_ascii_case("chunked")) {
        join_chunks(rest)?
    } else if let Some(length) = header("content-length") {
        rest.get(..length.parse().map_err(|_| not_http())?).map(<[u8]>::to_vec)
    } else {
        ended.then(|| rest.to_vec())
    };
    Ok(body.map(|body| Response { status: head.code.unwrap_or_default(), body }))
}

fn join_chunks(mut rest: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let httparse::Status::Complete((start, size)) =
        httparse::parse_chunk_size(rest).map_err(|_| not_http())?
    {
        if size == 0 {
            return Ok(Some(body));
        }
        let size = usize::try_from(size).map_err(|_| not_http())?;
        let Some((chunk, [_, _, after @ ..])) = rest[start..].split_at_checked(size) else { break };
        body.extend(chunk);
        rest = after;
    }
    Ok(None)
}

fn not_http() -> Error {
    malformed_response("the answer is not HTTP")
}

/// Retriable, since a proxy may answer with a page of its own while the endpoint is down.
pub(super) fn malformed_response(how: &'static str) -> Error {
    Error::new(ErrorKind::Connection, how)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_given_only_when_it_is_whole() {
        for text in [
            "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello",
            "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3;x\r\nllo\r\n0\r\n",
        ] {
            for cut in 0..text.len() {
                assert_eq!(parse(&text.as_bytes()[..cut], true).unwrap(), None, "{cut}");
            }
            assert_eq!(parse(text.as_bytes(), false).unwrap().unwrap().body, b"hello");
        }
        let until_closed = b"HTTP/1.0 401 No\r\n\r\nhello";
        assert_eq!(parse(until_closed, false).unwrap(), None);
        assert_eq!(parse(until_closed, true).unwrap().unwrap().status, 401);
    }

    #[test]
    fn urls_are_split_or_refused() {
        for (url, address, target) in [
            ("http://idp", "idp:80", "/"),
            ("HTTP://idp:8080/a/b?c=d#e", "idp:8080", "/a/b?c=d"),
            ("http://[::1]?c", "[::1]:80", "/?c"),
        ] {
            let endpoint = Endpoint::new(url, None).unwrap();
            assert_eq!((&*endpoint.address.to_string(), &*endpoint.target), (address, target));
        }
        for url in ["idp/x", "file:///x", "http://", "http://a:hunter2@idp/", "http://idp/\r\nX: y"]
        {
            assert!(!Endpoint::new(url, None).err().unwrap().to_string().contains("hunter2"));
        }
    }
}
