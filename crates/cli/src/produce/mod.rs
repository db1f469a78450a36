//! `milena produce`.

mod args;
mod encoder;
mod failures;
mod input;
mod lines;
mod partitions;
mod sender;
mod sources;
pub(crate) mod text;
mod warnings;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use milena::producer::Transaction;
use milena::typed::Part;
use tokio::time::{sleep, timeout};

pub(crate) use self::args::Args;
use self::encoder::Encoder;
use self::sender::Sender;
use self::sources::Sources;
use crate::connection::{Connection, Unreachable};
use crate::progress::Progress;
use crate::signals::{STOP_TIMEOUT, Signal, Signals};

/// Ctrl-C also ends the program that feeds the pipe. Its signal needs a moment to reach us, and until
/// then the end of the input must not be taken for a reason to commit.
const SIGNAL_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn run(mut args: Args, mut signals: Signals) -> Result<ExitCode> {
    args.connection.note_registry(args.schemas.registry.as_deref());
    let connection = args.connection.build(defaults(&args))?;
    let has_keys = args.json || args.key.is_some() || args.key_separator().is_some();
    let encodes_keys = args.schemas.encode.is_some_and(|parts| parts.has(Part::Key));
    ensure!(
        has_keys || !encodes_keys,
        "lines have no keys to encode; pass -K SEP, -k KEY or --json"
    );
    let sources = Sources::new(&args)?;
    let encoder = match signals.interrupt(Encoder::new(&args.schemas, &connection)).await {
        Ok(encoder) => encoder?,
        Err(signal) => return Ok(signal.exit_code()),
    };
    let sender = Sender::new(&args, &sources, &connection.client, encoder)?;
    let mut transaction = None;

    let send = async {
        connection.reach().await?;
        connection.guard(send(&sender, &mut transaction)).await
    };
    let outcome = tokio::select! {
        biased;
        outcome = signals.interrupt(send) => outcome,
        never = show_progress(sender.progress(), &sources) => never,
    };
    let stop = match outcome {
        Ok(Ok(())) => return Ok(ExitCode::SUCCESS),
        Ok(Err(error)) => Stop::Error(error),
        Err(signal) => Stop::Signal(signal),
    };

    if let Stop::Error(error) = &stop {
        crate::report_error(error);
    }
    // A second signal skips the tidying up.
    if let Some(transaction) = &transaction {
        match signals.interrupt(abort(transaction, &stop)).await {
            Ok(Ok(())) => crate::report("the transaction was aborted"),
            Ok(Err(error)) => crate::report_error(&error.context("cannot abort the transaction")),
            Err(_) => crate::report("the transaction may still be open"),
        }
    } else if sender.sent() > 0 {
        let _ = signals.interrupt(deliver_the_rest(&sender, &connection, &stop)).await;
        if let Some(error) = sender.take_failure() {
            crate::report_error(&error);
        }
        let (acknowledged, sent) = (sender.progress().records(), sender.sent());
        crate::report(format!("{acknowledged} of {sent} records sent were acknowledged"));
    }
    Ok(match stop {
        Stop::Error(_) => ExitCode::FAILURE,
        Stop::Signal(signal) => signal.exit_code(),
    })
}

fn defaults(args: &Args) -> &'static [(&'static str, &'static str)] {
    match args.connection.waits_for_ever() {
        true => &[("delivery.timeout.ms", "0"), ("max.block.ms", "2147483647")],
        false => &[],
    }
}

async fn show_progress<Never>(progress: &Progress, sources: &Sources) -> Never {
    match sources.has_standard_input() {
        true => progress.show(std::io::stdin()).await,
        false => progress.show_as(|counts| counts).await,
    }
}

/// Why the input was not sent whole.
enum Stop {
    Error(anyhow::Error),
    Signal(Signal),
}

impl Stop {
    /// How long tidying up may take.
    fn patience(&self) -> Duration {
        match self {
            Self::Error(error) if error.is::<Unreachable>() => Duration::ZERO,
            Self::Error(_) => Duration::MAX,
            Self::Signal(_) => STOP_TIMEOUT,
        }
    }
}

async fn send(sender: &Sender<'_>, transaction: &mut Option<Transaction>) -> Result<()> {
    if !sender.producer().is_transactional() {
        return sender.send_all().await;
    }
    let begun = sender.producer().begin().await.context("cannot begin the transaction")?;
    let transaction = transaction.insert(begun);
    sender.send_all().await?;
    sleep(SIGNAL_DELAY).await;
    transaction.commit().await.context("cannot commit the transaction")
}

async fn abort(transaction: &Transaction, stop: &Stop) -> Result<()> {
    let aborted = timeout(stop.patience().min(STOP_TIMEOUT), transaction.abort()).await;
    Ok(aborted.ok().context("its coordinator does not answer, and will end it in time")??)
}

/// The lines before a bad one are not to blame for it.
async fn deliver_the_rest(sender: &Sender<'_>, connection: &Connection, stop: &Stop) {
    let flush = sender.deliver_the_rest();
    if let Ok(Err(error)) = timeout(stop.patience(), connection.guard(flush)).await {
        crate::report_error(&error);
    }
}
