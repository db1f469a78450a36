//! The TLS example as a program of its own, with none of the workspace's other features.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::trial::{PASSWORD, Running, TOPIC, Trial, USER};
use super::{Target, Toolchain, debian, report_size};
use crate::workspace::{self, execute};

/// Haswell lacks instructions that graviola needs. The trial's topic must have its lines by now.
pub(super) fn try_on_an_old_cpu(toolchain: &Toolchain, trial: &Trial) -> Result<()> {
    let start = |features| {
        let mut qemu = debian::qemu(Target::X86_64)?;
        qemu.args(["-cpu", "Haswell"]).arg(build(toolchain, features)?);
        qemu.args([&trial.secure_address(), TOPIC, &trial.ca_file()]);
        qemu.envs([("KAFKA_USER", USER), ("KAFKA_PASSWORD", PASSWORD)]);
        Running::new(qemu)
    };
    start("")?.fail_with("turn on milena's `rustcrypto` feature")?;
    start("milena/rustcrypto")?.wait_for_output(&Trial::lines())?;
    println!("Haswell: a clear error without `rustcrypto`, and records with it");
    Ok(())
}

fn build(toolchain: &Toolchain, features: &str) -> Result<PathBuf> {
    let (root, dir) = (workspace::root(), workspace::target_dir().join("minimal"));
    let manifest = format!(
        "[package]\nname = 'tls-consumer'\nedition = '2024'\n\n\
         [[bin]]\nname = 'tls-consumer'\npath = {:?}\n\n\
         [dependencies]\nmilena = {{ path = {root:?} }}\n\
         tokio = {{ version = '1', features = ['macros', 'rt'] }}\n\n\
         [profile.release]\nlto = 'thin'\n\n[workspace]\n",
        root.join("examples/tls_consumer.rs")
    );
    fs::create_dir_all(&dir)?;
    fs::write(dir.join("Cargo.toml"), manifest)?;
    fs::copy(root.join("Cargo.lock"), dir.join("Cargo.lock"))?;
    let mut cargo = toolchain.build();
    cargo.args(["--features", features, "--target-dir"]).arg(workspace::target_dir());
    execute(cargo.current_dir(dir))?;

    let binary = workspace::target_dir().join(Target::X86_64.triple()).join("release/tls-consumer");
    report_size(&binary)?;
    Ok(binary)
}
