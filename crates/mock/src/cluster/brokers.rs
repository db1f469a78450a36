//! Controls for brokers.

use std::io;

use super::{MockCluster, invalid, join_address, not_found};
use crate::Api;
use crate::layout::Broker;
use crate::state::{Node, State};

/// Brokers.
impl MockCluster {
    /// The address that a broker listens on, as `host:port`.
    pub fn address(&self, broker: i32) -> io::Result<String> {
        let state = self.state();
        state.nodes.get(&broker).map(|node| join_address(&node.address)).ok_or_else(|| no(broker))
    }

    /// Starts one more broker and gives its id. It offers the versions that broker 1 does, and
    /// leads nothing at first.
    pub fn add_broker(&self) -> io::Result<i32> {
        let id = {
            let nodes = &mut self.state().nodes;
            let id = nodes.last_key_value().map_or(1, |(last, _)| last + 1);
            let version_caps = nodes.get(&1).map(|it| it.version_caps.clone()).unwrap_or_default();
            nodes.insert(id, Node { version_caps, ..Node::default() });
            id
        };
        self.open_broker(id, 0).map(|()| id).inspect_err(|_| _ = self.state().nodes.remove(&id))
    }

    /// Stops a broker. Its connections close and it leaves the metadata. Other replicas take over
    /// its partitions, and other brokers its groups and transactions.
    pub fn stop_broker(&self, broker: i32) -> io::Result<()> {
        self.with_broker(broker, |state| state.set_running(broker, false))
    }

    /// Starts a stopped broker again. It leads only the partitions that had no leader without it.
    pub fn start_broker(&self, broker: i32) -> io::Result<()> {
        self.with_broker(broker, |state| state.set_running(broker, true))
    }

    /// Cuts a broker off from its clients, or lets them back in. The cluster does not notice, so
    /// the broker stays in the metadata and keeps all its duties.
    pub fn set_reachable(&self, broker: i32, reachable: bool) -> io::Result<()> {
        self.with_node(broker, |node| {
            node.unreachable = !reachable;
            node.connections.retain(|_, _| reachable);
        })
    }

    /// Has a broker's port refuse new connections, or take them again. A broker that is only
    /// stopped or unreachable accepts them and hangs up, as a proxy in front of it would.
    pub fn set_listening(&self, broker: i32, listens: bool) -> io::Result<()> {
        let _context = self.0.runtime.enter();
        self.listeners().get(&broker).ok_or_else(|| no(broker))?.0.set_listening(listens)
    }

    /// Closes a broker's connections. Clients may connect again at once.
    pub fn disconnect(&self, broker: i32) -> io::Result<()> {
        self.with_node(broker, |node| node.connections.clear())
    }

    /// How many connections are open, over all brokers. A broker notices that a client has hung
    /// up only after it has answered the request in hand.
    pub fn connection_count(&self) -> usize {
        self.state().nodes.values().map(|node| node.connections.len()).sum()
    }

    /// Closes a broker's connections and moves it to a new address, which this gives.
    pub fn move_broker(&self, broker: i32) -> io::Result<String> {
        self.disconnect(broker)?;
        self.open_broker(broker, 0)?;
        self.address(broker)
    }

    /// Changes the address that metadata gives for a broker, for a proxy in front of it.
    pub fn advertise(&self, broker: i32, host: &str, port: u16) -> io::Result<()> {
        check_label(host)?;
        self.with_entry(broker, |entry| (entry.host, entry.port) = (host.to_owned(), port))
    }

    /// Puts a broker in a rack. A leader then sends consumers in that rack to it, where it is a
    /// follower (KIP-392).
    pub fn set_rack(&self, broker: i32, rack: &str) -> io::Result<()> {
        check_label(rack)?;
        self.with_entry(broker, |entry| entry.rack = Some(rack.to_owned()))
    }

    /// The controller's id, or -1 if no broker runs.
    pub fn controller(&self) -> i32 {
        self.state().layout.controller
    }

    /// Makes a running broker the controller.
    pub fn move_controller(&self, broker: i32) -> io::Result<()> {
        let mut state = self.state();
        check_running(&state, broker)?;
        state.layout.controller = broker;
        Ok(())
    }

    /// Has every broker offer no version of this API above `newest`. A negative one withdraws the
    /// API. A request for a version that is not offered closes its connection.
    pub fn cap_version(&self, api: Api, newest: i16) {
        for node in self.state().nodes.values_mut() {
            node.version_caps.insert(api, newest);
        }
    }

    /// The same for one broker, as during an upgrade.
    pub fn cap_version_on(&self, broker: i32, api: Api, newest: i16) -> io::Result<()> {
        self.with_node(broker, |node| _ = node.version_caps.insert(api, newest))
    }

    /// Has a broker go on answering Metadata requests with what is true now.
    pub fn freeze_metadata(&self, broker: i32) -> io::Result<()> {
        let layout = self.state().layout.clone();
        self.with_node(broker, |node| node.frozen_layout = Some(layout))
    }

    /// Lets a broker's metadata catch up again.
    pub fn thaw_metadata(&self, broker: i32) -> io::Result<()> {
        self.with_node(broker, |node| node.frozen_layout = None)
    }

    /// Has every broker forget its fetch sessions.
    pub fn evict_fetch_sessions(&self) {
        self.state().nodes.values_mut().for_each(|node| node.sessions.clear());
    }

    /// Gives a new or known broker a fresh address.
    pub(super) fn open_broker(&self, id: i32, port: u16) -> io::Result<()> {
        let bound = if self.0.in_memory { None } else { Some(self.listen(id, port)?) };
        let state = &mut *self.state();
        let node = state.nodes.entry(id).or_default();
        node.address = match bound {
            Some(port) => ("127.0.0.1".to_owned(), port),
            // No resolver answers for this domain, should a client dial it by mistake.
            None => (format!("broker-{id}.invalid"), node.address.1.wrapping_add(1).max(9092)),
        };
        let fresh = Broker { host: String::new(), port: 0, rack: None, running: true };
        let broker = state.layout.brokers.entry(id).or_insert(fresh);
        (broker.host, broker.port) = node.address.clone();
        if broker.running && state.layout.controller < 1 {
            state.layout.controller = id;
        }
        Ok(())
    }

    fn with_broker(&self, broker: i32, change: impl FnOnce(&mut State)) -> io::Result<()> {
        let mut state = self.state();
        state.nodes.contains_key(&broker).then(|| change(&mut state)).ok_or_else(|| no(broker))
    }

    fn with_node(&self, broker: i32, change: impl FnOnce(&mut Node)) -> io::Result<()> {
        self.state().nodes.get_mut(&broker).map(change).ok_or_else(|| no(broker))
    }

    fn with_entry(&self, broker: i32, change: impl FnOnce(&mut Broker)) -> io::Result<()> {
        self.state().layout.brokers.get_mut(&broker).map(change).ok_or_else(|| no(broker))
    }
}

pub(super) fn check_running(state: &State, broker: i32) -> io::Result<()> {
    let running = state.layout.is_running(broker);
    running.then_some(()).ok_or_else(|| not_found(format!("running broker {broker}")))
}

fn check_label(label: &str) -> io::Result<()> {
    let fits = (1..=255).contains(&label.len());
    fits.then_some(()).ok_or_else(|| invalid("a host or a rack is 1 to 255 bytes long"))
}

fn no(broker: i32) -> io::Error {
    not_found(format!("broker {broker}"))
}
