//! `milena consume --exec`: the throttled or queue consumer, with a shell command as its handler.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::FutureExt;
use milena::consumer::{Position, ResetPolicy};
use milena::worker::{Batch, Builder, Handler, HandlerResult, OnFailure, Plain, Queued, Throttled};
use tokio::sync::watch;
use tokio::time::timeout;

use super::decoder::{Decoder, Shown};
use super::format::Format;
use super::share::Share;
use super::{Args, share_notice, shell};
use crate::connection::{Connection, Unreachable};
use crate::signals::Signals;

/// After a signal, the time for running commands to finish, and then for committing and leaving.
/// Together they are within the 10 seconds that Docker allows.
const FINISH_TIMEOUT: Duration = Duration::from_secs(6);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

const DEFAULT_BATCH_RECORDS: usize = 500;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    /// No more commands are started.
    Finishing,
    /// Those that are running are killed.
    Killing,
}

pub(super) async fn run(
    args: &Args,
    share: Option<&Share<'_>>,
    script: &str,
    mut signals: Signals,
) -> Result<ExitCode> {
    let connection = match share {
        Some(_) => args.connection.build_for_share_group()?,
        None => args.connection.build(&[])?,
    };
    let (phase, phases) = watch::channel(Phase::Running);
    let handler = Exec {
        script: script.into(),
        format: args.format(),
        decoder: Decoder::new(args, &connection)?,
        remaining: Arc::new(AtomicU64::new(args.count.unwrap_or(u64::MAX))),
        phases,
        is_shared: share.is_some(),
    };
    let mut work = match share {
        Some(share) => work(args, queued(args, share, &connection), handler).boxed_local(),
        None => work(args, throttled(args, &connection)?, handler).boxed_local(),
    };
    match signals.interrupt(prepare(args, share, &connection)).await {
        Ok(outcome) => outcome?,
        Err(signal) => return Ok(args.exit_code(signal)),
    }
    if args.count == Some(0) {
        return Ok(ExitCode::SUCCESS);
    }

    let signal = match signals.interrupt(connection.guard(&mut work)).await {
        Ok(Err(error)) if error.is::<Unreachable>() => {
            phase.send_replace(Phase::Killing);
            let _hopeless = timeout(Duration::from_secs(1), work).await;
            return Err(error);
        }
        Ok(outcome) => return outcome.map(|()| ExitCode::SUCCESS),
        Err(signal) => signal,
    };

    phase.send_replace(Phase::Finishing);
    if let Ok(Ok(outcome)) = signals.interrupt(timeout(FINISH_TIMEOUT, &mut work)).await {
        return outcome.map(|()| args.exit_code(signal));
    }
    phase.send_replace(Phase::Killing);
    timeout(LEAVE_TIMEOUT, work).await.ok().context(match share {
        Some(_) => "the last records may not be accepted",
        None => "the last batches may not be committed",
    })??;
    Ok(signal.exit_code())
}

async fn work(args: &Args, builder: Builder<impl Plain>, handler: Exec) -> Result<()> {
    let builder = (builder.topics(&args.topics))
        .shutdown_on(reach(handler.phases.clone(), Phase::Finishing))
        // The last commands of `-c` may take as long as any other. Signals have their own limit.
        .shutdown_timeout(Duration::MAX);
    Ok(builder.run_handler(handler).await.map(drop)?)
}

fn queued(args: &Args, share: &Share<'_>, connection: &Connection) -> Builder<Queued> {
    // Each lane acquires a record, so there are no more of them than `-c` can use.
    let concurrency = args.concurrency.get().min(args.count.map_or(usize::MAX, super::at_most));
    // By default a queue would go on until the broker had dropped every record of a broken command.
    let mut builder = connection
        .client
        .queue_consumer(share.group)
        .concurrency(concurrency)
        .on_failure(OnFailure::stop());
    if let Some(policy) = share.reset {
        builder = builder.reset(policy);
    }
    if let Some(count) = share.max_poll_records {
        builder = builder.consumer(|consumer| consumer.max_poll_records(count));
    }
    builder
}

fn throttled(args: &Args, connection: &Connection) -> Result<Builder<Throttled>> {
    let group = args.group().context("--exec needs a group to commit to; pass -g GROUP")?;
    ensure!(
        args.connection.get("enable.auto.commit").is_none(),
        "--exec commits each batch that succeeds, so enable.auto.commit cannot be set"
    );
    let mut builder = (connection.client.throttled_consumer(group))
        .batch_records(args.batch_records.map_or(DEFAULT_BATCH_RECORDS, NonZeroUsize::get))
        .concurrency(args.concurrency.get());
    if args.exit {
        builder = builder.stop_at_end();
    }
    Ok(match args.offset {
        None | Some(Position::Committed) => builder,
        Some(Position::Beginning) => builder.consumer(|c| c.reset(ResetPolicy::Earliest)),
        Some(Position::End) => builder.consumer(|c| c.reset(ResetPolicy::Latest)),
        Some(_) => bail!("with --exec, -o takes only beginning, end or stored"),
    })
}

async fn prepare(args: &Args, share: Option<&Share<'_>>, connection: &Connection) -> Result<()> {
    connection.reach().await?;
    connection.guard(args.check_topics(&connection.client)).await?;
    if let Some(share) = share.filter(|_| args.count != Some(0)) {
        share_notice::show(args, share, &connection.client).await;
    }
    Ok(())
}

async fn reach(mut phases: watch::Receiver<Phase>, wanted: Phase) {
    // Without a sender the command is on its way out, which is past every phase.
    let _ = phases.wait_for(|&phase| phase >= wanted).await;
}

#[derive(Clone)]
struct Exec {
    script: Arc<str>,
    format: Format,
    decoder: Option<Decoder>,
    /// How many more records `-c` allows, over all commands.
    remaining: Arc<AtomicU64>,
    phases: watch::Receiver<Phase>,
    is_shared: bool,
}

impl Handler for Exec {
    async fn handle(&mut self, mut batch: Batch) -> HandlerResult {
        let mut decoded = None;
        if let Some(decoder) = &self.decoder {
            let first = tokio::select! {
                biased;
                first = decoder.decode(batch.iter()) => first?,
                () = reach(self.phases.clone(), Phase::Finishing) => Vec::new(),
            };
            batch.truncate(decoded.insert(first).len());
        }
        let size = batch.len() as u64;
        let (Ok(allowed) | Err(allowed)) =
            self.remaining.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(size)));
        if allowed <= size {
            batch.context().stop();
            batch.truncate(allowed as usize);
        }
        let shown = || Shown::all(batch.iter(), decoded.as_deref());
        if shown().next().is_none() {
            return Ok(());
        }

        let mut input = Vec::new();
        self.format.render(&mut input, shown(), false)?;
        tokio::select! {
            biased;
            outcome = shell::run(&self.script, &input) => match batch.iter().next() {
                Some(record) if self.is_shared => outcome.map_err(|error| {
                    let count = batch.attempt(&record);
                    anyhow!("{error:#}, on delivery {count} (by default the broker gives 5)")
                })?,
                _ => outcome?,
            },
            () = reach(self.phases.clone(), Phase::Killing) => {
                crate::report(match self.is_shared {
                    true => "a command was killed, and its record is not accepted",
                    false => "a command was killed, and its batch is not committed",
                });
                batch.truncate(0);
            }
        }
        Ok(())
    }
}
