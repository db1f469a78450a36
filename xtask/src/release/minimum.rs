//! `cargo xtask minimum`: checks that the oldest versions which the libraries ask for will do.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::scratch::{Scratch, feature_names};
use crate::workspace::{self, execute};

/// The last three need a C compiler. The others bring crates that need a newer tokio, serde or uuid than
/// milena does, to which cargo then moves by itself.
const FEATURES_LEFT_OUT: [&str; 11] = [
    "avro",
    "json-schema",
    "protobuf",
    "aws-credentials",
    "kerberos",
    "gssapi",
    "gssapi-vendored",
    "sasl",
    "aws-lc-rs",
    "c-zstd",
    "ring",
];
/// How the names of those features' crates begin.
const CRATES_LEFT_OUT: [&str; 9] = [
    "apache-avro",
    "aws-",
    "bigdecimal",
    "jsonschema",
    "picky-",
    "prost",
    "protox",
    "serde_path_to_error",
    "zstd-safe",
];

/// Builds the published libraries with each of their own dependencies held at its minimum, and with
/// the other features. Then sends records through every codec, since a minimum may be there for a bug.
pub(crate) fn run() -> Result<()> {
    let mut lines = BTreeMap::new();
    for package in workspace::published_libraries()? {
        let features =
            feature_names(&package).filter(|it| !FEATURES_LEFT_OUT.contains(&it.as_str()));
        let (name, dir) = (text(&package["name"])?, workspace::dir_of(&package)?);
        let line = format!("path = {dir:?}, features = {:?}", Vec::from_iter(features));
        lines.insert(name.to_owned(), line);

        for dependency in
            package["dependencies"].as_array().context("cargo listed no dependency")?
        {
            let name = text(&dependency["name"])?;
            let is_left_out = CRATES_LEFT_OUT.iter().any(|start| name.starts_with(start));
            if dependency["kind"].is_null() && dependency["path"].is_null() && !is_left_out {
                let oldest = oldest(text(&dependency["req"])?);
                let line = format!("version = \"={oldest}\", default-features = false");
                let earlier = lines.insert(name.to_owned(), line.clone());
                ensure!(earlier.is_none_or(|it| it == line), "the libraries differ on {name}");
            }
        }
    }
    let mut tables = String::from("[dependencies]\n");
    lines.iter().try_for_each(|(name, line)| writeln!(tables, "{name} = {{ {line} }}"))?;
    let scratch = Scratch::new("minimum", &tables)?;
    scratch.copy(&workspace::root().join("xtask/compat/every_codec.rs"), "src/main.rs")?;
    execute(workspace::without_c(&mut scratch.cargo(&["run"])))
}

/// The least version that a requirement such as `^1.2` allows.
fn oldest(requirement: &str) -> String {
    let version = requirement.trim_start_matches('^');
    format!("{version}{}", ".0".repeat(2_usize.saturating_sub(version.matches('.').count())))
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().context("cargo's metadata lacks a name or a version")
}
