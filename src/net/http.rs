//! HTTP, for the services that stand beside a cluster: reqwest, on milena's TLS settings.

use std::error::Error as StdError;
use std::iter::successors;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use reqwest::header::HeaderMap;
use reqwest::redirect::Policy;
use reqwest::{Client, Request, RequestBuilder};

use super::tls::{self, Tls, TlsConnector};
use crate::error::{Error, ErrorKind, Result};

/// A dial gives up before a request does, and cannot say what it was waiting for.
const WARN_AFTER: Duration = Duration::from_secs(5);
const PROXY_VARIABLES: [&str; 6] =
    ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

#[derive(Clone)]
pub(super) struct Http {
    transport: Transport,
    pub(super) connect_timeout: Duration,
    pub(super) read_timeout: Duration,
    /// Whether `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` apply.
    pub(super) uses_proxies: bool,
    pub(super) max_response_mib: usize,
    /// A longer one may be a proxy's page during an outage. A registry would give the same again.
    pub(super) retries_long_responses: bool,
}

#[derive(Clone)]
enum Transport {
    Tls(TlsConnector),
    /// For `http` URLs alone. It needs no crypto provider, and reads no trust store.
    #[cfg(feature = "oidc")]
    Plain,
}

pub(super) struct Response {
    pub(super) status: u16,
    #[cfg_attr(not(feature = "aws-credentials"), expect(dead_code))]
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl Http {
    pub(super) fn new(tls: Tls) -> Result<Self> {
        Ok(Self::over(Transport::Tls(TlsConnector::new(tls)?)))
    }

    /// With the transport that the URL's scheme needs. What is meant for a sidecar in the clear
    /// must not leave the machine, so it goes past any proxy.
    #[cfg(feature = "oidc")]
    pub(super) fn for_url(url: &reqwest::Url, tls: Option<Tls>) -> Result<Self> {
        match url.scheme() {
            "https" => Self::new(tls.unwrap_or_default()),
            _ => Ok(Self { uses_proxies: !is_local(url), ..Self::over(Transport::Plain) }),
        }
    }

    fn over(transport: Transport) -> Self {
        Self {
            transport,
            connect_timeout: Duration::from_secs(10),
            read_timeout: Duration::from_secs(30),
            uses_proxies: true,
            max_response_mib: 1,
            retries_long_responses: true,
        }
    }

    /// Sends one request on a client of its own, which has the certificates that are in the files
    /// now. No redirect is followed, since requests carry secrets.
    pub(super) async fn send(
        &self,
        request: impl FnOnce(&Client) -> RequestBuilder,
    ) -> Result<Response> {
        let tls = match &self.transport {
            Transport::Tls(connector) => Arc::unwrap_or_clone(connector.current_config().await?),
            #[cfg(feature = "oidc")]
            Transport::Plain => tls::no_crypto::config()?,
        };
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent("milena")
            .redirect(Policy::none())
            .connect_timeout(self.connect_timeout)
            .read_timeout(self.read_timeout)
            .timeout(self.connect_timeout + self.read_timeout);
        let client = if self.uses_proxies { builder } else { builder.no_proxy() }.build();

        let (client, request) = request(&client.map_err(failure)?).build_split();
        let request = request.map_err(failure)?;
        let service = request.url().origin().ascii_serialization();

        let mut exchange = pin!(self.exchange(&client, request));
        if let Ok(outcome) = tokio::time::timeout(WARN_AFTER, &mut exchange).await {
            return outcome;
        }
        tracing::warn!("{service} has not answered in {WARN_AFTER:?}");
        exchange.await
    }

    async fn exchange(&self, client: &Client, request: Request) -> Result<Response> {
        let proxy =
            PROXY_VARIABLES.iter().find(|name| self.uses_proxies && env::var_os(name).is_some());
        let mut answer = client.execute(request).await.map_err(|error| match proxy {
            Some(variable) if error.is_connect() => {
                self.failure_to_connect(error).context(format_args!("with {variable} set"))
            }
            _ => failure(error),
        })?;
        let (status, headers) = (answer.status().as_u16(), std::mem::take(answer.headers_mut()));
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(failure)? {
            body.extend(chunk);
            if body.len() > self.max_response_mib << 20 {
                let problem = format!("the answer is over {} MiB", self.max_response_mib);
                let error = Error::new(ErrorKind::Connection, problem);
                return Err(error.retriable(self.retries_long_responses));
            }
        }
        Ok(Response { status, headers, body })
    }

    fn failure_to_connect(&self, error: reqwest::Error) -> Error {
        let error = failure(error);
        if error.kind() != ErrorKind::Tls || matches!(self.transport, Transport::Tls(_)) {
            return error;
        }
        Error::config("the proxy of an http URL must have an http URL too")
    }
}

/// All that messages show of a URL. The rest may hold a secret.
#[cfg(feature = "oidc")]
pub(super) fn host_and_port(url: &reqwest::Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    format!("{}:{port}", url.host_str().unwrap_or_default())
}

/// Whether others on the network could read what is sent to it.
#[cfg(feature = "oidc")]
pub(super) fn is_in_the_clear(url: &reqwest::Url) -> bool {
    url.scheme() == "http" && !is_local(url)
}

/// Whether it leads to this machine, or to the link where a cloud has its metadata service.
#[cfg(feature = "oidc")]
fn is_local(url: &reqwest::Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse() {
        Ok(std::net::IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(std::net::IpAddr::V6(address)) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// The URL is left out, since it may hold a secret.
fn failure(error: reqwest::Error) -> Error {
    let error = error.without_url();
    // An I/O error's `source` skips the error that it wraps.
    let causes = successors(Some(&error as &(dyn StdError + 'static)), |&cause| {
        let wrapped = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as _).or(cause.source())
    });
    let root = causes.last().unwrap_or(&error);
    match root.downcast_ref::<rustls::Error>() {
        Some(rustls::Error::InvalidMessage(_)) => {
            Error::new(ErrorKind::Tls, "it does not speak TLS")
                .advise("check the URL's scheme and port")
        }
        Some(refusal) => tls::of_handshake(io::Error::other(refusal.clone())),
        None if error.is_builder() => {
            Error::config("the request is invalid").caused_by(root.to_string())
        }
        None if error.is_timeout() => Error::new(ErrorKind::Timeout, "no answer in time"),
        None => Error::new(ErrorKind::Connection, "no answer").caused_by(root.to_string()),
    }
}
