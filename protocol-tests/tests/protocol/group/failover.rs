//! The bootstrap address comes to lead to another cluster, as in a failover to a mirror.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::consumer::{Consumer, ConsumerBuilder, Event, Position, Record, Reset, ResetReason};
use milena::{ClientBuilder, ErrorKind};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::sleep;

use super::rig::*;
use crate::support::{assert_says, in_time};

/// Two clusters under the same addresses. The old one has 100 records and the new one 200.
struct Pair {
    old: Rig,
    new: Rig,
    switched: Arc<AtomicBool>,
}

impl Pair {
    fn new(mode: Mode, has_topic_ids: bool) -> Self {
        println!("topic ids: {has_topic_ids}");
        let [old, new] = [("old", 100), ("new", 200)].map(|(id, records)| {
            let rig = Rig::with(mode, MockCluster::builder().cluster_id(id));
            if !has_topic_ids {
                rig.cap_version(Api::Metadata, 9);
            }
            rig.append(TOPIC, 0, vec![id; records]).unwrap();
            rig
        });
        Self { old, new, switched: Arc::default() }
    }

    fn client(&self) -> ClientBuilder {
        let clusters = [MockCluster::clone(&self.old), MockCluster::clone(&self.new)];
        let switched = self.switched.clone();
        self.old.client("a").connector(move |host: String, port| {
            let cluster = &clusters[usize::from(switched.load(Ordering::Relaxed))];
            std::future::ready(cluster.connect(&host, port))
        })
    }

    fn switch(&self) {
        self.switched.store(true, Ordering::Relaxed);
        (1..=3).for_each(|broker| self.old.set_reachable(broker, false).unwrap());
    }

    /// A consumer that has read the old cluster's records and marked them done, and the last one.
    async fn caught_up(&self, builder: ConsumerBuilder) -> (Consumer, Record) {
        self.old.commit(GROUP, TOPIC, 0, 0).unwrap();
        let consumer = builder.build().unwrap();
        let batch = in_time("records", consumer.recv()).await.unwrap();
        assert_eq!(batch.len(), 100);
        batch.done();
        (consumer, batch.into_iter().last().unwrap())
    }

    fn by_hand(&self) -> ConsumerBuilder {
        self.old.consumer_of(self.client()).assign([(partition(0), Position::Committed)])
    }
}

/// Manual assignment and each group protocol, with and without topic ids, which KIP-848 needs.
fn consumers() -> impl Iterator<Item = (Pair, ConsumerBuilder)> {
    let by_hand = [true, false].into_iter().map(|has_topic_ids| {
        let pair = Pair::new(EAGER, has_topic_ids);
        let builder = pair.by_hand();
        (pair, builder)
    });
    let groups = [(EAGER, true), (EAGER, false), (COOPERATIVE, false), (SERVER_SIDE, true)];
    by_hand.chain(groups.into_iter().map(|(mode, has_topic_ids)| {
        let pair = Pair::new(mode, has_topic_ids);
        let builder = pair.old.consumer_of(pair.client()).topics([TOPIC]);
        (pair, builder)
    }))
}

/// The next reset of partition 0, before which no record may come.
async fn next_reset(consumer: &Consumer) -> Reset {
    loop {
        match in_time("a reset", consumer.next_event()).await.unwrap() {
            Event::Reset(reset) if *reset.partition() == partition(0) => {
                assert_eq!(reset.reason(), ResetReason::ClusterChanged);
                return reset;
            }
            Event::Records(batch) => panic!("{batch:?} came with no reset"),
            _ => {}
        }
    }
}

async fn next_offset(consumer: &Consumer) -> i64 {
    in_time("records", consumer.recv()).await.unwrap().first().unwrap().offset()
}

#[tokio::test(start_paused = true)]
async fn a_consumer_takes_the_new_clusters_commit() {
    for (pair, builder) in consumers() {
        pair.new.commit(GROUP, TOPIC, 0, 40).unwrap();
        let (consumer, _) = pair.caught_up(builder.set("auto.offset.reset", "latest")).await;
        pair.switch();

        let reset = next_reset(&consumer).await;
        assert_eq!((reset.previous(), reset.offset()), (Some(100), 40));
        assert_eq!(next_offset(&consumer).await, 40);
        consumer.close().await.unwrap();
        assert_eq!(pair.new.stored(0), Some(40));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_commit_in_the_new_cluster_the_reset_policy_decides() {
    for (policy, expected) in [("earliest", 0), ("latest", 200)] {
        for (pair, builder) in consumers() {
            let (consumer, _) = pair.caught_up(builder.set("auto.offset.reset", policy)).await;
            pair.switch();
            assert_eq!(next_reset(&consumer).await.offset(), expected);
            pair.new.append(TOPIC, 0, ["later"]).unwrap();
            assert_eq!(next_offset(&consumer).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_commit_and_no_policy_the_partition_stops_and_says_why() {
    let pair = Pair::new(EAGER, false);
    let (consumer, _) = pair.caught_up(pair.by_hand().set("auto.offset.reset", "none")).await;
    pair.switch();
    let error = in_time("an error", consumer.recv()).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::NoOffset, Some(100)), "{error}");
    assert_says(&error, "another cluster");
}

#[tokio::test(start_paused = true)]
async fn a_consumer_without_a_group_follows_its_reset_policy() {
    let pair = Pair::new(EAGER, false);
    let builder = pair.client().build().unwrap().consumer().set("auto.offset.reset", "latest");
    let (consumer, _) = pair.caught_up(builder.assign([(partition(0), Position::Beginning)])).await;
    pair.switch();
    assert_eq!(next_reset(&consumer).await.offset(), 200);
}

#[tokio::test(start_paused = true)]
async fn no_commit_of_the_old_cluster_reaches_the_new_one() {
    for (pair, builder) in consumers() {
        pair.new.commit(GROUP, TOPIC, 0, 40).unwrap();
        let (consumer, last) = pair.caught_up(builder).await;
        let held = pair.old.inject(Fault::on(Api::OffsetCommit).hold());
        let under_way = consumer.commit();
        held.wait_for_hits(1).await;
        pair.switch();
        assert_eq!(under_way.await.unwrap_err().kind(), ErrorKind::NotAssigned);

        sleep(Duration::from_secs(10)).await;
        consumer.commit_offsets([(partition(0), 100)]).await.unwrap_err();
        next_reset(&consumer).await;
        consumer.commit_offsets([(partition(0), last.next_offset())]).await.unwrap_err();
        assert_eq!(pair.new.stored(0), Some(40));
        consumer.commit_offsets([(partition(0), 41)]).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_commits_no_offset_of_the_old_cluster() {
    let pair = Pair::new(EAGER, false);
    let client = pair.client().build().unwrap();
    let builder = client.consumer().group(GROUP).auto_commit(false);
    let (consumer, _) = pair.caught_up(builder.assign([(partition(0), Position::Committed)])).await;
    let offsets = consumer.done_offsets();
    pair.switch();
    next_reset(&consumer).await;

    let producer = client.producer().transactional_id("x").build().unwrap();
    let transaction = producer.begin().await.unwrap();
    let group = consumer.group_metadata().unwrap();
    assert_says(&transaction.send_offsets(offsets, &group).await.unwrap_err(), "another cluster");
    transaction.abort().await.unwrap();
    assert_eq!(pair.new.stored(0), None);
}

#[tokio::test(start_paused = true)]
async fn handlers_go_on_from_the_new_clusters_commit() {
    for (mode, has_topic_ids) in [(EAGER, false), (SERVER_SIDE, true)] {
        let pair = Pair::new(mode, has_topic_ids);
        pair.new.commit(GROUP, TOPIC, 0, 40).unwrap();
        let builder = pair.client().build().unwrap().batch_consumer(GROUP).topics([TOPIC]);
        let builder = mode.iter().fold(builder, |it, (key, value)| it.set(key, value));
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = seen.clone();
        let run = tokio::spawn(builder.run(move |batch| {
            noted.lock().unwrap().extend(batch.iter().map(|record| record.offset()));
            async {
                sleep(Duration::from_secs(3)).await;
                Ok(())
            }
        }));
        eventually("the old records", || seen.lock().unwrap().len() == 100).await;
        pair.switch();
        eventually("the new commit", || pair.new.stored(0) == Some(200)).await;
        assert_eq!(seen.lock().unwrap()[100..], Vec::from_iter(40..200));
        run.abort();
    }
}
