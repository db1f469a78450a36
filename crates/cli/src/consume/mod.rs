//! `milena consume`.

mod decoder;
mod end;
mod exec;
mod format;
mod printer;
mod reader;
mod share;
mod share_notice;
mod share_reader;
mod shell;
mod source;
pub(crate) mod start;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use milena::Client;
use milena::consumer::Position;

use self::decoder::Decoder;
pub(crate) use self::decoder::Shown;
use self::format::{Format, Template};
use self::printer::Printer;
use self::reader::Reader;
use self::share::Share;
use self::share_reader::ShareReader;
use self::source::Source;
use crate::connection::{Connection, ConnectionArgs, Unreachable};
use crate::progress::Progress;
use crate::registry::Parts;
use crate::signals::{STOP_TIMEOUT, Signal, Signals};
use crate::stdout::{self, Pipe};

/// Print the records of topics
///
/// With a group, it commits exactly what it has written out, and a later run goes on from there.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  milena consume -b localhost:9092 orders -e
  milena consume orders -o -10 -f '%p:%o %k %s\\n'
  milena consume orders refunds -g billing --json
  milena consume orders --registry http://localhost:8081 --decode value
  milena consume orders -g loader --exec ./load.sh --batch-size 100
  milena consume jobs -g workers --share -o beginning --exec ./render.sh --lanes 4")]
pub(crate) struct Args {
    /// The topics to read
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,

    /// Share the partitions with this consumer group, and commit what is printed
    #[arg(short, long)]
    group: Option<String>,

    /// Make the group a share group, a work queue that accepts each record once it is printed
    ///
    /// It needs Kafka 4.2. A new share group starts at the end, unless its config or -o beginning
    /// says otherwise. With --exec, each record gets a command of its own. The broker drops a
    /// record after five deliveries, by default.
    #[arg(long)]
    share: bool,

    /// Read only this partition of each topic, without joining the group; may be repeated
    #[arg(short, long = "partition", value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partitions: Vec<i32>,

    /// Where to start: beginning, end, stored, an offset N, -N from the end, or @TIME
    ///
    /// With a group, it applies to the partitions that have no commit. TIME is milliseconds since
    /// 1970, a day in UTC such as 2026-01-31, or RFC 3339. The default is the beginning.
    ///
    /// With --share it takes beginning or end, and sets the group's share.auto.offset.reset, whose
    /// default is the end.
    #[arg(short, long, value_name = "START", allow_negative_numbers = true, value_parser = start::parse)]
    offset: Option<Position>,

    /// Stop after this many records
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,

    /// Stop at the end of the partitions
    #[arg(short, long)]
    exit: bool,

    /// How to print a record
    ///
    /// %t topic, %p partition, %o offset, %T timestamp, %k key, %s value, %K and %S their sizes (-1
    /// for null), %R the value's size in four bytes, %h headers, and %%, \n, \r, \t, \0, \\, \xHH.
    #[arg(short, long, default_value = r"%s\n", allow_hyphen_values = true)]
    format: Template,

    /// Print each record as a line of JSON, which `produce --json` reads
    #[arg(long, conflicts_with = "format")]
    json: bool,

    /// Print these parts as JSON, decoded with their schemas from the registry
    #[arg(long, value_name = "PARTS")]
    decode: Option<Parts>,

    /// The schema registry [default: the property schema.registry.url]
    #[arg(long, value_name = "URL", requires = "decode")]
    registry: Option<String>,

    /// Report a record that does not decode and go on, where the default is to stop at it
    #[arg(long, requires = "decode")]
    skip_undecodable: bool,

    /// Give each batch to this shell command on its standard input, and commit it on exit code 0
    ///
    /// A partition's batches run in order, and may take as long as they like. Any other exit code
    /// stops milena with that batch uncommitted. It needs a group.
    #[arg(long, value_name = "CMD", conflicts_with = "partitions")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    exec: Option<String>,

    /// The most records for one run of the command [default: 500]
    #[arg(long, value_name = "N", requires = "exec")]
    batch_size: Option<NonZeroUsize>,

    /// The most commands at once, each for another partition, or with --share another record
    #[arg(long, value_name = "N", default_value = "64", requires = "exec")]
    lanes: NonZeroUsize,

    #[command(flatten)]
    connection: ConnectionArgs,
}

impl Args {
    fn group(&self) -> Option<&str> {
        self.group.as_deref().or(self.connection.get("group.id"))
    }

    fn format(&self) -> Format {
        if self.json { Format::Json } else { Format::Template(self.format.clone()) }
    }

    /// A group would wait in silence for a mistyped topic to appear.
    async fn check_topics(&self, client: &Client) -> Result<()> {
        for topic in &self.topics {
            client.partition_count(topic).await?;
        }
        Ok(())
    }

    /// Whether to go on reading after this error, which is then logged.
    fn waits_out(&self, error: &milena::Error) -> bool {
        let waits = error.is_retriable() && self.connection.waits_for_ever();
        if waits {
            tracing::warn!("{error}; trying again");
        }
        waits
    }

    /// A signal is the normal end of an endless run. But a script must not take part of a topic for
    /// all that it asked for.
    fn exit_code(&self, signal: Signal) -> ExitCode {
        if self.exit || self.count.is_some() { signal.exit_code() } else { ExitCode::SUCCESS }
    }
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    ensure!(args.group() != Some(""), "the group's name is empty");
    let share = args.share.then(|| Share::new(&args)).transpose()?;
    match (&args.exec, &share) {
        (Some(script), share) => exec::run(&args, share.as_ref(), script, signals).await,
        (None, Some(share)) => {
            let connection = args.connection.build_for_share_group()?;
            let reader = ShareReader::new(&args, share, &connection.client);
            print(&args, &connection, reader, signals).await
        }
        (None, None) => {
            let connection = args.connection.build(&defaults(&args))?;
            print(&args, &connection, Reader::new(&args, &connection.client)?, signals).await
        }
    }
}

async fn print<S: Source>(
    args: &Args,
    connection: &Connection,
    mut reader: S,
    mut signals: Signals,
) -> Result<ExitCode> {
    let progress = Arc::<Progress>::default();
    let printer = Printer::new(args.format(), progress.clone())?;
    let decoder = Decoder::new(args, connection)?;

    let copy = async {
        connection.reach().await?;
        connection.guard(copy(&mut reader, decoder.as_ref(), &printer)).await
    };
    let outcome = tokio::select! {
        biased;
        outcome = signals.interrupt(copy) => outcome,
        () = stdout::closed() => Ok(Ok(())),
        never = progress.show(std::io::stdout()) => never,
    };

    printer.stop().await;
    let patience = match &outcome {
        Ok(Err(error)) if error.is::<Unreachable>() => Duration::from_secs(1),
        _ => STOP_TIMEOUT,
    };
    let closed = match signals.interrupt(reader.close_within(patience)).await {
        Ok(closed) => {
            closed.with_context(|| format!("what was printed last may not be {}", S::FINISHED))
        }
        Err(signal) => return Ok(signal.exit_code()),
    };
    match outcome {
        Ok(Err(error)) => {
            closed.unwrap_or_else(|error| crate::report_error(&error));
            Err(error)
        }
        Ok(Ok(())) => closed.map(|()| ExitCode::SUCCESS),
        Err(signal) => closed.map(|()| args.exit_code(signal)),
    }
}

fn defaults(args: &Args) -> [(&str, &str); 2] {
    // Whoever names an offset that is not in the log does not want the whole log instead.
    let reset = if matches!(args.offset, Some(Position::Offset(_))) { "none" } else { "earliest" };
    // Printing a record takes next to no time, so batches can be larger than a service wants.
    [("auto.offset.reset", reset), ("max.poll.records", "10000")]
}

/// What is left of `-c`, as a length.
fn at_most(remaining: u64) -> usize {
    remaining.try_into().unwrap_or(usize::MAX)
}

async fn copy(
    reader: &mut impl Source,
    decoder: Option<&Decoder>,
    printer: &Printer,
) -> Result<()> {
    reader.start().await?;
    while let Some(mut records) = reader.next().await? {
        while !records.batch.is_empty() {
            let decoded = match decoder {
                Some(decoder) => Some(decoder.decode(records.batch.iter()).await?),
                None => None,
            };
            let ready = records.take_front(decoded.as_ref().map_or(usize::MAX, Vec::len));
            if printer.print(ready, decoded).await? == Pipe::Closed {
                return Ok(());
            }
        }
    }
    Ok(())
}
