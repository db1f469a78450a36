//! The contenders' programs: building them, and running one job.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use bench_harness::Report;
use clap::ValueEnum;
use kafka_launcher::{DEFAULT_VERSION, Distribution, run};

use super::contender::{Contender, Variant};
use crate::workspace::{self, cargo, execute};

/// It has the programs of milena, the drop-in, the floor, the mock and the proxy.
const PACKAGE: &str = "--package=milena-benches";
/// A client that has lost a record would wait for it for ever.
const RUN_LIMIT_SECONDS: &str = "60";
/// The collector that takes the least CPU, and no compiler threads that come and go unmeasured.
const JVM: &[&str] = &[
    "-XX:+UseParallelGC",
    "-Xmx512m",
    "-Xmn128m",
    "-XX:-UseDynamicNumberOfCompilerThreads",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
];

/// It takes a `bench_harness::Job` and prints a `bench_harness::Report`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Program {
    Milena,
    Floor,
    DropIn,
    Rdkafka,
    Partitionline,
    Krafka,
    Confluent,
    FranzGo,
    Java,
    /// milena as a static binary, with musl's allocator.
    Musl,
    /// milena with the `c-zstd` feature.
    CZstd,
}

impl Program {
    pub(super) fn name(self) -> String {
        value_name(&self)
    }

    pub(super) fn is_milena(self) -> bool {
        matches!(self, Self::Milena | Self::Musl | Self::CZstd)
    }

    pub(super) fn path(self) -> PathBuf {
        folder().join(self.name())
    }

    /// Builds it, and keeps a copy that the next build will not replace.
    pub(super) fn build(self) -> Result<()> {
        fs::create_dir_all(folder())?;
        let (target, peers) = (workspace::target_dir(), workspace::root().join("benches/peers"));
        let release = |program: &str, features: &[&str]| {
            execute(cargo(&["build", "--release", PACKAGE, "--bin", program]).args(features))?;
            anyhow::Ok(format!("release/{program}"))
        };
        let keep = |built: &str, copy: &Path| {
            fs::copy(target.join(built), copy).map(drop).with_context(|| format!("copying {built}"))
        };
        let built = match self {
            Self::Milena => release("milena-benches", &[])?,
            Self::DropIn => release("dropin-peer", &[])?,
            Self::Floor => {
                keep(&release("bench-mock", &[])?, &mock())?;
                keep(&release("bench-proxy", &[])?, &proxy())?;
                release("bench-floor", &[])?
            }
            Self::CZstd => release("milena-benches", &["--features=c-zstd"])?,
            Self::Musl => {
                let (mut build, triple) = crate::cross::static_build()?;
                execute(build.args([PACKAGE, "--bin=milena-benches"]))?;
                format!("{triple}/release/milena-benches")
            }
            Self::Rdkafka | Self::Partitionline | Self::Krafka | Self::Confluent => {
                let mut build = cargo(&["build", "--release", "--locked"]);
                execute(build.current_dir(peers).env("CARGO_TARGET_DIR", target.join("peers")))?;
                format!("peers/release/{}-peer", self.name())
            }
            Self::FranzGo => {
                let mut go = Command::new("go");
                go.current_dir(peers.join("franz-go"));
                return execute(go.args(["build", "-buildvcs=false", "-o"]).arg(self.path()));
            }
            Self::Java => {
                let mut javac = Command::new("javac");
                javac.current_dir(peers.join("java"));
                javac.args(["-Xlint:all", "-Werror", "-proc:none", "-sourcepath", "."]);
                javac.args(["-cp", &kafka_jars()?, "-d"]).arg(self.path());
                return execute(javac.arg("Peer.java"));
            }
        };
        keep(&built, &self.path())
    }
}

/// What the command line calls a value.
pub(super) fn value_name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
}

pub(super) fn mock() -> PathBuf {
    folder().join("mock")
}

pub(super) fn proxy() -> PathBuf {
    folder().join("proxy")
}

fn folder() -> PathBuf {
    workspace::target_dir().join("bench/programs")
}

fn kafka_jars() -> Result<String> {
    Ok(Distribution::get(DEFAULT_VERSION)?.class_path())
}

/// Runs each job in a new process, except that one warm JVM does all of Java's.
#[derive(Default)]
pub(super) struct Runner {
    jvm: Mutex<Option<Resident>>,
}

impl Runner {
    pub(super) fn run(
        &self,
        Contender { program, variant }: Contender,
        job: &[String],
    ) -> Result<Report> {
        if program == Program::Java {
            return Report::parse(&self.ask_java(&job.join("\t"))?);
        }
        let mut command = Command::new("timeout");
        command.args(["--foreground", RUN_LIMIT_SECONDS]);
        if let Some(Variant::Cores(count)) = variant {
            command.args(["taskset", "--cpu-list", &first_cores(count)?]);
        }
        command.arg(program.path());
        command.args((program.is_milena() || program == Program::Floor).then_some("job"));
        Report::parse(run(command.args(job))?.trim())
    }

    fn ask_java(&self, job: &str) -> Result<String> {
        let mut slot = self.jvm.lock().unwrap_or_else(PoisonError::into_inner);
        let mut jvm = match slot.take() {
            Some(jvm) => jvm,
            None => {
                let class_path = format!("{}:{}", Program::Java.path().display(), kafka_jars()?);
                let mut java = Command::new("java");
                Resident::start(java.args(JVM).args([
                    "-cp",
                    &class_path,
                    "Peer",
                    RUN_LIMIT_SECONDS,
                ]))?
            }
        };
        jvm.write_line(job)?;
        let report = jvm.read_line()?;
        *slot = Some(jvm);
        Ok(report)
    }
}

/// So many of the cores that this process may use, as `taskset` takes them.
fn first_cores(count: usize) -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let mut cores = Vec::new();
    for range in allowed.context("the kernel does not list the cores")?.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend((first.parse::<u32>()?..=last.parse()?).map(|core| core.to_string()));
    }
    Ok(cores.get(..count).with_context(|| format!("it needs {count} cores"))?.join(","))
}

/// A process that stays up until it is dropped, or until its input ends with this process.
pub(super) struct Resident {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Resident {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let output = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self { child, output })
    }

    pub(super) fn write_line(&self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("it has no input")?, "{line}")?)
    }

    pub(super) fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the process ended: see its output above");
        Ok(line.trim().to_owned())
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
