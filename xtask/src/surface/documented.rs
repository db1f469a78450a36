//! Running rustdoc for its JSON.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Surface;
use super::docs::{Crate, Docs};
use crate::scratch::{Scratch, feature_names, host_triple, package_named};
use crate::workspace::{self, execute};

/// In cargo's own environment this variable would make it rebuild the dependencies that watch it.
const RUSTDOC: &str = "#!/bin/sh\n\
    RUSTC_BOOTSTRAP=1 exec rustdoc \"$@\" -Zunstable-options --output-format=json";

/// Some of a project's dependencies, as rustdoc and cargo describe them.
pub(crate) struct Documented {
    docs: Docs,
    packages: Vec<Value>,
}

impl Documented {
    pub(crate) fn new(scratch: &Scratch, packages: &[&str]) -> Result<Self> {
        Self::with_options(scratch, packages, "")
    }

    /// Also has the items that are `#[doc(hidden)]`.
    pub(crate) fn with_hidden(scratch: &Scratch, packages: &[&str]) -> Result<Self> {
        Self::with_options(scratch, packages, "--document-hidden-items")
    }

    fn with_options(scratch: &Scratch, packages: &[&str], options: &str) -> Result<Self> {
        let rustdoc = scratch.dir().join("rustdoc");
        scratch.write(&rustdoc, format!("{RUSTDOC} {options}\n"))?;
        fs::set_permissions(&rustdoc, fs::Permissions::from_mode(0o755))?;
        // Any such setting replaces the build script that compiles librdkafka.
        let no_c = format!("--config=target.{}.rdkafka.unused=''", host_triple()?);
        let mut cargo = scratch.cargo(&["doc", "--no-deps", &no_c]);
        execute(
            cargo.args(packages.iter().map(|name| format!("-p{name}"))).env("RUSTDOC", rustdoc),
        )?;

        let read = |package: &&str| {
            let name = package.replace('-', "_");
            let file = workspace::target_dir().join(format!("doc/{name}.json"));
            let json =
                fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            Ok((name, serde_json::from_slice(&json)?))
        };
        let docs = packages.iter().map(read).collect::<Result<_>>()?;
        Ok(Self { docs, packages: scratch.packages()? })
    }

    /// A package's public items and its features.
    pub(crate) fn surface(&self, package: &str) -> Result<Surface> {
        let krate = Crate::named(&self.docs, &package.replace('-', "_"));
        let mut surface = Surface::of(krate.context("it is not documented")?);
        let features = feature_names(package_named(&self.packages, package)?);
        features.for_each(|name| surface.add(format!("feature {name}"), ""));
        Ok(surface)
    }
}
