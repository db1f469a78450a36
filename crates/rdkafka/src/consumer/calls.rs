//! [`Consumer`] for both consumers, with the error that rdkafka gives for each call.

use std::ffi::CString;
use std::sync::Arc;

use milena::consumer::Offset as Stored;

use super::inner::ConsumerInner;
use super::offsets::offset_to_store;
use super::{
    BaseConsumer, CommitMode, Consumer, ConsumerContext, ConsumerGroupMetadata, RebalanceProtocol,
    StreamConsumer,
};
use crate::client::Client;
use crate::error::KafkaError::{ConsumerCommit, MetadataFetch, Seek, StoreOffset, Subscription};
use crate::error::{CodeExt, KafkaResult, RDKafkaErrorCode as Code};
use crate::groups::GroupList;
use crate::message::{BorrowedMessage, Message};
use crate::metadata::Metadata;
use crate::util::Timeout;
use crate::wait::Deadline;
use crate::{Offset, TopicPartitionList};

type List = TopicPartitionList;

/// The calls, for a type that is [`HasBase`].
macro_rules! calls {
    () => {
        fn client(&self) -> &Client<C> {
            &self.base().client
        }

        fn group_metadata(&self) -> Option<ConsumerGroupMetadata> {
            self.inner().native.group_metadata().ok().map(ConsumerGroupMetadata)
        }

        fn subscribe(&self, topics: &[&str]) -> KafkaResult<()> {
            CString::new(topics.concat())?;
            let outcome = self.inner().subscribe(&self.client().inner, topics);
            outcome.map_err(|code| Subscription(code.text().to_owned()))
        }

        fn unsubscribe(&self) {
            self.inner().unsubscribe();
        }

        fn assign(&self, assignment: &List) -> KafkaResult<()> {
            self.inner().replace(assignment).map_err(|code| Subscription(code.text().to_owned()))
        }

        fn unassign(&self) -> KafkaResult<()> {
            self.assign(&List::new())
        }

        fn incremental_assign(&self, assignment: &List) -> KafkaResult<()> {
            self.inner().extend(assignment).map_err(|code| Subscription(code.c_name()))
        }

        fn incremental_unassign(&self, assignment: &List) -> KafkaResult<()> {
            self.inner().reduce(assignment).map_err(|code| Subscription(code.c_name()))
        }

        fn seek<T: Into<Timeout>>(
            &self,
            topic: &str,
            partition: i32,
            offset: Offset,
            _: T,
        ) -> KafkaResult<()> {
            offset.to_raw().ok_or_else(|| Seek("Local: Unrepresentable offset".to_owned()))?;
            self.inner().discard_events(|it| it.topic() == topic && it.partition() == partition);
            let outcome = self.inner().seek(topic, partition, offset);
            outcome.map_err(|code| Seek(code.text().to_owned()))
        }

        fn seek_partitions<T: Into<Timeout>>(&self, list: List, _: T) -> KafkaResult<List> {
            if list.count() == 0 {
                return Err(Seek(Code::InvalidArgument.c_name()));
            }
            let names = list.names();
            self.inner().discard_events(|name| names.contains(name));
            for it in list.iter() {
                it.put_error(self.inner().seek(it.topic(), it.partition(), it.offset()).err());
            }
            Ok(list)
        }

        fn commit(&self, list: &List, mode: CommitMode) -> KafkaResult<()> {
            let offsets =
                list.iter().filter_map(|it| Some((it.name().clone(), offset_to_store(&it)?)));
            self.inner().commit(Some(offsets.collect()), mode).map_err(ConsumerCommit)
        }

        fn commit_consumer_state(&self, mode: CommitMode) -> KafkaResult<()> {
            self.inner().commit(None, mode).map_err(ConsumerCommit)
        }

        fn commit_message(&self, it: &BorrowedMessage<'_>, mode: CommitMode) -> KafkaResult<()> {
            let offsets = vec![((it.topic(), it.partition()).into(), it.next_offset())];
            self.inner().commit(Some(offsets), mode).map_err(ConsumerCommit)
        }

        fn store_offset(&self, topic: &str, partition: i32, offset: i64) -> KafkaResult<()> {
            let next = Stored::new(offset.saturating_add(1));
            self.inner().store(topic, partition, next).map_err(StoreOffset)
        }

        fn store_offset_from_message(&self, it: &BorrowedMessage<'_>) -> KafkaResult<()> {
            self.inner().store(it.topic(), it.partition(), it.next_offset()).map_err(StoreOffset)
        }

        fn store_offsets(&self, tpl: &List) -> KafkaResult<()> {
            self.inner().store_all(tpl).map_err(StoreOffset)
        }

        fn subscription(&self) -> KafkaResult<List> {
            let state = self.inner().group_state().map_err(MetadataFetch)?;
            Ok(state.subscription.iter().map(|it| (it.clone(), -1, Offset::Invalid)).collect())
        }

        fn assignment(&self) -> KafkaResult<List> {
            let state = self.inner().group_state().map_err(MetadataFetch)?;
            Ok(List::of(state.all().map(|it| (it.name.clone(), it.start))))
        }

        fn assignment_lost(&self) -> bool {
            self.inner().has_lost_partitions(&self.inner().state())
        }

        fn committed<T: Into<Timeout>>(&self, timeout: T) -> KafkaResult<List> {
            self.committed_offsets(self.assignment()?, timeout)
        }

        fn committed_offsets<T: Into<Timeout>>(&self, tpl: List, timeout: T) -> KafkaResult<List> {
            self.inner().committed(tpl, Deadline::after(timeout)).map_err(MetadataFetch)
        }

        fn offsets_for_timestamp<T: Into<Timeout>>(
            &self,
            at: i64,
            timeout: T,
        ) -> KafkaResult<List> {
            let mut times = self.assignment()?;
            times.set_all_offsets(Offset::Offset(at))?;
            self.offsets_for_times(times, timeout)
        }

        fn offsets_for_times<T: Into<Timeout>>(
            &self,
            times: List,
            timeout: T,
        ) -> KafkaResult<List> {
            self.client().inner.find_times(times, Deadline::after(timeout))
        }

        fn position(&self) -> KafkaResult<List> {
            self.inner().positions().map_err(MetadataFetch)
        }

        fn fetch_metadata<T: Into<Timeout>>(
            &self,
            topic: Option<&str>,
            timeout: T,
        ) -> KafkaResult<Metadata> {
            self.client().fetch_metadata(topic, timeout)
        }

        fn fetch_watermarks<T: Into<Timeout>>(
            &self,
            topic: &str,
            partition: i32,
            timeout: T,
        ) -> KafkaResult<(i64, i64)> {
            self.client().fetch_watermarks(topic, partition, timeout)
        }

        fn fetch_group_list<T: Into<Timeout>>(
            &self,
            group: Option<&str>,
            timeout: T,
        ) -> KafkaResult<GroupList> {
            self.client().fetch_group_list(group, timeout)
        }

        fn pause(&self, partitions: &List) -> KafkaResult<()> {
            self.inner().set_paused(partitions, true);
            Ok(())
        }

        fn resume(&self, partitions: &List) -> KafkaResult<()> {
            self.inner().set_paused(partitions, false);
            Ok(())
        }

        fn rebalance_protocol(&self) -> RebalanceProtocol {
            self.inner().protocol()
        }
    };
}

trait HasBase<C: ConsumerContext> {
    fn base(&self) -> &BaseConsumer<C>;

    fn inner<'a>(&'a self) -> &'a Arc<ConsumerInner>
    where
        C: 'a,
    {
        &self.base().inner
    }
}

impl<C: ConsumerContext> HasBase<C> for BaseConsumer<C> {
    fn base(&self) -> &Self {
        self
    }
}

impl<C: ConsumerContext, R> HasBase<C> for StreamConsumer<C, R> {
    fn base(&self) -> &BaseConsumer<C> {
        &self.base
    }
}

impl<C: ConsumerContext> Consumer<C> for BaseConsumer<C> {
    calls!();
}

impl<C: ConsumerContext, R> Consumer<C> for StreamConsumer<C, R> {
    calls!();
}
