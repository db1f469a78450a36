//! Transactions, on both versions of the protocol.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::super::BROKER_IS_SHARED;
use super::peer::{Peer, is_transient};
use super::requests::*;
use super::{Code, Scene, assert_code};

struct Dialogue {
    scene: Scene,
    peer: Peer,
}

impl Dialogue {
    async fn new() -> (Self, Producer) {
        let (scene, mut peer) = Scene::new(1).await;
        let producer = peer.init_producer(Some(&scene.group)).await;
        (Self { scene, peer }, producer)
    }

    fn id(&self) -> TransactionalId {
        text(&self.scene.group)
    }

    async fn add_partition(&mut self, (id, epoch): Producer) -> i16 {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(&self.scene.topic.name));
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id())
            .with_v3_and_below_producer_id(id.into())
            .with_v3_and_below_producer_epoch(epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(vec![0])]);
        let code = |it: &AddPartitionsToTxnResponse| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        code(&self.peer.until(&request, 3, |it| !is_transient(code(it))).await)
    }

    async fn write(&mut self, producer: Producer, sequence: i32, version: i16) -> i16 {
        let request = produce(&self.scene.topic, batch(1, producer, sequence, true));
        let request = request.with_transactional_id(Some(self.id()));
        let code = |it: &ProduceResponse| it.responses[0].partition_responses[0].error_code;
        // A leader reports a busy coordinator as NOT_ENOUGH_REPLICAS.
        let settled = |it: &_| !is_transient(code(it)) && code(it) != 19;
        code(&self.peer.until(&request, version, settled).await)
    }

    async fn commit_offset(&mut self, (id, epoch): Producer, offset: i64, version: i16) -> i16 {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(&self.scene.topic.name));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id())
            .with_group_id(text(&self.scene.group))
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let code = |it: &TxnOffsetCommitResponse| it.topics[0].partitions[0].error_code;
        code(&self.peer.until(&request, version, |it| !is_transient(code(it))).await)
    }

    async fn end(&mut self, (id, epoch): Producer, commit: bool, version: i16) -> EndTxnResponse {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id())
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
            .with_committed(commit);
        self.peer.until(&request, version, |it| !is_transient(it.error_code)).await
    }

    async fn bump(&mut self, (id, epoch): Producer) -> (i16, i16) {
        let request = init_producer(Some(&self.scene.group)).with_producer_id(id.into());
        let request = request.with_producer_epoch(epoch);
        let response = self.peer.until(&request, 4, |it| !is_transient(it.error_code)).await;
        (response.error_code, response.producer_epoch)
    }

    /// What `read_committed` is given once the log is stable up to `end`: the offsets, and where
    /// aborted transactions start.
    async fn read(&mut self, end: i64) -> (Vec<i64>, Vec<i64>) {
        let request = fetch(&self.scene.topic, 0).with_isolation_level(1);
        let stable = |it: &FetchResponse| it.responses[0].partitions[0].last_stable_offset == end;
        self.peer.until(&request, 12, stable).await;
        let data = self.peer.fetch(&request, 12).await;
        let aborted = data.aborted_transactions.iter().flatten().map(|it| it.first_offset);
        (offsets_in(&data), aborted.collect())
    }

    async fn stable_offset(&mut self) -> i64 {
        let request = offset_fetch(&self.scene.group, &self.scene.topic).with_require_stable(true);
        let fetched = self.peer.until(&request, 7, |it| it.topics[0].partitions[0].error_code == 0);
        fetched.await.topics[0].partitions[0].committed_offset
    }
}

/// Kafka asks the coordinator about several producers at once, and words every refusal for the
/// version of the first. So a request gets its own code only when no other test's goes before it.
async fn assert_not_added(mut write: impl AsyncFnMut() -> i16, expected: Code) {
    for _ in 0..100 {
        match Code::try_from_code(write().await) {
            Some(code) if code == expected => return,
            Some(Code::InvalidTxnState | Code::TransactionAbortable) if BROKER_IS_SHARED => {}
            other => panic!("the answer was {other:?}, and not {expected:?}"),
        }
    }
    panic!("the answer was never {expected:?}");
}

#[tokio::test]
async fn version_1_takes_only_partitions_that_were_added() {
    let (mut it, producer) = Dialogue::new().await;
    assert_code(it.end(producer, false, 4).await.error_code, Code::InvalidTxnState);
    assert_not_added(async || it.write(producer, 0, 10).await, Code::InvalidTxnState).await;
    assert_not_added(async || it.write(producer, 0, 11).await, Code::TransactionAbortable).await;
    assert_eq!((it.add_partition(producer).await, it.write(producer, 0, 11).await), (0, 0));
    assert_eq!(it.read(0).await, (vec![], vec![]));
    for _retry in 0..2 {
        assert_eq!(it.end(producer, true, 4).await.error_code, 0);
    }
    assert_code(it.end(producer, false, 4).await.error_code, Code::InvalidTxnState);

    assert_eq!((it.add_partition(producer).await, it.write(producer, 1, 11).await), (0, 0));
    assert_eq!(it.end(producer, false, 4).await.error_code, 0);
    assert_eq!(it.read(4).await, (vec![0, 1, 2, 3], vec![2]));
}

#[tokio::test]
async fn version_2_gives_each_transaction_an_epoch() {
    let (mut it, first) = Dialogue::new().await;
    assert_code(it.end(first, true, 5).await.error_code, Code::InvalidTxnState);
    assert_eq!(it.write(first, 0, 12).await, 0);
    for _retry in 0..2 {
        assert_eq!(it.end(first, true, 5).await.producer_epoch, 1);
    }
    assert_code(it.end(first, false, 5).await.error_code, Code::InvalidTxnState);
    assert_code(it.write(first, 1, 12).await, Code::InvalidProducerEpoch);

    let second = (first.0, 1);
    assert_code(it.write(second, 1, 12).await, Code::OutOfOrderSequenceNumber);
    assert_eq!(it.end(second, false, 5).await.producer_epoch, 2);
    assert_eq!(it.end((first.0, 2), false, 5).await.producer_epoch, 3);
    assert_code(it.end(first, true, 5).await.error_code, Code::ProducerFenced);
    assert_eq!(it.read(3).await, (vec![0, 1, 2], vec![]));
}

#[tokio::test]
async fn version_2_wants_a_first_sequence_of_zero() {
    let (mut it, producer) = Dialogue::new().await;
    assert_code(it.write(producer, 1, 12).await, Code::OutOfOrderSequenceNumber);
}

#[tokio::test]
async fn a_successor_aborts_the_open_transaction_and_fences_its_producer() {
    let (mut it, zombie) = Dialogue::new().await;
    assert_eq!(it.write(zombie, 0, 12).await, 0);
    let start = init_producer(Some(&it.scene.group));
    assert_code(it.peer.call(&start, 4).await.error_code, Code::ConcurrentTransactions);
    assert_eq!(it.peer.init_producer(Some(&it.scene.group)).await, (zombie.0, 2));
    assert_eq!(it.read(2).await, (vec![0, 1], vec![0]));
    assert_code(it.write(zombie, 1, 12).await, Code::InvalidProducerEpoch);
    assert_code(it.add_partition(zombie).await, Code::ProducerFenced);
    assert_code(it.end(zombie, true, 1).await.error_code, Code::InvalidProducerEpoch);
    assert_code(it.bump(zombie).await.0, Code::ProducerFenced);
}

#[tokio::test]
async fn a_producer_bumps_its_own_epoch_once_however_often_it_asks() {
    let (mut it, producer) = Dialogue::new().await;
    assert_eq!([it.bump(producer).await, it.bump(producer).await], [(0, 1); 2]);
    assert_eq!(it.write((producer.0, 1), 0, 12).await, 0);
    assert_eq!(it.bump((producer.0, 1)).await, (0, 2));
}

#[tokio::test]
async fn offsets_take_effect_with_their_transaction() {
    let (mut it, producer) = Dialogue::new().await;
    assert_not_added(async || it.commit_offset(producer, 7, 3).await, Code::InvalidTxnState).await;
    assert_eq!(it.commit_offset(producer, 7, 5).await, 0);
    let request = offset_fetch(&it.scene.group, &it.scene.topic);
    assert_eq!(it.peer.call(&request, 7).await.topics[0].partitions[0].committed_offset, -1);
    let unstable = it.peer.call(&request.with_require_stable(true), 7).await;
    assert_code(unstable.topics[0].partitions[0].error_code, Code::UnstableOffsetCommit);
    it.end(producer, true, 5).await;
    assert_eq!(it.stable_offset().await, 7);

    let producer = (producer.0, 1);
    let add = AddOffsetsToTxnRequest::default()
        .with_transactional_id(it.id())
        .with_producer_id(producer.0.into())
        .with_producer_epoch(producer.1)
        .with_group_id(text(&it.scene.group));
    it.peer.until(&add, 3, |it| it.error_code == 0).await;
    assert_eq!(it.commit_offset(producer, 9, 3).await, 0);
    it.end(producer, false, 4).await;
    assert_eq!(it.stable_offset().await, 7);
}
