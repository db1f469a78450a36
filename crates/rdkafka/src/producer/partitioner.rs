//! The application's own rule for placing messages.

use std::sync::{Arc, PoisonError, RwLock};

use milena::producer::Partitions;

use super::ProducerContext;

/// No partition. From a [`Partitioner`], it fails the message with `UnknownPartition`.
pub const PARTITION_UA: i32 = -1;

/// A rule for placing messages that name no partition. Those with a null key are spread without
/// asking it, unless `sticky.partitioning.linger.ms` is 0.
///
/// It runs on the sending thread, or on the client's own while a topic's metadata is on its way.
pub trait Partitioner {
    /// The message's partition, from 0 to one below `partition_cnt`.
    fn partition(
        &self,
        topic_name: &str,
        key: Option<&[u8]>,
        partition_cnt: i32,
        is_partition_available: impl Fn(i32) -> bool,
    ) -> i32;
}

/// The type parameter of a producer that has no rule of its own.
#[derive(Clone)]
pub struct NoCustomPartitioner {}

impl Partitioner for NoCustomPartitioner {
    fn partition(&self, _: &str, _: Option<&[u8]>, _: i32, _: impl Fn(i32) -> bool) -> i32 {
        PARTITION_UA
    }
}

type PartitionFn<'a> = Box<dyn Fn(Option<&[u8]>, &Partitions) -> Option<i32> + Send + Sync + 'a>;

/// Lets milena, which needs a `'static` partitioner, call one in a context that may borrow. After
/// this is dropped, milena no longer calls it.
pub(super) struct BorrowedPartitioner(Arc<RwLock<Option<PartitionFn<'static>>>>);

impl BorrowedPartitioner {
    /// # Safety
    ///
    /// The result must be dropped before anything that the context borrows.
    #[allow(unsafe_code, reason = "rdkafka lets a context with a partitioner borrow")]
    pub(super) unsafe fn new<C, Part>(context: Arc<C>, is_sticky: bool) -> Self
    where
        C: ProducerContext<Part>,
        Part: Partitioner,
    {
        let rule: PartitionFn<'_> = Box::new(move |key, all| {
            let rule = context.get_custom_partitioner().filter(|_| key.is_some() || !is_sticky)?;
            Some(rule.partition(all.topic(), key, all.count(), |it| all.is_available(it)))
        });
        // SAFETY: only the lifetime changes. The rule is called under the read lock, and `drop`
        // removes it under the write lock while the context is still valid.
        let rule = unsafe { std::mem::transmute::<PartitionFn<'_>, PartitionFn<'static>>(rule) };
        Self(Arc::new(RwLock::new(Some(rule))))
    }

    pub(super) fn partitioner(&self) -> impl milena::producer::Partitioner + use<> {
        let rule = self.0.clone();
        move |key: Option<&[u8]>, partitions: &Partitions| {
            rule.read().unwrap_or_else(PoisonError::into_inner).as_ref()?(key, partitions)
        }
    }
}

impl Drop for BorrowedPartitioner {
    fn drop(&mut self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).take();
    }
}
