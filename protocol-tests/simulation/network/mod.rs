//! The virtual network: names, their addresses, and the machines that the brokers run on.

mod host;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use milena_mock::MockCluster;

pub(crate) use host::Host;

/// What every process sees of the brokers.
#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<Directory>>);

#[derive(Default)]
struct Directory {
    /// A name that is not listed is its own only address.
    addresses: BTreeMap<String, Vec<String>>,
    places: BTreeMap<String, Place>,
}

/// What is at an address.
#[derive(Clone)]
enum Place {
    Broker(MockCluster, i32, Line),
    Dead(Deadness),
}

/// How an address fails to lead to a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadness {
    Refuses,
    /// Like a proxy with nothing behind it.
    HangsUp,
    /// Like a frozen process, whose kernel still accepts connections.
    SaysNothing,
    /// Like a machine without power.
    DropsPackets,
}

impl Deadness {
    /// The ways that give a client no sign.
    pub(crate) const SILENT: [Self; 2] = [Self::SaysNothing, Self::DropsPackets];
}

impl Network {
    /// Has the names of this domain lead to the cluster's brokers.
    pub(crate) fn attach(&self, domain: &str, cluster: &MockCluster) {
        for broker in (1..).take_while(|&broker| cluster.address(broker).is_ok()) {
            let place = Place::Broker(cluster.clone(), broker, Line::default());
            lock(&self.0).places.insert(name(domain, broker), place);
        }
    }

    /// Gives a name one more address, which is dead. It comes first or last in the name's list.
    pub(crate) fn add_decoy(&self, name: &str, how: Deadness, is_first: bool) {
        let directory = &mut *lock(&self.0);
        let list = directory.addresses.entry(name.to_owned()).or_insert(vec![name.to_owned()]);
        let address = format!("decoy-{}.{name}", list.len());
        list.insert(if is_first { 0 } else { list.len() }, address.clone());
        directory.places.insert(address, Place::Dead(how));
    }

    /// Lets nothing pass to or from a broker, not even the end of a connection.
    pub(crate) fn silence(&self, name: &str, how: Deadness) {
        if let Some(Place::Broker(.., line)) = lock(&self.0).places.get(name) {
            lock(&line.0).silence = Some(how);
        }
    }

    /// Brings a silent machine back. It knows none of its old connections.
    pub(crate) fn revive(&self, name: &str) {
        if let Some(Place::Broker(cluster, broker, line)) = lock(&self.0).places.get_mut(name)
            && line.silence().is_some()
        {
            std::mem::take(line).reset();
            cluster.disconnect(*broker).expect("the broker exists");
        }
    }

    fn addresses(&self, name: &str) -> Vec<String> {
        lock(&self.0).addresses.get(name).cloned().unwrap_or_else(|| vec![name.to_owned()])
    }

    fn place(&self, address: &str) -> Place {
        lock(&self.0).places.get(address).cloned().unwrap_or(Place::Dead(Deadness::Refuses))
    }
}

/// A broker's name in a domain. No resolver answers for it.
pub(crate) fn name(domain: &str, broker: i32) -> String {
    format!("{domain}-{broker}.invalid")
}

/// What all the connections to one machine share, until it restarts.
#[derive(Clone, Default)]
struct Line(Arc<Mutex<LineState>>);

#[derive(Default)]
struct LineState {
    silence: Option<Deadness>,
    is_reset: bool,
    readers: Vec<Waker>,
}

impl Line {
    fn dead(how: Deadness) -> Self {
        let silence = Some(how).filter(|how| Deadness::SILENT.contains(how));
        Self(Arc::new(Mutex::new(LineState { silence, ..LineState::default() })))
    }

    fn silence(&self) -> Option<Deadness> {
        lock(&self.0).silence
    }

    fn reset(&self) {
        let mut state = lock(&self.0);
        state.is_reset = true;
        state.readers.drain(..).for_each(Waker::wake);
    }

    /// Is ready while data can pass.
    fn poll_open(&self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        let mut state = lock(&self.0);
        if state.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        if state.silence.is_none() {
            return Poll::Ready(Ok(()));
        }
        state.readers.push(cx.waker().clone());
        Poll::Pending
    }
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().expect("the network does not panic")
}
