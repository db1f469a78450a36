//! The `milena` command. Each subcommand is a module with its `Args` and a `run`.

mod admin;
mod arguments;
mod connection;
mod consume;
mod contexts;
mod doctor;
mod escape;
mod filter;
mod header;
mod json;
mod known_configs;
mod mock;
mod produce;
mod progress;
mod registry;
mod replay;
mod retry;
mod signals;
mod stdout;
mod table;
mod text_file;
mod time;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::{ContextKind, ContextValue};
use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::signals::Signals;

/// Produce to, consume from and manage Apache Kafka.
#[derive(Parser)]
#[command(name = "milena", version, max_term_width = 120)]
#[command(after_help = "\
Examples:
  milena -b localhost:9092 doctor
  milena -b localhost:9092 topics list
  echo 'u1:paid' | milena produce orders -K :
  milena consume orders --key u1 --since -1h -e

kcat's -C, -P and -G stand for consume, produce and consume -g.
For its -L, use cluster, topics list or topics describe.")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Log more to standard error; repeat for more still
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,

    /// Only for the help, and for subcommands that need none: see [`arguments`].
    #[command(flatten)]
    _connection: connection::ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    Produce(produce::Args),
    Consume(consume::Args),
    Replay(replay::Args),
    #[command(flatten)]
    Admin(admin::Args),
    Doctor(doctor::Args),
    #[command(subcommand)]
    Contexts(contexts::Args),
    Mock(mock::Args),
    /// List the properties that -X and -F take
    Properties,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let root = Cli::command();
    let words = arguments::reorder(&root, std::env::args_os());
    let cli = Cli::try_parse_from(&words).unwrap_or_else(|mut error| {
        if let Some(advice) = arguments::advice(&error, &words, &root) {
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice.into()]));
        }
        error.exit()
    });
    start_logging(cli.verbose);
    run(cli.command).unwrap_or_else(|error| {
        report_error(&error);
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        let signals = Signals::listen().context("cannot listen for signals")?;
        match command {
            Command::Produce(args) => produce::run(args, signals).await,
            Command::Consume(args) => consume::run(args, signals).await,
            Command::Replay(args) => replay::run(args, signals).await,
            Command::Admin(args) => admin::run(args, signals).await,
            Command::Doctor(args) => doctor::run(args, signals).await,
            Command::Contexts(args) => contexts::run(args, signals).await,
            Command::Mock(args) => mock::run(args, signals).await,
            Command::Properties => print(milena::Config::reference().as_bytes()),
            Command::Completions { shell } => print(&completions(shell)),
        }
    });
    // A thread may be stuck in a read or write that nothing can interrupt.
    runtime.shutdown_background();
    outcome
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "milena", &mut script);
    script
}

fn print(text: &[u8]) -> Result<ExitCode> {
    stdout::Stdout::open()?.write(text)?;
    Ok(ExitCode::SUCCESS)
}

fn start_logging(verbosity: u8) {
    let level = match verbosity {
        0 => Level::WARN,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let mut targets = Targets::new().with_default(level);
    // The library warns of records that were not delivered, which the command reports itself.
    if verbosity == 0 {
        targets = targets.with_target("milena::producer::driver::complete", Level::ERROR);
    }
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(verbosity > 0)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .finish()
        .with(targets)
        .init();
}

/// Puts an error and its causes on one line. The text of milena's own has their causes already.
fn report_error(error: &anyhow::Error) {
    let mut parts = Vec::new();
    for cause in error.chain() {
        parts.push(cause.to_string());
        if cause.is::<milena::Error>() {
            break;
        }
    }
    report(parts.join(": "));
}

/// Tells the user something, on standard error. The text may quote the input or a broker.
fn report(message: impl AsRef<str>) {
    let mut line = b"milena: ".to_vec();
    escape::for_terminal(&mut line, message.as_ref().as_bytes());
    line.push(b'\n');
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(&line);
}
