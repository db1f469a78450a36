//! The producer as the application sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::accumulator::{Accumulator, AppendError, IncomingRecord, MemorySource, deadline_passed};
use super::commands::Command;
use super::delivery::Appended;
use super::owner::Owner;
use super::record::SendOptions;
use super::{Buffered, Delivery, Discarded, Purge, Receipt, Record, RecordSink, Rejected};
use crate::cluster::Cluster;
use crate::config::{ProducerSettings, bounded};
use crate::error::{Error, ErrorKind, Result};
use crate::record::{Header, NewRecord};
use crate::sync::lock;
use crate::topic::{self, TopicPartition};

/// Of many records that are enqueued together, this many share one reading of the clock.
const RECORDS_PER_STEP: usize = 16;
/// Larger records make shorter steps, so that the driver still gets its turns on a shared thread.
const BYTES_PER_STEP: usize = 2 << 10;

/// Sends records, in batches by partition. Clones share one buffer and one set of connections, and
/// work on any thread and any executor.
///
/// Each partition's records are written in the order in which they were enqueued. Dropping the last
/// clone closes the producer in the background, for as long as its runtime lives; call
/// [`close`](Self::close) to learn the outcome.
///
/// Each clone is a handle of its own, whose [`flush`](Self::flush) reports on the records that were
/// enqueued through it. Give each task that flushes its own clone.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::producer::Record;
///
/// let producer = kafka.producer().build()?;
///
/// // `send` waits for the broker's acknowledgement.
/// let receipt = producer.send(Record::to("orders").key("u1").value("paid")).await?;
///
/// // `enqueue` waits only for room in the buffer, so records are batched.
/// for n in 0..1000 {
///     producer.enqueue(Record::to("clicks").value(format!("click {n}"))).await?;
/// }
/// producer.close().await?; // Reports any of them that failed.
/// # Ok(()) }
/// ```
#[doc(alias("KafkaProducer", "FutureProducer", "BaseProducer", "ThreadedProducer"))]
pub struct Producer {
    inner: Arc<Inner>,
    owner: Owner,
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), owner: Owner::default() }
    }
}

struct Inner {
    cluster: Cluster,
    settings: ProducerSettings,
    accumulator: Arc<Accumulator>,
    hooks: Vec<SendHook>,
}

/// How one step through many records ended.
enum Step<'a> {
    Done,
    More,
    Failed(Box<(AppendError, Record<'a>)>),
}

pub(super) type SendHook = Box<dyn for<'a> Fn(Record<'a>) -> Record<'a> + Send + Sync>;

impl Producer {
    /// Enqueues the record and waits until it is written.
    ///
    /// Cancelling it before the record is enqueued sends nothing. After that, which is usually the
    /// first poll, cancelling abandons only the wait.
    pub async fn send(&self, record: Record<'_>) -> Result<Receipt> {
        self.enqueue(record).await?.await
    }

    /// Puts the record in its partition's batch, and waits only if the buffer is full. The
    /// [`Delivery`] can be awaited, kept or dropped.
    ///
    /// It is cancel-safe: a record is enqueued only by the poll that returns its delivery.
    #[doc(alias = "produce")]
    #[expect(clippy::manual_async_fn, reason = "an async fn would copy the record once more")]
    #[inline]
    pub fn enqueue(&self, mut record: Record<'_>) -> impl Future<Output = Result<Delivery>> + Send {
        async move {
            // Yield now and then, or a loop of enqueues would starve the driver on a shared thread.
            tokio::task::coop::consume_budget().await;
            self.pass_through_hooks(&mut record);
            match self.accept(&record, MemorySource::Budget) {
                Ok(delivery) => Ok(delivery),
                Err(AppendError::BufferFull) => Box::pin(self.enqueue_when_room(&record)).await,
                Err(failure) => Err(self.enqueue_error(failure)),
            }
        }
    }

    /// Like [`enqueue`](Self::enqueue), but never waits and needs no runtime. With no room in the
    /// buffer it hands the record back with [`ErrorKind::BufferFull`].
    #[doc(alias = "send_result")]
    #[inline]
    pub fn try_enqueue<'a>(&self, mut record: Record<'a>) -> Result<Delivery, Rejected<'a>> {
        self.pass_through_hooks(&mut record);
        self.accept(&record, MemorySource::Budget)
            .map_err(|failure| Rejected::new(self.enqueue_error(failure), record))
    }

    /// Enqueues the records in order, and waits whenever the buffer is full. This is the cheapest
    /// way to send records that are at hand.
    ///
    /// There are no deliveries, so failures go to the failure handler, or else to
    /// [`flush`](Self::flush) or `close`. Records without a timestamp share one reading of the clock
    /// among up to 16, so an iterator that blocks should give each its own.
    ///
    /// It stops at the first record that [`enqueue`](Self::enqueue) would refuse, and hands that
    /// back. Those before it are enqueued, and those after it are still in the iterator, which you
    /// keep if you pass `&mut records`. Cancelling it drops at most one record, which was waiting for
    /// room.
    ///
    /// ```no_run
    /// # use milena::producer::{Producer, Record};
    /// # async fn example(producer: Producer, lines: Vec<String>) -> milena::Result<()> {
    /// producer.enqueue_all(lines.iter().map(|line| Record::to("logs").value(line))).await?;
    /// producer.flush().await?;
    /// # Ok(()) }
    /// ```
    pub async fn enqueue_all<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<(), Rejected<'static>> {
        let mut records = records.into_iter();
        loop {
            tokio::task::coop::consume_budget().await;
            let (error, record) = match self.accept_step(&mut records) {
                Step::Done => return Ok(()),
                Step::More => continue,
                Step::Failed(failed) => match *failed {
                    (AppendError::BufferFull, record) => {
                        match Box::pin(self.enqueue_when_room(&record)).await {
                            Ok(_) => continue,
                            Err(error) => (error, record),
                        }
                    }
                    (failure, record) => (self.enqueue_error(failure), record),
                },
            };
            return Err(Rejected::new(error, record.into_owned()));
        }
    }

    /// Like [`enqueue_all`](Self::enqueue_all), but never waits and needs no runtime. It hands back
    /// the first record for which the buffer has no room, with [`ErrorKind::BufferFull`].
    #[inline]
    pub fn try_enqueue_all<'a>(
        &self,
        records: impl IntoIterator<Item = Record<'a>>,
    ) -> Result<(), Rejected<'a>> {
        let mut records = records.into_iter();
        loop {
            match self.accept_step(&mut records) {
                Step::Done => return Ok(()),
                Step::More => {}
                Step::Failed(failed) => {
                    return Err(Rejected::new(self.enqueue_error(failed.0), failed.1));
                }
            }
        }
    }

    /// A `Sink` of records that sends through this producer.
    pub fn sink(&self) -> RecordSink {
        RecordSink::new(self.clone())
    }

    /// Sends what was enqueued before this call without lingering, and waits for its outcome, which
    /// the delivery timeout bounds.
    ///
    /// It fails if a record of this handle has failed unseen since this handle's last flush: its
    /// delivery was not awaited, and there is no failure handler. That holds whatever other clones
    /// do. It also fails for another clone's record that no flush has reported yet.
    ///
    /// Tasks that share one handle by reference share its reports: a failure goes to the flushes
    /// that are waiting at the time, or else to the next, and not to later ones. It is cancel-safe.
    pub fn flush(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (accumulator, owner) = (self.inner.accumulator.clone(), self.owner.clone());
        let earlier_reports = owner.reports();
        let generation = accumulator.begin_flush();
        async move {
            accumulator.flush_tracker.wait_for_batches_before(generation).await;
            accumulator.unreported.take(&owner, earlier_reports)
        }
    }

    /// [`close_within`](Self::close_within) `default.api.timeout.ms`, which is 60 s by default.
    pub async fn close(&self) -> Result<()> {
        self.close_within(self.inner.cluster.settings().api_timeout).await
    }

    /// Refuses new records from every clone, delivers those enqueued, and fails what is left after
    /// `time`. An open transaction is aborted. Unseen failures are reported as by `flush`.
    ///
    /// Cancelling it abandons only the wait.
    pub async fn close_within(&self, time: Duration) -> Result<()> {
        let earlier_reports = self.owner.reports();
        let (ended, end) = oneshot::channel();
        self.inner.close(time, Some(ended));
        let _ = end.await;
        self.inner.accumulator.unreported.take(&self.owner, earlier_reports)
    }

    /// Closes the producer at once, discards every record that has no outcome yet, and counts them.
    ///
    /// An open transaction stays open on the broker until `transaction.timeout.ms` has passed, or
    /// another producer starts with its id. To end it, first call
    /// [`Transaction::abort`](super::Transaction::abort).
    ///
    /// Cancelling it abandons only the wait.
    pub async fn close_now(&self) -> Discarded {
        self.inner.accumulator.flush_tracker.close(closed());
        let discarded = self.purge(Purge::All);
        let (ended, end) = oneshot::channel();
        self.inner.close(Duration::ZERO, Some(ended));
        let _ = end.await;
        discarded.await
    }

    /// Another name for [`close_now`](Self::close_now). It does not abort a transaction.
    pub async fn abort(&self) -> Discarded {
        self.close_now().await
    }

    /// Discards buffered records and leaves the producer open. Records that are enqueued before the
    /// future is ready may be among them. Those of other clones also fail those clones' next flush.
    ///
    /// It takes effect whether or not the future is awaited.
    pub fn purge(&self, scope: Purge) -> impl Future<Output = Discarded> + Send + use<> {
        let (reply, discarded) = oneshot::channel();
        self.submit(Command::Purge { scope, by: self.owner.id().clone(), reply });
        async move { discarded.await.unwrap_or_default() }
    }

    /// The number of partitions of `topic`. This also loads its metadata ahead of the first record.
    ///
    /// It is cancel-safe.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        topic::check_name(topic)?;
        let (reply, count) = oneshot::channel();
        self.submit(Command::LoadTopic { topic: topic.into(), reply: Some(reply) });
        self.answer(count).await?.ok_or_else(|| {
            let error = Error::new(ErrorKind::Timeout, "no metadata in time").in_topic(topic);
            let metadata = self.inner.cluster.metadata();
            match metadata.last_error().or(metadata.topic_error(topic)) {
                Some(cause) => error.caused_by(cause.clone()),
                None => error,
            }
        })
    }

    /// What awaits its outcome, over all partitions and topics without metadata.
    pub fn buffered(&self) -> Buffered {
        self.inner.accumulator.buffered()
    }

    /// What awaits its outcome, for each partition of the topics in use.
    pub fn buffered_by_partition(&self) -> BTreeMap<TopicPartition, Buffered> {
        self.inner.accumulator.buffered_by_partition()
    }

    /// Whether the producer has a `transactional.id`, and so sends only within transactions.
    pub fn is_transactional(&self) -> bool {
        self.inner.settings.transactional_id.is_some()
    }

    /// The producer id and epoch that the brokers last gave it, as their logs and tools show them.
    /// Without idempotence there is none.
    pub fn id_and_epoch(&self) -> Option<(i64, i16)> {
        lock(&self.inner.accumulator.id_and_epoch)
            .map(|id_and_epoch| (id_and_epoch.id, id_and_epoch.epoch))
    }

    /// An upper bound on a record's size. The exact limit is lower by the framing and the topic's
    /// name.
    pub fn max_record_bytes(&self) -> usize {
        self.inner.settings.max_request_bytes.min(self.inner.settings.buffer_bytes)
    }

    pub(super) fn new(
        cluster: Cluster,
        settings: ProducerSettings,
        accumulator: Arc<Accumulator>,
        hooks: Vec<SendHook>,
    ) -> Self {
        Self {
            inner: Arc::new(Inner { cluster, settings, accumulator, hooks }),
            owner: Owner::default(),
        }
    }

    /// Unlike a clone, this shares the handle's failures.
    pub(crate) fn same_handle(&self) -> Self {
        Self { inner: self.inner.clone(), owner: self.owner.clone() }
    }

    pub(super) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(super) fn submit(&self, command: Command) {
        self.inner.accumulator.commands.submit(command);
    }

    pub(super) fn accumulator(&self) -> &Accumulator {
        &self.inner.accumulator
    }

    /// Waits for the task's reply to a command. `None` is a timeout.
    pub(super) async fn answer<T>(&self, reply: oneshot::Receiver<Result<T>>) -> Result<Option<T>> {
        match self.within(self.inner.cluster.settings().api_timeout, reply).await? {
            Some(answer) => answer.map_err(|_| self.why_closed())?.map(Some),
            None => Ok(None),
        }
    }

    /// A timeout for callers on any executor. Only the timer goes to the client's runtime, so that
    /// cancelling takes effect at once.
    pub(crate) async fn within<T>(
        &self,
        time: Duration,
        wait: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        let timer = async move {
            sleep(time).await;
            Ok(())
        };
        // Inside a block it starts when it is polled, so a wait that is already over spawns no task.
        let timer = async { self.inner.cluster.run(timer).await };
        tokio::select! {
            biased;
            outcome = wait => Ok(Some(outcome)),
            timeout = timer => timeout.map(|()| None),
        }
    }

    #[inline]
    fn pass_through_hooks(&self, record: &mut Record<'_>) {
        if !self.inner.hooks.is_empty() {
            self.inner.run_hooks(record);
        }
    }

    pub(crate) fn max_block(&self) -> Duration {
        self.inner.settings.max_block
    }

    /// The time that is left until a record's deadline, by the client's clock.
    fn time_until(&self, deadline: Instant) -> Duration {
        let _clock = self.inner.cluster.runtime().enter();
        deadline - Instant::now()
    }

    #[inline]
    fn accept_step<'a>(&self, records: &mut impl Iterator<Item = Record<'a>>) -> Step<'a> {
        let (mut now, mut bytes) = (None, 0);
        for _ in 0..RECORDS_PER_STEP {
            let Some(mut record) = records.next() else { return Step::Done };
            self.pass_through_hooks(&mut record);
            if let Err(failure) = self.accept_unawaited(&record, &mut now) {
                return Step::Failed(Box::new((failure, record)));
            }
            bytes += record.get_value().map_or(0, <[u8]>::len);
            if bytes >= BYTES_PER_STEP {
                break;
            }
        }
        Step::More
    }

    // This and the next are not generic, so that the work is compiled here and not in each caller.
    fn accept(
        &self,
        record: &Record<'_>,
        memory: MemorySource<'_>,
    ) -> Result<Delivery, AppendError> {
        let timestamp = self.timestamp_of(record, now_in_millis)?;
        Ok(Delivery::new(self.append(record, timestamp, memory)?, timestamp))
    }

    /// The clock is read only if `now` has no reading yet.
    fn accept_unawaited(
        &self,
        record: &Record<'_>,
        now: &mut Option<i64>,
    ) -> Result<(), AppendError> {
        let timestamp = self.timestamp_of(record, || *now.get_or_insert_with(now_in_millis))?;
        self.append(record, timestamp, MemorySource::Budget)
    }

    #[inline(always)]
    fn timestamp_of(&self, record: &Record<'_>, now: impl FnOnce() -> i64) -> Result<i64> {
        match record.get_timestamp() {
            Some(timestamp) if timestamp < -1 && !self.inner.settings.librdkafka_rules => {
                Err(before_the_epoch(timestamp))
            }
            timestamp => Ok(timestamp.unwrap_or_else(now)),
        }
    }

    #[inline(always)]
    fn append<T: Appended>(
        &self,
        record: &Record<'_>,
        timestamp: i64,
        memory: MemorySource<'_>,
    ) -> Result<T, AppendError> {
        if record.options().is_some() {
            return self.append_with_extras(record, timestamp, memory);
        }
        let incoming = self.incoming(record, timestamp, std::iter::empty(), None);
        self.inner.accumulator.append(record.get_topic(), &incoming, memory)
    }

    /// For a record that has headers or options. The others are spared the code for those.
    #[inline(never)]
    fn append_with_extras<T: Appended>(
        &self,
        record: &Record<'_>,
        timestamp: i64,
        memory: MemorySource<'_>,
    ) -> Result<T, AppendError> {
        let options = record.options().filter(|it| it.deadline.is_some() || it.is_forwarded);
        if options.and_then(|it| it.deadline).is_some_and(|at| self.time_until(at).is_zero()) {
            return Err(deadline_passed().in_topic(record.get_topic()).into());
        }
        let incoming = self.incoming(record, timestamp, record.get_headers(), options);
        self.inner.accumulator.append(record.get_topic(), &incoming, memory)
    }

    #[inline(always)]
    fn incoming<'a, H: Iterator<Item = Header<'a>> + Clone>(
        &'a self,
        record: &'a Record<'_>,
        timestamp: i64,
        headers: H,
        options: Option<&'a SendOptions>,
    ) -> IncomingRecord<'a, H> {
        let key = record.get_key();
        IncomingRecord {
            record: NewRecord::new(timestamp, key, record.get_value(), headers),
            key,
            partition: record.get_partition(),
            token: record.get_token(),
            owner: self.owner.id(),
            options,
        }
    }

    async fn enqueue_when_room(&self, record: &Record<'_>) -> Result<Delivery> {
        let Inner { settings, accumulator, .. } = &*self.inner;
        let size = NewRecord::new(0, record.get_key(), record.get_value(), record.get_headers())
            .size_alone();
        let time_left = record.options().and_then(|it| it.deadline).map(|at| self.time_until(at));
        let time = settings.max_block.min(time_left.unwrap_or(Duration::MAX));
        let room = accumulator.wait_for_room(size);
        let mut permit = match self.within(time, room).await? {
            Some(Some(permit)) => permit,
            Some(None) => return Err(self.why_closed()),
            None if Some(time) == time_left => {
                let full = AppendError::BufferFull.into_error();
                return Err(deadline_passed().in_topic(record.get_topic()).caused_by(full));
            }
            None => {
                let error = self.enqueue_error(AppendError::BufferFull);
                return Err(error.context(format_args!("after max.block.ms, {time:?}")));
            }
        };
        let delivery = self.accept(record, MemorySource::Reserved(&mut permit));
        if accumulator.budget.is_exhausted() {
            // Another caller may be waiting for the memory that this record has just taken, so its
            // batch must not linger.
            accumulator.begin_flush();
        }
        delivery.map_err(|failure| self.enqueue_error(failure))
    }

    #[cold]
    fn enqueue_error(&self, failure: AppendError) -> Error {
        let error = failure.into_error();
        match error.kind() {
            ErrorKind::BufferFull => {
                self.inner.accumulator.begin_flush();
                // Closing the producer also closes its budget, which looks like a full buffer.
                // Report the close in that case.
                return self
                    .inner
                    .accumulator
                    .flush_tracker
                    .check_accepting()
                    .err()
                    .unwrap_or(error);
            }
            // The topic may have grown.
            ErrorKind::UnknownPartition => self.inner.cluster.request_refresh(),
            _ => {}
        }
        error
    }

    fn why_closed(&self) -> Error {
        self.inner.accumulator.flush_tracker.check_accepting().err().unwrap_or_else(closed)
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("buffered", &self.buffered()).finish_non_exhaustive()
    }
}

impl Inner {
    fn run_hooks(&self, record: &mut Record<'_>) {
        let before = *record.options_mut();
        if !before.has_passed_hooks {
            let original = std::mem::replace(record, Record::to(""));
            *record = self.hooks.iter().fold(original, |record, hook| hook(record));
            // A hook may have built a new record, which is still to be sent as the old one was.
            let after = record.options_mut();
            after.deadline = after.deadline.or(before.deadline);
            (after.is_forwarded, after.has_passed_hooks) = (before.is_forwarded, true);
        }
    }

    fn close(&self, within: Duration, ended: Option<oneshot::Sender<()>>) {
        self.accumulator.flush_tracker.close(closed());
        self.accumulator.budget.close();
        self.accumulator.begin_flush();
        self.accumulator.commands.submit(Command::Close { within: bounded(within), ended });
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.close(self.cluster.settings().api_timeout, None);
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the producer is closed").fatal()
}

#[cold]
fn before_the_epoch(timestamp: i64) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the timestamp {timestamp} is before 1970"))
}

#[inline]
fn now_in_millis() -> i64 {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (time.as_secs() as i64).saturating_mul(1000).saturating_add(time.subsec_millis().into())
}
