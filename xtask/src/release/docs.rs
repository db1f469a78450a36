//! Builds the documentation as docs.rs does, with the badges that name each item's feature.

use std::fs;

use anyhow::{Context, Result, ensure};

use crate::workspace::{self, cargo, execute};

/// A page that must have a badge, and the badge.
const BADGE: (&str, &str) = ("milena/typed/struct.Json.html", "crate feature <code>json</code>");

pub(super) fn run() -> Result<()> {
    // The variable below would make cargo build some dependencies again in the usual folder.
    let target = workspace::target_dir().join("docs-rs");
    for library in workspace::published_libraries()? {
        let name = library["name"].as_str().context("a package has no name")?;
        let mut doc = cargo(&["doc", "--locked", "--no-deps", "--package", name]);
        let settings = &library["metadata"]["docs"]["rs"];
        if settings["all-features"] == true {
            doc.arg("--all-features");
        }
        let features = settings["features"].as_array().into_iter().flatten();
        doc.args(features.filter_map(|it| Some(format!("--features={}", it.as_str()?))));
        // docs.rs runs a nightly compiler, which the badges need.
        doc.envs([("RUSTC_BOOTSTRAP", "1"), ("RUSTDOCFLAGS", "--cfg=docsrs -Dwarnings")]);
        execute(doc.arg("--target-dir").arg(&target))?;
    }
    let (page, badge) = BADGE;
    ensure!(fs::read_to_string(target.join("doc").join(page))?.contains(badge), "{page}: no badge");
    Ok(())
}
