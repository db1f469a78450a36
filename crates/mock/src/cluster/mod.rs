//! The handle that a test holds. Its methods are spread over this module's files by subject.

mod brokers;
mod builder;
mod groups;
mod topics;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

pub use builder::Builder;

use crate::net::{self, Connection, Port};
use crate::state::{Locked, Shared, State};
use crate::{Api, Code, Fault, FaultHandle, Request};

/// How much an in-memory connection buffers in each direction.
const PIPE_BYTES: usize = 1 << 20;

/// A running cluster. Clones share it, and it stops when the last of them is dropped.
///
/// Methods fail with [`io::ErrorKind::NotFound`] for a broker, topic or partition that does not
/// exist.
///
/// ```
/// # fn main() -> std::io::Result<()> {
/// let cluster = milena_mock::MockCluster::start(3)?;
/// cluster.create_topic("orders", 6)?;
/// cluster.append("orders", 0, ["placed", "paid"])?;
/// cluster.stop_broker(1)?;
/// // ... run the code under test against `cluster.bootstrap()` ...
/// assert_eq!(cluster.offsets("orders", 0)?, 0..2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MockCluster(Arc<Owner>);

/// Each broker's port, and the task that serves it.
type Listeners = BTreeMap<i32, (Arc<Port>, AbortHandle)>;

struct Owner {
    shared: Arc<Shared>,
    runtime: Handle,
    in_memory: bool,
    timers: AbortHandle,
    listeners: Mutex<Listeners>,
    /// Dropping this ends the cluster's own thread, if it has one.
    _thread: Option<oneshot::Sender<()>>,
}

impl MockCluster {
    /// Settings for a new cluster.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Starts this many brokers on loopback sockets, with ids from 1.
    pub fn start(brokers: usize) -> io::Result<Self> {
        Self::builder().brokers(brokers).start()
    }

    /// Starts this many brokers without sockets, to be reached through [`connect`](Self::connect).
    pub fn in_memory(brokers: usize) -> io::Result<Self> {
        Self::builder().brokers(brokers).in_memory().start()
    }

    /// The addresses that the brokers listen on, as a `bootstrap.servers` value.
    pub fn bootstrap(&self) -> String {
        let state = self.state();
        let addresses = state.nodes.values().map(|node| join_address(&node.address));
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Opens an in-memory connection to the broker that listens on or advertises this address.
    /// It is refused if there is no such broker, or if it is down.
    pub fn connect(&self, host: &str, port: u16) -> io::Result<DuplexStream> {
        let broker = {
            let state = self.state();
            let listening = state.nodes.iter().map(|(&id, it)| (id, &it.address.0, it.address.1));
            let advertised = state.layout.running().map(|(id, it)| (id, &it.host, it.port));
            listening.chain(advertised).find(|it| it.1 == host && it.2 == port).map(|it| it.0)
        };
        let broker = broker.ok_or_else(|| {
            let message = format!("no mock broker is at {host}:{port}");
            io::Error::new(io::ErrorKind::ConnectionRefused, message)
        })?;
        let (client, server) = tokio::io::duplex(PIPE_BYTES);
        self.serve(broker, server)?;
        Ok(client)
    }

    /// Has a broker serve any stream in the background, such as one that has been through TLS.
    /// It is refused if the broker is down.
    pub fn serve(
        &self,
        broker: i32,
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
    ) -> io::Result<()> {
        self.0.runtime.spawn(Connection::open(&self.0.shared, broker)?.serve(stream));
        Ok(())
    }

    /// Makes the requests that the fault chooses go wrong, from now on.
    pub fn inject(&self, fault: Fault) -> FaultHandle {
        FaultHandle::inject(&self.0.shared, fault)
    }

    /// [Releases](FaultHandle::release) every fault.
    pub fn clear_faults(&self) {
        self.state().faults.clear();
    }

    /// The requests of this API in order of arrival, from the latest 32 MiB of all requests.
    pub fn requests(&self, api: Api) -> Vec<Request> {
        self.state().requests.recent.iter().filter(|it| it.api == api).cloned().collect()
    }

    /// The same for all APIs together.
    pub fn all_requests(&self) -> Vec<Request> {
        self.state().requests.recent.iter().cloned().collect()
    }

    /// How many requests of this API have arrived since the start.
    pub fn request_count(&self, api: Api) -> usize {
        self.state().requests.counts.get(&api).copied().unwrap_or_default()
    }

    /// Waits until the condition holds, asking again whenever anything in the cluster changes. The
    /// condition should only look. There is no deadline, so wrap this in a timeout. Cancel-safe.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Self) -> bool) {
        self.0.shared.wait(|| condition(self).then_some(())).await;
    }

    fn launch(builder: &Builder) -> io::Result<Self> {
        let (runtime, thread) = match Handle::try_current() {
            Ok(runtime) if !builder.own_thread => (runtime, None),
            _ => start_thread().map(|(runtime, stop)| (runtime, Some(stop)))?,
        };
        let shared = Arc::new(Shared::new(State::new(builder.settings.clone())));
        let timed = shared.clone();
        let cluster = Self(Arc::new(Owner {
            timers: runtime.spawn(async move { timed.run_timers().await }).abort_handle(),
            shared,
            runtime,
            in_memory: builder.in_memory,
            listeners: Mutex::default(),
            _thread: thread,
        }));
        for index in 0..builder.brokers as u16 {
            let port = match builder.first_port {
                0 => 0,
                first => first.checked_add(index).ok_or_else(|| invalid("ports end at 65535"))?,
            };
            cluster.open_broker(i32::from(index) + 1, port)?;
        }
        Ok(cluster)
    }

    /// Listens for a broker, in place of any earlier listener, and gives the port.
    fn listen(&self, broker: i32, port: u16) -> io::Result<u16> {
        let _context = self.0.runtime.enter();
        let port = Arc::new(Port::open(port).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on 127.0.0.1:{port}: {error}"))
        })?);
        let task = tokio::spawn(net::accept(self.0.shared.clone(), broker, port.clone()));
        let number = port.number();
        if let Some((_, earlier)) = self.listeners().insert(broker, (port, task.abort_handle())) {
            earlier.abort();
        }
        Ok(number)
    }

    fn listeners(&self) -> MutexGuard<'_, Listeners> {
        self.0.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> Locked<'_> {
        self.0.shared.lock()
    }
}

impl std::fmt::Debug for MockCluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("MockCluster").field(&self.bootstrap()).finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.timers.abort();
        let listeners = self.listeners.get_mut().unwrap_or_else(PoisonError::into_inner);
        listeners.values().for_each(|(_, task)| task.abort());
        // This closes every connection, and refuses one that is being accepted just now.
        self.shared.lock().nodes.clear();
    }
}

fn start_thread() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let (stop, stopped) = oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("milena-mock".into())
        .spawn(move || runtime.block_on(stopped))?;
    Ok((handle, stop))
}

fn join_address((host, port): &(String, u16)) -> String {
    format!("{host}:{port}")
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}

fn not_found(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("the mock cluster has no {what}"))
}

/// Says in words why a change to a topic was refused.
fn topic_error(topic: &str, code: Code) -> io::Error {
    let reason = match code {
        Code::UnknownTopicOrPartition => return not_found(format!("topic {topic:?}")),
        Code::TopicAlreadyExists => {
            return io::Error::new(io::ErrorKind::AlreadyExists, format!("topic {topic:?} exists"));
        }
        Code::InvalidPartitions => "it must gain a partition, and a cluster holds 200,000 at most",
        Code::InvalidReplicationFactor => "it needs between one replica and one for each broker",
        _ => "a name is 1 to 249 letters, digits, dots, hyphens and underscores",
    };
    invalid(format!("topic {topic:?} is refused: {reason}"))
}
