//! The kinds of handler consumer, and the ways to run each.

use futures_util::TryFutureExt;

use super::blocking::Blocking;
use super::engine::Mode;
use super::handler::Function;
use super::{
    Batch, Builder, Failure, Handler, HandlerResult, Input, OnFailure, Record, Summary, run,
};
use crate::Client;
use crate::error::Result;
use crate::producer::Producer;

/// The kind of [`Client::batch_consumer`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Batched {}

/// The kind of [`Client::throttled_consumer`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Throttled {}

/// The kind of [`Client::key_ordered_consumer`].
#[derive(Debug)]
#[non_exhaustive]
pub enum KeyOrdered {}

/// The kind of [`Client::exactly_once_consumer`].
#[derive(Debug)]
#[non_exhaustive]
pub enum ExactlyOnce {}

/// The kind of [`Client::queue_consumer`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Queued {}

/// The kinds whose handler takes just a batch: all but [`ExactlyOnce`].
pub trait Plain: sealed::Sealed {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Batched {}
    impl Sealed for super::Throttled {}
    impl Sealed for super::KeyOrdered {}
    impl Sealed for super::Queued {}
}

impl Plain for Batched {}
impl Plain for Throttled {}
impl Plain for KeyOrdered {}
impl Plain for Queued {}

impl Client {
    /// For fast handlers and high throughput. Each member handles one batch at a time, from any of
    /// its partitions. A call that takes longer than `max.poll.interval.ms` ends the run with an
    /// error.
    pub fn batch_consumer(&self, group: impl AsRef<str>) -> Builder<Batched> {
        Builder::new(self, group.as_ref(), Mode::Batched)
    }

    /// For slow or blocking handlers. Partitions are handled side by side, each in order, and a
    /// call may take as long as it likes. Each partition is read as fast as it is handled.
    pub fn throttled_consumer(&self, group: impl AsRef<str>) -> Builder<Throttled> {
        Builder::new(self, group.as_ref(), Mode::Throttled)
    }

    /// For more calls at once than there are partitions. A partition's records with one key are
    /// handled in order, and all others side by side, those without a key too. A call may take as
    /// long as it likes, and the commit never passes an unfinished record.
    pub fn key_ordered_consumer(&self, group: impl AsRef<str>) -> Builder<KeyOrdered> {
        Builder::<KeyOrdered>::new(self, group.as_ref(), Mode::KeyOrdered)
            .batch_records(1)
            .concurrency(64)
    }

    /// For slow jobs, with more workers than partitions. It is a member of a
    /// [share group](crate::share), which needs Kafka 4.2, and keeps no order. Each call has one
    /// record, whose lock is renewed for as long as the call takes. A call whose lock is lost is
    /// cancelled.
    ///
    /// `Ok` accepts the record. By default a failure releases it after a
    /// [backoff](OnFailure::backoff), and a [permanent](Failure::permanent) one rejects it.
    /// **The broker drops a record after its fifth delivery**: to keep those, use a policy such as
    /// `OnFailure::retry(4).then_dead_letter("jobs.dead")`.
    ///
    /// ```no_run
    /// # use milena::consumer::ResetPolicy;
    /// # async fn render(_: Option<&[u8]>) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(kafka: milena::Client) -> milena::Result<()> {
    /// kafka
    ///     .queue_consumer("renderers")
    ///     .topics(["jobs"])
    ///     .reset(ResetPolicy::Earliest)
    ///     .concurrency(8)
    ///     .run_each(|job| async move { Ok(render(job.value()).await?) })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn queue_consumer(&self, group: impl AsRef<str>) -> Builder<Queued> {
        let builder = Builder::<Queued>::new(self, group.as_ref(), Mode::Queued);
        builder.batch_records(1).concurrency(16).on_failure(OnFailure::retry(u32::MAX).then_skip())
    }

    /// For reading from Kafka and writing to it: what the handler sends, and the offsets of its
    /// batch, are committed together or not at all. It needs Kafka 2.5.
    ///
    /// Each instance needs a `transactional_id` of its own. Keeping it over a restart ends at once
    /// the transaction that a crash left open.
    pub fn exactly_once_consumer(
        &self,
        group: impl AsRef<str>,
        transactional_id: impl Into<String>,
    ) -> Builder<ExactlyOnce> {
        Builder::new(self, group.as_ref(), Mode::Transactional)
            .producer(|producer| producer.transactional_id(transactional_id))
    }
}

impl<M: Plain> Builder<M> {
    /// Calls `handler` for each batch until a shutdown or an error. Calls that run at once
    /// each have their own clone.
    ///
    /// Dropping the future cancels the running calls, and commits and leaves in the background.
    pub async fn run<F, Fut>(self, handler: F) -> Result<Summary>
    where
        F: FnMut(Batch) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send,
    {
        self.run_handler(handler).await
    }

    /// Like [`run`](Self::run), for a type that implements [`Handler`].
    pub async fn run_handler(self, handler: impl Handler) -> Result<Summary> {
        run::start::<Batch>(self.settings, |_| Ok(Box::new(handler))).await
    }

    /// Calls `handler` for one record at a time, in the order that the kind of consumer keeps. An
    /// error fails only that record, and the limits, retries and timeout apply to each.
    ///
    /// Each call takes a clone of the closure, so it may be an `async move` one. Put what it
    /// captures in an `Arc`: that makes the clone cheap, and changes to a clone do not last.
    pub async fn run_each<F, Fut>(self, handler: F) -> Result<Summary>
    where
        F: FnOnce(Record) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        self.run_fn(handler).await
    }

    /// Runs any async function or closure that takes a [`Batch`] or a [`Record`], whatever its error
    /// type, such as `anyhow::Error`. Each call takes a clone, as in [`run_each`](Self::run_each).
    ///
    /// ```no_run
    /// # use std::sync::Arc;
    /// # use std::sync::atomic::{AtomicUsize, Ordering};
    /// # use milena::worker::Batch;
    /// # async fn example(kafka: milena::Client) -> milena::Result<()> {
    /// let total = Arc::new(AtomicUsize::new(0));
    /// let count = async move |batch: Batch| -> std::io::Result<()> {
    ///     total.fetch_add(batch.len(), Ordering::Relaxed);
    ///     Ok(())
    /// };
    /// kafka.batch_consumer("counter").topics(["orders"]).run_fn(count).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run_fn<I, F, Fut, E>(self, handler: F) -> Result<Summary>
    where
        I: Input,
        F: FnOnce(I) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Failure> + 'static,
    {
        let handler = move |input| handler.clone()(input).err_into();
        run::start::<I>(self.settings, |_| Ok(Box::new(Function::new(handler)))).await
    }

    /// Like [`run`](Self::run), for a handler that blocks. Calls run on threads outside the
    /// runtime, as many as there are calls at once.
    ///
    /// A thread cannot be interrupted. A call that is [cancelled](super::Context::is_cancelled)
    /// keeps its thread until it returns, and meanwhile may overlap the partition's next owner.
    pub async fn run_blocking<F>(self, handler: F) -> Result<Summary>
    where
        F: FnMut(Batch) -> HandlerResult + Clone + Send + Sync + 'static,
    {
        run::start::<Batch>(self.settings, |_| Ok(Box::new(Blocking::new(handler)?))).await
    }
}

impl Builder<ExactlyOnce> {
    /// Calls `handler` for each batch, with the producer whose records join that batch's
    /// transaction. After an abort it is called again with the records that are still this
    /// member's, so whatever else it does may happen twice. It must not send after it has returned.
    ///
    /// ```no_run
    /// # async fn example(kafka: milena::Client) -> milena::Result<()> {
    /// kafka
    ///     .exactly_once_consumer("copier", "copier-1")
    ///     .topics(["in"])
    ///     .run(|batch, output| async move {
    ///         for record in &batch {
    ///             output.enqueue(record.copy_to("out")).await?;
    ///         }
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// Dropping the future aborts the open transaction, and leaves in the background.
    pub async fn run<F, Fut>(self, mut handler: F) -> Result<Summary>
    where
        F: FnMut(Batch, Producer) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send,
    {
        run::start::<Batch>(self.settings, |producer| {
            let producer = producer.expect("a transactional run has a producer").clone();
            Ok(Box::new(move |batch| handler(batch, producer.clone())))
        })
        .await
    }

    /// Like [`run`](Self::run), for any async function or closure, whatever its error type. Each
    /// call takes a clone of it.
    pub async fn run_fn<F, Fut, E>(self, handler: F) -> Result<Summary>
    where
        F: FnOnce(Batch, Producer) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send,
        E: Into<Failure>,
    {
        self.run(move |batch, output| handler.clone()(batch, output).err_into()).await
    }
}
