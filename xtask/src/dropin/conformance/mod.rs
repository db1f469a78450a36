//! `cargo xtask conformance`: rdkafka's own tests and examples, run against the drop-in.

mod examples;
mod project;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use kafka_launcher::{BROKERS_VARIABLE, DEFAULT_VERSION, Spec, VERSION_VARIABLE};
use socket2::{Domain, Socket, Type};

use self::project::Built;
use super::job::Job;
use super::series::Series;
use crate::workspace;

/// The tests mostly wait, so more can run at once than a small machine has cores.
const AT_ONCE: usize = 4;

/// Tests that cannot be run here, each with the last series of which that holds.
const LEFT_OUT: &[(&str, Series, &str)] = &[
    // The behaviour tests cover these two on a closed port.
    ("admin::test_event_errors", Series::NEWEST, "it looks up a host name other than loopback"),
    ("::test_base_producer_timeout", Series::ALL[1], "it dials an address other than loopback"),
    // It sends two records apart, and expects both to be fetched once one is. It also expects no
    // wake-up at the start. On a busy machine the drop-in loses the first race, and rdkafka the
    // second. The test of 0.40 has neither, and runs the same code.
    ("_queue_nonempty_callback", Series::ALL[3], "it races with the consumer's fetches"),
];

/// The loopback ports at which the tests expect to find nobody.
const DEAD_PORTS: [u16; 2] = [1, 47021];

const EXAMPLE_PREFIX: &str = "examples::";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run the real rdkafka instead, to learn what passes on this machine.
    #[arg(long)]
    real: bool,
    /// The series of rdkafka whose tests to run.
    #[arg(long, default_value_t = Series::NEWEST)]
    series: Series,
    /// The Kafka release to test against.
    #[arg(long, default_value = DEFAULT_VERSION)]
    version: String,
    /// Run only the tests and examples whose names contain one of these.
    filters: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let built = project::build(args.series, args.real)?;
    fs::create_dir_all(&built.logs)?;
    let mut names = list(&built)?;
    names.retain(|name| args.filters.is_empty() || args.filters.iter().any(|f| name.contains(f)));
    ensure!(!names.is_empty(), "no test or example matches");

    let _held = hold_dead_ports()?;
    // One test rewrites the broker's configuration, so it cannot be a shared one.
    let mut spec = Spec::new().version(&args.version);
    if args.series < Series::NEWEST {
        // These suites expect the broker of their `docker-compose.yaml`.
        spec = spec.first_broker(0, 9092).property("num.partitions", "3");
    }
    let broker = spec.start(&workspace::kafka_home()).context("cannot start Kafka")?;
    let brokers = broker.bootstrap();

    let (next, passed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                while let Some(name) = names.get(next.fetch_add(1, Ordering::Relaxed)) {
                    match run_one(&built, name, &brokers, &args.version) {
                        Ok(()) => {
                            passed.fetch_add(1, Ordering::Relaxed);
                            println!("ok      {name}");
                        }
                        Err(error) => println!("FAILED  {name}: {error:#}"),
                    }
                }
            });
        }
    });
    drop(broker);

    let passed = passed.into_inner();
    let failed = names.len() - passed;
    println!("{passed} passed, {failed} failed");
    if failed > 0 {
        // An error would be printed after the count, which must be the last line.
        std::process::exit(1);
    }
    Ok(())
}

/// The examples come first, because two of them take 20 s.
fn list(built: &Built) -> Result<Vec<String>> {
    let examples = built.examples.keys().filter(|name| *name != examples::NOT_AN_EXAMPLE);
    let mut names: Vec<_> = examples.map(|name| format!("{EXAMPLE_PREFIX}{name}")).collect();
    let listing = kafka_launcher::run(Command::new(&built.tests).arg("--list"))?;
    names.extend(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from));
    for (name, _, reason) in LEFT_OUT.iter().filter(|(_, last, _)| built.series <= *last) {
        let index = names.iter().position(|each| each.ends_with(name));
        let index = index.with_context(|| format!("{name} is to be left out, but is not there"))?;
        println!("left out {}: {reason}", names.remove(index));
    }
    Ok(names)
}

/// Each test has a process of its own, so that one that hangs or aborts fails alone.
fn run_one(built: &Built, name: &str, brokers: &str, version: &str) -> Result<()> {
    if let Some(example) = name.strip_prefix(EXAMPLE_PREFIX) {
        return examples::run(built, example, brokers);
    }
    let mut test = Command::new(&built.tests);
    test.args([name, "--exact", "--nocapture"]);
    test.env(BROKERS_VARIABLE, brokers).env(VERSION_VARIABLE, version);
    test.env("KAFKA_HOST", brokers).env("KAFKA_VERSION", version);
    let log = built.logs.join(format!("{}.log", name.replace("::", ".")));
    let output = Job::start(&mut test, &log)?.finish()?;
    ensure!(output.contains("test result: ok. 1 passed"), "it did not run:\n{output}");
    Ok(())
}

/// Binds without listening, so that the tests are refused there and reach no other program.
fn hold_dead_ports() -> Result<Vec<Socket>> {
    let mut held = Vec::new();
    for port in DEAD_PORTS {
        for address in [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()] {
            match bind(address) {
                Ok(socket) => held.push(socket),
                Err(error) if error.kind() == ErrorKind::AddrInUse => {
                    bail!("the tests need {address} to be closed, but it is in use")
                }
                // There may be no IPv6, and only root may bind port 1.
                Err(_) => {}
            }
        }
    }
    Ok(held)
}

fn bind(address: SocketAddr) -> std::io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Two runs at once can then both hold it.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}
