//! The requests that get a producer id and run a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
    ProduceRequest, TransactionalId, TxnOffsetCommitRequest,
};

use super::machine::{Answer, Decision, Offsets, Step, Version};
use crate::cluster::{BrokerLogs, Cluster, Coordinator, LogChange, switched_cluster};
use crate::config::{ProducerSettings, wire_millis};
use crate::error::{Error, ErrorCode, Result};
use crate::net::Connection;
use crate::producer::sequencer::Identity;
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{Request, Versions, str_bytes, topic_name};

const NO_IDENTITY: Identity = Identity { id: -1, epoch: -1 };

/// How a coordinator says that the producer does not match what it has on record.
const VERDICTS: [ErrorCode; 4] = [
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::PRODUCER_FENCED,
    ErrorCode::INVALID_PRODUCER_EPOCH,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
];

/// A fresh id for a producer without transactions, which any broker can give.
pub(crate) async fn init_idempotent(cluster: Cluster, delay: Duration) -> Result<Identity> {
    pause(delay).await;
    let request = &InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let ask = |connection: Connection| async move {
        let response = connection.call(request).await?;
        Error::check(response.error_code)
            .and_then(|()| identity(response.producer_id.0, response.producer_epoch))
            .map_err(|error| {
                error.context("getting a producer id").at_broker(connection.endpoint())
            })
    };
    cluster.look_up(ask).await
}

/// What one step needs to know.
pub(super) struct Errand {
    pub(super) cluster: Cluster,
    /// Of the cluster that the step is meant for.
    pub(super) cluster_epoch: u32,
    pub(super) coordinator: Coordinator,
    pub(super) id: Arc<str>,
    pub(super) identity: Option<Identity>,
    pub(super) version: Version,
    pub(super) settings: Arc<ProducerSettings>,
    pub(super) timeout: Duration,
}

impl Errand {
    pub(super) async fn run(self, step: Step, delay: Duration) -> Result<Answer> {
        pause(delay).await;
        // Credentials that have worked before may work again.
        let patient = self.identity.is_some() || self.settings.wait_out_refusals;
        let connection = (self.coordinator.connection().await)
            .map_err(|error| if patient { error.waited_out() } else { error })?;
        if connection.cluster_epoch() != self.cluster_epoch {
            return Err(switched_cluster());
        }
        let (what, outcome) = match &step {
            Step::Init => ("getting a producer epoch", self.init(&connection).await),
            Step::AddPartitions(partitions) => {
                ("adding partitions", self.add_partitions(&connection, partitions).await)
            }
            Step::AddGroup(group) => ("adding a group", self.add_group(&connection, group).await),
            Step::CommitOffsets(offsets) => {
                ("sending offsets", self.commit_offsets(&connection, offsets).await)
            }
            Step::End(Decision::Commit) => ("committing", self.end(&connection, true).await),
            Step::End(Decision::Abort) => ("aborting", self.end(&connection, false).await),
        };
        let error = match outcome {
            Ok(answer) => return Ok(answer),
            Err(error) => self.unless_outdated(error, &connection).await,
        };
        self.coordinator.observe(&error);
        // The timeout can follow a write to the coordinator's log.
        let unclear = error.has_code(ErrorCode::REQUEST_TIMED_OUT);
        let maybe_written = error.may_have_been_written() || unclear;
        Err(error
            .maybe_written(maybe_written)
            .context(format_args!("{what} for transactional.id {:?}", self.id))
            .at_broker(connection.endpoint()))
    }

    /// A broker that wakes from a long pause answers from its old state, until it hears that it has
    /// been replaced. So a verdict that would end the producer needs its author's post confirmed.
    async fn unless_outdated(&self, error: Error, from: &Connection) -> Error {
        let is_verdict = error.code().is_some_and(|code| VERDICTS.contains(&code));
        if is_verdict && self.coordinator.has_moved_from(from.endpoint()).await {
            let explanation = format!("a former coordinator answered: {error}");
            return Error::from_code(ErrorCode::NOT_COORDINATOR, Some(&explanation));
        }
        error
    }

    async fn init(&self, connection: &Connection) -> Result<Answer> {
        // Naming the present epoch lets the coordinator refuse us if we have been fenced.
        let oldest = if self.identity.is_some() { 3 } else { 0 };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms(wire_millis(self.settings.transaction_timeout))
            .with_producer_id(self.identity().id.into())
            .with_producer_epoch(self.identity().epoch);
        let version = connection.versions().pick_in::<InitProducerIdRequest>(oldest..)?;
        let response = connection.send(&request, version, self.timeout).await?;
        Error::check(response.error_code)?;
        Ok(Answer {
            identity: Some(identity(response.producer_id.0, response.producer_epoch)?),
            version: Some(transaction_version(connection.versions())),
        })
    }

    async fn add_partitions(
        &self,
        connection: &Connection,
        partitions: &[TopicPartition],
    ) -> Result<Answer> {
        let topics =
            by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
        let topics = topics.into_iter().map(|(name, partitions)| {
            AddPartitionsToTxnTopic::default()
                .with_name(topic_name(&name))
                .with_partitions(partitions)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id())
            .with_v3_and_below_producer_id(self.identity().id.into())
            .with_v3_and_below_producer_epoch(self.identity().epoch)
            .with_v3_and_below_topics(topics.collect());
        let response = connection.call(&request).await?;
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| {
            let results = topic.results_by_partition.iter();
            results.map(|r| (topic.name.as_str(), r.partition_index, r.partition_error_code))
        });
        check_each(partitions.iter(), results)
    }

    async fn add_group(&self, connection: &Connection, group: &str) -> Result<Answer> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.identity().id.into())
            .with_producer_epoch(self.identity().epoch)
            .with_group_id(str_bytes(group).into());
        Error::check(connection.call(&request).await?.error_code).map(|()| Answer::default())
    }

    async fn commit_offsets(&self, connection: &Connection, it: &Offsets) -> Result<Answer> {
        let Offsets { group, offsets } = it;
        self.refuse_former_cluster(it)?;
        let topics = by_topic(offsets.iter().map(|offset| {
            let entry = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(offset.partition.partition())
                .with_committed_offset(offset.offset)
                .with_committed_leader_epoch(offset.leader_epoch.unwrap_or(-1))
                .with_committed_metadata(Some(str_bytes(&offset.metadata)));
            (&offset.partition, entry)
        }));
        let topics = topics.into_iter().map(|(name, partitions)| {
            TxnOffsetCommitRequestTopic::default()
                .with_name(topic_name(&name))
                .with_partitions(partitions)
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.identity().id.into())
            .with_producer_epoch(self.identity().epoch)
            .with_group_id(str_bytes(group.group_id()).into())
            .with_generation_id(group.generation())
            .with_member_id(str_bytes(group.member_id()))
            .with_group_instance_id(group.instance_id().map(str_bytes))
            .with_topics(topics.collect());
        let version = self.version.pick::<TxnOffsetCommitRequest>(connection.versions())?;
        let reply = connection.send(&request, version, self.timeout);
        // The request names its topics, which may have been made again since they were read. The
        // offsets count only if the transaction commits, so the check can follow them.
        let logs = || offsets.iter().filter_map(|it| Some((&it.partition, group.log_of(it)?)));
        let wanted = logs().map(|(partition, log)| (partition.topic(), log)).collect();
        let (response, current) = join(reply, BrokerLogs::ask(connection, wanted)).await;
        let response = response?;
        let results = response.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|r| (topic.name.as_str(), r.partition_index, r.error_code))
        });
        let answer = check_each(offsets.iter().map(|offset| &offset.partition), results)?;
        // From here on, whoever gets the partitions waits for the transaction. A member that has lost
        // them before may have read the older commit already.
        if group.loss.is_raised() {
            let text = "the consumer has given up partitions since";
            return Err(Error::from_code(ErrorCode::ILLEGAL_GENERATION, Some(text)));
        }
        let current = current?;
        for (partition, log) in logs() {
            current.check(partition.topic(), log).map_err(|error| error.in_partition(partition))?;
        }
        Ok(answer)
    }

    /// A producer may keep offsets in another cluster than their consumer reads. So only those are
    /// refused whose cluster has been left, by this client or by the consumer.
    fn refuse_former_cluster(&self, Offsets { group, offsets }: &Offsets) -> Result<()> {
        let metadata = self.cluster.metadata();
        for offset in offsets {
            let Some(log) = group.log_of(offset) else { continue };
            let change = group.logs.get(&offset.partition).and_then(|&read| log.change_to(read));
            if change == Some(LogChange::ClusterChanged) || log.is_in_the_former_cluster(&metadata)
            {
                return Err(LogChange::ClusterChanged.refusal().in_partition(&offset.partition));
            }
        }
        Ok(())
    }

    async fn end(&self, connection: &Connection, commit: bool) -> Result<Answer> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.identity().id.into())
            .with_producer_epoch(self.identity().epoch)
            .with_committed(commit);
        let version = self.version.pick::<EndTxnRequest>(connection.versions())?;
        let response = connection.send(&request, version, self.timeout).await?;
        Error::check(response.error_code)?;
        let next = identity(response.producer_id.0, response.producer_epoch).ok();
        Ok(Answer {
            identity: next.filter(|_| self.version == Version::Two),
            version: Some(transaction_version(connection.versions())),
        })
    }

    fn transactional_id(&self) -> TransactionalId {
        str_bytes(&self.id).into()
    }

    fn identity(&self) -> Identity {
        self.identity.unwrap_or(NO_IDENTITY)
    }
}

/// The first versions of EndTxn and TxnOffsetCommit, and of Produce, that mean version 2.
const CONTROL_V2: i16 = 5;
pub(crate) const PRODUCE_V2: i16 = 12;

impl Version {
    fn pick<R: Request>(self, versions: &Versions) -> Result<i16> {
        match self {
            Self::One => versions.pick_in::<R>(..CONTROL_V2),
            Self::Two => versions.pick_in::<R>(CONTROL_V2..),
        }
    }
}

/// A broker offers the newer requests even while the cluster has not turned the feature on.
fn transaction_version(versions: &Versions) -> Version {
    let two = versions.finalized_feature("transaction.version") >= Some(2)
        && versions.pick_in::<ProduceRequest>(PRODUCE_V2..).is_ok()
        && Version::Two.pick::<EndTxnRequest>(versions).is_ok()
        && Version::Two.pick::<TxnOffsetCommitRequest>(versions).is_ok();
    if two { Version::Two } else { Version::One }
}

/// Succeeds only if every partition that was asked about did. A final error outranks one that may
/// pass, and both outrank those that merely follow from them.
fn check_each<'a>(
    asked: impl Iterator<Item = &'a TopicPartition>,
    results: impl Iterator<Item = (&'a str, i32, i16)>,
) -> Result<Answer> {
    let results: BTreeMap<_, _> =
        results.map(|(topic, partition, code)| ((topic, partition), code)).collect();
    let errors = asked.filter_map(|partition| {
        let error = match results.get(&(partition.topic(), partition.partition())) {
            Some(&code) => Error::check(code).err()?,
            None => Error::protocol("the answer leaves it out").retriable(true).maybe_written(true),
        };
        let skipped = error.has_code(ErrorCode::OPERATION_NOT_ATTEMPTED);
        Some(((skipped, error.is_retriable()), error.in_partition(partition)))
    });
    errors.min_by_key(|(rank, _)| *rank).map_or(Ok(Answer::default()), |(_, error)| Err(error))
}

fn identity(id: i64, epoch: i16) -> Result<Identity> {
    if id < 0 || epoch < 0 {
        return Err(Error::protocol(format!("the broker gave producer id {id} and epoch {epoch}")));
    }
    Ok(Identity { id, epoch })
}

/// Even a sleep of zero would last until the timer's next tick.
async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}
