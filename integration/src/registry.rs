//! A real schema registry, and Confluent's Python serializers as the other side.

use std::sync::OnceLock;

pub use kafka_launcher::Apicurio;
use serde_json::Value;
use tokio::process::Command;

use crate::{blocking, checkout, kafka_home, output_of};

/// The registry that all tests share. The first call starts it.
pub async fn apicurio() -> &'static Apicurio {
    static SHARED: OnceLock<Apicurio> = OnceLock::new();
    let start = || Apicurio::start(&kafka_home()).expect("cannot start Apicurio");
    blocking(move || SHARED.get_or_init(start)).await
}

/// Runs a job of `integration/python/peer.py`, and gives what that prints, or null.
pub async fn python(job: Value) -> Value {
    let dir = checkout().join("integration/python");
    let requirements = dir.join("requirements.txt");
    let python = blocking(move || kafka_launcher::python_with(&requirements)).await;
    let mut command = Command::new(python.expect("cannot set up Python"));
    command.arg(dir.join("peer.py")).arg(job.to_string()).env("NO_PROXY", "*").env("no_proxy", "*");
    let output = output_of(command.kill_on_drop(true)).await;
    assert!(output.status.success(), "Python failed: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}
