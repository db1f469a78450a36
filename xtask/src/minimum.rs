//! `cargo xtask minimum`: checks that the oldest versions which the libraries ask for will do.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::scratch::{Scratch, feature_names};
use crate::workspace::{self, execute};

/// They need a C compiler, and are not what a lock file of rdkafka's time meets.
const FEATURES_WITH_C: [&str; 3] = ["aws-lc-rs", "c-zstd", "ring"];

/// Builds the published libraries with each of their own dependencies held at its minimum, and with
/// all features. Then sends records through every codec, since a minimum may be there for a bug.
pub(crate) fn run() -> Result<()> {
    let mut lines = BTreeMap::new();
    for package in workspace::published_libraries()? {
        let features = feature_names(&package).filter(|it| !FEATURES_WITH_C.contains(&it.as_str()));
        let (name, dir) = (text(&package["name"])?, workspace::dir_of(&package)?);
        let line = format!("path = {dir:?}, features = {:?}", Vec::from_iter(features));
        lines.insert(name.to_owned(), line);

        for dependency in
            package["dependencies"].as_array().context("cargo listed no dependency")?
        {
            let name = text(&dependency["name"])?;
            if dependency["kind"].is_null() && dependency["path"].is_null() && name != "zstd-safe" {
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
