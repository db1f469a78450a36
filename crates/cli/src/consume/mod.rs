//! `milena consume`.

mod args;
mod decoder;
mod end;
mod exec;
mod format;
mod printer;
mod reader;
mod search;
mod share;
mod share_notice;
mod share_reader;
mod shell;
mod source;
pub(crate) mod start;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use milena::consumer::Position;

pub(crate) use self::args::Args;
use self::decoder::Decoder;
pub(crate) use self::decoder::Shown;
use self::printer::Printer;
use self::reader::Reader;
use self::search::Search;
use self::share::Share;
use self::share_reader::ShareReader;
use self::source::Source;
use crate::connection::{Connection, Unreachable};
use crate::progress::Progress;
use crate::signals::{STOP_TIMEOUT, Signals};
use crate::stdout::{self, Pipe};

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    let args = args.resolve()?;
    let share = args.share.then(|| Share::new(&args)).transpose()?;
    match (&args.exec, &share) {
        (Some(script), share) => exec::run(&args, share.as_ref(), script, signals).await,
        (None, Some(share)) => {
            let connection = args.connection.build_for_share_group()?;
            let reader = ShareReader::new(&args, share, &connection.client);
            print(&args, &connection, reader, None, signals).await
        }
        (None, None) => {
            let connection = args.connection.build(&defaults(&args))?;
            let search = Search::new(&args).map(Arc::new);
            let reader = Reader::new(&args, &connection.client, search.clone())?;
            print(&args, &connection, reader, search, signals).await
        }
    }
}

async fn print<S: Source>(
    args: &Args,
    connection: &Connection,
    mut reader: S,
    search: Option<Arc<Search>>,
    mut signals: Signals,
) -> Result<ExitCode> {
    let progress = Arc::<Progress>::default();
    let printer = Printer::new(args.format(), search.clone(), progress.clone())?;
    let decoder = Decoder::new(args, connection)?;

    let copy = async {
        connection.reach().await?;
        connection.guard(copy(&mut reader, decoder.as_ref(), &printer)).await
    };
    let outcome = tokio::select! {
        biased;
        outcome = signals.interrupt(copy) => outcome,
        () = stdout::closed() => Ok(Ok(())),
        never = show(args, search.as_deref(), &progress), if !args.quiet => never,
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
        Ok(Ok(())) => {
            search.inspect(|search| search.report_if_fruitless(args, &progress));
            closed.map(|()| ExitCode::SUCCESS)
        }
        Err(signal) => {
            search.inspect(|search| search.report_if_fruitless(args, &progress));
            closed.map(|()| args.exit_code(signal))
        }
    }
}

/// Records on a terminal are progress enough, but a search can go long without printing one.
async fn show<Never>(args: &Args, search: Option<&Search>, progress: &Progress) -> Never {
    match search {
        Some(search) => progress.show_as(|read| search.status(&read, !args.stops_at_end())).await,
        None => progress.show(std::io::stdout()).await,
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
