//! `cargo xtask facade`: the packages named `rdkafka`, patched in from a git URL, with no C.

use std::fmt::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kafka_launcher::{BROKERS_VARIABLE, Spec};

use super::compat_dir;
use super::job::Job;
use super::series::{Series, update_manifests};
use crate::scratch::{Scratch, clone_of_head, executables, feature_names, package_named};
use crate::workspace;

/// What the programs in `xtask/compat/dependents` use. Only these crates depend on rdkafka.
const DEPENDENTS: &str = r#"[dependencies]
ruststream-rdkafka = { version = "=0.7.1", default-features = false }
sea-streamer-kafka = { version = "=1.0.0-rc.2", features = ["runtime-tokio"] }
sentry_arroyo = "=2.49.0"

anyhow = "1"
futures-util = "0.3"
ruststream = { version = "0.7", default-features = false }
sea-streamer-types = "1.0.0-rc"
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
"#;

const REAL_SYS: &str = "[dependencies]\nrdkafka-sys = \"4\"\n";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Instead, write the facades' manifests from the drop-in's own.
    #[arg(long)]
    write: bool,
    /// Instead, build three published crates through the facade and run them on real Kafka.
    #[arg(long)]
    dependents: bool,
    /// Build for this target, whose programs must run here, such as x86_64-unknown-linux-musl.
    #[arg(long)]
    target: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    update_manifests(args.write)?;
    if args.write {
        return Ok(());
    }
    let url = clone_of_head()?;
    let target = args.target.as_deref();
    if args.dependents { run_dependents(&url, target) } else { run_all_series(&url, target) }
}

/// One program that asks for every series and for rdkafka-sys, with every feature that they have.
fn run_all_series(url: &str, target: Option<&str>) -> Result<()> {
    let sys =
        package_named(&Scratch::new("published", REAL_SYS)?.packages()?, "rdkafka-sys")?.clone();
    let mut wanted = vec![("rdkafka_sys".to_owned(), "4".to_owned(), sys)];
    for series in Series::ALL {
        wanted.push((series.alias(), series.to_string(), series.published()?));
    }
    let (mut dependencies, mut patches) = (String::new(), String::new());
    for (alias, version, real) in wanted {
        let package = format!("package = {}, version = \"{version}\"", real["name"]);
        let features: Vec<_> = feature_names(&real).collect();
        writeln!(dependencies, "{alias} = {{ {package}, features = {features:?} }}")?;
        writeln!(patches, "{alias} = {{ {package}, git = {url:?} }}")?;
    }
    let tables = format!(
        "[dependencies]\nfutures-executor = \"0.3\"\n{dependencies}\n[patch.crates-io]\n{patches}"
    );
    let scratch = Scratch::new("facade", &tables)?;
    scratch.copy(&compat_dir().join("all_series.rs"), "src/bin/all_series.rs")?;
    run_programs(&scratch, target, 1, || Ok(None))
}

fn run_dependents(url: &str, target: Option<&str>) -> Result<()> {
    let patch = format!("rdkafka = {{ git = {url:?}, version = \"0.39\" }}");
    let scratch =
        Scratch::new("dependents", &format!("{DEPENDENTS}\n[patch.crates-io]\n{patch}\n"))?;
    scratch.copy(&compat_dir().join("dependents"), "src/bin")?;
    run_programs(&scratch, target, 3, || Spec::new().start(&workspace::kafka_home()).map(Some))
}

fn run_programs(
    scratch: &Scratch,
    target: Option<&str>,
    expected: usize,
    start_kafka: impl FnOnce() -> Result<Option<kafka_launcher::Cluster>>,
) -> Result<()> {
    let is_patched = scratch.packages()?.iter().all(|package| package["links"] != "rdkafka");
    ensure!(is_patched, "librdkafka is still among the dependencies");

    let mut cargo = scratch.cargo(&["build", "--bins"]);
    cargo.args(target.map(|triple| format!("--target={triple}")));
    let programs = executables(workspace::without_c(&mut cargo))?;
    ensure!(programs.len() == expected, "expected {expected} programs, but built {programs:?}");

    let kafka = start_kafka().context("cannot start Kafka")?;
    for (name, program) in programs {
        let mut command = Command::new(program);
        command.envs(kafka.iter().map(|kafka| (BROKERS_VARIABLE, kafka.bootstrap())));
        let job = Job::start(&mut command, &scratch.dir().join(format!("{name}.log")))?;
        print!(
            "ok      {name}: {}",
            job.finish().with_context(|| format!("{name} does not work"))?
        );
    }
    Ok(())
}
