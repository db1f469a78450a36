//! A producer as a `Sink`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::future::BoxFuture;
use futures_sink::Sink;

use super::{Producer, Record};
use crate::error::{Error, ErrorKind, Result};

/// A [`Sink`] of records, from [`Producer::sink`].
///
/// It is ready while the buffer has room. Flushing or closing it is [`Producer::flush`], which
/// reports failed records, and leaves the producer open for its other users. A sink is a handle of
/// its own, as a clone is.
///
/// ```no_run
/// # async fn example(producer: milena::producer::Producer) -> milena::Result<()> {
/// use futures_util::{StreamExt, stream};
/// use milena::producer::Record;
///
/// let lines = stream::iter(["started", "stopped"]);
/// lines.map(|line| Ok(Record::to("logs").value(line))).forward(producer.sink()).await?;
/// # Ok(()) }
/// ```
pub struct RecordSink {
    producer: Producer,
    /// The record that found the buffer full.
    waiting: Option<BoxFuture<'static, Result<()>>>,
    flushing: Option<BoxFuture<'static, Result<()>>>,
}

impl RecordSink {
    pub(super) fn new(producer: Producer) -> Self {
        Self { producer, waiting: None, flushing: None }
    }
}

impl Sink<Record<'_>> for RecordSink {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        poll_and_clear(&mut self.waiting, cx)
    }

    fn start_send(mut self: Pin<&mut Self>, record: Record<'_>) -> Result<()> {
        if self.waiting.is_some() {
            return Err(Error::new(ErrorKind::InvalidInput, "the sink is not ready for a record"));
        }
        // A flush that was left unfinished would not cover this record.
        self.flushing = None;
        match self.producer.try_enqueue_all([record]) {
            Ok(()) => Ok(()),
            Err(rejected) if rejected.error().kind() == ErrorKind::BufferFull => {
                let (producer, record) =
                    (self.producer.same_handle(), rejected.into_record().into_owned());
                self.waiting =
                    Some(Box::pin(async move { producer.enqueue(record).await.map(drop) }));
                Ok(())
            }
            Err(rejected) => Err(rejected.into()),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(poll_and_clear(&mut self.waiting, cx))?;
        if self.flushing.is_none() {
            self.flushing = Some(Box::pin(self.producer.flush()));
        }
        poll_and_clear(&mut self.flushing, cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(cx)
    }
}

impl fmt::Debug for RecordSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RecordSink").field(&self.producer).finish()
    }
}

fn poll_and_clear(
    work: &mut Option<BoxFuture<'static, Result<()>>>,
    cx: &mut Context<'_>,
) -> Poll<Result<()>> {
    let Some(future) = work else { return Poll::Ready(Ok(())) };
    let outcome = ready!(future.as_mut().poll(cx));
    *work = None;
    Poll::Ready(outcome)
}
