//! How to run each of rdkafka's examples, and how to tell that it worked.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::project::Built;
use crate::dropin::job::Job;
use crate::dropin::series::Series;

/// A module of the others, which cargo takes for an example.
pub(super) const NOT_AN_EXAMPLE: &str = "example_utils";

const FEEDING_INTERVAL: Duration = Duration::from_millis(500);

/// What an example needs in its topic, where `simple_producer` puts five records at a time.
#[derive(Clone, Copy, PartialEq)]
enum Input {
    Nothing,
    FiveRecords,
    /// It starts at the end of the topic and never stops.
    Stream,
}

struct Example {
    name: &'static str,
    /// `BROKERS` and `TOPIC` are filled in.
    args: &'static str,
    input: Input,
    prints: &'static str,
    never_prints: &'static [&'static str],
}

const EXAMPLES: &[Example] = &[
    Example {
        name: "asynchronous_processing",
        args: "-b BROKERS -g TOPIC --input-topic TOPIC --output-topic TOPIC.out",
        input: Input::Stream,
        prints: "Sent: ",
        never_prints: &["Error: "],
    },
    Example {
        name: "at_least_once",
        args: "-b BROKERS -g TOPIC --input-topic TOPIC --output-topics TOPIC.out",
        input: Input::Stream,
        prints: "Offsets committed successfully",
        never_prints: &["Kafka error", "Error while storing"],
    },
    Example {
        name: "metadata",
        args: "-b BROKERS --topic TOPIC --offsets YES",
        input: Input::FiveRecords,
        prints: "]  Err: None",
        never_prints: &["Err: Some", "Leader: -1"],
    },
    Example {
        name: "mocking",
        args: "",
        input: Input::Nothing,
        prints: "p99 latency",
        never_prints: &["measurements: 0"],
    },
    Example {
        name: "roundtrip",
        args: "-b BROKERS --topic TOPIC",
        input: Input::FiveRecords,
        prints: "p99 latency",
        never_prints: &["measurements: 0"],
    },
    Example {
        name: "runtime_async_std",
        args: "-b BROKERS --topic TOPIC",
        input: Input::Nothing,
        prints: "Received message: hello from async-std",
        never_prints: &[],
    },
    Example {
        name: "runtime_smol",
        args: "-b BROKERS --topic TOPIC",
        input: Input::Nothing,
        prints: "Received message: hello from smol",
        never_prints: &[],
    },
    Example {
        name: "simple_consumer",
        args: "-b BROKERS -g TOPIC -t TOPIC",
        input: Input::Stream,
        prints: "payload: 'Message 4'",
        never_prints: &["Kafka error"],
    },
    Example {
        name: "simple_producer",
        args: "-b BROKERS -t TOPIC",
        input: Input::Nothing,
        prints: "Future completed. Result: Ok(",
        never_prints: &["Result: Err"],
    },
];

pub(super) fn run(built: &Built, name: &str, brokers: &str) -> Result<()> {
    let topic = format!("example-{name}");
    let start = |program: &str, log: &str| -> Result<Job> {
        let args = example(program)?.args.replace("BROKERS", brokers).replace("TOPIC", &topic);
        // Before 0.38, a flag takes no value.
        let args = args.replace("YES", if built.series <= Series::ALL[1] { "" } else { "yes" });
        let mut command = Command::new(&built.examples[program]);
        Job::start(command.args(args.split_whitespace()), &built.logs.join(format!("{name}.{log}")))
    };
    let feed = || start("simple_producer", "input.log")?.finish().context("cannot feed it");

    let example = example(name)?;
    if example.input != Input::Nothing {
        feed()?;
    }
    let job = start(name, "log")?;
    let output = match example.input {
        Input::Stream => {
            job.run_until(example.prints, || feed().map(|_| thread::sleep(FEEDING_INTERVAL)))?
        }
        Input::Nothing | Input::FiveRecords => job.finish()?,
    };
    ensure!(output.contains(example.prints), "it did not print {:?}:\n{output}", example.prints);
    for text in example.never_prints.iter().chain(&["panicked"]) {
        ensure!(!output.contains(text), "it printed {text:?}:\n{output}");
    }
    Ok(())
}

fn example(name: &str) -> Result<&'static Example> {
    EXAMPLES.iter().find(|example| example.name == name).context("no way to run it is known")
}
