//! Clones of one producer that drop their deliveries, and learn of failures only by flushing.

use futures_util::future::join_all;
use milena::producer::{Discarded, Producer, Purge};
use milena::{Client, Result};
use tokio::time::{sleep, timeout};

use super::App;
use crate::history::{Event, Id, Origin};
use crate::payload::{INPUT, Payload};

/// Bytes that make a record too large for a topic with a low limit, and still fit the buffer.
const EXCESS: usize = 700;

/// One clone, and what it has enqueued since its last flush.
struct Handle {
    id: Id,
    producer: Producer,
    unflushed: Vec<Id>,
}

impl App {
    pub(super) async fn share(&mut self, client: &Client) -> Result<()> {
        let producer = self.vary_producer(client.producer()).build()?;
        let tasks = (0..self.rng.u8(2..=3)).map(|_| {
            let (id, producer) = (self.history.id(), producer.clone());
            let app = App { rng: self.rng.fork(), ..self.clone() };
            app.keep_flushing(Handle { id, producer, unflushed: Vec::new() })
        });
        for mut handle in join_all(tasks).await {
            let outcome = self.call("the producer's close", handle.producer.close()).await;
            self.vouch(&mut handle, &outcome);
        }
        Ok(())
    }

    async fn keep_flushing(mut self, mut handle: Handle) -> Handle {
        while !self.stop.is_raised() {
            for _ in 0..self.rng.u8(..4) {
                let is_large = self.one_in(8);
                self.enqueue_and_forget(&mut handle, is_large).await;
            }
            if self.one_in(30) {
                // The purge tells this handle what it has lost. The others hear from their flushes.
                let discarded =
                    handle.producer.purge(self.pick(&[Purge::Queued, Purge::All])).await;
                if discarded != Discarded::default() {
                    handle.unflushed.clear();
                }
            }
            // Meanwhile another clone may flush, and come upon this one's failure.
            self.rest().await;
            if !self.one_in(3) {
                self.flush(&mut handle).await;
            }
        }
        // A failure must not haunt a handle once it has been reported.
        while self.healed.is_raised() {
            if self.enqueue_and_forget(&mut handle, false).await && self.flush(&mut handle).await {
                break;
            }
            sleep(self.timing.pause).await;
        }
        handle
    }

    async fn enqueue_and_forget(&mut self, handle: &mut Handle, is_large: bool) -> bool {
        let mut payload = Payload::new(self.history.id());
        if is_large {
            payload.value.extend((0..EXCESS).map(|_| self.rng.u8(..)));
        }
        let (content, origin) = (payload.content(), Origin::Idempotent);
        let enqueue = handle.producer.enqueue(payload.into_record(INPUT));
        let is_enqueued = matches!(self.call_or_drop("enqueue", enqueue).await, Some(Ok(_)));
        if is_enqueued {
            self.history.record(Event::Sent { content, writer: handle.id, origin });
            handle.unflushed.push(content.id);
        }
        is_enqueued
    }

    /// Flushes, or gives up half way, and says whether it has succeeded.
    async fn flush(&mut self, handle: &mut Handle) -> bool {
        let limit = self.timing.delivery + self.timing.slack;
        let patience = if self.one_in(6) { self.up_to(self.timing.work) } else { limit * 2 };
        let flush = timeout(patience, handle.producer.flush());
        let outcome = self.history.timed("flush", limit, flush).await;
        outcome.is_ok_and(|outcome| self.vouch(handle, &outcome))
    }

    fn vouch(&self, handle: &mut Handle, outcome: &Result<()>) -> bool {
        let records = std::mem::take(&mut handle.unflushed);
        self.history.record(match outcome {
            Ok(()) => Event::Flushed { records },
            Err(error) => Event::Note(format!("the flush of {records:?} fails: {error}")),
        });
        outcome.is_ok()
    }
}
