//! Reading messages.
//!
//! [`BaseConsumer`] is polled from a thread, and [`StreamConsumer`] from async code. In both,
//! callbacks run inside the application's poll, and may block or call the consumer.

pub mod base_consumer;
pub mod stream_consumer;

mod assignment;
mod calls;
mod context;
mod inner;
mod offsets;
mod queue;
mod rebalance;
mod serve;
mod state;
mod subscription;
mod unreadable;

use std::sync::Arc;

pub use base_consumer::BaseConsumer;
pub use context::{ConsumerContext, DefaultConsumerContext, Rebalance};
pub(crate) use inner::ConsumerInner;
pub use stream_consumer::{MessageStream, StreamConsumer};

use crate::client::Client;
use crate::error::KafkaResult;
use crate::groups::GroupList;
use crate::message::BorrowedMessage;
use crate::metadata::Metadata;
use crate::util::Timeout;
use crate::{Offset, TopicPartitionList};

/// Whether a commit waits for its outcome.
#[derive(Debug, Clone, Copy)]
pub enum CommitMode {
    /// It blocks the thread, and returns the outcome.
    Sync = 0,
    /// It returns at once. The outcome goes to [`ConsumerContext::commit_callback`].
    Async = 1,
}

/// Who a consumer is in its group, for a transaction that commits its offsets.
pub struct ConsumerGroupMetadata(pub(crate) milena::GroupMetadata);

/// How a group moves partitions.
pub enum RebalanceProtocol {
    /// The consumer has not joined one yet.
    None,
    /// Every member gives up all of them first.
    Eager,
    /// Only those that move are given up.
    Cooperative,
}

/// What both consumers can do. The calls with a timeout block the thread. All but the `fetch_` ones
/// need a `group.id`.
pub trait Consumer<C = DefaultConsumerContext>
where
    C: ConsumerContext,
{
    /// The client underneath.
    fn client(&self) -> &Client<C>;

    /// The application's callbacks.
    fn context(&self) -> &Arc<C> {
        self.client().context()
    }

    /// Who the consumer is in its group at the moment.
    fn group_metadata(&self) -> Option<ConsumerGroupMetadata>;

    /// Joins the group to read these topics. A name that starts with `^` is a regular expression.
    /// A missing topic is reported by a poll.
    fn subscribe(&self, topics: &[&str]) -> KafkaResult<()>;

    /// Leaves the group, once a poll has run the revocation.
    fn unsubscribe(&self);

    /// Reads exactly these partitions, each from its offset. It does not join the group, and
    /// they need not be ones that the group has offered.
    fn assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Stops reading all partitions.
    fn unassign(&self) -> KafkaResult<()>;

    /// Like [`assign`](Self::assign), but adds to the partitions being read.
    fn incremental_assign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Stops reading these partitions.
    fn incremental_unassign(&self, assignment: &TopicPartitionList) -> KafkaResult<()>;

    /// Moves an assigned partition. Nothing fetched before is delivered afterwards.
    fn seek<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        offset: Offset,
        timeout: T,
    ) -> KafkaResult<()>;

    /// Moves several partitions, and gives the list back with each one's error.
    fn seek_partitions<T: Into<Timeout>>(
        &self,
        topic_partition_list: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>;

    /// Commits these offsets, each the next to read.
    fn commit(
        &self,
        topic_partition_list: &TopicPartitionList,
        mode: CommitMode,
    ) -> KafkaResult<()>;

    /// Commits the stored offsets. With none that is new, the error is `NoOffset`.
    fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()>;

    /// Commits the offset after this message, which covers all before it in its partition.
    fn commit_message(&self, message: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()>;

    /// Stores the offset after this one, for the next commit.
    fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()>;

    /// Stores the offset after this message, for the next commit.
    fn store_offset_from_message(&self, message: &BorrowedMessage<'_>) -> KafkaResult<()>;

    /// Stores these offsets as they are. It needs `enable.auto.offset.store=false`.
    fn store_offsets(&self, tpl: &TopicPartitionList) -> KafkaResult<()>;

    /// The subscribed topics, each as partition -1.
    fn subscription(&self) -> KafkaResult<TopicPartitionList>;

    /// The partitions being read, with the offsets that they were assigned with.
    fn assignment(&self) -> KafkaResult<TopicPartitionList>;

    /// Whether the partitions being revoked may already be another member's. Commits then fail.
    fn assignment_lost(&self) -> bool;

    /// [`committed_offsets`](Self::committed_offsets) for the assignment.
    fn committed<T>(&self, timeout: T) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// Fills the list with the group's offsets, or with [`Offset::Invalid`].
    fn committed_offsets<T>(
        &self,
        tpl: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>;

    /// [`offsets_for_times`](Self::offsets_for_times) for the assignment and one time.
    fn offsets_for_timestamp<T>(
        &self,
        timestamp: i64,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// Reads each offset as a time in milliseconds, and replaces it with that of the first message
    /// at or after it, or with [`Offset::End`].
    fn offsets_for_times<T>(
        &self,
        timestamps: TopicPartitionList,
        timeout: T,
    ) -> KafkaResult<TopicPartitionList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// The next offset of each assigned partition, or [`Offset::Invalid`] until it has moved on
    /// from where it was assigned or sought.
    fn position(&self) -> KafkaResult<TopicPartitionList>;

    /// See [`Client::fetch_metadata`].
    fn fetch_metadata<T>(&self, topic: Option<&str>, timeout: T) -> KafkaResult<Metadata>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// See [`Client::fetch_watermarks`].
    fn fetch_watermarks<T>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// See [`Client::fetch_group_list`].
    fn fetch_group_list<T>(&self, group: Option<&str>, timeout: T) -> KafkaResult<GroupList>
    where
        T: Into<Timeout>,
        Self: Sized;

    /// Holds back these partitions' messages, over rebalances too.
    fn pause(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;

    /// Goes on from where [`pause`](Self::pause) stopped.
    fn resume(&self, partitions: &TopicPartitionList) -> KafkaResult<()>;

    /// How the group moves partitions.
    fn rebalance_protocol(&self) -> RebalanceProtocol;
}
