//! Generated cargo projects under the target folder, which share its builds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::workspace::{self, execute};

/// A workspace of its own that starts from the checkout's locked versions.
pub(crate) struct Scratch {
    dir: PathBuf,
}

impl Scratch {
    /// `tables` is its manifest, less `[package]`, `[workspace]` and the profile.
    pub(crate) fn new(name: &str, tables: &str) -> Result<Self> {
        let scratch = Self { dir: workspace::target_dir().join("scratch").join(name) };
        let package = format!("[package]\nname = \"{name}\"\nedition = \"2021\"\n");
        let workspace = "[workspace]\nresolver = \"3\"\n";
        scratch.write("Cargo.toml", format!("{package}\n{tables}\n{workspace}\n{}", profile()?))?;
        scratch.write("src/lib.rs", "")?;
        scratch.copy(&workspace::root().join("Cargo.lock"), "Cargo.lock")?;
        Ok(scratch)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Leaves a file alone if it is already right, so that cargo does not rebuild it.
    pub(crate) fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.dir.join(path);
        if fs::read(&path).is_ok_and(|old| old == content.as_ref()) {
            return Ok(());
        }
        fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Copies a file, or a folder with all that is in it.
    pub(crate) fn copy(&self, from: &Path, to: impl AsRef<Path>) -> Result<()> {
        self.copy_except(from, to.as_ref(), &|_| false)
    }

    pub(crate) fn copy_except(
        &self,
        from: &Path,
        to: &Path,
        skips: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        if from.is_dir() {
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                self.copy_except(&entry.path(), &to.join(entry.file_name()), skips)?;
            }
        } else if !skips(from) {
            let content = fs::read(from);
            self.write(to, content.with_context(|| format!("cannot read {}", from.display()))?)?;
        }
        Ok(())
    }

    pub(crate) fn cargo(&self, args: &[&str]) -> Command {
        let mut cargo = workspace::cargo(args);
        cargo.current_dir(&self.dir).env("CARGO_TARGET_DIR", workspace::target_dir());
        cargo
    }

    /// What `cargo metadata` says of every package that the project uses on this machine.
    pub(crate) fn packages(&self) -> Result<Vec<Value>> {
        let args = ["metadata", "--format-version=1", "--filter-platform", &host_triple()?];
        let mut metadata: Value =
            serde_json::from_str(&kafka_launcher::run(&mut self.cargo(&args))?)?;
        Ok(serde_json::from_value(metadata["packages"].take())?)
    }
}

/// The git URL of a fresh clone of the last commit.
pub(crate) fn clone_of_head() -> Result<String> {
    let clone = workspace::target_dir().join("scratch/clone.git");
    if clone.exists() {
        fs::remove_dir_all(&clone)?;
    }
    let mut git = Command::new("git");
    execute(git.args(["clone", "--quiet", "--bare"]).arg(workspace::root()).arg(&clone))?;
    Ok(format!("file://{}", clone.display()))
}

/// Runs a cargo command that builds, and returns the name and file of each executable.
pub(crate) fn executables(cargo: &mut Command) -> Result<Vec<(String, PathBuf)>> {
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let executables = messages.map_while(Result::ok).filter_map(|message| {
        let name = message["target"]["name"].as_str()?;
        Some((name.to_owned(), message["executable"].as_str()?.into()))
    });
    Ok(executables.collect())
}

pub(crate) fn package_named<'a>(packages: &'a [Value], name: &str) -> Result<&'a Value> {
    let found = packages.iter().find(|package| package["name"] == name);
    found.with_context(|| format!("cargo did not list {name}"))
}

pub(crate) fn feature_names(package: &Value) -> impl Iterator<Item = &String> {
    package["features"].as_object().into_iter().flat_map(|features| features.keys())
}

pub(crate) fn host_triple() -> Result<String> {
    Ok(kafka_launcher::run(Command::new("rustc").arg("--print=host-tuple"))?.trim().to_owned())
}

/// The checkout's own profiles, which end its manifest. Others would rebuild every dependency.
fn profile() -> Result<String> {
    let manifest = fs::read_to_string(workspace::root().join("Cargo.toml"))?;
    let start = manifest.find("[profile.").context("the manifest has no profile")?;
    Ok(manifest[start..].to_owned())
}
