//! The TLS example as a program of its own, with none of the workspace's other features.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::trial::{PASSWORD, Running, TOPIC, Trial, USER};
use super::{Target, Toolchain, debian, report_size};
use crate::workspace::{self, execute};

/// Haswell lacks instructions that graviola needs. The trial's topic must have its lines by now.
pub(super) fn try_on_an_old_cpu(toolchain: &Toolchain, trial: &Trial) -> Result<()> {
    let start = |features| {
        let binary = build(toolchain, "lto = 'thin'", features, &workspace::target_dir())?;
        let mut qemu = debian::qemu(Target::X86_64)?;
        qemu.args(["-cpu", "Haswell"]).arg(binary);
        qemu.args([&trial.secure_address(), TOPIC, &trial.ca_file()]);
        qemu.envs([("KAFKA_USER", USER), ("KAFKA_PASSWORD", PASSWORD)]);
        Running::new(qemu)
    };
    start("")?.fail_with("turn on milena's `rustcrypto` feature")?;
    start("milena/rustcrypto")?.wait_for_output(&Trial::lines())?;
    println!("Haswell: a clear error without `rustcrypto`, and records with it");
    Ok(())
}

/// `cargo xtask size`: builds it from cold, as small as a profile makes it without slowing it.
pub(crate) fn measure() -> Result<()> {
    let toolchain = Toolchain::for_target(Target::X86_64)?;
    fs::create_dir_all(workspace::target_dir())?;
    let empty = tempfile::tempdir_in(workspace::target_dir())?;
    let before = cpu_time_of_children()?;
    build(&toolchain, "lto = true\ncodegen-units = 1", "", empty.path())?;
    let spent = cpu_time_of_children()? - before;
    println!("{:.1} min of CPU time to build", spent.as_secs_f64() / 60.0);
    Ok(())
}

/// The user and system time of all the descendants that have ended.
fn cpu_time_of_children() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat").context("measuring needs Linux")?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc/self/stat has no name")?;
    // `cutime` and `cstime`, in hundredths of a second.
    let ticks = after_name.split(' ').skip(13).take(2).map(str::parse::<u64>);
    Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
}

fn build(
    toolchain: &Toolchain,
    profile: &str,
    features: &str,
    target_dir: &Path,
) -> Result<PathBuf> {
    let (root, dir) = (workspace::root(), workspace::target_dir().join("minimal"));
    let manifest = format!(
        "[package]\nname = 'tls-consumer'\nedition = '2024'\n\n\
         [[bin]]\nname = 'tls-consumer'\npath = {:?}\n\n\
         [dependencies]\nmilena = {{ path = {root:?} }}\n\
         tokio = {{ version = '1', features = ['macros', 'rt'] }}\n\n\
         [profile.release]\n{profile}\n\n[workspace]\n",
        root.join("examples/tls_consumer.rs")
    );
    fs::create_dir_all(&dir)?;
    fs::write(dir.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("Cargo.lock"), dir.join("Cargo.lock"))?;
    let mut cargo = toolchain.build();
    cargo.args(["--features", features, "--target-dir"]).arg(target_dir);
    execute(cargo.current_dir(dir))?;

    let binary = target_dir.join(Target::X86_64.triple()).join("release/tls-consumer");
    report_size(&binary)?;
    Ok(binary)
}
