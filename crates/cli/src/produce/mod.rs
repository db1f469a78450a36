//! `milena produce`.

mod encoder;
mod input;
mod lines;
mod sender;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use milena::producer::Transaction;
use milena::typed::Part;
use tokio::time::{sleep, timeout};

use self::encoder::{EncodeArgs, Encoder};
use self::input::Header;
use self::sender::Sender;
use crate::connection::{Connection, ConnectionArgs, Unreachable};
use crate::signals::{STOP_TIMEOUT, Signal, Signals};

/// Ctrl-C also ends the program that feeds the pipe. Its signal needs a moment to reach us, and until
/// then the end of the input must not be taken for a reason to commit.
const SIGNAL_DELAY: Duration = Duration::from_millis(100);

/// Send each line of standard input as a record
///
/// It exits with 0 only if every record was acknowledged. With -X transactional.id=ID the whole
/// input is one transaction, which an error or a signal aborts.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  milena produce -b localhost:9092 logs -z lz4 < app.log
  echo 'u1:paid' | milena produce orders -K : -H source=shell
  milena produce orders --registry http://localhost:8081 --encode value < orders.jsonl
  milena consume orders -e --json | milena produce orders-copy --json")]
pub(crate) struct Args {
    /// The topic to write to
    topic: String,

    /// What comes before the first SEP of a line is its key; \t and \xHH are understood
    #[arg(short = 'K', long, value_name = "SEP", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// Send empty values as null, which deletes their keys from a compacted topic
    #[arg(short = 'Z', long)]
    tombstones: bool,

    /// Add this header to every record; without `=` its value is null; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<Header>,

    /// Write to this partition, whatever the key
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Compress batches
    #[arg(short = 'z', long, value_name = "CODEC")]
    #[arg(value_parser = PossibleValuesParser::new(["none", "gzip", "snappy", "lz4", "zstd"]))]
    compression: Option<String>,

    /// Read each line as a record in JSON, as `consume --json` prints them
    #[arg(long, conflicts_with_all = ["key_separator", "tombstones"])]
    json: bool,

    /// Place records by their keys, and not by the partition that their JSON gives
    #[arg(long, requires = "json", conflicts_with = "partition")]
    repartition: bool,

    #[command(flatten)]
    schemas: EncodeArgs,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(crate) async fn run(args: Args, mut signals: Signals) -> Result<ExitCode> {
    let connection = args.connection.build(defaults(&args))?;
    let has_keys = args.json || args.key_separator.is_some();
    let encodes_keys = args.schemas.encode.is_some_and(|parts| parts.has(Part::Key));
    ensure!(has_keys || !encodes_keys, "lines have no keys to encode; pass -K SEP or --json");
    let encoder = match signals.interrupt(Encoder::new(&args.schemas, &connection)).await {
        Ok(encoder) => encoder?,
        Err(signal) => return Ok(signal.exit_code()),
    };
    let sender = Sender::new(&args, &connection.client, encoder)?;
    let mut transaction = None;

    let send = async {
        connection.reach().await?;
        connection.guard(send(&sender, &mut transaction)).await
    };
    let outcome = tokio::select! {
        biased;
        outcome = signals.interrupt(send) => outcome,
        never = sender.progress().show(std::io::stdin()) => never,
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
        return sender.send_all(tokio::io::stdin()).await;
    }
    let begun = sender.producer().begin().await.context("cannot begin the transaction")?;
    let transaction = transaction.insert(begun);
    sender.send_all(tokio::io::stdin()).await?;
    sleep(SIGNAL_DELAY).await;
    transaction.commit().await.context("cannot commit the transaction")
}

async fn abort(transaction: &Transaction, stop: &Stop) -> Result<()> {
    let aborted = timeout(stop.patience().min(STOP_TIMEOUT), transaction.abort()).await;
    Ok(aborted.ok().context("its coordinator does not answer, and will end it in time")??)
}

/// The lines before a bad one are not to blame for it.
async fn deliver_the_rest(sender: &Sender<'_>, connection: &Connection, stop: &Stop) {
    let flush = async { Ok(sender.producer().flush().await?) };
    if let Ok(Err(error)) = timeout(stop.patience(), connection.guard(flush)).await {
        crate::report_error(&error);
    }
}
