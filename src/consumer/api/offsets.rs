//! Committing offsets, and asking for them.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::Consumer;
use super::control::checked;
use crate::cluster::OffsetQuery;
use crate::config::Isolation;
use crate::consumer::batch::RecordRef;
use crate::consumer::group::{Member, MemberHealth};
use crate::consumer::offset::Offset;
use crate::consumer::status::Watermarks;
use crate::error::{Error, ErrorKind, Result};
use crate::group_metadata::GroupMetadata;
use crate::topic::TopicPartition;

impl Consumer {
    /// Commits every partition up to its earliest record that is not done.
    ///
    /// The commit starts with this call, behind any earlier ones, and is retried for the client's
    /// [`api_timeout`](crate::ClientBuilder::api_timeout). Cancel-safe: dropping the future
    /// abandons only the wait.
    #[doc(alias("commitSync", "commitAsync", "commit_consumer_state"))]
    pub fn commit(&self) -> PendingCommit {
        PendingCommit::start(|reply| self.core().commit_done(reply))
    }

    /// Commits these offsets, each of which names the next record to read. Records before them
    /// count as done, and automatic commits do not go back below them.
    ///
    /// A subscribed consumer must own every partition, or nothing is committed. An offset of a
    /// topic that has since been recreated is refused. Otherwise it is like
    /// [`commit`](Self::commit), and as cancel-safe.
    #[doc(alias("commitSync", "commitAsync", "commit_message"))]
    pub fn commit_offsets<P: Into<TopicPartition>, O: Into<Offset>>(
        &self,
        offsets: impl IntoIterator<Item = (P, O)>,
    ) -> PendingCommit {
        let check = |(partition, offset): (P, O)| {
            let (partition, offset) = (checked(partition)?, offset.into());
            if offset.offset() < 0 {
                let error = Error::new(ErrorKind::InvalidInput, "cannot commit a negative offset");
                return Err(error.in_partition(&partition));
            }
            Ok((partition, offset))
        };
        let offsets: Result<BTreeMap<_, _>> = offsets.into_iter().map(check).collect();
        let offsets = offsets.map(Vec::from_iter);
        PendingCommit::start(|reply| offsets.and_then(|it| self.core().commit_offsets(it, reply)))
    }

    /// How far each partition is done, whether or not that is committed. With automatic commits
    /// off, give this and [`group_metadata`](Self::group_metadata) to a transaction.
    pub fn done_offsets(&self) -> Vec<(TopicPartition, Offset)> {
        self.core().done_offsets()
    }

    /// Who this member is in its group at the moment, for a transaction to be fenced by.
    pub fn group_metadata(&self) -> Result<GroupMetadata> {
        let identity = self.member()?.group_metadata();
        Ok(GroupMetadata { logs: Arc::new(self.core().logs_as_reported()), ..identity })
    }

    /// Whether a rebalance revokes only the partitions that move, rather than all.
    pub fn is_cooperative(&self) -> bool {
        self.member().is_ok_and(|member| member.is_cooperative())
    }

    /// Asks for the group's offsets. Partitions without one are left out. Cancel-safe.
    pub async fn committed(
        &self,
        partitions: impl IntoIterator<Item: Into<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, Offset>> {
        let partitions = partitions.into_iter().map(checked).collect::<Result<_>>()?;
        let lookup = self.member()?.committed(partitions);
        let mut offsets = BTreeMap::new();
        for (name, found) in lookup.await? {
            offsets.extend(found?.map(|found| (name, found.into_offset())));
        }
        Ok(offsets)
    }

    /// The offset that delivery from an assigned partition has reached. It waits for a lookup
    /// that is under way, so after this a seek to the end is pinned. Cancel-safe.
    pub async fn position(&self, partition: impl Into<TopicPartition>) -> Result<i64> {
        let (partition, shared) = (partition.into(), self.shared().clone());
        self.core().check_assigned(&partition)?;
        let limit = self.cluster().settings().api_timeout;
        let found = async move {
            let found = poll_fn(|cx| shared.lock().poll_position(&partition, cx.waker()));
            timeout(limit, found).await.unwrap_or_else(|_| {
                let error = Error::new(ErrorKind::Timeout, "the position was not found in time");
                Err(error.in_partition(&partition))
            })
        };
        self.cluster().run(found).await
    }

    /// Asks the leader for the start and end offsets of a partition, assigned or not. Cancel-safe.
    #[doc(alias("beginningOffsets", "endOffsets", "fetch_watermarks"))]
    pub async fn watermarks(&self, partition: impl Into<TopicPartition>) -> Result<Watermarks> {
        let partition = checked(partition)?;
        let ask = async |query, isolation| {
            let mut found = self.list([(partition.clone(), query)].into(), isolation).await?;
            found.remove(&partition).ok_or_else(|| Error::protocol("the leader gave no offset"))
        };
        // All three only rise, so asking in this order keeps them in order.
        let isolation = self.shared().settings().isolation;
        let low = ask(OffsetQuery::Earliest, isolation).await?;
        let end = ask(OffsetQuery::Latest, isolation).await?;
        let high = match isolation {
            Isolation::ReadCommitted => {
                ask(OffsetQuery::Latest, Isolation::ReadUncommitted).await?
            }
            Isolation::ReadUncommitted => end,
        };
        Ok(Watermarks { low, high, end })
    }

    /// Asks for the offset of each partition's first record at or after a time, in milliseconds
    /// since the Unix epoch. Partitions without such a record are left out. Cancel-safe.
    pub async fn offsets_for_times<P: Into<TopicPartition>>(
        &self,
        times: impl IntoIterator<Item = (P, i64)>,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let query = |(partition, time)| Ok((checked(partition)?, OffsetQuery::Time(time)));
        let queries = times.into_iter().map(query).collect::<Result<_>>()?;
        let isolation = self.shared().settings().isolation;
        self.list(queries, isolation).await
    }

    pub(crate) fn member_health(&self) -> MemberHealth {
        self.shared().member().map(Member::health).unwrap_or_default()
    }

    /// Refreshes the metadata, for a caller who has learnt elsewhere that a log was replaced.
    pub(crate) fn look_for_new_logs(&self) {
        self.cluster().request_refresh();
    }

    /// Whether the record's partition is known to have another log by now.
    pub(crate) fn is_replaced(&self, record: &RecordRef<'_>) -> bool {
        self.core().is_of_old_log(record.topic_partition(), &record.next_offset())
    }

    fn member(&self) -> Result<&Member> {
        self.core().check_group()?;
        Ok(self.shared().member().expect("a consumer with a group has a member"))
    }

    /// Asks the leaders how far this consumer could read these partitions.
    pub(crate) async fn end_offsets(
        &self,
        partitions: impl Iterator<Item = TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let queries = partitions.map(|partition| (partition, OffsetQuery::Latest)).collect();
        self.list(queries, self.shared().settings().isolation).await
    }

    async fn list(
        &self,
        queries: BTreeMap<TopicPartition, OffsetQuery>,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        self.core().check_open()?;
        let cluster = self.cluster().clone();
        let list = async move {
            let deadline = Instant::now() + cluster.settings().api_timeout;
            let read_committed = isolation == Isolation::ReadCommitted;
            let mut offsets = BTreeMap::new();
            for (name, found) in cluster.list_offsets(queries, read_committed, deadline).await {
                offsets.extend(found?.map(|found| (name, found.offset)));
            }
            Ok(offsets)
        };
        self.cluster().run(list).await
    }
}

/// The outcome of a commit that is under way. It succeeds only if every partition did.
#[must_use = "the commit goes on without this, but nobody learns of a failure"]
pub struct PendingCommit(BoxFuture<'static, Result<()>>);

impl PendingCommit {
    fn start(queue: impl FnOnce(oneshot::Sender<Result<()>>) -> Result<()>) -> Self {
        let (reply, outcome) = oneshot::channel();
        let queued = queue(reply);
        let outcome = async move {
            queued?;
            outcome.await.unwrap_or_else(|_| Err(Error::task_ended(false)))
        };
        Self(outcome.boxed())
    }
}

impl Future for PendingCommit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for PendingCommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingCommit").finish_non_exhaustive()
    }
}
