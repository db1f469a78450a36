//! What the application holds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::ShareBatch;
use super::core::{Buffered, Core, Pauses};
use super::shared::Shared;
use crate::config::bounded;
use crate::consumer::{Content, MemberHealth};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::topic::TopicPartition;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// A member of a [share group](super).
///
/// Clones are handles to one consumer, and every method may be called from any task or executor.
/// Dropping the last handle starts a [`close`](Self::close) in the background, which a program that
/// then exits does not wait for.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::consumer::ResetPolicy;
///
/// let jobs = kafka.share_consumer().group("renderers").topics(["jobs"]);
/// let consumer = jobs.reset(ResetPolicy::Earliest).build()?;
/// loop {
///     let batch = match consumer.recv().await {
///         Ok(batch) => batch,
///         Err(error) if error.is_fatal() => return Err(error),
///         Err(error) => {
///             eprintln!("{error}");
///             continue;
///         }
///     };
///     for job in batch {
///         println!("delivery {} of {:?}", job.delivery_count(), job.value());
///         job.accept();
///     }
/// }
/// # }
/// ```
#[doc(alias = "KafkaShareConsumer")]
#[derive(Clone)]
pub struct ShareConsumer(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.with_core(|core| core.close(Error::consumer_closed(), CLOSE_TIMEOUT));
    }
}

/// One call of `recv`. The core fetches for it while it is waiting.
struct Reader<'a> {
    shared: &'a Shared,
    is_waiting: bool,
}

impl Reader<'_> {
    fn next_buffered(&mut self) -> Result<Option<(Buffered, usize)>> {
        self.shared.with_core(|core| {
            let next = core.next_buffered();
            let must_wait = matches!(next, Ok(None));
            if std::mem::replace(&mut self.is_waiting, must_wait) != must_wait {
                core.note_reader(must_wait);
            }
            next
        })
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        if self.is_waiting {
            self.shared.with_core(|core| core.note_reader(false));
        }
    }
}

impl ShareConsumer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(Arc::new(Handle(shared)))
    }

    /// Waits for the next records. Records are acquired only while a call waits, so make it when you
    /// are ready to work on them.
    ///
    /// An error that is not [fatal](crate::Error::is_fatal) leaves the consumer usable. Retriable
    /// failures are retried, and reported only once they have lasted for the client's
    /// [`api_timeout`](crate::ClientBuilder::api_timeout).
    ///
    /// Cancel-safe: records that arrive afterwards are kept locked for the next call, for up to
    /// `max.poll.interval.ms`.
    #[doc(alias = "poll")]
    pub async fn recv(&self) -> Result<ShareBatch> {
        let mut reader = Reader { shared: self.shared(), is_waiting: false };
        loop {
            let changed = self.shared().wake_readers.notified();
            match reader.next_buffered()?.map(|(buffered, most)| self.cut(buffered, most)) {
                Some(Some(batch)) => return Ok(batch),
                Some(None) => {}
                None => changed.await,
            }
        }
    }

    /// Checks and decompresses outside the lock.
    fn cut(&self, mut buffered: Buffered, most: usize) -> Option<ShareBatch> {
        let shared = self.shared();
        let mut decompressor = lock(&shared.decompressors).pop().unwrap_or_default();
        let piece = buffered.data.take(most, &mut decompressor, &shared.settings);
        lock(&shared.decompressors).push(decompressor);
        let (piece, acquisition) = (piece?, buffered.acquisition.clone());
        let is_delivered = shared.with_core(|core| core.deliver(buffered, &piece));
        let Content::Records { records, delivery_count, .. } = piece.content else { return None };
        is_delivered.then(|| {
            shared.cluster.meters().records_delivered(records.len(), records.size());
            ShareBatch::new(shared.clone(), acquisition, piece.offsets, records, delivery_count)
        })
    }

    /// Sends the acknowledgements made so far, and waits for their outcomes. It fails if any
    /// acceptance or rejection since the last commit has, whose records may then come again.
    ///
    /// Acknowledgements are sent within milliseconds without it. Cancel-safe.
    #[doc(alias = "commitSync")]
    pub async fn commit(&self) -> Result<()> {
        let unconfirmed = self.shared().with_core(|core| {
            core.hurry();
            core.unconfirmed()
        });
        for outcome in unconfirmed {
            let _kept_by_the_core = outcome.wait().await;
        }
        self.shared().with_core(Core::take_failed_ack)
    }

    /// The partitions that the group has assigned to this member, in order. Others may have them too.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared().with_core(|core| core.assignment())
    }

    /// [`close_within`](Self::close_within) 30 seconds. Cancel-safe.
    pub async fn close(&self) -> Result<()> {
        self.close_within(CLOSE_TIMEOUT).await
    }

    /// Sends the acknowledgements made so far, releases every other record, and leaves the group.
    /// Other calls then fail at once.
    ///
    /// It fails if an acceptance or rejection that still awaits its outcome does. To hear of those
    /// that have failed already, [`commit`](Self::commit) first.
    ///
    /// Cancel-safe: once polled, closing goes on in the background.
    pub async fn close_within(&self, timeout: Duration) -> Result<()> {
        self.shared().with_core(|core| core.close(Error::consumer_closed(), bounded(timeout)));
        let shared = self.shared().clone();
        // An earlier call may have set a later deadline for leaving.
        let bounded = async move {
            let timed_out = |_| Err(Error::new(ErrorKind::Timeout, "could not close in time"));
            tokio::time::timeout(bounded(timeout), shared.closed.wait())
                .await
                .unwrap_or_else(timed_out)
        };
        self.shared().cluster.run(bounded).await
    }

    /// Keeps this many records at work from now on, and delivers them one at a time.
    pub(crate) fn set_lanes(&self, lanes: usize, delivery_limit: u32) {
        self.shared().with_core(|core| core.set_lanes(lanes, delivery_limit));
    }

    /// `pauses` is called under the consumer's lock.
    pub(crate) fn set_pauses(&self, pauses: Pauses) {
        self.shared().with_core(|core| core.set_pauses(pauses));
    }

    /// Stops acquiring for good, and releases what has not been delivered. It leaves the group, so
    /// that others take over its partitions at once: a leader does not ask whose member holds a lock.
    ///
    /// [`recv`](Self::recv) still gives the records that are on their last delivery, and then fails.
    pub(crate) fn drain(&self) {
        self.shared().member.unsubscribe();
        self.shared().with_core(Core::drain);
    }

    pub(crate) fn member_health(&self) -> MemberHealth {
        let health = self.shared().member.health();
        match lock(&self.shared().start_failure).clone() {
            Some((since, error)) => {
                MemberHealth { in_doubt_since: Some(since), last_failure: Some(error), ..health }
            }
            None => health,
        }
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer").field("group", &self.shared().group).finish_non_exhaustive()
    }
}
