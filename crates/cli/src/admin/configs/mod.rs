//! `milena configs`.

mod change;
mod describe;
mod edit;
mod loss;
mod resource;

use std::process::ExitCode;

use anyhow::Result;

use self::edit::{Edit, Operation};
use crate::signals::Signals;

/// What a table shows in place of a sensitive value.
const HIDDEN: &str = "(hidden)";

/// Show and change the configs of topics, brokers and groups
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    Describe(describe::Args),
    /// Set configs, and leave the others as they are
    Set {
        /// The configs and their values
        #[arg(required = true, value_name = "KEY=VALUE")]
        pairs: Vec<String>,
        /// Add the values to configs that are lists
        #[arg(long)]
        append: bool,
        /// Take the values out of configs that are lists
        #[arg(long, conflicts_with = "append")]
        subtract: bool,
        #[command(flatten)]
        options: change::Options,
    },
    /// Remove configs, so that their defaults apply
    Unset {
        /// The configs
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        options: change::Options,
    },
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    let (edits, options) = match args {
        Args::Describe(it) => {
            return it.common.run(signals, async |s| describe::run(s, &it).await).await;
        }
        Args::Set { pairs, append, subtract, options } => {
            let operation = match (append, subtract) {
                (true, _) => Operation::Append,
                (_, true) => Operation::Subtract,
                _ => Operation::Set,
            };
            (Edit::of_pairs(&pairs, operation)?, options)
        }
        Args::Unset { keys, options } => (Edit::of_keys(keys)?, options),
    };
    options.common.run(signals, async |s| change::run(s, &edits, &options).await).await
}
