//! The byte budget, and fairness among partitions.

use std::collections::BTreeSet;

use super::*;

const BUDGET: usize = 256 << 10;

fn buffered(consumer: &Consumer) -> usize {
    consumer.status().iter().map(|status| status.buffered_bytes()).sum()
}

fn backlog(
    brokers: usize,
    partitions: i32,
    batches: usize,
    size: usize,
) -> (MockCluster, Consumer) {
    let cluster = cluster(brokers, partitions);
    (0..partitions).for_each(|partition| append_sized(&cluster, partition, batches, size));
    let consumer = assigned(&client(&cluster), 0..partitions).buffer_bytes(BUDGET).build().unwrap();
    (cluster, consumer)
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_of_many_partitions_stays_within_the_budget_and_starves_none() {
    let (_cluster, consumer) = backlog(3, 300, 10, 1000);
    let (mut served, mut records, mut peak) = (BTreeSet::new(), 0, 0);
    while records < 3000 {
        tokio::time::sleep(Duration::from_millis(20)).await;
        peak = peak.max(buffered(&consumer));
        let batch = recv(&consumer).await;
        served.insert(batch.partition());
        records += batch.len();
        assert!(records < 1500 || served.len() == 300, "{} partitions had a turn", served.len());
    }
    assert!((BUDGET / 4..=BUDGET).contains(&peak), "{peak}");
}

#[tokio::test(start_paused = true)]
async fn busy_partitions_take_turns_with_or_without_a_session() {
    for version in [6, 17] {
        let cluster = cluster(1, 4);
        cluster.cap_version(Api::Fetch, version);
        (0..4).for_each(|partition| append_sized(&cluster, partition, 20, 1000));
        let consumer = assigned(&client(&cluster), 0..4).set("fetch.max.bytes", "1");
        let consumer = consumer.buffer_bytes(1024).build().unwrap();
        let mut served = BTreeSet::new();
        for _ in 0..8 {
            served.insert(recv(&consumer).await.partition());
        }
        assert_eq!(served.len(), 4, "version {version}");
    }
}

#[tokio::test(start_paused = true)]
async fn batches_larger_than_the_whole_budget_get_through_one_at_a_time() {
    let (_cluster, consumer) = backlog(1, 4, 2, 3 * BUDGET);
    for _ in 0..8 {
        tokio::time::sleep(A_WHILE).await;
        assert!(buffered(&consumer) < 4 * BUDGET);
        assert_eq!(recv(&consumer).await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn paused_partitions_keep_their_data_and_leave_room_for_the_rest() {
    let (cluster, consumer) = backlog(2, 8, 300, 1000);
    until_buffered(&consumer, 8).await;
    tokio::time::sleep(A_WHILE).await;
    let paused = || (1..8).map(|partition| (TOPIC, partition));
    consumer.pause(paused()).unwrap();
    assert_eq!(read(&consumer, 300).await, range(0..300));

    consumer.resume(paused()).unwrap();
    assert_eq!(read(&consumer, 2100).await.len(), 2100);
    for partition in 0..8 {
        let asked = fetch_offsets(&cluster, partition);
        assert!(asked.is_sorted(), "partition {partition} was fetched twice: {asked:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn unread_data_that_fills_the_budget_gives_way_and_is_fetched_again() {
    let (_cluster, consumer) = backlog(1, 20, 4, BUDGET / 8);
    let unread = consumer.queue((0..19).map(|partition| (TOPIC, partition)));
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(read(&consumer, 4).await, range(0..4));
    assert!(buffered(&consumer) <= BUDGET);

    drop(unread);
    let mut next = [0; 19];
    while next != [4; 19] {
        for record in &recv(&consumer).await {
            assert_eq!(record.offset(), next[record.partition() as usize]);
            next[record.partition() as usize] += 1;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn records_whose_expansion_was_dropped_for_room_come_once_and_commit_exactly() {
    let cluster = cluster(1, 8);
    let producer = client(&cluster).producer().set("compression.type", "lz4").build().unwrap();
    for number in 0..400 {
        let record = milena::producer::Record::to(TOPIC).partition(number / 50).value(vec![0; 300]);
        drop(producer.enqueue(record).await.unwrap());
    }
    producer.flush().await.unwrap();

    let consumer = assigned(&client(&cluster), 0..8).group(GROUP).buffer_bytes(48 << 10);
    let consumer = consumer.max_poll_records(5).build().unwrap();
    let queues: Vec<_> = (0..8).map(|partition| consumer.queue([(TOPIC, partition)])).collect();
    let mut seen = vec![Vec::new(); 8];
    while seen.iter().any(|seen| seen.len() < 50) {
        for (queue, seen) in queues.iter().zip(&mut seen).filter(|(_, seen)| seen.len() < 50) {
            let batch = in_time("records", queue.recv()).await.unwrap();
            seen.extend(offsets(&batch));
            batch.done();
        }
    }
    assert_eq!(seen, vec![range(0..50); 8]);
    assert!(consumer.status().iter().all(|status| status.done() == Some(50)));
}

#[tokio::test(start_paused = true)]
async fn many_queues_read_in_turn_get_batches_that_are_larger_than_their_shares() {
    let (cluster, consumer) = backlog(1, 200, 3, 2000);
    let queues: Vec<_> = (0..200).map(|partition| consumer.queue([(TOPIC, partition)])).collect();
    until_buffered(&consumer, 40).await;
    assert!(cluster.request_count(Api::Fetch) < 20, "each batch took a fetch of its own");

    let mut next = [0; 200];
    while next != [3; 200] {
        for (queue, next) in queues.iter().zip(&mut next).filter(|(_, next)| **next < 3) {
            let batch = in_time("records", queue.recv()).await.unwrap();
            assert_eq!(offsets(&batch)[0], *next);
            *next += batch.len() as i64;
            assert!(buffered(&consumer) <= BUDGET);
        }
    }
}
