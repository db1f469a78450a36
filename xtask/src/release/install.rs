//! `cargo xtask install`: milena as someone outside the checkout gets it.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kafka_launcher::run as output_of;

use super::PUBLISHED;
use crate::scratch::{Scratch, clone_of_head};
use crate::workspace::{self, cargo, execute};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) fn run() -> Result<()> {
    let packages = unpacked_packages()?;
    let from_package =
        |name: &str| format!("path = {:?}", packages.join(format!("{name}-{VERSION}")));
    quick_start("from-packages", &from_package, &packages.join(format!("milena-{VERSION}")))?;

    let url = clone_of_head()?;
    quick_start("from-git", &|_| format!("git = {url:?}"), &workspace::root())?;
    install_command(&url)
}

/// The folder that holds what `cargo publish` would upload. It is outside the checkout, whose
/// workspace would otherwise claim the packages.
fn unpacked_packages() -> Result<PathBuf> {
    let mut package = cargo(&["package", "--no-verify", "--allow-dirty"]);
    execute(package.args(PUBLISHED.map(|name| format!("--package={name}"))))?;
    let folder = kafka_launcher::cache_dir()?.join("packages");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    for name in PUBLISHED {
        let archive = workspace::target_dir().join(format!("package/{name}-{VERSION}.crate"));
        // With the archive's own file times, cargo would take an older build for current.
        output_of(Command::new("tar").arg("-xmzf").arg(archive).current_dir(&folder))?;
    }
    Ok(folder)
}

/// Runs the example in a crate of its own, which gets each of milena's crates from `source`.
fn quick_start(name: &str, source: &dyn Fn(&str) -> String, examples_in: &Path) -> Result<()> {
    let [milena, mock] = ["milena", "milena-mock"].map(source);
    let tables = format!(
        "[dependencies]\nmilena = {{ {milena} }}\nmilena-mock = {{ {mock} }}\n\
         tokio = {{ version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }}\n"
    );
    let scratch = Scratch::new(name, &tables)?;
    scratch.copy(&examples_in.join("examples/quickstart.rs"), "src/main.rs")?;
    scratch.copy(&examples_in.join("examples/common"), "src/common")?;
    execute(scratch.cargo(&["run"]).env_remove("KAFKA_BROKERS"))
}

fn install_command(url: &str) -> Result<()> {
    let root = tempfile::tempdir()?;
    let mut install = cargo(&["install", "--locked", "--debug", "--git", url, "milena-cli"]);
    install.arg("--root").arg(root.path()).arg("--target-dir").arg(workspace::target_dir());
    execute(&mut install)?;

    let milena = root.path().join("bin/milena");
    let mut mock = Command::new(&milena).arg("mock").stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(mock.stdout.take().context("the mock has no output")?).lines();
    let echo = output.next().context("the mock did not start").and_then(|address| {
        let script = r#"echo hello | "$0" produce greetings && "$0" consume greetings -e"#;
        output_of(
            Command::new("sh").args(["-c", script]).arg(&milena).env("KAFKA_BROKERS", address?),
        )
    });
    mock.kill()?;
    mock.wait()?;
    let echo = echo?;
    ensure!(echo == "hello\n", "the installed command read back {echo:?}");
    Ok(())
}
