//! The command's changes to a cluster on real Kafka, each confirmed by Java's admin client.

mod access;
mod configs;
mod partitions;
mod topics;
mod transactions;

use std::process::Stdio;

use integration::{Kafka, eventually, in_time, milena_command};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::admin::{java_comes_to_see, java_sees};

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    /// Checks the exit code, and that standard error has the phrase.
    #[track_caller]
    fn ends(self, code: i32, phrase: &str) -> Self {
        assert!(self.code == Some(code) && self.stderr.contains(phrase), "{}", self.stderr);
        self
    }

    /// These fields of each object, as one line of words.
    fn fields(&self, names: &str) -> Vec<String> {
        let line = |line| {
            let object: Value = serde_json::from_str(line).unwrap();
            let words = names.split(' ').map(|name| object.get(name).expect(name).to_string());
            Vec::from_iter(words).join(" ").replace('"', "")
        };
        self.stdout.lines().map(line).collect()
    }
}

async fn feed(kafka: &Kafka, words: &str, input: &[u8]) -> Outcome {
    let mut command = milena_command();
    command.args(words.split_whitespace()).env("KAFKA_BROKERS", kafka.bootstrap());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    let output = in_time(words, child.wait_with_output()).await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Outcome { code: output.status.code(), stdout, stderr }
}

/// Runs the command with `--json`.
async fn run(kafka: &Kafka, words: &str) -> Outcome {
    feed(kafka, &format!("{words} --json"), b"").await
}

async fn succeed(kafka: &Kafka, words: &str) -> Outcome {
    run(kafka, words).await.ends(0, "")
}

/// The lines of the table, each with single spaces.
async fn table(kafka: &Kafka, words: &str) -> Vec<String> {
    let text = feed(kafka, words, b"").await.ends(0, "").stdout;
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

/// The command may ask a broker that learns of a change later than the one that Java asked.
async fn comes_to_show(kafka: &Kafka, words: &str, fields: &str, expected: &[&str]) {
    eventually(&format!("{words} to show {expected:?}"), async || {
        let outcome = run(kafka, words).await;
        println!("{}{}", outcome.stdout, outcome.stderr);
        outcome.fields(fields) == expected
    })
    .await;
}
