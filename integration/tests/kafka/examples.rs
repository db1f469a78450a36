//! The example services, with two instances, `kill -9` and rebalances.

#[path = "../../../examples/join/service.rs"]
mod join;
#[path = "../../../examples/order_service/service.rs"]
mod order_service;
#[path = "../../../examples/sink/service.rs"]
mod sink;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use integration::child::{self, Child};
use integration::{Kafka, Message, Stored, eventually, java, native, unique};
use milena::ClientBuilder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tracing_subscriber::prelude::*;

const PARTITIONS: i32 = 6;
const ROUNDS: u64 = 4;

/// A dead member is soon missed, and has finished records that it has not committed.
fn impatient_client() -> ClientBuilder {
    (Kafka::shared().client_builder().set("session.timeout.ms", "6000"))
        .set("heartbeat.interval.ms", "200")
        .set("auto.commit.interval.ms", "1000")
}

/// Starts two instances, kills one, starts a third, and stops another with SIGTERM. Before each of
/// those last three and at the end, `write` is given a quarter of the numbers up to `total`. Each
/// change comes once `progress` shows that work on the latest quarter has begun.
async fn run_through_changes(
    args: &[&str],
    total: u64,
    mut write: impl AsyncFnMut(Range<u64>),
    mut progress: impl AsyncFnMut() -> u64,
    mut when_two_are_working: impl AsyncFnMut(&[Child]),
) {
    let (kafka, group, share) = (Kafka::shared(), args[0], total / ROUNDS);
    let admin = kafka.client().admin();
    let has_members = async |count| {
        let groups = admin.describe_groups([group]).await.all().unwrap_or_default();
        groups.first().is_some_and(|group| {
            let shares = Vec::from_iter(group.members().iter().map(|it| it.assignment().len()));
            shares == vec![PARTITIONS as usize / count; count]
        })
    };
    let mut instances = vec![Child::spawn(args), Child::spawn(args)];
    eventually("two members", async || has_members(2).await).await;
    when_two_are_working(&instances).await;
    for round in 0..ROUNDS {
        let before = progress().await;
        write(round * share..(round + 1) * share).await;
        eventually("progress", async || progress().await > before).await;
        match round {
            0 => instances[0].kill().await,
            1 => {
                eventually("the dead member to go", async || has_members(1).await).await;
                instances.push(Child::spawn(args));
            }
            2 => {
                eventually("the newcomer's share", async || has_members(2).await).await;
                instances[1].signal("TERM");
                assert!(instances[1].wait().await.success());
            }
            _ => {}
        }
    }
    let committed = async || java::committed(&kafka, group).await.values().sum::<i64>();
    eventually("every commit", async || committed().await == total as i64).await;
    instances[2].signal("TERM");
    assert!(instances[2].wait().await.success());
}

async fn record_count(kafka: &Kafka, topic: &str) -> u64 {
    kafka.client().consumer().build().unwrap().watermarks((topic, 0)).await.unwrap().high() as u64
}

fn header<'a>(stored: &'a Stored, name: &str) -> Option<&'a str> {
    let (_, value) = stored.headers.iter().rfind(|(key, _)| key == name)?;
    str::from_utf8(value.as_ref()?).ok()
}

async fn probe(address: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn the_order_service_loses_no_order_and_carries_on_each_trace() {
    if let Some(args) = child::args() {
        tracing_subscriber::registry().with(order_service::trace_layer()).init();
        let [group, orders, receipts, dead_letters] = args.try_into().unwrap();
        let names = order_service::Names { group, orders, receipts, dead_letters };
        let probes = TcpListener::bind("127.0.0.1:0").await.unwrap();
        child::report(probes.local_addr().unwrap());
        let kafka = impatient_client().propagate_traces().build().unwrap();
        let summary = order_service::serve(&kafka, names, probes, std::future::pending::<()>());
        return assert!(summary.await.unwrap().abandoned().is_empty());
    }
    const ORDERS: u64 = 6000;
    let kafka = Kafka::shared();
    let (orders, group) = (kafka.topic("orders", PARTITIONS).await, unique("billing"));
    let (receipts, dead) = (kafka.topic("receipts", 1).await, kafka.topic("dead", 1).await);
    let is_bad = |number: &u64| number % 500 == 7;
    let trace_id = |number: u64| format!("{:032x}", number + 1);
    let order = |number: u64| {
        let amount = if is_bad(&number) { format!("bad {number}") } else { number.to_string() };
        let trace = format!("00-{}-00000000000000ff-01", trace_id(number));
        Message::new(amount).key((number % 300).to_string()).header("traceparent", trace)
    };
    run_through_changes(
        &[&group, &orders, &receipts, &dead],
        ORDERS,
        async |numbers| {
            drop(java::produce(&kafka, &orders, &[], &Vec::from_iter(numbers.map(order))).await)
        },
        async || record_count(&kafka, &receipts).await,
        async |instances| {
            for address in instances.iter().map(|instance| instance.reports().remove(0)) {
                eventually("readiness", async || {
                    probe(&address, "/ready").await.contains("200 OK")
                })
                .await;
                assert!(probe(&address, "/live").await.contains("200 OK"));
            }
        },
    )
    .await;

    let mut first_by_key: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for receipt in java::read_all(&kafka, &receipts, &[]).await {
        let (number, trace) = (receipt.number(), header(&receipt, "traceparent").unwrap());
        assert!(trace.contains(&trace_id(number)) && !trace.contains("00000000000000ff-01"));
        let of_key = first_by_key.entry(number % 300).or_default();
        of_key.extend(Some(number).filter(|number| !of_key.contains(number)));
    }
    assert!(first_by_key.values().all(|numbers| numbers.is_sorted()));
    let charged = BTreeSet::from_iter(first_by_key.into_values().flatten());
    assert_eq!(charged, (0..ORDERS).filter(|number| !is_bad(number)).collect());
    let letters = java::read_all(&kafka, &dead, &[]).await;
    assert!(letters.iter().all(|letter| header(letter, "milena-attempts") == Some("1")));
    let letters = BTreeSet::from_iter(letters.iter().map(|letter| letter.text().to_owned()));
    assert_eq!(letters, (0..ORDERS).filter(is_bad).map(|number| format!("bad {number}")).collect());
}

#[tokio::test]
async fn the_sink_has_each_record_once() {
    if let Some(args) = child::args() {
        let kafka = impatient_client().build().unwrap();
        let consumer = kafka.batch_consumer(&args[0]).topics([&args[1]]).batch_size(20);
        return drop(sink::serve(consumer, Path::new(&args[2])).await.unwrap());
    }
    const EVENTS: u64 = 60_000;
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("events", PARTITIONS).await, unique("sink"));
    let folder = tempfile::tempdir().unwrap();
    let lines = |partition| {
        let text = std::fs::read_to_string(sink::data_file(folder.path(), partition));
        Vec::from_iter(text.unwrap_or_default().lines().map(str::to_owned))
    };
    // Only the sink's own offsets may count. By these it would skip the first records.
    let consumer = kafka.client().consumer().group(&group).build().unwrap();
    consumer.commit_offsets((0..PARTITIONS).map(|it| ((topic.as_str(), it), 50))).await.unwrap();
    run_through_changes(
        &[&group, &topic, folder.path().to_str().unwrap()],
        EVENTS,
        async |numbers| {
            drop(
                native::produce(&kafka, &topic, &[], &Message::numbered(numbers, PARTITIONS)).await,
            )
        },
        async || (0..PARTITIONS).map(|partition| lines(partition).len() as u64).sum(),
        async |_| {},
    )
    .await;
    for partition in 0..PARTITIONS {
        let expected = (partition as u64..EVENTS).step_by(PARTITIONS as usize);
        assert!(lines(partition).into_iter().eq(expected.map(|number| number.to_string())));
    }
}

#[tokio::test]
async fn the_join_has_no_miss() {
    if let Some(args) = child::args() {
        let kafka = impatient_client().build().unwrap();
        let consumer = kafka.key_ordered_consumer(&args[0]).topics([&args[1]]).lanes(32);
        return drop(join::serve(&kafka, consumer, &args[2], &args[3]).await.unwrap());
    }
    const CLICKS: u64 = 40_000;
    let kafka = Kafka::shared();
    let (clicks, output) =
        (kafka.topic("clicks", PARTITIONS).await, kafka.topic("joined", 1).await);
    let customers =
        kafka.topic_with("customers", PARTITIONS, &[("cleanup.policy", "compact")]).await;
    // Each round brings new customers, and half of its clicks are by those of the first round.
    let customer_of = |click: u64| if click.is_multiple_of(2) { click % 2500 } else { click / 4 };
    let write = async |numbers: Range<u64>| {
        let row = |id: u64| Message::new(format!("customer {id}")).key(id.to_string());
        let rows = Vec::from_iter((numbers.start / 4..numbers.end / 4).map(row));
        java::produce(&kafka, &customers, &[], &rows).await;
        let click =
            |number: u64| Message::new(number.to_string()).key(customer_of(number).to_string());
        native::produce(&kafka, &clicks, &[], &Vec::from_iter(numbers.map(click))).await;
    };
    let progress = async || record_count(&kafka, &output).await;
    let args = [&*unique("enricher"), &clicks, &customers, &output];
    run_through_changes(&args, CLICKS, write, progress, async |_| {}).await;

    let joined = native::read_all(&kafka, &output, &[]).await;
    for click in &joined {
        let expected = format!("customer {}", customer_of(click.number()));
        assert_eq!(header(click, "customer"), Some(&*expected));
    }
    assert_eq!(BTreeSet::from_iter(joined.iter().map(Stored::number)).len() as u64, CLICKS);
}
