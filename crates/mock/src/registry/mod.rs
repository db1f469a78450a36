//! A schema registry on loopback.

mod routes;
mod subjects;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::sync::oneshot;

use self::subjects::{Content, Subjects};

/// A schema registry with Confluent's REST API, GUIDs included. It needs the `registry` feature. It
/// runs on a thread of its own until it is dropped, and keeps nothing afterwards.
///
/// It parses no schema. Two are the same if their texts are, or the JSON in them, and each is
/// compatible with any other unless [`refuse_new_versions`](Self::refuse_new_versions) says otherwise.
///
/// ```
/// # fn main() -> std::io::Result<()> {
/// let registry = milena_mock::MockRegistry::start()?;
/// let id = registry.register("orders-value", "AVRO", r#""string""#);
/// // ... run the code under test against `registry.url()` ...
/// assert_eq!((id, registry.requests().len()), (1, 0));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct MockRegistry {
    address: SocketAddr,
    state: Shared,
    _running: oneshot::Sender<()>,
}

#[derive(Debug, Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    subjects: Subjects,
    /// The `Authorization` header that each request must have.
    login: Option<String>,
    is_down: bool,
    requests: Vec<String>,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MockRegistry {
    /// Starts it on any free port.
    pub fn start() -> io::Result<Self> {
        Self::start_on(0)
    }

    /// Starts it on this port, or with 0 on any.
    pub fn start_on(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let (address, state) = (listener.local_addr()?, Shared::default());
        let (running, ended) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        let routes = routes::all(state.clone());
        std::thread::Builder::new().name("milena-mock-registry".into()).spawn(move || {
            let serve = || {
                tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(
                    async {
                        let listener = tokio::net::TcpListener::from_std(listener)?;
                        tokio::spawn(axum::serve(listener, routes).into_future());
                        let _ = started.send(Ok(()));
                        let _dropped = ended.await;
                        Ok(())
                    },
                )
            };
            serve().unwrap_or_else(|error: io::Error| drop(started.send(Err(error))));
        })?;
        start.recv().map_err(io::Error::other)??;
        Ok(Self { address, state, _running: running })
    }

    /// Its URL, for `schema.registry.url`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Makes a schema the subject's next version, unless it is one already, and gives its id. `format`
    /// is `AVRO`, `PROTOBUF` or `JSON`.
    pub fn register(&self, subject: &str, format: &str, schema: &str) -> u32 {
        self.state.lock().subjects.add(subject, Content::new(format, schema, Vec::new()))
    }

    /// From now on, each schema that is not yet a version of the subject is incompatible with it.
    pub fn refuse_new_versions(&self, subject: &str) {
        self.state.lock().subjects.close(subject);
    }

    /// From now on, a request without this user and password gets HTTP 401.
    pub fn require_basic_auth(&self, user: &str, password: &str) {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.state.lock().login = Some(format!("Basic {encoded}"));
    }

    /// From now on, a request without this token gets HTTP 401.
    pub fn require_bearer_auth(&self, token: &str) {
        self.state.lock().login = Some(format!("Bearer {token}"));
    }

    /// While it is down, each request gets HTTP 503.
    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// The first 100,000 requests, in order and each like `GET /schemas/ids/1`.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().requests.clone()
    }
}
