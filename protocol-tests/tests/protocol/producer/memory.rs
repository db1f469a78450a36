//! What the buffer's budget is charged for. `cargo xtask memory` measures the memory itself.

use futures_util::future::join_all;
use milena::Compression;
use tokio::time::Instant;

use super::*;
use crate::support::mock;

const BUDGET: usize = 1 << 20;

/// How many of these records the buffer takes while nothing leaves it.
fn room_for<'a>(producer: &Producer, record: impl Fn(usize) -> Record<'a>) -> usize {
    (0..).find(|&index| producer.try_enqueue(record(index)).is_err()).unwrap()
}

async fn ready(builder: ProducerBuilder) -> Producer {
    let producer = builder.buffer_bytes(BUDGET).build().unwrap();
    producer.partition_count("t").await.unwrap();
    producer
}

#[tokio::test(start_paused = true)]
async fn each_batch_is_charged_for_its_bookkeeping() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = ready(builder(&cluster).batch_records(1)).await;
    let each = BUDGET / room_for(&producer, |_| Record::to("t").value([0; 8]));
    assert!((500..1500).contains(&each), "{each} bytes for each");
}

#[tokio::test(start_paused = true)]
async fn tokens_and_the_handles_that_sent_the_records_are_charged_for() {
    let cluster = mock(1, &[("t", 1)]);
    let plain = room_for(&ready(builder(&cluster)).await, |_| Record::to("t"));
    let with_tokens = room_for(&ready(builder(&cluster)).await, |_| Record::to("t").token(1));
    assert!(BUDGET / with_tokens >= BUDGET / plain + 8, "{with_tokens} against {plain}");

    let producer = ready(builder(&cluster)).await;
    let cloned = (0..).find(|_| producer.clone().try_enqueue(Record::to("t")).is_err()).unwrap();
    assert!(BUDGET / cloned >= BUDGET / plain + 32, "{cloned} against {plain}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_charged_for_its_capacity_and_not_for_its_size() {
    let cluster = mock(1, &[("t", 1000)]);
    let producer = ready(builder(&cluster)).await;
    // Each of these takes just over one page of 2 KiB, and so needs two.
    let record = |index| Record::to("t").partition(index as i32).value(vec![0; 2 << 10]);
    let count = room_for(&producer, record);
    assert!((200..=256).contains(&count), "{count}");
}

#[tokio::test(start_paused = true)]
async fn partitions_that_once_had_large_batches_do_not_fill_the_buffer_with_small_ones() {
    let cluster = mock(1, &[("t", 200)]);
    let producer = ready(builder(&cluster)).await;
    for partition in 0..200 {
        let record = Record::to("t").partition(partition).value(vec![0; 40_000]);
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    let count = room_for(&producer, |index| numbered(0).partition(index as i32 % 200));
    assert!(producer.buffered().bytes() > BUDGET / 3, "{count} records");
}

#[tokio::test(start_paused = true)]
async fn the_compressed_copy_of_a_batch_in_flight_is_charged_for() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut value = vec![0; 250_000];
    rng.fill(&mut value[..200_000]);
    let mut rooms = Vec::new();
    for codec in [Compression::None, Compression::Lz4] {
        let cluster = mock(1, &[("t", 1)]);
        let hold = cluster.inject(Fault::on(Api::Produce).hold());
        let producer = ready(builder(&cluster).compression(codec)).await;
        producer.try_enqueue(Record::to("t").value(&value)).unwrap();
        hold.wait_for_hits(1).await;
        rooms.push(room_for(&producer, |_| Record::to("t").value([0; 1000])));
    }
    assert!(rooms[0] - rooms[1] > 150, "{rooms:?}");
}

#[tokio::test(start_paused = true)]
async fn the_largest_record_that_the_budget_allows_is_sent_though_its_batch_costs_more() {
    let cluster = mock(1, &[("t", 2)]);
    let producer = builder(&cluster).buffer_bytes(5000).build().unwrap();
    let record = || Record::to("t").value(format!("{:4920}", 0)).token(1);
    producer.try_enqueue(record()).unwrap();
    for _ in 0..3 {
        in_time("room", producer.enqueue(record())).await.unwrap();
    }
    producer.flush().await.unwrap();
    producer.try_enqueue(record()).unwrap().await.unwrap();
    assert_eq!(log(&cluster, 0).len() + log(&cluster, 1).len(), 5);
}

#[tokio::test(start_paused = true)]
async fn many_partitions_and_senders_share_a_small_budget_without_a_pause() {
    for (budget, codec) in [(300, "none"), (3000, "lz4"), (30_000, "none"), (30_000, "lz4")] {
        let cluster = mock(3, &[("t", 200)]);
        let producer = builder(&cluster).buffer_bytes(budget).set("compression.type", codec);
        let producer = producer.linger(MINUTE).build().unwrap();
        let start = Instant::now();
        let senders = (0..4).map(|sender: u32| {
            let producer = producer.clone();
            async move {
                for number in sender * 200..(sender + 1) * 200 {
                    let value = format!("{number:width$}", width = 50 * sender as usize);
                    let record = Record::to("t").partition(number as i32 % 200).value(value);
                    producer.enqueue(record).await.unwrap();
                }
            }
        });
        join_all(senders).await;
        producer.flush().await.unwrap();
        assert!(start.elapsed() < Duration::from_secs(1), "{budget}: {:?}", start.elapsed());
        let mut numbers: Vec<u32> = (0..200).flat_map(|it| log(&cluster, it)).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, upto(800));
    }
}
