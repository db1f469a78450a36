//! Seeks, pauses, streams, split queues and dropped futures.

use futures_util::{FutureExt, StreamExt};
use milena::ErrorKind;
use milena_mock::Fault;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_seek_voids_buffered_data_and_the_fetch_in_flight() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = assigned(&client(&cluster), 0..1).max_poll_records(2).build().unwrap();
    let held = cluster.inject(Fault::on(Api::Fetch).skip(1).hold().after_applying());
    assert_eq!(read(&consumer, 2).await, [0, 1]);
    append(&cluster, 0, 10..20);
    held.wait_for_hits(1).await;

    consumer.seek((TOPIC, 0), Position::Offset(5)).unwrap();
    held.release();
    assert_eq!(read(&consumer, 15).await, range(5..20));
    assert_silent(&consumer).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_lookup_does_not_undo_a_later_seek() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let held = cluster.inject(Fault::on(Api::ListOffsets).hold());
    let consumer = reader(&cluster, 0..1);
    held.wait_for_hits(1).await;

    consumer.seek((TOPIC, 0), Position::End).unwrap();
    held.release();
    assert_eq!(consumer.position((TOPIC, 0)).await.unwrap(), 10);
    assert_silent(&consumer).await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_at_once_and_fetches_nothing_twice() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = assigned(&client(&cluster), 0..1).max_poll_records(3).build().unwrap();
    assert_eq!(read(&consumer, 3).await, [0, 1, 2]);

    consumer.resume([(TOPIC, 0)]).unwrap();
    let partly_assigned = consumer.pause([(TOPIC, 7), (TOPIC, 0)]);
    assert_eq!(partly_assigned.unwrap_err().kind(), ErrorKind::NotAssigned);
    append(&cluster, 0, 10..12);
    assert_silent(&consumer).await;
    let status = consumer.status().remove(0);
    assert_eq!((status.is_paused(), status.position()), (true, Some(3)));

    consumer.resume([(TOPIC, 0)]).unwrap();
    assert_eq!(read(&consumer, 9).await, range(3..12));
    assert_eq!(fetch_offsets(&cluster, 0).iter().filter(|&&offset| offset < 10).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stream_obeys_a_pause_or_seek_at_the_next_record_and_loses_nothing_when_dropped() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let consumer = reader(&cluster, 0..1);
    let mut stream = consumer.records().map(|record| record.unwrap().offset());
    assert_eq!((stream.next().await, stream.next().await), (Some(0), Some(1)));
    assert_eq!(consumer.position((TOPIC, 0)).await.unwrap(), 2);
    assert_eq!(stream.next().await, Some(2));

    consumer.pause([(TOPIC, 0)]).unwrap();
    assert!(tokio::time::timeout(A_WHILE, stream.next()).await.is_err());
    consumer.resume([(TOPIC, 0)]).unwrap();
    assert_eq!(stream.next().await, Some(3));
    consumer.seek((TOPIC, 0), Position::Offset(1)).unwrap();
    assert_eq!(stream.next().await, Some(1));

    drop(stream);
    assert_eq!(read(&consumer, 8).await, range(2..10));
}

#[tokio::test(start_paused = true)]
async fn reads_dropped_after_one_poll_lose_nothing() {
    let cluster = cluster(1, 1);
    for start in (0..1000).step_by(50) {
        append(&cluster, 0, start..start + 50);
    }
    let consumer = member(&cluster).max_poll_records(3).buffer_bytes(2048).build().unwrap();
    let mut seen = Vec::new();
    eventually("every record", || {
        seen.extend(consumer.recv().now_or_never().iter().flatten().flat_map(offsets));
        let record = consumer.records().next().now_or_never().flatten();
        seen.extend(record.map(|record| record.unwrap().offset()));
        seen.len() >= 1000
    })
    .await;
    assert_eq!(seen, range(0..1000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn readers_on_many_threads_get_each_record_once() {
    const RECORDS: i64 = 20_000;
    let cluster = cluster(2, 2);
    for start in (0..RECORDS).step_by(100) {
        append(&cluster, (start / 100 % 2) as i32, start..start + 100);
    }
    let consumer = member(&cluster).max_poll_records(37).buffer_bytes(64 << 10).build().unwrap();
    let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
    for task in 0..4 {
        let (consumer, sender) = (consumer.clone(), sender.clone());
        let mut records = match task % 2 {
            0 => consumer.records().map(Result::unwrap).boxed(),
            _ => (consumer.events())
                .filter_map(
                    async |it| if let Event::Records(it) = it.unwrap() { Some(it) } else { None },
                )
                .flat_map(futures_util::stream::iter)
                .boxed(),
        };
        tokio::spawn(async move {
            while let Some(record) = records.next().await {
                record.done();
                sender.send((record.partition(), record.offset())).unwrap();
            }
        });
    }
    let mut unique = std::collections::BTreeSet::new();
    while unique.len() < RECORDS as usize {
        let record = in_time("a record", seen.recv()).await.unwrap();
        assert!(unique.insert(record), "{record:?} came twice");
    }
    consumer.close().await.unwrap();
    assert_eq!([committed(&cluster, 0), committed(&cluster, 1)], [Some(RECORDS / 2); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_made_before_the_assignment_gets_its_partition_and_gives_it_back() {
    let cluster = cluster(1, 2);
    append(&cluster, 0, 0..4);
    append(&cluster, 1, 0..4);
    let consumer = member(&cluster).max_poll_records(2).build().unwrap();
    let queue = consumer.queue([(TOPIC, 1)]);

    assert_eq!(read(&consumer, 4).await, range(0..4));
    assert_silent(&consumer).await;
    let batch = in_time("the queue's records", queue.recv()).await.unwrap();
    assert_eq!((batch.partition(), offsets(&batch)), (1, vec![0, 1]));

    // The old queue no longer has a say in where the partition goes.
    let newer = consumer.queue([(TOPIC, 1)]);
    assert!(queue.try_next_event().unwrap().is_none());
    drop(queue);
    assert_silent(&consumer).await;
    drop(newer);
    let batch = recv(&consumer).await;
    assert_eq!((batch.partition(), offsets(&batch)), (1, vec![2, 3]));
}

#[tokio::test(start_paused = true)]
async fn the_end_of_a_partition_is_told_once_each_time_it_is_reached() {
    let cluster = cluster(1, 1);
    let consumer = client(&cluster).consumer().end_of_partition_events(true).build().unwrap();
    let end = async || match event(&consumer).await {
        Event::EndOfPartition { offset, .. } => offset,
        other => panic!("expected the end, not {other:?}"),
    };
    let started = tokio::time::Instant::now();
    consumer.assign([((TOPIC, 0), Position::Beginning)]).unwrap();
    assert_eq!(end().await, 0);
    assert!(started.elapsed() < Duration::from_millis(100), "it sat out a long poll");
    assert!(tokio::time::timeout(A_WHILE, consumer.next_event()).await.is_err());

    append(&cluster, 0, 0..3);
    assert!(matches!(event(&consumer).await, Event::Records(_)));
    assert_eq!(end().await, 3);
    consumer.seek((TOPIC, 0), Position::End).unwrap();
    assert_eq!(end().await, 3);
    // The fetch session does not notice this, and so would not repeat the watermarks.
    consumer.unassign([(TOPIC, 0)]).unwrap();
    consumer.assign([((TOPIC, 0), Position::Offset(3))]).unwrap();
    assert_eq!(end().await, 3);
}

#[tokio::test(start_paused = true)]
async fn partitions_are_added_and_removed_without_disturbing_the_others() {
    let cluster = cluster(2, 2);
    append(&cluster, 0, 0..4);
    append(&cluster, 1, 0..6);
    let consumer =
        assigned(&client(&cluster), 0..1).group(GROUP).max_poll_records(2).build().unwrap();
    assert_eq!(read(&consumer, 2).await, [0, 1]);
    let again = consumer.assign([((TOPIC, 1), Position::End), ((TOPIC, 0), Position::End)]);
    assert_eq!(again.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(consumer.subscribe([TOPIC]).unwrap_err().kind(), ErrorKind::InvalidInput);

    consumer.assign([((TOPIC, 1), Position::Offset(4))]).unwrap();
    consumer.unassign([(TOPIC, 0)]).unwrap();
    assert_eq!(read(&consumer, 2).await, [4, 5]);
    assert_silent(&consumer).await;
    assert_eq!(consumer.assignment(), [(TOPIC, 1).into()]);
    assert_eq!(committed(&cluster, 0), Some(2));
    assert_eq!(cluster.request_count(Api::JoinGroup), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_always_has_data_lets_other_tasks_run() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..2000);
    let consumer = assigned(&client(&cluster), 0..1).max_poll_records(1).build().unwrap();
    recv(&consumer).await;
    let other = tokio::spawn(async {});
    while !other.is_finished() {
        assert!(recv(&consumer).await.first().unwrap().offset() < 1000);
    }
}

#[tokio::test(start_paused = true)]
async fn the_clients_metrics_count_what_was_handed_over() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..10);
    let client = client(&cluster);
    let consumer = assigned(&client, 0..1).max_poll_records(4).build().unwrap();
    recv(&consumer).await;
    consumer.records().next().await.unwrap().unwrap();
    let metrics = client.metrics();
    assert_eq!((metrics.records_delivered(), metrics.partitions()[0].lag()), (5, Some(5)));
}
