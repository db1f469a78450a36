//! Brokers are killed or frozen and connections cut in the middle of a stream, and nothing is lost.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use integration::release::group_protocols;
use integration::{Cluster, Cutter, Kafka, Stored, eventually, in_time, java, librdkafka, unique};
use milena::Client;
use milena::consumer::{Consumer, Event};
use milena::producer::{Delivery, Producer, Record};

const PARTITIONS: i32 = 6;

/// A partition and an offset.
type Place = (i32, i64);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn killing_a_leader_and_then_the_coordinator_loses_and_repeats_nothing() {
    let cluster = Cluster::three_brokers().await;
    let topic = cluster.topic("failover", PARTITIONS).await;
    let mut groups = Vec::new();
    for protocol in group_protocols() {
        groups.push(Group::join(&cluster.client(), &topic, protocol, 2).await);
    }
    let mut stream = Stream::new(&cluster.client(), &topic);

    let leader = cluster.partitions(&topic).await[0].leader;
    stream.send_while_killing(&cluster, leader, 60_000).await;
    for group in &groups {
        // The group must get on while the broker is still dead.
        group.has_read(stream.sent()).await;
    }
    for group in &groups {
        cluster.heal().await;
        let coordinator = java::coordinator(&cluster, &group.name).await;
        stream.send_while_killing(&cluster, coordinator, 60_000).await;
        group.has_read(stream.sent()).await;
        group.commit().await;
    }

    cluster.heal().await;
    stream.assert_logged_once_in_order(&cluster).await;
    for group in groups {
        group.assert_read_once_and_committed(&cluster, &stream).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_million_records_arrive_once_and_in_order_through_cuts_and_killed_leaders() {
    let cluster = Cluster::three_brokers().await;
    let topic = cluster.topic("million", PARTITIONS).await;
    let (writing, reading) = (Cutter::new(), Cutter::new());
    let behind =
        |cutter: &Cutter| cluster.client_builder().connector(cutter.clone()).build().unwrap();
    let group = Group::join(&behind(&reading), &topic, "classic", 1).await;
    let mut stream = Stream::new(&behind(&writing), &topic);
    writing.cut_at_random(0.02);
    // A fetch comes in many pieces, and must have a fair chance of arriving whole.
    reading.cut_at_random(0.01);

    for partition in [0, 1] {
        let leader = cluster.partitions(&topic).await[partition].leader;
        stream.send_while_killing(&cluster, leader, 500_000).await;
        cluster.heal().await;
    }

    assert_eq!(stream.sent(), 1_000_000);
    stream.assert_logged_once_in_order(&cluster).await;
    group.assert_read_once_and_committed(&cluster, &stream).await;
    println!("cut {} connections of the producer, {} of the group", writing.cuts(), reading.cuts());
    assert!(writing.cuts() >= 5, "only {} of the producer's connections were cut", writing.cuts());
}

#[tokio::test]
async fn records_that_the_broker_refuses_fail_alone_through_cuts() {
    let (kafka, cutter) = (Kafka::shared(), Cutter::new());
    let topic = kafka.topic_with("refused", 1, &[("cleanup.policy", "compact")]).await;
    let client = kafka.client_builder().connector(cutter.clone()).set("retry.backoff.ms", "1");
    let producer = client.set("reconnect.backoff.ms", "1").build().unwrap().producer();
    let producer = producer.batch_records(10).build().unwrap();
    producer.partition_count(&topic).await.unwrap();
    cutter.cut_at_random(0.03);
    let is_bad = |n: &u64| n % 37 == 8;
    let enqueue = |n: u64| {
        let key = (!is_bad(&n)).then(|| n.to_string());
        producer.try_enqueue(Record::to(&topic).maybe_key(key).value(n.to_string())).unwrap()
    };
    for (number, delivery) in (0..).zip(Vec::from_iter((0..10_000).map(enqueue))) {
        let outcome = in_time("an outcome", delivery).await;
        assert_eq!(outcome.is_err(), is_bad(&number), "{number}: {outcome:?}");
    }
    assert!(cutter.cuts() > 10, "only {} cuts", cutter.cuts());
    let log = java::read_all(&kafka, &topic, &[]).await;
    let written = log.iter().map(|record| record.text().parse::<u64>().unwrap());
    assert!(written.eq((0..10_000).filter(|n| !is_bad(n))));
}

#[tokio::test]
async fn a_coordinator_that_wakes_from_a_pause_cannot_end_a_producer_on_version_2() {
    let cluster = Cluster::three_brokers().await;
    let (topic, id) = (cluster.topic("paused", 3).await, unique("writer"));
    let producer = cluster.client().producer().transactional_id(&id).build().unwrap();
    producer.init_transactions().await.unwrap();
    let coordinator = transaction_coordinator(&cluster, &id).await;
    let leaders = cluster.partitions(&topic).await;
    let elsewhere = leaders.iter().position(|it| it.leader != coordinator).unwrap() as i32;
    let write = async |number: u64| {
        let transaction = producer.begin().await.unwrap();
        let record = Record::to(&topic).partition(elsewhere).value(number.to_string());
        producer.send(record).await.unwrap();
        transaction
    };
    write(0).await.commit().await.unwrap();
    // Frozen any sooner, it would wake to say only that it is busy.
    eventually("the first commit to complete", async || {
        let described = cluster.client().admin().describe_transactions([&id]).await;
        described.all().unwrap()[0].state() == "CompleteCommit"
    })
    .await;

    cluster.freeze(coordinator).await;
    eventually("another broker to take over", async || {
        transaction_coordinator(&cluster, &id).await != coordinator
    })
    .await;
    // The partition's leader tells the new coordinator. The producer still talks to the old one.
    let transaction = write(1).await;
    let (outcome, ()) = tokio::join!(biased; transaction.commit(), cluster.thaw(coordinator));
    outcome.unwrap();

    cluster.heal().await;
    eventually("both commits to show", async || {
        let log = java::read_all(&cluster, &topic, &[("isolation.level", "read_committed")]).await;
        log.iter().map(Stored::number).eq([0, 1])
    })
    .await;
}

/// The leader of the partition that Java's hash of the id picks.
async fn transaction_coordinator(cluster: &Cluster, id: &str) -> i32 {
    let hash = id.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let partitions = cluster.partitions("__transaction_state").await;
    partitions[hash.unsigned_abs() as usize % partitions.len()].leader
}

/// Where the record with this number must be, if none is lost, repeated or out of order.
fn place_of(number: u64) -> Place {
    let partitions = PARTITIONS as u64;
    ((number % partitions) as i32, (number / partitions) as i64)
}

/// Checks that `records` are those numbered below `count`, each once and in its place.
fn assert_complete(mut records: Vec<(u64, Place)>, count: u64, source: &str) {
    records.sort_by_key(|&(_, (partition, offset))| (offset, partition));
    for (number, record) in (0..).zip(&records) {
        assert_eq!(*record, (number, place_of(number)), "in {source}");
    }
    assert_eq!(records.len() as u64, count, "in {source}");
}

/// Numbered records, dealt to the partitions in turn.
struct Stream {
    producer: Producer,
    topic: String,
    deliveries: Vec<Delivery>,
    receipts: Vec<(u64, Place)>,
}

impl Stream {
    fn new(client: &Client, topic: &str) -> Self {
        // Small batches, so that many are in flight whenever a fault comes.
        let producer = client.producer().set("batch.size", "8192").build().unwrap();
        Self { producer, topic: topic.to_owned(), deliveries: Vec::new(), receipts: Vec::new() }
    }

    fn sent(&self) -> u64 {
        (self.receipts.len() + self.deliveries.len()) as u64
    }

    /// Sends `count` records, with the kill in the middle, and sees every one acknowledged.
    async fn send_while_killing(&mut self, cluster: &Cluster, broker: i32, count: u64) {
        self.enqueue(count / 4).await;
        self.await_receipts().await;
        self.enqueue(count / 4).await;
        tokio::join!(biased; cluster.kill(broker), self.enqueue(count / 4));
        self.enqueue(count / 4).await;
        self.await_receipts().await;
    }

    async fn enqueue(&mut self, count: u64) {
        for number in self.sent()..self.sent() + count {
            let record = Record::to(&self.topic).value(number.to_string());
            let delivery = self.producer.enqueue(record.partition(place_of(number).0)).await;
            self.deliveries.push(delivery.unwrap());
        }
    }

    async fn await_receipts(&mut self) {
        in_time("every receipt", async {
            for delivery in self.deliveries.drain(..) {
                let receipt = delivery.await.unwrap();
                let place = (receipt.partition(), receipt.offset().expect("it has an offset"));
                self.receipts.push((self.receipts.len() as u64, place));
            }
        })
        .await;
    }

    async fn assert_logged_once_in_order(&self, cluster: &Cluster) {
        let log = librdkafka::read_all(cluster, &self.topic, &[]).await;
        let log = log.iter().map(|each| (each.number(), (each.partition, each.offset))).collect();
        assert_complete(log, self.sent(), "the log");
        assert_complete(self.receipts.clone(), self.sent(), "the receipts");
    }
}

/// Members that read in the background.
struct Group {
    name: String,
    members: Vec<Consumer>,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    records: Vec<(u64, Place)>,
    /// Errors and rebalances, for which a dead broker is no excuse.
    upsets: Vec<String>,
}

impl Group {
    /// Returns once the partitions are shared evenly.
    async fn join(client: &Client, topic: &str, protocol: &str, size: usize) -> Self {
        let (name, seen) = (unique(protocol), Arc::new(Mutex::new(Seen::default())));
        let member = || {
            let builder = client.consumer().group(&name).topics([topic]);
            let builder = builder.set("group.protocol", protocol);
            let consumer = builder.set("auto.commit.interval.ms", "100").build().unwrap();
            tokio::spawn(read(consumer.clone(), Arc::clone(&seen)));
            consumer
        };
        let members: Vec<_> = std::iter::repeat_with(member).take(size).collect();
        let share = PARTITIONS as usize / size;
        eventually("an even split", async || members.iter().all(|m| m.assignment().len() == share))
            .await;
        seen.lock().unwrap().upsets.clear();
        Self { name, members, seen }
    }

    async fn has_read(&self, count: u64) {
        eventually(&format!("{} to read {count} records", self.name), async || {
            let seen = self.seen.lock().unwrap();
            assert_eq!(seen.upsets, [""; 0], "in {}", self.name);
            seen.records.len() as u64 >= count
        })
        .await;
    }

    async fn commit(&self) {
        for member in &self.members {
            member.commit().await.unwrap();
        }
    }

    async fn assert_read_once_and_committed(self, cluster: &Cluster, stream: &Stream) {
        self.has_read(stream.sent()).await;
        self.commit().await;
        let records = std::mem::take(&mut self.seen.lock().unwrap().records);
        assert_complete(records, stream.sent(), &self.name);

        // The next record of each partition.
        let ends = (stream.sent()..).take(PARTITIONS as usize).map(place_of);
        let ends: BTreeMap<_, _> = ends.map(|(p, end)| ((stream.topic.clone(), p), end)).collect();
        assert_eq!(java::committed(cluster, &self.name).await, ends);
    }
}

async fn read(consumer: Consumer, seen: Arc<Mutex<Seen>>) {
    let mut next_offsets = BTreeMap::new();
    loop {
        let event = consumer.next_event().await;
        let mut seen = seen.lock().unwrap();
        match event {
            Ok(Event::Records(batch)) => {
                for record in &batch {
                    let place @ (partition, offset) = (record.partition(), record.offset());
                    if next_offsets.insert(partition, offset + 1).unwrap_or(0) != offset {
                        seen.upsets.push(format!("{place:?} came out of turn"));
                    }
                    let number = str::from_utf8(record.value().unwrap()).unwrap().parse().unwrap();
                    seen.records.push((number, place));
                }
                batch.done();
            }
            Ok(Event::Assigned(_)) => {}
            // A new group starts with one.
            Ok(Event::Reset(reset)) if reset.previous().is_none() => {}
            Ok(other) => seen.upsets.push(format!("{other:?}")),
            Err(error) => return seen.upsets.push(error.to_string()),
        }
    }
}
