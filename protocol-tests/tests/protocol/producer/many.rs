//! Enqueueing many records in one call, and compressing a backlog on several threads.

use milena::producer::Purge;
use milena::{Client, Compression, ErrorKind};

use super::*;
use crate::support::mock;

fn kilobyte(number: u32) -> Record<'static> {
    Record::to("t").value(format!("{number:1000}"))
}

/// A client with a seed keeps to one thread, so that it repeats.
fn unseeded(cluster: &MockCluster) -> ProducerBuilder {
    let (client, cluster) = (Client::builder().brokers(cluster.bootstrap()), cluster.clone());
    let connector = move |host: String, port| std::future::ready(cluster.connect(&host, port));
    client.connector(connector).build().unwrap().producer()
}

#[tokio::test(start_paused = true)]
async fn more_records_than_the_buffer_holds_are_written_in_order_with_their_own_parts() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).buffer_bytes(50_000).build().unwrap();
    let record = |number| match number % 7 {
        0 => kilobyte(number).timestamp(number.into()).header("seventh", "yes"),
        _ => kilobyte(number),
    };
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let before = now();
    producer.enqueue_all((0..1000).map(record)).await.unwrap();
    let times = before..=now();
    producer.flush().await.unwrap();
    assert_eq!(log(&cluster, 0), upto(1000));
    for (number, stored) in (0..).zip(cluster.records("t", 0).unwrap()) {
        match number % 7 {
            0 => assert_eq!((stored.timestamp(), stored.headers().count()), (number, 1)),
            _ => assert!(times.contains(&stored.timestamp()) && stored.headers().count() == 0),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_comes_back_and_those_behind_it_stay_in_the_iterator() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    let too_large = || Record::to("t").value(vec![0; 2 << 20]);
    let mut records = (0..50).map(|n| if n == 20 { too_large() } else { numbered(n) });
    let rejected = producer.enqueue_all(&mut records).await.unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::RecordTooLarge);
    assert!(rejected.into_record() == too_large());
    producer.enqueue_all(records).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(log(&cluster, 0), Vec::from_iter((0..50).filter(|&n| n != 20)));
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_hands_back_the_first_record_that_it_had_no_room_for() {
    let cluster = mock(1, &[("t", 1)]);
    let hold = cluster.inject(Fault::on(Api::Produce).hold());
    let producer = builder(&cluster).buffer_records(30).max_block(MINUTE / 6).build().unwrap();
    let mut records = (0..40).map(numbered);
    let refused = producer.try_enqueue_all(&mut records).unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::BufferFull);
    assert_eq!(refused.into_record(), numbered(30));

    let started = tokio::time::Instant::now();
    let refused = producer.enqueue_all(&mut records).await.unwrap_err();
    assert_eq!((refused.error().kind(), started.elapsed()), (ErrorKind::BufferFull, MINUTE / 6));
    assert_eq!((refused.into_record(), records.len()), (numbered(31), 8));
    hold.release();
    producer.flush().await.unwrap();
    assert_eq!(log(&cluster, 0), upto(30));
}

#[tokio::test(start_paused = true)]
async fn records_that_fail_later_fail_the_flush() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.inject(refuse(Api::Produce, ErrorCode::TOPIC_AUTHORIZATION_FAILED).always());
    let producer = producer(&cluster);
    producer.enqueue_all((0..100).map(numbered)).await.unwrap();
    assert_eq!(failure(producer.flush()).await.kind(), ErrorKind::Authorization);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_compressed_whole_and_in_order_whichever_thread_does_it() {
    for (compression, partitions) in [(Compression::Gzip, 1), (Compression::Zstd, 3)] {
        let cluster = mock(1, &[("t", partitions as i32)]);
        cluster.inject(refuse(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS).skip(9).times(2));
        let producer = unseeded(&cluster).compression(compression).batch_bytes(20_000);
        let producer = producer.build().unwrap();
        let record = |number| kilobyte(number).partition((number % partitions) as i32);
        producer.enqueue_all((0..3000).map(record)).await.unwrap();
        in_time("the flush", producer.flush()).await.unwrap();
        for partition in 0..partitions {
            let expected = Vec::from_iter((partition..3000).step_by(partitions as usize));
            assert_eq!(log(&cluster, partition as i32), expected);
            let batches = cluster.batches("t", partition as i32).unwrap();
            assert!(batches.iter().all(|batch| batch.bytes().len() < 2000));
        }
    }
}

#[test]
fn a_backlog_is_sent_or_purged_though_every_blocking_thread_is_taken() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().max_blocking_threads(1).build().unwrap();
    let (release, released) = std::sync::mpsc::channel::<()>();
    runtime.spawn_blocking(move || released.recv());
    runtime.block_on(async {
        let cluster = mock(1, &[("t", 1)]);
        let producer = unseeded(&cluster).compression(Compression::Gzip).batch_bytes(20_000);
        let producer = producer.build().unwrap();
        producer.enqueue_all((0..500).map(kilobyte)).await.unwrap();
        producer.flush().await.unwrap();
        assert_eq!(log(&cluster, 0), upto(500));

        drop(release);
        let hold = cluster.inject(Fault::on(Api::Produce).hold());
        producer.enqueue_all((0..500).map(kilobyte)).await.unwrap();
        hold.wait_for_hits(1).await;
        let discarded = producer.purge(Purge::All).await;
        assert_eq!(discarded.not_written() + discarded.unknown(), 500);
    });
}
