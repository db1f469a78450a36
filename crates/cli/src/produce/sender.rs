//! Feeds lines to the producer, and keeps count of what becomes of them.

use std::cell::Cell;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use milena::Client;
use milena::producer::{Producer, Purge, Written};
use tokio::task::spawn_blocking;

use super::encoder::Encoder;
use super::failures::Failures;
use super::input::{Parser, TypeNames};
use super::lines::{Lines, TooLong};
use super::partitions::Partitions;
use super::sources::{self, Place, Sources};
use super::warnings::Warnings;
use super::{Args, text};
use crate::json;
use crate::progress::Progress;

type Input = Lines<Box<dyn Read + Send>>;

pub(super) struct Sender<'a> {
    args: &'a Args,
    sources: &'a Sources,
    client: &'a Client,
    producer: Producer,
    encoder: Option<Encoder>,
    sent: Cell<u64>,
    /// Counts the records that were acknowledged, and the bytes that were read.
    progress: Arc<Progress>,
    failures: Failures,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        args: &'a Args,
        sources: &'a Sources,
        client: &'a Client,
        encoder: Option<Encoder>,
    ) -> Result<Self> {
        let progress = Arc::<Progress>::default();
        let failures = Failures::default();
        let on_success = {
            let (progress, failures) = (progress.clone(), failures.clone());
            move |written: Written| {
                progress.add(written.count(), 0);
                failures.note_success();
            }
        };
        let on_failure = {
            let failures = failures.clone();
            move |failed| failures.note_failure(failed)
        };
        let mut builder = client.producer().on_success(on_success).on_failure(on_failure);
        if let Some(codec) = &args.compression {
            builder = builder.set("compression.type", codec);
        }
        Ok(Self {
            args,
            sources,
            client,
            producer: builder.build()?,
            encoder,
            sent: Cell::new(0),
            progress,
            failures,
        })
    }

    pub(super) fn producer(&self) -> &Producer {
        &self.producer
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent.get()
    }

    /// Succeeds once every line is acknowledged. It stops reading at the first that fails.
    pub(super) async fn send_all(&self) -> Result<()> {
        let outcome = tokio::select! {
            biased;
            () = self.failures.wait_for_first() => Ok(()),
            outcome = self.enqueue_and_flush() => outcome,
        };
        // Handlers run before the flush ends, so no failure can come later than this.
        self.take_failure().map_or(outcome, Err)
    }

    /// Gives the first failure of a record that was sent, and only once.
    pub(super) fn take_failure(&self) -> Option<anyhow::Error> {
        let failed = self.failures.take_first()?;
        let place = self.sources.describe(Place(failed.tokens().next().unwrap_or_default()));
        Some(anyhow!(failed.error().clone()).context(place))
    }

    /// Waits for the outcome of every record that was enqueued before the reading stopped.
    pub(super) async fn deliver_the_rest(&self) -> Result<()> {
        tokio::select! {
            biased;
            outcome = self.producer.flush() => return Ok(outcome?),
            () = self.failures.wait_until_hopeless() => {}
        }
        self.producer.purge(Purge::Queued).await;
        Ok(self.producer.flush().await?)
    }

    async fn enqueue_and_flush(&self) -> Result<()> {
        let (parser, mut types) = (Parser::new(self.args), TypeNames::default());
        let max_size = parser.max_line_size(self.producer.max_record_bytes());
        let mut partitions = Partitions::new(self.args, self.client, &self.producer);
        let mut warnings = Warnings::new(self.args, self.sources);
        let name = |place| move || self.sources.describe(place);
        for (path, mut next) in self.sources.iter() {
            let mut lines = self.open(path, max_size).await.with_context(name(next))?;
            while !lines.has_ended() {
                lines = self.fill(lines).await.with_context(name(next))?;
                while let Some(line) = lines.next_buffered() {
                    let place = next;
                    next = place.next();
                    let parsed = parser.record(line, &mut types).with_context(name(place))?;
                    let Some(mut record) = parsed else { continue };
                    if let Some(encoder) = &self.encoder {
                        record = encoder.encode(record, &types).await.with_context(name(place))?;
                    }
                    warnings.check_line(line, place);
                    if self.args.json {
                        warnings.check_record(&record, place);
                    }
                    if let Some(partition) = record.get_partition()
                        && !partitions.is_known(partition)
                    {
                        partitions.confirm(partition).await.with_context(name(place))?;
                    }
                    let enqueued = self.producer.enqueue(record.token(place.0)).await;
                    drop(enqueued.with_context(name(place))?);
                    self.sent.set(self.sent.get() + 1);
                }
            }
        }
        Ok(self.producer.flush().await?)
    }

    async fn open(&self, path: &Path, max_size: usize) -> Result<Input> {
        let path = path.to_owned();
        let mut input = spawn_blocking(move || sources::open(&path)).await??;
        if self.args.reads_text() {
            input = Box::new(text::decode(input)?);
        }
        Ok(Lines::new(input, self.args.delimiter().as_deref(), max_size))
    }

    async fn fill(&self, mut lines: Input) -> Result<Input> {
        let (outcome, lines) = spawn_blocking(move || (lines.fill(), lines)).await?;
        let may_be_array = self.args.has_json() && !self.args.whole;
        let size = outcome.map_err(|error| match may_be_array && error.is::<TooLong>() {
            true => anyhow!("{error}; if it is an array, {}", json::SPLIT_ARRAY),
            false => error,
        })?;
        self.progress.add(0, size);
        Ok(lines)
    }
}
