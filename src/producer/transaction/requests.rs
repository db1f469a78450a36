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

use super::machine::{Decision, Offsets, TransactionVersion, TxnRequest, TxnResponse};
use crate::cluster::{BrokerLogs, Cluster, Coordinator, LogChange, switched_cluster};
use crate::config::{ProducerSettings, wire_millis};
use crate::error::{Error, ErrorCode, Result};
use crate::net::Connection;
use crate::producer::sequencer::ProducerIdAndEpoch;
use crate::topic::{TopicPartition, by_topic};
use crate::wire::{Request, Versions, str_bytes, topic_name};

const NO_PRODUCER_ID: ProducerIdAndEpoch = ProducerIdAndEpoch { id: -1, epoch: -1 };

/// How a coordinator says that the producer does not match what it has on record.
const STATE_MISMATCH_CODES: [ErrorCode; 4] = [
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::PRODUCER_FENCED,
    ErrorCode::INVALID_PRODUCER_EPOCH,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
];

/// A fresh id for a producer without transactions, which any broker can give.
pub(crate) async fn init_idempotent(
    cluster: Cluster,
    delay: Duration,
) -> Result<ProducerIdAndEpoch> {
    pause(delay).await;
    let request = &InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_transaction_timeout_ms(i32::MAX);
    let ask = |connection: Connection| async move {
        let response = connection.call(request).await?;
        Error::check(response.error_code)
            .and_then(|()| id_and_epoch(response.producer_id.0, response.producer_epoch))
            .map_err(|error| {
                error.context("getting a producer id").at_broker(connection.endpoint())
            })
    };
    cluster.look_up(ask).await
}

/// What is needed to send one transactional request.
pub(super) struct RequestContext {
    pub(super) cluster: Cluster,
    /// The epoch of the cluster that the request is meant for.
    pub(super) cluster_epoch: u32,
    pub(super) coordinator: Coordinator,
    pub(super) id: Arc<str>,
    pub(super) id_and_epoch: Option<ProducerIdAndEpoch>,
    pub(super) version: TransactionVersion,
    pub(super) settings: Arc<ProducerSettings>,
    pub(super) timeout: Duration,
}

impl RequestContext {
    pub(super) async fn run(self, request: TxnRequest, delay: Duration) -> Result<TxnResponse> {
        pause(delay).await;
        // If the producer has an id, its credentials have worked before. So retry a refused
        // connection instead of failing for good.
        let retry_refusals = self.id_and_epoch.is_some() || self.settings.wait_out_refusals;
        let connection = (self.coordinator.connection().await)
            .map_err(|error| if retry_refusals { error.waited_out() } else { error })?;
        if connection.cluster_epoch() != self.cluster_epoch {
            return Err(switched_cluster());
        }
        let (what, outcome) = match &request {
            TxnRequest::Init => ("getting a producer epoch", self.init(&connection).await),
            TxnRequest::AddPartitions(partitions) => {
                ("adding partitions", self.add_partitions(&connection, partitions).await)
            }
            TxnRequest::AddGroup(group) => {
                ("adding a group", self.add_group(&connection, group).await)
            }
            TxnRequest::CommitOffsets(offsets) => {
                ("sending offsets", self.commit_offsets(&connection, offsets).await)
            }
            TxnRequest::End(Decision::Commit) => ("committing", self.end(&connection, true).await),
            TxnRequest::End(Decision::Abort) => ("aborting", self.end(&connection, false).await),
        };
        let error = match outcome {
            Ok(response) => return Ok(response),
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

    /// A broker that wakes from a long pause answers from its old state, until it learns that it is
    /// no longer the coordinator. So before accepting an error that would end the producer, ask
    /// another broker who the coordinator is.
    async fn unless_outdated(&self, error: Error, from: &Connection) -> Error {
        let is_mismatch = error.code().is_some_and(|code| STATE_MISMATCH_CODES.contains(&code));
        if is_mismatch && self.coordinator.has_moved_from(from.endpoint()).await {
            let explanation = format!("a former coordinator answered: {error}");
            return Error::from_code(ErrorCode::NOT_COORDINATOR, Some(&explanation));
        }
        error
    }

    async fn init(&self, connection: &Connection) -> Result<TxnResponse> {
        // Naming the present epoch lets the coordinator refuse us if we have been fenced.
        let oldest = if self.id_and_epoch.is_some() { 3 } else { 0 };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms(wire_millis(self.settings.transaction_timeout))
            .with_producer_id(self.id_and_epoch().id.into())
            .with_producer_epoch(self.id_and_epoch().epoch);
        let version = connection.versions().pick_in::<InitProducerIdRequest>(oldest..)?;
        let response = connection.send(&request, version, self.timeout).await?;
        Error::check(response.error_code)?;
        Ok(TxnResponse {
            id_and_epoch: Some(id_and_epoch(response.producer_id.0, response.producer_epoch)?),
            version: Some(transaction_version(connection.versions())),
        })
    }

    async fn add_partitions(
        &self,
        connection: &Connection,
        partitions: &[TopicPartition],
    ) -> Result<TxnResponse> {
        let topics =
            by_topic(partitions.iter().map(|partition| (partition, partition.partition())));
        let topics = topics.into_iter().map(|(name, partitions)| {
            AddPartitionsToTxnTopic::default()
                .with_name(topic_name(&name))
                .with_partitions(partitions)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id())
            .with_v3_and_below_producer_id(self.id_and_epoch().id.into())
            .with_v3_and_below_producer_epoch(self.id_and_epoch().epoch)
            .with_v3_and_below_topics(topics.collect());
        let response = connection.call(&request).await?;
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| {
            let results = topic.results_by_partition.iter();
            results.map(|r| (topic.name.as_str(), r.partition_index, r.partition_error_code))
        });
        check_each(partitions.iter(), results)
    }

    async fn add_group(&self, connection: &Connection, group: &str) -> Result<TxnResponse> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.id_and_epoch().id.into())
            .with_producer_epoch(self.id_and_epoch().epoch)
            .with_group_id(str_bytes(group).into());
        Error::check(connection.call(&request).await?.error_code).map(|()| TxnResponse::default())
    }

    async fn commit_offsets(&self, connection: &Connection, it: &Offsets) -> Result<TxnResponse> {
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
            .with_producer_id(self.id_and_epoch().id.into())
            .with_producer_epoch(self.id_and_epoch().epoch)
            .with_group_id(str_bytes(group.group_id()).into())
            .with_generation_id(group.generation())
            .with_member_id(str_bytes(group.member_id()))
            .with_group_instance_id(group.instance_id().map(str_bytes))
            .with_topics(topics.collect());
        let version = self.version.pick::<TxnOffsetCommitRequest>(connection.versions())?;
        let reply = connection.send(&request, version, self.timeout);
        // The request identifies topics by name, and one may have been recreated since it was read.
        // The offsets count only if the transaction commits, so the topic ids can be checked after
        // sending them.
        let logs = || offsets.iter().filter_map(|it| Some((&it.partition, group.log_of(it)?)));
        let wanted = logs().map(|(partition, log)| (partition.topic(), log)).collect();
        let (response, current) = join(reply, BrokerLogs::ask(connection, wanted)).await;
        let response = response?;
        let results = response.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|r| (topic.name.as_str(), r.partition_index, r.error_code))
        });
        let checked = check_each(offsets.iter().map(|offset| &offset.partition), results)?;
        // From now on, a new owner of these partitions waits for the transaction before it gets
        // their offsets. But if the member lost them earlier, the new owner may have started from
        // the older commit already.
        if group.loss.is_raised() {
            let text = "the consumer has given up partitions since";
            return Err(Error::from_code(ErrorCode::ILLEGAL_GENERATION, Some(text)));
        }
        let current = current?;
        for (partition, log) in logs() {
            current.check(partition.topic(), log).map_err(|error| error.in_partition(partition))?;
        }
        Ok(checked)
    }

    /// Refuses offsets that were read from a cluster that this client or the consumer has since
    /// left. Any other difference is allowed, since a producer may store offsets in another cluster
    /// than their consumer reads.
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

    async fn end(&self, connection: &Connection, commit: bool) -> Result<TxnResponse> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.id_and_epoch().id.into())
            .with_producer_epoch(self.id_and_epoch().epoch)
            .with_committed(commit);
        let version = self.version.pick::<EndTxnRequest>(connection.versions())?;
        let response = connection.send(&request, version, self.timeout).await?;
        Error::check(response.error_code)?;
        let next = id_and_epoch(response.producer_id.0, response.producer_epoch).ok();
        Ok(TxnResponse {
            id_and_epoch: next.filter(|_| self.version == TransactionVersion::Two),
            version: Some(transaction_version(connection.versions())),
        })
    }

    fn transactional_id(&self) -> TransactionalId {
        str_bytes(&self.id).into()
    }

    fn id_and_epoch(&self) -> ProducerIdAndEpoch {
        self.id_and_epoch.unwrap_or(NO_PRODUCER_ID)
    }
}

/// The first API versions that select transaction version 2: of EndTxn and TxnOffsetCommit, and
/// then of Produce.
const CONTROL_V2: i16 = 5;
pub(crate) const PRODUCE_V2: i16 = 12;

impl TransactionVersion {
    fn pick<R: Request>(self, versions: &Versions) -> Result<i16> {
        match self {
            Self::One => versions.pick_in::<R>(..CONTROL_V2),
            Self::Two => versions.pick_in::<R>(CONTROL_V2..),
        }
    }
}

/// A broker offers the newer requests even while the cluster has not turned the feature on.
fn transaction_version(versions: &Versions) -> TransactionVersion {
    let two = versions.finalized_feature("transaction.version") >= Some(2)
        && versions.pick_in::<ProduceRequest>(PRODUCE_V2..).is_ok()
        && TransactionVersion::Two.pick::<EndTxnRequest>(versions).is_ok()
        && TransactionVersion::Two.pick::<TxnOffsetCommitRequest>(versions).is_ok();
    if two { TransactionVersion::Two } else { TransactionVersion::One }
}

/// Succeeds only if every requested partition did. It prefers a permanent error to a retriable one,
/// and either to OPERATION_NOT_ATTEMPTED, which only says that another partition failed.
fn check_each<'a>(
    asked: impl Iterator<Item = &'a TopicPartition>,
    results: impl Iterator<Item = (&'a str, i32, i16)>,
) -> Result<TxnResponse> {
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
    errors.min_by_key(|(rank, _)| *rank).map_or(Ok(TxnResponse::default()), |(_, error)| Err(error))
}

fn id_and_epoch(id: i64, epoch: i16) -> Result<ProducerIdAndEpoch> {
    if id < 0 || epoch < 0 {
        return Err(Error::protocol(format!("the broker gave producer id {id} and epoch {epoch}")));
    }
    Ok(ProducerIdAndEpoch { id, epoch })
}

/// Even a sleep of zero would last until the timer's next tick.
async fn pause(delay: Duration) {
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
}
