//! How much a fetch asks for: on wide topics, and when the application raises the sizes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use milena_mock::Fault;
use tokio::time::{Instant, sleep};
use tracing::Level;

use super::*;
use crate::support::client_builder;
use crate::support::logs::Logs;

const MIB: usize = 1 << 20;
/// With this, a budget of 4 MiB is to a topic what the default is to one of eight times its size.
const BUDGET: usize = 4 * MIB;

fn fetched_bytes(kafka: &Client) -> usize {
    kafka.metrics().brokers().iter().map(|it| it.bytes_received() as usize).sum()
}

/// Every partition has `batches` record batches of one record, whose size `size` gives.
fn wide(
    brokers: usize,
    partitions: i32,
    batches: usize,
    size: impl Fn(i32) -> usize,
) -> (MockCluster, usize) {
    let cluster = cluster(brokers, partitions);
    (0..partitions).for_each(|it| append_sized(&cluster, it, batches, size(it)));
    (cluster, (0..partitions).map(|it| batches * size(it)).sum())
}

/// Reads each partition from a queue and a task of its own, which takes `work` over each record.
async fn drain_queues(consumer: &Consumer, each: i64, work: Duration) {
    let mut tasks = tokio::task::JoinSet::new();
    for partition in consumer.assignment() {
        let queue = consumer.queue([partition]);
        tasks.spawn(async move {
            let mut next = 0;
            while next < each {
                for offset in offsets(&queue.recv().await.unwrap()) {
                    assert_eq!(offset, next);
                    next += 1;
                    sleep(work).await;
                }
            }
        });
    }
    in_time("every queue", tasks.join_all()).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_queues_drain_in_full_fetches_whatever_the_sizes_of_their_batches() {
    let sizes: [fn(i32) -> usize; 2] = [|_| 8000, |it| [300, 2000, 60_000, 900][it as usize % 4]];
    for size in sizes {
        let (cluster, total) = wide(1, 1000, 3, size);
        let kafka = client(&cluster);
        let consumer = assigned(&kafka, 0..1000).buffer_bytes(BUDGET).build().unwrap();
        drain_queues(&consumer, 3, Duration::ZERO).await;
        let (fetches, fewest) = (cluster.request_count(Api::Fetch), total / (BUDGET / 6));
        assert!(fetches < 3 * fewest, "{fetches} fetches, where {fewest} could do");
        assert!(fetched_bytes(&kafka) < total * 12 / 10);
    }
}

#[tokio::test(start_paused = true)]
async fn slow_readers_of_many_queues_all_work_at_once_and_nothing_is_fetched_twice() {
    let (cluster, total) = wide(3, 500, 20, |_| 2000);
    let kafka = client(&cluster);
    let consumer = assigned(&kafka, 0..500).buffer_bytes(BUDGET).max_poll_records(1);
    let (consumer, started) = (consumer.build().unwrap(), Instant::now());
    drain_queues(&consumer, 20, Duration::from_secs(1)).await;
    assert!(started.elapsed() < Duration::from_secs(23), "{:?}", started.elapsed());
    assert!(fetched_bytes(&kafka) < total * 115 / 100, "{} of {total}", fetched_bytes(&kafka));
}

#[tokio::test(start_paused = true)]
async fn queues_that_nobody_reads_leave_full_fetches_to_the_one_that_is_read() {
    let (cluster, _) = wide(1, 300, 10, |_| 2000);
    append_sized(&cluster, 0, 5000, 2000);
    let kafka = client(&cluster);
    let consumer = assigned(&kafka, 0..300).buffer_bytes(BUDGET).build().unwrap();
    let _unread: Vec<_> = (1..300).map(|it| consumer.queue([(TOPIC, it)])).collect();
    sleep(A_WHILE).await;

    let (before, started) = (cluster.request_count(Api::Fetch), Instant::now());
    assert_eq!(read(&consumer, 5010).await, range(0..5010));
    let fetches = cluster.request_count(Api::Fetch) - before;
    assert!(fetches < 150 && started.elapsed() < Duration::from_secs(1), "{fetches} fetches");
}

#[tokio::test(start_paused = true)]
async fn one_reader_that_visits_queues_in_turn_waits_behind_no_long_poll() {
    let (cluster, _) = wide(3, 150, 40, |_| 5000);
    let consumer = assigned(&client(&cluster), 0..150).buffer_bytes(BUDGET).build().unwrap();
    let queues: Vec<_> = (0..150).map(|it| consumer.queue([(TOPIC, it)])).collect();
    cluster.inject(Fault::on(Api::Fetch).always().delay(Duration::from_millis(1)));
    let started = Instant::now();
    for queue in &queues {
        let mut count = 0;
        while count < 40 {
            count += in_time("records", queue.recv()).await.unwrap().len();
        }
    }
    assert!(started.elapsed() < Duration::from_secs(5), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn batches_that_do_not_all_fit_wait_for_busy_readers_and_warn_when_they_are_dropped() {
    let fill = || {
        let cluster = cluster(1, 100);
        (0..100).for_each(|it| _ = cluster.append(TOPIC, it, vec![vec![0; 1000]; 100]).unwrap());
        let kafka = client(&cluster);
        let consumer = assigned(&kafka, 0..100).buffer_bytes(BUDGET).max_poll_records(10);
        (cluster, kafka, consumer.build().unwrap(), Logs::capture(Level::WARN))
    };
    let (_cluster, kafka, consumer, logs) = fill();
    drain_queues(&consumer, 100, Duration::from_millis(5)).await;
    assert!(
        fetched_bytes(&kafka) < 12_000_000 && logs.text().is_empty(),
        "{}",
        fetched_bytes(&kafka)
    );
    drop(logs);

    let (_cluster, _, consumer, logs) = fill();
    let queues: Vec<_> = (0..100).map(|it| consumer.queue([(TOPIC, it)])).collect();
    for queue in queues.iter().cycle().take(300) {
        in_time("records", queue.recv()).await.unwrap();
    }
    assert_eq!(logs.text().matches("raise consumer.buffer.bytes").count(), 1, "{}", logs.text());
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_and_a_far_broker_get_their_turns_beside_a_backlog() {
    let (cluster, _) = wide(2, 200, 100, |it| if it < 199 { 1000 } else { 0 });
    cluster.inject(Fault::on(Api::Fetch).broker(2).always().delay(Duration::from_millis(30)));
    let consumer = assigned(&client(&cluster), 0..200).buffer_bytes(MIB).build().unwrap();
    consumer.seek((TOPIC, 199), Position::End).unwrap();
    let by_broker = Arc::new([const { AtomicUsize::new(0) }; 2]);
    let read_one = async || {
        let batch = recv(&consumer).await;
        by_broker[batch.partition() as usize % 2].fetch_add(batch.len(), SeqCst);
        sleep(Duration::from_millis(5)).await;
        batch.partition()
    };
    for _ in 0..200 {
        read_one().await;
    }
    append(&cluster, 199, 0..1);
    let started = Instant::now();
    while read_one().await != 199 {}
    assert!(started.elapsed() < Duration::from_secs(1), "{:?}", started.elapsed());
    let [near, far] = [0, 1].map(|broker| by_broker[broker].load(SeqCst));
    assert!(far * 2 > near && near + far < 10_000, "{near} and {far}");
}

#[tokio::test(start_paused = true)]
async fn raised_sizes_are_asked_for_when_the_buffer_allows_at_any_number_of_brokers() {
    for brokers in [1, 6] {
        let (cluster, logs) = (cluster(brokers, 12), Logs::capture(Level::WARN));
        append_sized(&cluster, 0, 60, 500_000);
        let consumer = assigned(&client(&cluster), 0..12).buffer_bytes(60 * MIB);
        let consumer = consumer.set("max.partition.fetch.bytes", (10 * MIB).to_string());
        read(&consumer.build().unwrap(), 60).await;
        let is_full = |fetch: &FetchRequest| {
            let partitions = fetch.topics.iter().flat_map(|topic| &topic.partitions);
            let most = partitions.map(|it| it.partition_max_bytes.min(fetch.max_bytes)).max();
            most >= Some(10 * MIB as i32)
        };
        assert!(fetches(&cluster).iter().any(|(_, fetch)| is_full(fetch)), "{brokers} brokers");
        assert_eq!(logs.text(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_size_that_cannot_be_reached_names_the_setting_in_its_way() {
    let cluster = cluster(1, 1);
    let cases = [
        (&[("max.partition.fetch.bytes", "50242880")][..], "consumer.buffer.bytes", "301457280"),
        (&[("fetch.max.bytes", "100000000")], "consumer.buffer.bytes", "600000000"),
        (&[("fetch.min.bytes", "20000000")], "consumer.buffer.bytes", "120000000"),
        (
            &[("fetch.max.bytes", "700000000"), ("consumer.buffer.bytes", "4200000000")],
            "receive.message.max.bytes",
            "800000000",
        ),
    ];
    for (properties, limit, needed) in cases {
        let logs = Logs::capture(Level::WARN);
        let kafka = client_builder(&cluster).set_all(properties.iter().copied()).build().unwrap();
        let _consumer = assigned(&kafka, 0..1).build().unwrap();
        let text = logs.text();
        let says = |part: &&str| text.contains(part);
        assert!([properties[0].0, limit, needed].iter().all(says), "{text}");
        assert_eq!(text.lines().count(), 1, "{text}");
    }
}
