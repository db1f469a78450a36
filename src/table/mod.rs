//! The latest value of each key of a topic, in memory and kept up to date.
//!
//! A [whole](TableBuilder::whole) table has all of the topic, and needs no group:
//!
//! ```no_run
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! let prices = kafka.table("prices").whole()?;
//! prices.caught_up().await?;
//! println!("{:?}", prices.get("apples"));
//! # Ok(()) }
//! ```
//!
//! A [co-partitioned](TableBuilder::co_partitioned) one has only the partitions that go with those
//! of a handler consumer, so each instance of a service holds its share:
//!
//! ```no_run
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! let customers = kafka.table("customers").co_partitioned()?;
//! (kafka.batch_consumer("enricher").topics(["clicks"]).table(&customers))
//!     .run_each(async move |click| {
//!         println!("{:?}", customers.join(&click).await?);
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```

// A table has a consumer of its own, outside any group. The `loader` task reads it into the `rows`,
// and tells in `progress` how far it has come.
mod builder;
mod loader;
mod progress;
mod rows;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

pub use self::builder::TableBuilder;
pub(crate) use self::progress::PartitionClaim;
use self::progress::Progress;
use self::rows::Rows;
use crate::Client;
use crate::consumer::{Consumer, ReadStamp, RecordRef};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::AbortOnDrop;
use crate::topic::TopicPartition;

/// The latest value of each key of a topic. A tombstone removes its key, and records without a key
/// are left out.
///
/// Clones share the rows. Reading stops when the last one is dropped.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// let prices = kafka.table("prices").whole()?;
/// prices.caught_up().await?;
/// if let Some(price) = prices.get("apples") {
///     println!("apples cost {}", String::from_utf8_lossy(&price));
/// }
/// # Ok(()) }
/// ```
#[doc(alias("KTable", "GlobalKTable"))]
#[derive(Clone)]
pub struct Table(Arc<Inner>);

struct Inner {
    topic: Arc<str>,
    rows: Arc<Rows>,
    progress: Arc<Progress>,
    /// `None` in a table that a test has made up.
    source: Option<Source>,
}

struct Source {
    client: Client,
    consumer: Consumer,
    _loader: AbortOnDrop<()>,
}

impl Table {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The key's value, as far as the topic has been read. It does no I/O.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Bytes> {
        self.0.rows.get(key.as_ref())
    }

    /// The value for a consumed record's key. It never misses a row that was written before the
    /// record: if the key is absent, the table first catches up, which takes a round trip and serves
    /// all the records that were read together. Cancel-safe.
    ///
    /// A key that is present is not checked, so its very latest change may not show yet.
    pub async fn join<'a>(&self, record: impl Into<RecordRef<'a>>) -> Result<Option<Bytes>> {
        let record = record.into();
        let Some(key) = record.key() else { return Ok(None) };
        if let Some(value) = self.get(key) {
            return Ok(Some(value));
        }
        let partition = self.is_co_partitioned().then_some(record.partition());
        let check_claim = || match partition.filter(|&number| !self.is_claimed(number)) {
            Some(number) => Err(self.not_loaded(number)),
            None => Ok(()),
        };
        check_claim()?;
        let freshness = self.0.progress.freshness(partition);
        let mut caught_up_as_of = freshness.lock().await;
        if *caught_up_as_of < record.read_at() {
            let now = ReadStamp::now();
            self.catch_up(partition.map(|number| [number].into())).await?;
            *caught_up_as_of = now;
        }
        let value = self.get(key);
        // The partition may have been revoked meanwhile, and its rows dropped.
        check_claim().map(|()| value)
    }

    /// Waits until the table has all that was written to its partitions before this call.
    /// Cancel-safe.
    ///
    /// It fails if the cluster cannot be read for the client's
    /// [`api_timeout`](crate::ClientBuilder::api_timeout), and can then be called again. After an
    /// error that is not [retriable](Error::is_retriable), the table is no longer updated.
    pub async fn caught_up(&self) -> Result<()> {
        self.catch_up(None).await
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.rows.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every key with its value at this moment, in the order of the keys.
    pub fn entries(&self) -> Vec<(Bytes, Bytes)> {
        self.0.rows.entries()
    }

    pub(crate) fn is_co_partitioned(&self) -> bool {
        !self.0.progress.is_whole()
    }

    /// Has a co-partitioned table hold this partition for as long as the result exists.
    pub(crate) fn claim(&self, partition: i32) -> Option<PartitionClaim> {
        self.is_co_partitioned().then(|| self.0.progress.claim(partition))
    }

    pub(crate) fn is_claimed(&self, partition: i32) -> bool {
        self.0.progress.is_wanted(partition)
    }

    pub(crate) async fn partition_count(&self) -> Result<i32> {
        let Some(Source { client, .. }) = &self.0.source else { return Ok(0) };
        let (client, topic) = (client.clone(), self.0.topic.clone());
        let cluster = client.cluster().clone();
        cluster.run(async move { client.await_partition_count(&topic).await }).await
    }

    /// Like [`caught_up`](Self::caught_up), for `only` these partitions if they are given.
    pub(crate) async fn catch_up(&self, only: Option<BTreeSet<i32>>) -> Result<()> {
        let Inner { topic, progress, source: Some(source), .. } = &*self.0 else { return Ok(()) };
        loop {
            let since = progress.mark()?;
            let mut numbers = match only.clone() {
                Some(numbers) => numbers,
                None => (0..self.partition_count().await?).collect(),
            };
            numbers.retain(|&number| progress.is_wanted(number));
            let partitions = numbers.into_iter().map(|it| TopicPartition::new(topic.clone(), it));
            let ends = source.consumer.end_offsets(partitions).await?;
            let ends = ends.into_iter().map(|(name, end)| (name.partition(), end)).collect();
            if progress.reaches(ends, since).await? {
                return Ok(());
            }
        }
    }

    /// Waits for the error after which the table is no longer updated.
    pub(crate) async fn failed(&self) -> Error {
        self.0.progress.failed().await
    }

    #[cfg(feature = "test-util")]
    pub(crate) fn made_up(topic: &str, entries: impl Iterator<Item = (Vec<u8>, Vec<u8>)>) -> Self {
        let rows = Rows::default();
        rows.apply(
            0,
            Vec::from_iter(entries).iter().map(|(key, value)| (&**key, Some(&**value), 0)),
        );
        let progress = Arc::new(Progress::new(true));
        Self(Arc::new(Inner { topic: topic.into(), rows: Arc::new(rows), progress, source: None }))
    }

    fn not_loaded(&self, partition: i32) -> Error {
        Error::new(ErrorKind::NotAssigned, "the table does not have this partition")
            .in_partition(&TopicPartition::new(self.0.topic.clone(), partition))
            .advise("give the table to the handler consumer that reads the record")
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("topic", &self.topic()).field("len", &self.len()).finish()
    }
}
