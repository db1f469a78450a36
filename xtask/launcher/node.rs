//! One Kafka or ZooKeeper process and its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::port::Port;
use crate::process::{self, Lifetime};
use crate::{Distribution, Listener, Spec, wait_for, zookeeper};

const PROPERTIES_FILE: &str = "server.properties";
const PID_FILE: &str = "pid";
const LOG_LINES_SHOWN: usize = 30;
const TIME_TO_DIE: Duration = Duration::from_secs(30);

const FOR_THROUGHPUT: &[&str] = &["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g"];
const LOGGING: &[&str] = &[
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.showShortLogName=true",
];

/// The node that holds the cluster's metadata, which may be ZooKeeper.
#[derive(Clone, Copy)]
pub(crate) struct Controller {
    pub(crate) id: i32,
    pub(crate) port: u16,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) id: i32,
    /// The plaintext listener comes first. ZooKeeper and a separate controller have none.
    pub(crate) listeners: Vec<(Listener, Port)>,
    pub(crate) controller_port: Option<Port>,
    dir: PathBuf,
    process: Option<Child>,
}

impl Node {
    pub(crate) fn new(id: i32, cluster_dir: &Path) -> Result<Self> {
        let dir = cluster_dir.join(format!("node-{id}"));
        fs::create_dir_all(&dir)?;
        Ok(Self { id, listeners: Vec::new(), controller_port: None, dir, process: None })
    }

    pub(crate) fn is_broker(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub(crate) fn is_started(&self) -> bool {
        self.process.is_some()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub(crate) fn properties_file(&self) -> PathBuf {
        self.dir.join(PROPERTIES_FILE)
    }

    pub(crate) fn log_file(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    pub(crate) fn start(
        &mut self,
        spec: &Spec,
        kafka: &Distribution,
        life: Lifetime,
    ) -> Result<()> {
        ensure!(!self.is_started(), "node {} is already running", self.id);
        let mut java = if spec.for_throughput {
            let mut java = Command::new("java");
            java.args(FOR_THROUGHPUT);
            java
        } else {
            kafka.java()
        };
        let is_zookeeper = kafka.release.uses_zookeeper() && !self.is_broker();
        let main = if is_zookeeper { zookeeper::MAIN_CLASS } else { "kafka.Kafka" };
        java.args(LOGGING).args(zookeeper::JVM_OPTIONS).args(&spec.jvm_options);
        java.args(["-cp", &(kafka.class_path() + &spec.more_class_path), main])
            .arg(self.properties_file());

        let child = self.process.insert(process::spawn(&java, &self.log_file(), life)?);
        Ok(fs::write(self.dir.join(PID_FILE), child.id().to_string())?)
    }

    /// Fails, with the end of its log, if the node has exited of its own accord.
    pub(crate) fn check_alive(&mut self) -> Result<()> {
        if let Some(child) = &mut self.process
            && let Some(status) = child.try_wait()?
        {
            self.process = None;
            bail!("Kafka node {} exited ({status})\n{}", self.id, self.log_tail());
        }
        Ok(())
    }

    pub(crate) fn log_tail(&self) -> String {
        let log = fs::read_to_string(self.log_file()).unwrap_or_default();
        // Stack frames would crowd out the messages.
        let lines: Vec<_> = log.lines().filter(|line| !line.starts_with('\t')).collect();
        let complaints: Vec<_> = lines.iter().filter(|line| !line.contains(" INFO ")).collect();
        let shown = complaints.iter().skip(complaints.len().saturating_sub(LOG_LINES_SHOWN));
        shown.fold(format!("from {}:", self.log_file().display()), |text, line| text + "\n" + line)
    }

    pub(crate) fn signal(&mut self, name: &str) -> Result<()> {
        self.check_alive()?;
        let child = self.process.as_ref().with_context(|| format!("node {} is down", self.id))?;
        process::signal(child.id(), name)
    }

    pub(crate) fn kill(&mut self) -> Result<()> {
        if let Some(mut child) = self.process.take() {
            child.kill()?;
            child.wait()?;
        }
        Ok(())
    }

    /// Whether a node that was told to stop has done so.
    pub(crate) fn has_stopped(&mut self) -> Result<bool> {
        if let Some(child) = &mut self.process
            && child.try_wait()?.is_some()
        {
            self.process = None;
        }
        Ok(self.process.is_none())
    }
}

/// Kills the node that another process started in `dir`, and says whether it was running.
pub(crate) fn kill_detached(dir: &Path) -> Result<bool> {
    let pid = fs::read_to_string(dir.join(PID_FILE)).ok().and_then(|text| text.parse().ok());
    let is_ours = |pid: u32| process::runs_with(pid, &dir.join(PROPERTIES_FILE));
    let Some(pid) = pid.filter(|&pid| is_ours(pid)) else { return Ok(false) };
    process::signal(pid, "KILL")?;
    let gone = wait_for(TIME_TO_DIE, || Ok((!is_ours(pid)).then_some(())))?;
    ensure!(gone.is_some(), "process {pid} is still there after SIGKILL");
    Ok(true)
}
