//! Blocking queries for metadata, offsets and groups.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use futures_util::future::join;
use milena::admin::{Admin, OffsetAt, TopicDescription};
use milena::{ErrorCode, ErrorKind, TopicPartition};

use super::ClientInner;
use crate::error::{CodeExt, KafkaError, KafkaResult, RDKafkaErrorCode as Code, code_of};
use crate::groups::GroupList;
use crate::metadata::{Metadata, MetadataTopic};
use crate::wait::Deadline;
use crate::{Offset, TopicPartitionList};

/// How long a metadata query for a missing topic waits for the brokers to create it.
const CREATION_WAIT: Duration = Duration::from_millis(500);

/// Repeats a call each time its own timeout expires. Returns `None` once the caller's deadline has
/// passed.
pub(crate) fn retry_until<T>(
    deadline: Deadline,
    call: impl AsyncFn() -> milena::Result<T>,
) -> Option<milena::Result<T>> {
    loop {
        match deadline.block_on(call())? {
            Err(error) if error.kind() == ErrorKind::Timeout && error.is_retriable() => {
                if deadline.has_passed() {
                    return None;
                }
            }
            outcome => return Some(outcome),
        }
    }
}

impl ClientInner {
    pub(super) fn metadata(
        &self,
        topic: Option<&str>,
        deadline: Deadline,
    ) -> KafkaResult<Metadata> {
        topic.map(CString::new).transpose()?;
        let topics = async |admin: &Admin| match topic {
            None => Ok(admin.list_topics().await?.iter().map(MetadataTopic::described).collect()),
            Some(name) => match self.describe_or_create(admin, name, deadline).await {
                Ok(found) => Ok(found.iter().map(MetadataTopic::described).collect()),
                Err(error) if error.kind() == ErrorKind::Timeout || error.code().is_none() => {
                    Err(error)
                }
                Err(error) => Ok(vec![MetadataTopic::failed(name, code_of(&error))]),
            },
        };
        let both = async |admin: &Admin| {
            let (cluster, topics) = join(admin.describe_cluster(), topics(admin)).await;
            Ok(Metadata::new(&cluster?, topics?))
        };
        self.query(deadline, both).map_err(KafkaError::MetadataFetch)
    }

    /// With `allow.auto.create.topics`, librdkafka's metadata request creates the topic. In milena
    /// only a producer's request does, so this uses a temporary producer.
    async fn describe_or_create(
        &self,
        admin: &Admin,
        name: &str,
        deadline: Deadline,
    ) -> milena::Result<Vec<TopicDescription>> {
        let found = admin.describe_topics([name]).await.all();
        let is_missing = found.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic);
        if !is_missing || !self.config.flag("allow.auto.create.topics") {
            return found;
        }
        let producer = self.kafka.producer().set("transactional.id", "").build()?;
        let (topic, time) = (name.to_owned(), CREATION_WAIT.min(deadline.remaining() / 2));
        let create =
            async move { tokio::time::timeout(time, producer.partition_count(&topic)).await };
        match self.runtime().spawn(create).await {
            Ok(Ok(Ok(_))) => admin.describe_topics([name]).await.all(),
            _ => found,
        }
    }

    pub(super) fn cluster_id(&self, deadline: Deadline) -> Option<String> {
        let cluster = self.query(deadline, async |admin| admin.describe_cluster().await).ok()?;
        cluster.id().map(str::to_owned)
    }

    pub(super) fn watermarks(
        &self,
        topic: &str,
        partition: i32,
        deadline: Deadline,
    ) -> KafkaResult<(i64, i64)> {
        CString::new(topic)?;
        let name = TopicPartition::new(topic, partition);
        let ends = async |admin: &Admin| {
            let find = async |at| admin.list_offsets([(&name, at)]).await.all();
            // Both watermarks only rise, so reading the low one first keeps it at or below the high
            // one.
            let (low, high) = (find(OffsetAt::Beginning).await?, find(self.end()).await?);
            Ok(low.first().zip(high.first()).map(|(low, high)| (low.offset(), high.offset())))
        };
        let ends = self.query(deadline, ends).and_then(|ends| ends.ok_or(Code::BadMessage));
        ends.map_err(|code| KafkaError::MetadataFetch(code.of_partition()))
    }

    /// Replaces the times in the list with the first offsets at or after them.
    pub(crate) fn find_times(
        &self,
        list: TopicPartitionList,
        deadline: Deadline,
    ) -> KafkaResult<TopicPartitionList> {
        let to_query = |time| match time {
            Offset::Offset(time) => Ok(OffsetAt::Time(time)),
            Offset::Beginning => Ok(OffsetAt::Beginning),
            Offset::End => Ok(self.end()),
            _ => Err(KafkaError::MetadataFetch(Code::InvalidArgument)),
        };
        let queries = list.iter().map(|entry| Ok((entry.name(), to_query(entry.offset())?)));
        let queries = queries.collect::<KafkaResult<Vec<_>>>()?;
        if queries.is_empty() {
            return Err(KafkaError::MetadataFetch(Code::InvalidArgument));
        }
        let find = async |admin: &Admin| {
            let mut found = BTreeMap::new();
            for (name, outcome) in admin.list_offsets(queries.iter().copied()).await {
                match outcome {
                    Err(error) if !is_of_one_partition(&error) => return Err(error),
                    outcome => found.insert(name, outcome.map_err(|error| code_of(&error))),
                };
            }
            Ok(found)
        };
        let found = self.query(deadline, find).map_err(KafkaError::MetadataFetch)?;
        if found.values().all(Result::is_err) {
            return Err(KafkaError::MetadataFetch(Code::UnknownPartition));
        }
        for entry in list.iter() {
            let Some(found) = found.get(entry.name()) else { continue };
            entry.put_error(found.as_ref().err().copied());
            if let Ok(found) = found {
                let is_exact = !matches!(entry.offset(), Offset::Offset(_));
                let is_found = is_exact || found.timestamp().is_some();
                entry.put_offset(if is_found {
                    Offset::Offset(found.offset())
                } else {
                    Offset::End
                });
            }
        }
        Ok(list)
    }

    pub(super) fn groups(&self, group: Option<&str>, deadline: Deadline) -> KafkaResult<GroupList> {
        group.map(CString::new).transpose()?;
        let describe = async |admin: &Admin| {
            let ids: Vec<String> = match group {
                Some(id) => vec![id.to_owned()],
                None => admin.list_groups().await?.iter().map(|it| it.id().to_owned()).collect(),
            };
            let groups = admin.describe_groups(ids).await.into_iter().map(|(_, group)| group);
            let exists = |group: &milena::Result<_>| {
                !group.as_ref().is_err_and(|it| it.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND))
            };
            groups.filter(exists).collect()
        };
        self.query(deadline, describe).map(GroupList::new).map_err(KafkaError::GroupListFetch)
    }

    fn end(&self) -> OffsetAt {
        match self.config.text("isolation.level") {
            "read_committed" => OffsetAt::StableEnd,
            _ => OffsetAt::End,
        }
    }

    fn query<T>(
        &self,
        deadline: Deadline,
        request: impl AsyncFn(&Admin) -> milena::Result<T>,
    ) -> Result<T, Code> {
        let attempt = async || request(&self.admin.with_timeout(deadline.remaining())).await;
        match retry_until(deadline, attempt) {
            Some(outcome) => outcome.map_err(|error| code_of(&error)),
            None if self.is_connected() => Err(Code::OperationTimedOut),
            None => Err(Code::BrokerTransportFailure),
        }
    }

    fn is_connected(&self) -> bool {
        self.kafka.metrics().brokers().iter().any(|broker| broker.open_connections() > 0)
    }
}

/// librdkafka finds these in its metadata, and goes on with the other partitions.
fn is_of_one_partition(error: &milena::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::UnknownTopic | ErrorKind::UnknownPartition | ErrorKind::InvalidInput
    ) || error.code() == Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED)
}
