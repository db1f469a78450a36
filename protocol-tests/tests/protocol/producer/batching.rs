//! What goes out, when, and in which batches.

use std::sync::mpsc;
use std::time::SystemTime;

use futures_util::{SinkExt, StreamExt, stream};
use milena::producer::Acks;
use milena::{Compression, ErrorKind, TimestampType};
use milena_mock::TopicSpec;
use tokio::time::{Instant, sleep};

use super::*;
use crate::support::{assert_says, client_builder, eventually, mock};

#[tokio::test(start_paused = true)]
async fn a_record_arrives_with_its_nulls_empties_headers_and_time() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    let full = Record::to("t").key("").value(vec![0, 255]).timestamp(5);
    let full =
        full.header("a", "1").nullable_header("a", None::<&str>).header("b", 7u16.to_be_bytes());
    let receipt = producer.send(full).await.unwrap();
    assert_eq!((receipt.topic(), receipt.partition(), receipt.offset()), ("t", 0, Some(0)));
    assert_eq!((receipt.timestamp(), receipt.timestamp_type()), (5, TimestampType::CreateTime));
    let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let receipt = producer.send(Record::to("t")).await.unwrap();

    let records = cluster.records("t", 0).unwrap();
    assert_eq!((records[0].key(), records[0].value()), (Some(&[][..]), Some(&[0, 255][..])));
    let headers: [(&[u8], Option<&[u8]>); 3] =
        [(b"a", Some(b"1")), (b"a", None), (b"b", Some(&[0, 7]))];
    assert_eq!(records[0].headers().collect::<Vec<_>>(), headers);
    assert_eq!((records[1].key(), records[1].value()), (None, None));
    assert!(receipt.timestamp() >= before && records[1].timestamp() == receipt.timestamp());
}

#[tokio::test(start_paused = true)]
async fn a_receipt_has_the_brokers_time_where_the_topic_uses_it() {
    let cluster = mock(1, &[]);
    cluster.create_topic_with(TopicSpec::new("t", 1).log_append_time()).unwrap();
    let receipt = producer(&cluster).send(numbered(0).timestamp(5)).await.unwrap();
    assert_eq!(receipt.timestamp_type(), TimestampType::LogAppendTime);
    assert_eq!(receipt.timestamp(), cluster.records("t", 0).unwrap()[0].timestamp());
}

#[tokio::test(start_paused = true)]
async fn awaited_sends_do_not_linger_by_default() {
    let cluster = mock(3, &[("t", 6)]);
    let producer = producer(&cluster);
    let start = Instant::now();
    for number in 0..50 {
        producer.send(numbered(number)).await.unwrap();
    }
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_flood_forms_large_batches_in_requests_under_a_million_bytes() {
    let cluster = mock(1, &[("t", 8)]);
    let producer = producer(&cluster);
    producer.partition_count("t").await.unwrap();
    for number in 0..20_000u32 {
        let record = Record::to("t").key(number.to_be_bytes()).value([0; 500]);
        producer.enqueue(record).await.unwrap();
    }
    producer.flush().await.unwrap();
    let batches: usize = (0..8).map(|p| cluster.batches("t", p).unwrap().len()).sum();
    assert!(batches < 100, "{batches} batches");
    let requests = cluster.requests(Api::Produce);
    let largest = requests.iter().map(|request| request.body().len()).max().unwrap();
    assert!((700_000..999_900).contains(&largest), "{largest} bytes");
}

#[tokio::test(start_paused = true)]
async fn a_linger_that_is_set_is_kept_and_a_full_batch_ends_it() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).linger(MINUTE).batch_records(3).build().unwrap();
    let start = Instant::now();
    offsets(enqueue(&producer, 0, 0..3)).await;
    assert!(start.elapsed() < MINUTE / 60);
    offsets(enqueue(&producer, 0, 3..5)).await;
    assert!((MINUTE..MINUTE * 61 / 60).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn records_that_nobody_awaits_leave_by_themselves() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = producer(&cluster);
    for number in 0..20 {
        enqueue(&producer, 0, number..number + 1);
        sleep(Duration::from_millis(1)).await;
    }
    sleep(Duration::from_millis(10)).await;
    assert_eq!(log(&cluster, 0), upto(20));
    assert!(cluster.batches("t", 0).unwrap().len() <= 6);
}

#[tokio::test(start_paused = true)]
async fn a_flush_does_not_wait_for_later_records() {
    let cluster = mock(2, &[("t", 2)]);
    let producer = builder(&cluster).linger(MINUTE).build().unwrap();
    producer.partition_count("t").await.unwrap();
    let start = Instant::now();
    enqueue(&producer, 0, 0..2);
    let flush = producer.flush();
    enqueue(&producer, 1, 2..3);
    flush.await.unwrap();
    assert_eq!((log(&cluster, 0), log(&cluster, 1)), (vec![0, 1], vec![]));
    assert!(start.elapsed() < MINUTE);
}

#[tokio::test(start_paused = true)]
async fn every_codec_and_level_reaches_the_log() {
    use Compression::{Gzip, Lz4, Snappy, Zstd};
    for (codec, id, level) in [(Gzip, 1, "9"), (Snappy, 2, "-1"), (Lz4, 3, "-1"), (Zstd, 4, "3")] {
        let cluster = mock(1, &[("t", 1)]);
        let producer = builder(&cluster).compression(codec).set("compression.level", level);
        let producer = producer.build().unwrap();
        for number in 0..100 {
            producer.try_enqueue(Record::to("t").value(format!("{number:200}"))).unwrap();
        }
        producer.flush().await.unwrap();
        assert_eq!(log(&cluster, 0), upto(100));
        assert_eq!(cluster.batches("t", 0).unwrap()[0].codec(), id);
    }
}

#[tokio::test(start_paused = true)]
async fn zstd_is_refused_for_a_broker_that_is_too_old_for_it() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.cap_version(Api::Produce, 6);
    let producer = builder(&cluster).compression(Compression::Zstd).build().unwrap();
    let error = failure(producer.send(numbered(0))).await;
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_says(&error, "zstd");
}

#[tokio::test(start_paused = true)]
async fn lower_acks_do_without_a_producer_id_and_zero_without_offsets() {
    for (acks, offset) in [(Acks::Leader, Some(2)), (Acks::None, None)] {
        let cluster = mock(1, &[("t", 1)]);
        let producer = builder(&cluster).acks(acks).batch_records(1).build().unwrap();
        enqueue(&producer, 0, 0..2);
        assert_eq!(producer.send(numbered(2)).await.unwrap().offset(), offset);
        eventually("the records", || log(&cluster, 0) == upto(3)).await;
        assert_eq!(cluster.request_count(Api::InitProducerId), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_oversized_record_is_refused_at_once_and_the_largest_fits_its_request() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster).max_request_bytes(2000).build().unwrap();
    let record = |size| Record::to("t").key("k").header("h", vec![0; size]);
    let rejected = producer.try_enqueue(record(2000)).unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::RecordTooLarge);
    assert_says(rejected.error(), "max.request.size");
    assert_eq!(rejected.into_record(), record(2000));

    let largest = (0..2000).rev().find_map(|size| producer.try_enqueue(record(size)).ok());
    largest.unwrap().await.unwrap();
    let request = &cluster.requests(Api::Produce)[0];
    let frame = 4 + 11 + request.client_id().len() + request.body().len();
    assert!((1950..=2000).contains(&frame), "{frame} bytes");
}

#[tokio::test(start_paused = true)]
async fn a_batch_over_the_topics_limit_is_split_down_to_the_record_that_is_too_large() {
    let cluster = mock(1, &[]);
    cluster.create_topic_with(TopicSpec::new("t", 1).max_message_bytes(1000)).unwrap();
    let producer = producer(&cluster);
    let send = |n: u32| {
        let width = if n == 40 { 2000 } else { 90 };
        producer.try_enqueue(Record::to("t").value(format!("{n:width$}"))).unwrap()
    };
    let mut deliveries: Vec<_> = (0..100).map(send).collect();
    let error = failure(deliveries.remove(40)).await;
    assert!(error.kind() == ErrorKind::RecordTooLarge && !error.may_have_been_written());
    assert_eq!(offsets(deliveries).await, Vec::from_iter(0..99));
    assert_eq!(log(&cluster, 0), Vec::from_iter((0..100).filter(|&n| n != 40)));

    let (requests, batches) = (cluster.request_count(Api::Produce), stamps(&cluster, 0).len());
    offsets((100..200).map(send).collect()).await;
    let written = stamps(&cluster, 0).len() - batches;
    assert_eq!(cluster.request_count(Api::Produce) - requests, written, "later batches fit");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_the_broker_names_fails_alone() {
    let cluster = mock(1, &[]);
    cluster.create_topic_with(TopicSpec::new("t", 1).compacted()).unwrap();
    let producer = builder(&cluster).batch_records(4).build().unwrap();
    producer.send(numbered(0).key("k")).await.unwrap();
    let record = |n| numbered(n).maybe_key((n != 2).then_some("k")).token(n.into());
    let mut deliveries: Vec<_> = (1..9).map(|n| producer.try_enqueue(record(n)).unwrap()).collect();
    let rejected = deliveries.remove(1).or_record().await.unwrap_err();
    assert_eq!(rejected.error().code(), Some(ErrorCode::INVALID_RECORD));
    assert_eq!(rejected.into_record().get_token(), 2);
    assert_eq!(offsets(deliveries).await, Vec::from_iter(1..8));
    assert_eq!(log(&cluster, 0), [0, 1, 3, 4, 5, 6, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn handlers_get_every_record_once_with_its_token_before_flush_returns() {
    let cluster = mock(2, &[("t", 2)]);
    cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION).partition("t", 1).always());
    let ((wrote, written), (lost, failed)) = (mpsc::channel(), mpsc::channel());
    let producer = builder(&cluster)
        .compression(Compression::Gzip)
        .on_success(move |batch| wrote.send(batch).unwrap())
        .on_failure(move |batch| lost.send(batch).unwrap())
        .build()
        .unwrap();
    let record = |n: u32| {
        let record = Record::to("t").key("k").value(format!("{n:100}")).header("h", "v");
        record.timestamp(9).partition(n as i32 % 2).token(n.into())
    };
    (0..6).for_each(|n| drop(producer.try_enqueue(record(n)).unwrap()));
    producer.flush().await.unwrap();

    let [written] = &written.try_iter().collect::<Vec<_>>()[..] else { panic!("not one batch") };
    assert_eq!((written.partition(), written.first_offset()), (0, Some(0)));
    assert_eq!(written.tokens().collect::<Vec<_>>(), [0, 2, 4]);
    let [failed] = &failed.try_iter().collect::<Vec<_>>()[..] else { panic!("not one batch") };
    assert_eq!(failed.records().collect::<Vec<_>>(), [1, 3, 5].map(record));
    assert_eq!(failed.error().code(), Some(ErrorCode::POLICY_VIOLATION));
}

#[tokio::test(start_paused = true)]
async fn only_failures_that_nobody_saw_surface_from_flush_and_only_once() {
    let cluster = mock(1, &[("t", 1)]);
    cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION).always());
    let producer = builder(&cluster).batch_records(2).build().unwrap();
    for delivery in enqueue(&producer, 0, 0..100) {
        failure(delivery).await;
    }
    producer.flush().await.unwrap();

    failure(enqueue(&producer, 0, 0..100).remove(0)).await;
    assert_says(&failure(producer.flush()).await, "99 records failed");
    producer.flush().await.unwrap();
    enqueue(&producer, 0, 0..1);
    assert_eq!(failure(producer.close()).await.code(), Some(ErrorCode::POLICY_VIOLATION));
}

#[tokio::test(start_paused = true)]
async fn the_sink_waits_for_room_keeps_order_and_reports_failures() {
    let cluster = mock(1, &[("t", 1)]);
    let mut sink = builder(&cluster).buffer_records(7).linger(MINUTE).build().unwrap().sink();
    stream::iter(0..100).map(numbered).map(Ok).forward(&mut sink).await.unwrap();
    assert_eq!(log(&cluster, 0), upto(100));
    cluster.inject(refuse(Api::Produce, ErrorCode::POLICY_VIOLATION));
    assert_eq!(failure(sink.send(numbered(0))).await.code(), Some(ErrorCode::POLICY_VIOLATION));
}

#[tokio::test(start_paused = true)]
async fn a_slow_broker_is_kept_busy_with_pipelined_requests_from_an_untouched_client_id() {
    const ID: &str = "app,ws_az=us-east-1a";
    let cluster = mock(1, &[("t", 1)]);
    let client = client_builder(&cluster).set("client.id", ID).build().unwrap();
    let producer = client.producer().batch_records(1).max_in_flight(3).build().unwrap();
    producer.send(numbered(0)).await.unwrap();
    cluster.inject(Fault::on(Api::Produce).hold());
    enqueue(&producer, 0, 1..10);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(producer.abort().await.unknown(), 3);
    assert!(cluster.all_requests().iter().all(|request| request.client_id() == ID));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_producer_logs_no_warning() {
    let logs = crate::support::logs::Logs::capture(tracing::Level::INFO);
    let cluster = mock(3, &[("t", 3)]);
    let producer = producer(&cluster);
    offsets(enqueue(&producer, 1, 0..10)).await;
    producer.close().await.unwrap();
    assert_eq!(logs.text(), "");
}

#[tokio::test(start_paused = true)]
async fn contradictory_settings_are_refused_by_name() {
    let cluster = mock(1, &[]);
    for (settings, complaint) in [
        (&[("acks", "1"), ("enable.idempotence", "true")][..], "acks=all"),
        (&[("transactional.id", "x"), ("enable.idempotence", "false")], "enable.idempotence"),
        (&[("transactional.id", "x"), ("retries", "0")], "retries"),
        (&[("linger.ms", "500"), ("message.timeout.ms", "100")], "linger.ms"),
        (&[("linger.ms", "NaN")], "linger.ms"),
        (&[("partitioner", "md5")], "murmur2_random"),
        (&[("ssl.ca.location", "ca.pem")], "on the client"),
        (&[("request.timeout.ms", "5")], "on the client"),
    ] {
        let set = |builder: ProducerBuilder, (key, value): &(&str, &str)| builder.set(key, value);
        let error = settings.iter().fold(builder(&cluster), set).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(&error, complaint);
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_overflow_nothing() {
    let cluster = mock(1, &[("t", 1)]);
    let producer = builder(&cluster)
        .linger(Duration::MAX)
        .delivery_timeout(None)
        .max_block(Duration::MAX)
        .batch_bytes(usize::MAX)
        .buffer_bytes(usize::MAX)
        .buffer_records(usize::MAX)
        .build()
        .unwrap();
    for timestamp in [i64::MAX, -1] {
        producer.enqueue(numbered(0).timestamp(timestamp)).await.unwrap();
    }
    for record in [numbered(0).timestamp(i64::MIN), Record::to("no spaces"), Record::to("")] {
        assert_eq!(failure(producer.send(record)).await.kind(), ErrorKind::InvalidInput);
    }
    producer.close_within(Duration::MAX).await.unwrap();
    assert_eq!(log(&cluster, 0), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn records_that_fail_one_by_one_do_not_flood_the_log() {
    let (cluster, logs) = (mock(1, &[]), crate::support::logs::Logs::capture(tracing::Level::WARN));
    cluster.create_topic_with(TopicSpec::new("t", 1).compacted()).unwrap();
    let producer = producer(&cluster);
    enqueue(&producer, 0, 0..500);
    failure(producer.flush()).await;
    sleep(Duration::from_secs(11)).await;
    failure(producer.send(numbered(0))).await;
    let text = logs.text();
    assert_eq!(text.matches("not delivered").count(), 11, "{text}");
    assert!(text.contains("left_out=490"), "{text}");
}
