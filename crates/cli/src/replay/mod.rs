//! `milena replay`.
//!
//! It reads the dead-letter topic twice, up to the same end: once to make the plan, and once to send
//! the letters in it. So a letter that fails again at once is left for the next run.

mod letter;
mod plan;
mod receipts;
mod scan;
mod sender;

use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use milena::Client;
use tokio::time::timeout;

use self::letter::Problem;
use self::plan::Plan;
use self::receipts::Receipts;
use self::scan::Extent;
use self::sender::Sender;
use crate::connection::{ConnectionArgs, Unreachable};
use crate::filter::{Filter, Pattern};
use crate::progress::Progress;
use crate::signals::Signals;
use crate::stdout::Stdout;

/// A dead letter may be larger than a producer's usual limit, and may fit only when compressed. Every
/// consumer reads gzip.
const DEFAULTS: [(&str, &str); 2] =
    [("max.request.size", "16777216"), ("compression.type", "gzip")];

/// After a signal, the time for the open transaction to finish, and then for aborting it. Together
/// they are within the 10 seconds that Docker allows.
const FINISH_TIMEOUT: Duration = Duration::from_secs(4);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(4);

/// Return dead letters to the topics and partitions that they came from
///
/// It shows the plan, and sends nothing without --execute. Each letter goes in one transaction with
/// a receipt, so running it again, with any filters, sends none twice.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  milena replay orders-dead
  milena replay orders-dead --error 'timed out' --since -2h --execute
  milena replay orders-dead --key u1 -c 1 --execute")]
pub(crate) struct Args {
    /// The dead-letter topic
    topic: String,

    /// Send the letters
    #[arg(long)]
    execute: bool,

    /// Also send those that have been replayed before
    #[arg(long)]
    again: bool,

    /// Send at most this many
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,

    /// The topic that remembers what was sent [default: milena-replayed-TOPIC]
    #[arg(long, value_name = "NAME")]
    receipts: Option<String>,

    /// Print a JSON object on each line, in place of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filter: Filter,

    /// Only letters that came from this topic; may be repeated
    #[arg(long = "origin", value_name = "TOPIC")]
    origins: Vec<String>,

    /// Only letters whose error has a match for this regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    error: Option<Pattern>,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(crate) async fn run(args: Args, mut signals: Signals) -> Result<ExitCode> {
    args.filter.check()?;
    let connection = args.connection.build(&DEFAULTS)?;
    let default = || format!("milena-replayed-{}", args.topic);
    let receipts = Receipts::new(args.receipts.clone().unwrap_or_else(default));
    let sender = args.execute.then(|| Sender::new(&connection.client, &receipts)).transpose()?;

    let outcome = {
        let mut work = pin!(async {
            connection.reach().await?;
            connection.guard(replay(&args, &connection.client, &receipts, sender.as_ref())).await
        });
        let outcome = signals.interrupt(&mut work).await;
        if let (Err(_), Some(sender)) = (&outcome, &sender) {
            sender.stop();
            if sender.has_begun()
                && let Ok(Ok(Err(error))) = signals.interrupt(timeout(FINISH_TIMEOUT, work)).await
            {
                crate::report_error(&error);
            }
        }
        outcome
    };
    if let Some(sender) = &sender {
        // An open transaction would hold up the origin's readers until it timed out.
        if !matches!(&outcome, Ok(Err(error)) if error.is::<Unreachable>()) {
            let _ = signals.interrupt(sender.close_within(CLOSE_TIMEOUT)).await;
        }
        if !matches!(outcome, Ok(Ok(_))) && sender.has_begun() {
            crate::report(format!(
                "stopped after {}{}; another run without --again sends the rest",
                plan::letters(sender.sent()),
                if sender.is_committing() { ", and perhaps one transaction more" } else { "" }
            ));
        }
    }
    outcome.unwrap_or_else(|signal| Ok(signal.exit_code()))
}

async fn replay(
    args: &Args,
    client: &Client,
    receipts: &Receipts,
    sender: Option<&Sender<'_>>,
) -> Result<ExitCode> {
    let dead_letters = Extent::of(client, &args.topic).await?;
    // Another run must be stopped before its receipts are read, or it could add more.
    if let Some(sender) = sender {
        sender.fence_others().await?;
    }
    let earlier = receipts.read(client).await.with_context(|| {
        format!("cannot tell from topic {} what was replayed before", receipts.topic())
    })?;
    let has_receipts = earlier.is_some();
    if has_receipts {
        receipts.warn_of_expiry(client, &args.topic).await;
    }
    let progress = Progress::default();
    let mut plan = tokio::select! {
        plan = Plan::make(args, client, &dead_letters, earlier.unwrap_or_default(), &progress) => plan?,
        never = progress.show_as(|read| format!("planning: {read}")) => never,
    };

    let mut stdout = Stdout::open()?;
    if !args.json {
        stdout.write(&plan.table())?;
    }
    plan.explain(&args.topic);
    let (total, mut outcome) = (plan.remaining(), Ok(()));
    if let Some(sender) = sender.filter(|_| total > 0) {
        if !has_receipts {
            receipts.create(client, &args.topic).await?;
        }
        outcome = tokio::select! {
            outcome = sender.send(client, &dead_letters, &mut plan) => outcome,
            never = sender.progress().show_as(|sent| format!("sent {sent}, of {total}")) => never,
        };
    }
    if args.json {
        stdout.write(&plan.json_lines(args.execute))?;
    }
    outcome?;
    let refused = plan.count_of(Problem::Refused);
    crate::report(match sender {
        _ if total == 0 => format!("there is nothing to send among {} records", progress.records()),
        Some(sender) if sender.is_stopped() => return Ok(ExitCode::FAILURE),
        Some(sender) if refused > 0 => {
            format!("sent {}; the origins refused {refused}", plan::letters(sender.sent()))
        }
        Some(sender) => format!("sent {}", plan::letters(sender.sent())),
        None => format!(
            "nothing was sent; add --execute to send {}, which every group that reads the topic \
             will see",
            plan::letters(total)
        ),
    });
    Ok(ExitCode::from(u8::from(plan.has_problems())))
}
