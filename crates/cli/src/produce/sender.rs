//! Feeds lines to the producer, and keeps count of what becomes of them.

use std::cell::Cell;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use milena::Client;
use milena::producer::{Failed, Producer};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::encoder::Encoder;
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
    first_failure: watch::Receiver<Option<Failed>>,
    is_failure_taken: Cell<bool>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        args: &'a Args,
        sources: &'a Sources,
        client: &'a Client,
        encoder: Option<Encoder>,
    ) -> Result<Self> {
        let progress = Arc::<Progress>::default();
        let acknowledged = progress.clone();
        let (failures, first_failure) = watch::channel(None);
        let mut builder = client
            .producer()
            .on_success(move |written| acknowledged.add(written.count(), 0))
            .on_failure(move |failed| {
                failures.send_modify(|first| _ = first.get_or_insert(failed))
            });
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
            first_failure,
            is_failure_taken: Cell::new(false),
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
        let mut failure = self.first_failure.clone();
        let outcome = tokio::select! {
            biased;
            Ok(_) = failure.wait_for(Option::is_some) => Ok(()),
            outcome = self.enqueue_and_flush() => outcome,
        };
        // Handlers run before the flush ends, so no failure can come later than this.
        self.take_failure().map_or(outcome, Err)
    }

    /// Gives the first failure of a record that was sent, and only once.
    pub(super) fn take_failure(&self) -> Option<anyhow::Error> {
        let failed = self.first_failure.borrow().clone()?;
        let place = self.sources.describe(Place(failed.tokens().next().unwrap_or_default()));
        let is_new = !self.is_failure_taken.replace(true);
        is_new.then(|| anyhow!(failed.error().clone()).context(place))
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
