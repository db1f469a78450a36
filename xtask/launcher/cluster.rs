//! A running cluster.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::iter;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::node::{self, Controller, Node};
use crate::port::Port;
use crate::process::Lifetime;
use crate::{Distribution, Listener, Release, Spec, kraft, probe, properties, wait_for, zookeeper};

/// Long enough for a machine that is busy compiling.
const PATIENCE: Duration = Duration::from_secs(300);
const SEPARATE_CONTROLLER_ID: i32 = 1000;
const PLAINTEXT: &str = "PLAINTEXT";
const OWNER_LOCK: &str = "owner.lock";

/// A running cluster, started from a [`Spec`]. Its methods block.
#[derive(Debug)]
pub struct Cluster {
    spec: Spec,
    kafka: Distribution,
    lifetime: Lifetime,
    dir: PathBuf,
    nodes: Vec<Node>,
    /// Until a detached cluster is ready, a failure must stop it like any other.
    keep_running: bool,
    _owner_lock: File,
}

impl Cluster {
    /// The plaintext addresses of all brokers, separated by commas.
    pub fn bootstrap(&self) -> String {
        self.addresses(PLAINTEXT)
    }

    /// The addresses of each listener that the [`Spec`] added, by its name.
    pub fn listeners(&self) -> BTreeMap<String, String> {
        let names = self.spec.listeners.iter().map(|listener| &listener.name);
        names.map(|name| (name.clone(), self.addresses(name))).collect()
    }

    /// The folder with each node's properties, data and `server.log`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Kills a broker with SIGKILL. The cluster notices some seconds later.
    pub fn kill(&mut self, broker: i32) -> Result<()> {
        self.node(broker)?.kill()
    }

    /// Lets a broker hand over its partitions and shut down, and waits until it has.
    pub fn stop(&mut self, broker: i32) -> Result<()> {
        self.signal(broker, "TERM")?;
        self.wait_until("a broker to stop", |cluster| cluster.node(broker)?.has_stopped())
    }

    /// Sends a broker a signal, such as `STOP` to freeze it and `CONT` to thaw it.
    pub fn signal(&mut self, broker: i32, name: &str) -> Result<()> {
        self.node(broker)?.signal(name)
    }

    /// Starts a stopped broker on its old ports and data, and waits until all that run see it.
    pub fn restart(&mut self, broker: i32) -> Result<()> {
        self.wait_until_the_dead_are_missed()?;
        find(&mut self.nodes, broker)?.start(&self.spec, &self.kafka, self.lifetime)?;
        self.wait_until_ready()
    }

    /// Thaws every frozen node and starts every stopped one, and waits until all are ready.
    pub fn restore(&mut self) -> Result<()> {
        let mut started = self.nodes.iter_mut().filter(|node| node.is_started());
        started.try_for_each(|node| node.signal("CONT"))?;
        self.wait_until_the_dead_are_missed()?;
        for node in self.nodes.iter_mut().filter(|node| !node.is_started()) {
            node.start(&self.spec, &self.kafka, self.lifetime)?;
        }
        self.wait_until_ready()
    }

    pub(crate) fn start(spec: &Spec, home: &Path, lifetime: Lifetime) -> Result<Self> {
        ensure!(spec.brokers > 0, "a cluster needs at least one broker");
        let kafka = Distribution::get(&spec.version)?;
        let (dir, owner_lock) = claim_dir(home, lifetime)?;
        let release = kafka.release;
        let (nodes, controller) = plan_nodes(spec, release, &dir)?;

        // 16 bytes in base64, of which the last character holds two bits.
        let cluster_id = random_name(21) + "A";
        for node in &nodes {
            fs::write(node.properties_file(), properties::render(spec, release, node, controller))?;
            if !release.uses_zookeeper() {
                kraft::format(node, spec, &kafka, &cluster_id)?;
            }
        }

        let mut cluster = Self {
            spec: spec.clone(),
            kafka,
            lifetime,
            dir,
            nodes,
            keep_running: false,
            _owner_lock: owner_lock,
        };
        cluster.restore()?;
        if release.uses_zookeeper() {
            zookeeper::add_users(spec, &cluster.kafka, controller.port)?;
        }
        cluster.keep_running = lifetime == Lifetime::Detached;
        Ok(cluster)
    }

    fn node(&mut self, id: i32) -> Result<&mut Node> {
        find(&mut self.nodes, id)
    }

    fn addresses(&self, listener: &str) -> String {
        let all = self.nodes.iter().flat_map(|node| &node.listeners);
        let addresses: Vec<_> = all
            .filter(|(candidate, _)| candidate.name == listener)
            .map(|(listener, port)| format!("{}:{}", listener.advertised_host, port.number))
            .collect();
        addresses.join(",")
    }

    /// A broker exits if ZooKeeper still holds the session of its last life.
    fn wait_until_the_dead_are_missed(&mut self) -> Result<()> {
        if self.kafka.release.uses_zookeeper() { self.wait_until_ready() } else { Ok(()) }
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        self.wait_until("Kafka to be ready", |cluster| {
            cluster.nodes.iter_mut().try_for_each(Node::check_alive)?;
            let running = cluster.nodes.iter().filter(|node| node.is_started());
            let ports: Vec<_> = running.filter_map(|node| node.listeners.first()).collect();
            Ok(ports.iter().all(|(_, port)| {
                probe::live_brokers(port.number).is_ok_and(|count| count == ports.len())
            }))
        })
    }

    fn wait_until(
        &mut self,
        what: &str,
        mut condition: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        wait_for(PATIENCE, || Ok(condition(self)?.then_some(())))?.with_context(|| {
            let logs: Vec<_> = self.nodes.iter().map(Node::log_tail).collect();
            format!("waited {PATIENCE:?} for {what}\n{}", logs.join("\n"))
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.keep_running {
            return;
        }
        // The logs stay until the next start, for whoever wants to know why a test failed.
        for node in &mut self.nodes {
            let _ = node.kill();
            let _ = fs::remove_dir_all(node.data_dir());
        }
    }
}

/// Stops and deletes the detached clusters under `home`, and returns how many processes it ended.
pub fn stop_detached(home: &Path) -> Result<usize> {
    let Ok(home) = home.canonicalize() else { return Ok(0) };
    let mut stopped = 0;
    for cluster in children(&parent_dir(&home, Lifetime::Detached)) {
        for node in children(&cluster) {
            stopped += usize::from(node::kill_detached(&node)?);
        }
        fs::remove_dir_all(&cluster)
            .with_context(|| format!("cannot delete {}", cluster.display()))?;
    }
    Ok(stopped)
}

fn find(nodes: &mut [Node], id: i32) -> Result<&mut Node> {
    nodes.iter_mut().find(|node| node.id == id).with_context(|| format!("there is no broker {id}"))
}

fn plan_nodes(spec: &Spec, release: Release, dir: &Path) -> Result<(Vec<Node>, Controller)> {
    let plaintext = Listener::new(PLAINTEXT, PLAINTEXT);
    let mut nodes = Vec::new();
    if spec.brokers > 1 || release.uses_zookeeper() {
        nodes.push(Node::new(SEPARATE_CONTROLLER_ID, dir)?);
    }
    for id in 1..=spec.brokers {
        let chosen = spec.first.filter(|_| id == 1);
        let mut node = Node::new(chosen.map_or(id.into(), |(id, _)| id), dir)?;
        let port = chosen.map_or_else(Port::reserve, |(_, port)| Port::reserve_exactly(port))?;
        node.listeners.push((plaintext.clone(), port));
        for listener in &spec.listeners {
            node.listeners.push((listener.clone(), Port::reserve()?));
        }
        nodes.push(node);
    }
    let port = Port::reserve()?;
    let controller = Controller { id: nodes[0].id, port: port.number };
    nodes[0].controller_port = Some(port);
    Ok((nodes, controller))
}

/// Makes a folder for a new cluster, after clearing away those whose owners are gone.
fn claim_dir(home: &Path, lifetime: Lifetime) -> Result<(PathBuf, File)> {
    fs::create_dir_all(home).with_context(|| format!("cannot create {}", home.display()))?;
    let home = home.canonicalize()?;
    // Keeps a folder from being cleared between its creation and its locking.
    let claiming = File::create(home.join("claim.lock"))?;
    claiming.lock()?;

    for dir in children(&parent_dir(&home, Lifetime::Owned)) {
        if File::open(dir.join(OWNER_LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(dir);
        }
    }

    let dir = parent_dir(&home, lifetime).join(random_name(8));
    fs::create_dir_all(&dir)?;
    let owner_lock = File::create(dir.join(OWNER_LOCK))?;
    owner_lock.lock()?;
    Ok((dir, owner_lock))
}

fn parent_dir(home: &Path, lifetime: Lifetime) -> PathBuf {
    home.join(match lifetime {
        Lifetime::Owned => "owned",
        Lifetime::Detached => "detached",
    })
}

fn children(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn random_name(length: usize) -> String {
    iter::repeat_with(fastrand::alphanumeric).take(length).collect()
}
