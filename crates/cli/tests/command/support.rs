use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use milena_mock::{MockCluster, ShareRecordState};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// Three brokers, and the topic `t`.
pub(crate) fn cluster(partitions: i32) -> MockCluster {
    let cluster = MockCluster::builder().brokers(3).own_thread().start().unwrap();
    cluster.create_topic("t", partitions).unwrap();
    cluster
}

/// A cluster whose share group `g` assigns quickly, with the numbers below `count` in partition 0.
pub(crate) fn queue(partitions: i32, count: usize) -> MockCluster {
    let cluster = cluster(partitions);
    cluster.set_group_config("g", "share.heartbeat.interval.ms", "50").unwrap();
    for start in (0..count).step_by(1000) {
        cluster.append("t", 0, (start..count.min(start + 1000)).map(|n| n.to_string())).unwrap();
    }
    cluster
}

/// The delivery counts of the records in partition 0 of `t` that share group `g` has in this state.
pub(crate) fn deliveries(cluster: &MockCluster, state: ShareRecordState) -> Vec<i64> {
    let records = cluster.share_records("g", "t", 0).unwrap_or_default();
    let chosen = records.iter().filter(|record| record.state() == state);
    chosen.map(|record| record.delivery_count().into()).collect()
}

/// A screen, and the terminal that writes to it.
pub(crate) fn terminal() -> (File, File) {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let path = ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
    (screen.into(), File::options().write(true).open(path).unwrap())
}

/// All that was written, once the terminal is closed.
pub(crate) fn shown_on(mut screen: File) -> String {
    let mut shown = Vec::new();
    // Linux ends a terminal's output with an error.
    let _ = screen.read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}

/// Starts the command, and waits for the first byte of its output.
pub(crate) async fn started(command: &mut Command) -> Child {
    let mut child = command.spawn().unwrap();
    in_time(child.stdout.as_mut().unwrap().read_u8()).await.unwrap();
    child
}

/// The command with these words as its arguments, and with all three streams piped.
pub(crate) fn command(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_milena"));
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KAFKA_"))
    {
        command.env_remove(name);
    }
    // The developer's own contexts must not point a test at their cluster.
    let no_config = concat!(env!("CARGO_TARGET_TMPDIR"), "/no-contexts/config.toml");
    command.env("MILENA_CONFIG", no_config).env_remove("MILENA_CONTEXT");
    command.args(words.split_whitespace()).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn milena(cluster: &MockCluster, words: &str) -> Command {
    let mut command = command(words);
    command.env("KAFKA_BROKERS", cluster.bootstrap());
    command
}

pub(crate) async fn run(cluster: &MockCluster, words: &str, input: impl AsRef<[u8]>) -> Outcome {
    feed(&mut milena(cluster, words), input).await
}

/// What the command prints, given that it succeeds.
pub(crate) async fn print(cluster: &MockCluster, words: &str) -> String {
    run(cluster, words, "").await.text()
}

pub(crate) async fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    // A command that fails stops reading.
    let write = async move { _ = stdin.write_all(input.as_ref()).await };
    tokio::join!(write, finish(child)).1
}

/// Waits for the end. Streams that the test has not taken are closed or read to their end.
pub(crate) async fn finish(child: Child) -> Outcome {
    let output = in_time(child.wait_with_output()).await.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    Outcome { code: output.status.code(), stdout: output.stdout, stderr }
}

pub(crate) async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it took too long")
}

pub(crate) fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

pub(crate) fn values(cluster: &MockCluster, partition: i32) -> Vec<String> {
    let records = cluster.committed_records("t", partition).unwrap();
    records.iter().map(|record| String::from_utf8_lossy(record.value().unwrap()).into()).collect()
}

/// The commit of group `g` in partition 0 of `t`.
pub(crate) fn committed(cluster: &MockCluster) -> i64 {
    cluster.committed("g", "t", 0).map_or(0, |commit| commit.offset())
}

pub(crate) struct Outcome {
    /// `None` if a signal killed the command, which process 1 would have ignored instead.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn success(self) -> Vec<u8> {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub(crate) fn text(self) -> String {
        String::from_utf8(self.success()).unwrap()
    }

    /// Checks the exit code, and that standard error has each of `phrases`.
    #[track_caller]
    pub(crate) fn failure(&self, code: i32, phrases: &[&str]) {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        }
    }
}
