//! Hosts that stop answering without closing anything, and brokers that only close.

use std::time::Duration;

use milena::admin::OffsetAt;
use milena::consumer::Position;
use milena::producer::{Acks, Producer, Record};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::{Instant, sleep};

use crate::support::{RECOVERY, client, client_builder, in_time, mock, silence};

/// Broker 1 leads "t". It is also the only bootstrap address, so look-ups start out going to it.
fn on_broker_1() -> (MockCluster, milena::Client) {
    let cluster = mock(3, &[("t", 1)]);
    cluster.move_leader("t", 0, 1).unwrap();
    let kafka = client_builder(&cluster).brokers(cluster.address(1).unwrap()).build().unwrap();
    (cluster, kafka)
}

fn record() -> Record<'static> {
    Record::to("t").value("v")
}

async fn assert_prompt<T>(what: &str, work: impl Future<Output = milena::Result<T>>) -> T {
    let start = Instant::now();
    let outcome = in_time(what, work).await.unwrap();
    assert!(start.elapsed() <= RECOVERY, "{what} took {:?}", start.elapsed());
    outcome
}

#[tokio::test(start_paused = true)]
async fn a_producer_and_a_consumer_leave_a_silent_leader_for_the_new_one() {
    let (cluster, kafka) = on_broker_1();
    let producer = kafka.producer().build().unwrap();
    let consumer = kafka.consumer().assign([(("t", 0), Position::Committed)]).build().unwrap();
    producer.send(record()).await.unwrap();
    consumer.recv().await.unwrap();

    silence(&cluster, 1);
    cluster.move_leader("t", 0, 2).unwrap();
    let both = async { tokio::try_join!(producer.send(record()), consumer.recv()) };
    let (receipt, read) = assert_prompt("a record's way", both).await;
    assert_eq!((receipt.offset(), read.iter().next().unwrap().offset()), (Some(1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_takeover_that_comes_later_is_noticed_as_soon() {
    for seconds in [5, 17, 31, 38, 64] {
        let (cluster, kafka) = on_broker_1();
        let producer = kafka.producer().build().unwrap();
        producer.send(record()).await.unwrap();
        silence(&cluster, 1);
        let delivery = producer.try_enqueue(record()).unwrap();
        sleep(Duration::from_secs(seconds)).await;
        cluster.move_leader("t", 0, 2).unwrap();
        assert_prompt("the delivery", delivery).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_for_a_silent_leader_goes_to_the_new_one() {
    let (cluster, kafka) = on_broker_1();
    let admin = kafka.admin();
    let end = async || admin.list_offsets([(("t", 0), OffsetAt::End)]).await.all();
    end().await.unwrap();
    silence(&cluster, 1);
    cluster.move_leader("t", 0, 2).unwrap();
    assert_prompt("the offset", end()).await;
}

#[tokio::test(start_paused = true)]
async fn a_look_up_passes_over_every_silent_broker() {
    let (cluster, kafka) = on_broker_1();
    kafka.ready().await.unwrap();
    silence(&cluster, 1);
    silence(&cluster, 2);
    assert_prompt("the metadata", kafka.partition_count("t")).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_producer_gets_its_id_from_a_broker_that_answers() {
    let (cluster, kafka) = on_broker_1();
    cluster.move_leader("t", 0, 2).unwrap();
    let _interest = kafka.consumer().assign([(("t", 0), Position::Committed)]).build().unwrap();
    kafka.partition_count("t").await.unwrap();
    silence(&cluster, 1);
    assert_prompt("the first record", kafka.producer().build().unwrap().send(record())).await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_ends_at_the_coordinator_that_took_over_from_a_silent_one() {
    let (cluster, kafka) = on_broker_1();
    cluster.move_leader("t", 0, 3).unwrap();
    cluster.move_transaction_coordinator("ledger", 1).unwrap();
    let producer = kafka.producer().transactional_id("ledger").build().unwrap();
    let transaction = producer.begin().await.unwrap();
    producer.send(record()).await.unwrap();

    silence(&cluster, 1);
    cluster.move_transaction_coordinator("ledger", 2).unwrap();
    assert_prompt("the commit", transaction.commit()).await;
    assert_eq!(cluster.committed_records("t", 0).unwrap().len(), 1);
}

/// A producer without idempotence, which has written one record.
async fn sending(cluster: &MockCluster, acks: Acks) -> Producer {
    let producer = client(cluster).producer().acks(acks).idempotence(false).build().unwrap();
    producer.send(record()).await.unwrap();
    producer
}

#[tokio::test(start_paused = true)]
async fn a_slow_broker_keeps_its_request_for_the_whole_timeout() {
    // Neither one that answers other requests, nor one that nobody has replaced, is given up.
    for is_silent in [false, true] {
        let cluster = mock(3, &[("t", 2)]);
        (0..2).for_each(|partition| cluster.move_leader("t", partition, 1).unwrap());
        let producer = sending(&cluster, Acks::All).await;
        let before = cluster.request_count(Api::Produce);
        let slow = if is_silent { Fault::on_any() } else { Fault::on(Api::Produce) };
        cluster.inject(slow.broker(1).always().delay(Duration::from_secs(25)));
        if !is_silent {
            cluster.move_leader("t", 1, 2).unwrap();
        }
        producer.send(record().partition(0)).await.unwrap();
        assert_eq!(cluster.request_count(Api::Produce), before + 1);
    }
}

/// Sends twice a second without acknowledgements, and gives how many of the records are lost.
async fn lost_of_40(cluster: &MockCluster, producer: &Producer) -> usize {
    let before = cluster.records("t", 0).unwrap().len();
    for _ in 0..40 {
        producer.send(record()).await.unwrap();
        sleep(Duration::from_millis(500)).await;
    }
    before + 40 - cluster.records("t", 0).unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn without_acks_a_closed_connection_leads_to_the_new_leader() {
    let (cluster, _) = on_broker_1();
    let producer = sending(&cluster, Acks::None).await;
    cluster.wait_until(|it| it.records("t", 0).unwrap().len() == 1).await;
    cluster.move_leader("t", 0, 2).unwrap();
    assert_eq!(lost_of_40(&cluster, &producer).await, 1);
}

#[tokio::test(start_paused = true)]
async fn without_acks_a_silent_leader_is_noticed_too() {
    let (cluster, _) = on_broker_1();
    let producer = sending(&cluster, Acks::None).await;
    cluster.wait_until(|it| it.records("t", 0).unwrap().len() == 1).await;
    silence(&cluster, 1);
    cluster.move_leader("t", 0, 2).unwrap();
    let lost = lost_of_40(&cluster, &producer).await;
    assert!(lost <= 2 * RECOVERY.as_secs() as usize, "{lost}");
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_closes_an_idle_connection_causes_one_refresh() {
    let (cluster, _) = on_broker_1();
    let _producer = sending(&cluster, Acks::All).await;
    let before = cluster.request_count(Api::Metadata);
    cluster.disconnect(1).unwrap();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(cluster.request_count(Api::Metadata), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_is_not_taken_for_silence() {
    let (cluster, kafka) = on_broker_1();
    let consumer = kafka.consumer().set("fetch.max.wait.ms", "20000");
    let consumer = consumer.assign([(("t", 0), Position::Committed)]).build().unwrap();
    let others = || cluster.all_requests().iter().filter(|it| it.api() != Api::Fetch).count();
    let watch = async {
        cluster.wait_until(|it| it.request_count(Api::Fetch) > 2).await;
        let before = others();
        sleep(Duration::from_secs(100)).await;
        assert_eq!(others(), before);
    };
    tokio::select! {
        record = consumer.recv() => panic!("{record:?}"),
        () = watch => {}
    }
}
