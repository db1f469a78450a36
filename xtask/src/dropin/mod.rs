//! Tasks that hold the drop-in, `milena-rdkafka`, against the published rdkafka crate.

pub(crate) mod api;
pub(crate) mod conformance;
pub(crate) mod facade;
mod job;
mod series;

use std::path::PathBuf;

use crate::workspace;

fn dropin_dir() -> PathBuf {
    workspace::root().join("crates/rdkafka")
}

fn sys_facade_dir() -> PathBuf {
    workspace::root().join("crates/rdkafka-sys/facade")
}

fn compat_dir() -> PathBuf {
    workspace::root().join("xtask/compat")
}
