//! Requests to a schema registry: which node is asked, and what is tried again.

mod builder;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use builder::TransportBuilder;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use reqwest::Url;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::runtime::Handle;

use super::http::{Http, Response, host_and_port};
use super::sasl::RegistryLogin;
use crate::cluster::Backoff;
use crate::config::{Config, RegistryProperties};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{AbortOnDrop, RuntimeThread, lock};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// A node that is silent for this long may still answer, but the next is asked too. Every request can
/// be repeated without harm.
const NEXT_NODE_AFTER: Duration = Duration::from_secs(3);
/// The properties that [`Transport::property`] keeps to itself.
const SECRET_PREFIXES: [&str; 3] = ["basic.auth.", "bearer.auth.", "schema.registry.url"];

/// HTTP to the nodes of a schema registry. Clones share everything.
#[derive(Clone)]
pub struct Transport(Arc<Inner>);

struct Inner {
    nodes: Vec<Node>,
    /// The node that answered last is asked first.
    first: AtomicUsize,
    login: Option<RegistryLogin>,
    headers: HeaderMap,
    retries: u32,
    first_wait: Duration,
    longest_wait: Duration,
    properties: RegistryProperties,
    /// For callers that are on no tokio runtime.
    thread: Mutex<Option<RuntimeThread>>,
}

struct Node {
    url: Url,
    http: Http,
}

struct Request {
    path: Vec<String>,
    query: Option<&'static str>,
    body: Option<Vec<u8>>,
}

impl Transport {
    /// Starts from the registry's properties in `config`.
    pub fn builder(config: Config) -> TransportBuilder {
        TransportBuilder::new(config)
    }

    /// One of the registry's properties, by its first name, unless it is a URL or belongs to the
    /// login. If `parse` refuses the value, the error says what is `expected`.
    pub fn property<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        if SECRET_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            return Ok(None);
        }
        self.0
            .properties
            .parse(name, |value| parse(value.text()).ok_or_else(|| value.expected(expected)))
    }

    /// Posts `body`, or without one gets, and gives the answer's status and body. Each segment of
    /// `path` is escaped. It works on any executor, and is cancel-safe.
    ///
    /// An error has the kind [`Registry`](ErrorKind::Registry). It stands for no answer, a refused
    /// login, or a status that says the registry is in trouble.
    pub async fn request(
        &self,
        path: &[&str],
        query: Option<&'static str>,
        body: Option<Vec<u8>>,
    ) -> Result<(u16, Vec<u8>)> {
        // A URL drops these in silence, and would then name another thing.
        let is_dropped = |segment: &str| {
            matches!(segment, "" | "." | "..") || segment.contains(char::is_control)
        };
        if let Some(segment) = path.iter().find(|segment| is_dropped(segment)) {
            let problem = format!("{segment:?} cannot be a name in a schema registry");
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        let request = Request { path: path.iter().map(|&it| it.to_owned()).collect(), query, body };
        let inner = self.0.clone();
        let task = self.runtime()?.spawn(async move { Ok(inner.send(&request).await) });
        // The runtime of an earlier caller may have ended under a request that others now await.
        let response = AbortOnDrop(task).join().await.map_err(Error::registry_outage)??;
        Ok((response.status, response.body))
    }

    fn runtime(&self) -> Result<Handle> {
        if let Ok(runtime) = Handle::try_current() {
            return Ok(runtime);
        }
        let mut thread = lock(&self.0.thread);
        let running = thread.take().map_or_else(|| RuntimeThread::start("milena-registry"), Ok);
        Ok(thread.insert(running.map_err(Error::registry_outage)?).handle().clone())
    }
}

impl Inner {
    async fn send(&self, request: &Request) -> Result<Response> {
        let mut backoff = Backoff::new(self.first_wait, self.longest_wait, fastrand::Rng::new());
        for retry in 0..self.retries {
            match self.ask_each_node(request).await {
                Err(error) if error.is_retriable() => {
                    tracing::debug!(%error, retry, "trying again");
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                outcome => return outcome,
            }
        }
        self.ask_each_node(request).await
    }

    /// One node's refusal is no reason to give up while another is merely down.
    async fn ask_each_node(&self, request: &Request) -> Result<Response> {
        let (first, count) = (self.first.load(Ordering::Relaxed), self.nodes.len());
        let (mut problems, mut is_outage) = (Vec::new(), false);
        let ask = |index: usize| self.ask(&self.nodes[index], request).map(move |it| (index, it));
        let (mut unasked, mut asked) = ((first..count).chain(0..first), FuturesUnordered::new());
        loop {
            asked.extend(unasked.next().map(ask));
            let Ok(next) = tokio::time::timeout(NEXT_NODE_AFTER, asked.next()).await else {
                continue;
            };
            let Some((index, outcome)) = next else { break };
            match outcome {
                Ok(response) => {
                    self.first.store(index, Ordering::Relaxed);
                    return Ok(response);
                }
                Err(error) => {
                    is_outage |= error.is_retriable();
                    problems.push(format!("{}: {error}", self.nodes[index]));
                }
            }
        }
        let problems = problems.join("; ");
        Err(if is_outage {
            Error::registry_outage(problems)
        } else {
            Error::registry_refusal(problems)
        })
    }

    async fn ask(&self, node: &Node, request: &Request) -> Result<Response> {
        let (mut response, may_have_new_token) = self.exchange(node, request).await?;
        if may_have_new_token {
            // A token may have been revoked before its end.
            tokio::time::sleep(super::sasl::BETWEEN_FETCHES).await;
            (response, _) = self.exchange(node, request).await?;
        }
        let (kind, advice) = match response.status {
            300..=399 => {
                (ErrorKind::Config, "no redirect is followed, so give the URL it leads to")
            }
            401 if self.login.is_none() => {
                (ErrorKind::Authentication, "set basic.auth.user.info, or a bearer token")
            }
            401 => (ErrorKind::Authentication, "check the user and password, or the token"),
            403 | 407 => (ErrorKind::Authorization, "the login is wrong, or lacks this right"),
            408 | 429 | 500.. => (ErrorKind::Connection, "it may be down or overloaded"),
            _ => return Ok(response),
        };
        Err(Error::new(kind, format!("it answered HTTP {}", response.status)).advise(advice))
    }

    /// Also says whether a token was refused, so that another may be worth a try.
    async fn exchange(&self, node: &Node, request: &Request) -> Result<(Response, bool)> {
        let mut headers = self.headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*"));
        let mut credentials = None;
        if let Some(login) = &self.login {
            let limit = node.http.connect_timeout + node.http.read_timeout;
            let late = |_| Error::new(ErrorKind::Timeout, "no token in time");
            let given = tokio::time::timeout(limit, login.credentials()).await.map_err(late)??;
            let mut header = HeaderValue::from_str(given.header())
                .map_err(|_| Error::config("the token holds a control character"))?;
            header.set_sensitive(true);
            headers.insert(AUTHORIZATION, header);
            credentials = Some((login, given));
        }

        let mut url = node.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(&request.path);
        }
        url.set_query(request.query);
        let sent = node.http.send(|client| match &request.body {
            None => client.get(url).headers(headers),
            Some(body) => client
                .post(url)
                .headers(headers)
                .header(CONTENT_TYPE, MEDIA_TYPE)
                .body(body.clone()),
        });
        let response = sent.await.map_err(|error| match error.kind() {
            ErrorKind::Tls => {
                error.advise("the registry's own settings begin with schema.registry.ssl.")
            }
            _ => error,
        })?;
        let refused = credentials.filter(|_| response.status == 401);
        Ok((response, refused.is_some_and(|(login, given)| login.refused(&given))))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&host_and_port(&self.url))
    }
}

/// Shows the hosts and ports.
impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.nodes.iter().map(Node::to_string)).finish()
    }
}
