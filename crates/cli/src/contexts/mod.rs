//! `milena contexts`, and the config file that names clusters.

mod config_file;
mod context;
mod storage;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

pub(crate) use self::config_file::ConfigFile;
pub(crate) use self::context::Context;
use crate::connection::has_broker_variable;
use crate::connection::{PropertyParser, is_inherited};
use crate::signals::Signals;
use crate::table::{Table, line};

/// Keep clusters under names, so that -b, -F and -X need not be typed each time
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the contexts, and mark the current one
    List {
        /// Print a JSON object on each line, in place of a table
        #[arg(long)]
        json: bool,
    },
    Add(AddArgs),
    /// Make a context the current one, which applies when nothing else names brokers
    Use {
        /// The context
        name: String,
    },
    /// Delete a context from the config file
    Delete {
        /// The context
        name: String,
    },
}

/// Add a context to the config file
#[derive(clap::Args)]
pub(crate) struct AddArgs {
    /// Its name
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,

    /// Brokers as host:port, comma-separated
    #[arg(short, long)]
    brokers: Option<String>,

    /// Read properties from this file, each time that the context is used
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    file: Option<PathBuf>,

    /// Set a property, such as schema.registry.url; may be repeated
    #[arg(short = 'X', long = "property", value_name = "KEY=VALUE", value_parser = PropertyParser)]
    properties: Vec<(String, String)>,
}

/// The context that `$MILENA_CONTEXT` names.
pub(crate) fn named_by_variable() -> Option<String> {
    let name = std::env::var_os("MILENA_CONTEXT").filter(|name| !name.is_empty())?;
    Some(name.to_string_lossy().into_owned())
}

pub(crate) async fn run(args: Args, mut signals: Signals) -> Result<ExitCode> {
    // It may wait for another command's lock, or for a pipe.
    match signals.interrupt(tokio::task::spawn_blocking(|| carry_out(args))).await {
        Ok(output) => crate::print(&output??),
        Err(signal) => Ok(signal.exit_code()),
    }
}

fn carry_out(args: Args) -> Result<Vec<u8>> {
    let path = storage::path()?;
    if matches!(args, Args::List { .. } | Args::Use { .. })
        && let Some(instead) = (named_by_variable()
            .map(|name| format!("MILENA_CONTEXT names {name}")))
        .or_else(|| has_broker_variable().then(|| "KAFKA_BROKERS or an alias of it is set".into()))
    {
        crate::report(format!("{instead}, which comes before the current context"));
    }
    let done = match args {
        Args::List { json } => return list(&path, json),
        Args::Add(args) => {
            let context = checked(args)?;
            ConfigFile::edit(&path, |file| file.add(&context))?;
            format!("added context {} to {}", context.name, path.display())
        }
        Args::Use { name } => {
            ConfigFile::edit(&path, |file| file.make_current(&name))?;
            format!("the current context is {name}")
        }
        Args::Delete { name } => {
            ConfigFile::edit(&path, |file| file.delete(&name))?;
            format!("deleted context {name}")
        }
    };
    Ok(line(&done))
}

fn checked(AddArgs { name, brokers, file, properties }: AddArgs) -> Result<Context> {
    // The context will be used from other folders.
    let file = file.map(std::path::absolute).transpose()?;
    let context = Context { name, brokers, file, properties };
    ensure!(
        context.brokers().is_some_and(|it| !it.trim().is_empty()) || context.file.is_some(),
        "a context needs brokers; pass -b HOST:PORT, or -F with a file that names them"
    );
    context.apply_to(&mut milena::Config::new())?;
    for (key, _) in context.properties.iter().filter(|(key, _)| !is_inherited(key)) {
        crate::report(format!("{key} has no effect in a context; give it to each command with -X"));
    }
    Ok(context)
}

/// It shows no property's value, since any may hold a secret, as a URL can.
fn list(path: &Path, json: bool) -> Result<Vec<u8>> {
    let file = ConfigFile::load(path)?;
    if file.contexts().is_empty() {
        let path = path.display();
        crate::report(format!("{path} has no contexts; add one with `milena contexts add`"));
    }
    let mut objects = Vec::from_iter(file.contexts().iter().map(|context| {
        json!({
            "context": context.name,
            "current": file.current() == Some(context.name()),
            "brokers": context.brokers(),
            "file": context.file.as_deref().map(Path::to_string_lossy),
            "properties": Vec::from_iter(context.properties.iter().map(|(key, _)| key)),
        })
    }));
    if json {
        return Ok(crate::json::lines(&objects));
    }
    for object in &mut objects {
        object["current"] = if object["current"] == true { "*" } else { "" }.into();
    }
    Ok(Table::of(&["context", "current", "brokers", "file"], &objects).render())
}
