//! Tasks that hold the drop-in, `milena-rdkafka`, against the published rdkafka crate.

pub(crate) mod api;
pub(crate) mod conformance;
pub(crate) mod facade;
mod job;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use crate::scratch::{Scratch, package_named};
use crate::workspace;

/// The release of rdkafka that the drop-in stands in for.
const UPSTREAM_VERSION: &str = "0.40.0";

/// Has cargo download a release of rdkafka, and returns its metadata.
fn published(version: &str) -> Result<Value> {
    let tables = format!("[dependencies]\nrdkafka = \"={version}\"\n");
    Ok(package_named(&Scratch::new("published", &tables)?.packages()?, "rdkafka")?.clone())
}

fn dropin_dir() -> PathBuf {
    workspace::root().join("crates/rdkafka")
}

fn compat_dir() -> PathBuf {
    workspace::root().join("xtask/compat")
}
