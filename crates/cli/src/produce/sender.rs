//! Feeds lines to the producer, and keeps count of what becomes of them.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use milena::Client;
use milena::producer::{Failed, Producer};
use tokio::io::AsyncRead;
use tokio::sync::watch;

use super::Args;
use super::encoder::Encoder;
use super::input::{Parser, TypeNames};
use super::lines::Lines;
use crate::progress::Progress;

pub(super) struct Sender<'a> {
    producer: Producer,
    parser: Parser<'a>,
    encoder: Option<Encoder>,
    sent: Cell<u64>,
    /// Counts the records that were acknowledged, and the bytes that were read.
    progress: Arc<Progress>,
    first_failure: watch::Receiver<Option<Failed>>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(args: &'a Args, client: &Client, encoder: Option<Encoder>) -> Result<Self> {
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
        let (producer, parser) = (builder.build()?, Parser::new(args));
        Ok(Self { producer, parser, encoder, sent: Cell::new(0), progress, first_failure })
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
    pub(super) async fn send_all(&self, input: impl AsyncRead + Unpin) -> Result<()> {
        let mut failure = self.first_failure.clone();
        let outcome = tokio::select! {
            biased;
            Ok(_) = failure.wait_for(Option::is_some) => Ok(()),
            outcome = self.enqueue_and_flush(input) => outcome,
        };
        // Handlers run before the flush ends, so no failure can come later than this.
        match &*self.first_failure.borrow() {
            Some(failed) => {
                let line = failed.tokens().next().unwrap_or_default();
                Err(anyhow!(failed.error().clone()).context(format!("line {line}")))
            }
            None => outcome,
        }
    }

    async fn enqueue_and_flush(&self, input: impl AsyncRead + Unpin) -> Result<()> {
        let max_size = self.parser.max_line_size(self.producer.max_record_bytes());
        let mut lines = Lines::new(input, max_size);
        let (mut number, mut types) = (0, TypeNames::default());
        while lines.fill().await.with_context(|| format!("line {}", number + 1))? {
            let mut size = 0;
            while let Some(line) = lines.next_buffered() {
                number += 1;
                size += line.len() + 1;
                let place = || format!("line {number}");
                if let Some(mut record) =
                    self.parser.record(line, &mut types).with_context(place)?
                {
                    if let Some(encoder) = &self.encoder {
                        record = encoder.encode(record, &types).await.with_context(place)?;
                    }
                    drop(self.producer.enqueue(record.token(number)).await.with_context(place)?);
                    self.sent.set(self.sent.get() + 1);
                }
            }
            self.progress.add(0, size);
        }
        Ok(self.producer.flush().await?)
    }
}
