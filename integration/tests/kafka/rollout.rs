//! A group rolls from real rdkafka to the drop-in and back, one member at a time, as records flow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use integration::{Kafka, Message, Properties, blocking, eventually, librdkafka};

const PARTITIONS: i32 = 6;
const MEMBERS: usize = 3;
const RECORDS_PER_ROUND: u64 = 120;

/// What one member has done so far.
#[derive(Default)]
struct Progress {
    owned: BTreeSet<i32>,
    numbers: Vec<u64>,
    is_stopping: bool,
}

type Shared = Arc<Mutex<Progress>>;
type Application = fn(BTreeMap<String, String>, String, Shared);

/// One at-least-once application, built against either crate.
macro_rules! application {
    ($name:ident, $rdkafka:ident) => {
        fn $name(properties: BTreeMap<String, String>, topic: String, progress: Shared) {
            use $rdkafka::consumer::{BaseConsumer, Consumer};
            use $rdkafka::error::{KafkaError, RDKafkaErrorCode};
            use $rdkafka::{ClientConfig, Message};

            let consumer: BaseConsumer = ClientConfig::from_iter(properties).create().unwrap();
            consumer.subscribe(&[&topic]).unwrap();
            while !progress.lock().unwrap().is_stopping {
                if let Some(message) = consumer.poll(Duration::from_millis(50)) {
                    let message = message.unwrap();
                    let number = message.payload_view::<str>().unwrap().unwrap().parse().unwrap();
                    progress.lock().unwrap().numbers.push(number);
                    match consumer.store_offset_from_message(&message) {
                        Ok(()) | Err(KafkaError::StoreOffset(RDKafkaErrorCode::State)) => {}
                        Err(error) => panic!("cannot store an offset: {error}"),
                    }
                }
                let owned = consumer.assignment().unwrap();
                progress.lock().unwrap().owned =
                    owned.elements().iter().map(|each| each.partition()).collect();
            }
        }
    };
}

application!(real, rdkafka);
application!(dropin, milena_rdkafka);

struct Group {
    topic: String,
    properties: BTreeMap<String, String>,
    running: VecDeque<(Shared, JoinHandle<()>)>,
    everyone: Vec<Shared>,
}

impl Group {
    async fn start(&mut self, application: Application) {
        let progress = Shared::default();
        let (properties, topic, shared) =
            (self.properties.clone(), self.topic.clone(), Arc::clone(&progress));
        let thread = thread::spawn(move || application(properties, topic, shared));
        self.everyone.push(Arc::clone(&progress));
        self.running.push_back((progress, thread));
        self.settle().await;
    }

    async fn stop_oldest(&mut self) {
        let (progress, thread) = self.running.pop_front().expect("a member is running");
        progress.lock().unwrap().is_stopping = true;
        blocking(move || thread.join().expect("a member failed")).await;
    }

    /// Waits until each partition has one owner, and each member has read something.
    async fn settle(&self) {
        eventually("every member to be at work", async || {
            let (mut owned, mut all_work) = (Vec::new(), true);
            for (progress, thread) in &self.running {
                assert!(!thread.is_finished(), "a member failed");
                let progress = progress.lock().unwrap();
                all_work &= !progress.owned.is_empty() && !progress.numbers.is_empty();
                owned.extend(progress.owned.iter().copied());
            }
            owned.sort_unstable();
            all_work && owned.into_iter().eq(0..PARTITIONS)
        })
        .await;
    }

    fn numbers(&self) -> Vec<u64> {
        self.everyone.iter().flat_map(|each| each.lock().unwrap().numbers.clone()).collect()
    }
}

async fn roll_there_and_back(protocol: Properties<'_>) {
    let kafka = Kafka::shared();
    let topic = kafka.topic("rollout", PARTITIONS).await;
    librdkafka::slow_heartbeats(&kafka, &topic, protocol).await;
    let properties = [
        ("bootstrap.servers", kafka.bootstrap()),
        ("group.id", &topic),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.offset.store", "false"),
        ("auto.commit.interval.ms", "200"),
        ("fetch.wait.max.ms", "50"),
    ];
    let properties = properties.iter().chain(protocol);
    let mut group = Group {
        topic: topic.clone(),
        properties: properties.map(|&(key, value)| (key.into(), value.into())).collect(),
        running: VecDeque::new(),
        everyone: Vec::new(),
    };

    let has_rolled = AtomicBool::new(false);
    let produce = async {
        let mut sent = 0;
        while !has_rolled.load(Ordering::Relaxed) {
            let messages = Message::numbered(sent..sent + RECORDS_PER_ROUND, PARTITIONS);
            librdkafka::produce(&kafka, &topic, &[], &messages).await;
            sent += RECORDS_PER_ROUND;
        }
        sent
    };
    let roll = async {
        for application in [real as Application, dropin, real] {
            for _ in 0..MEMBERS {
                group.start(application).await;
                if group.running.len() > MEMBERS {
                    group.stop_oldest().await;
                    group.settle().await;
                }
            }
        }
        has_rolled.store(true, Ordering::Relaxed);
    };
    let (sent, ()) = tokio::join!(produce, roll);

    eventually("every record to be read", async || {
        BTreeSet::from_iter(group.numbers()).into_iter().eq(0..sent)
    })
    .await;
    for _ in 0..MEMBERS {
        group.stop_oldest().await;
    }
    // A commit may be refused during a rebalance, but a member that ignored the others' commits
    // would read the topic again.
    let repeats = group.numbers().len() as u64 - sent;
    println!("{sent} records were read, {repeats} of them again");
    assert!(repeats < sent / 4);
}

const QUICK_HEARTBEAT: (&str, &str) = ("heartbeat.interval.ms", "200");

#[tokio::test]
async fn an_eager_group_loses_nothing() {
    roll_there_and_back(&[QUICK_HEARTBEAT]).await;
}

#[tokio::test]
async fn a_cooperative_group_loses_nothing() {
    let cooperative = ("partition.assignment.strategy", "cooperative-sticky");
    roll_there_and_back(&[QUICK_HEARTBEAT, cooperative]).await;
}

#[tokio::test]
async fn a_group_that_the_broker_assigns_loses_nothing() {
    roll_there_and_back(&[("group.protocol", "consumer")]).await;
}
