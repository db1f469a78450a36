//! Handler consumers under what happens in production: busy threads, large records, growing
//! topics, and an operator.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use integration::{Kafka, Message, eventually, in_time, java, native, release, unique};
use milena::consumer::Position;
use milena::producer::Record;
use milena::worker::{Batch, HandlerResult, OnFailure, State};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn handlers_that_never_await_keep_the_session_and_commit() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("busy", 200).await, unique("busy"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..20_000, 200)).await;
    let builder = kafka.client_builder().set("session.timeout.ms", "10000");
    let consumer = builder.build().unwrap().throttled_consumer(&group).topics([&topic]);
    let handle = consumer.handle();
    let run = tokio::spawn(consumer.batch_size(1).run(|_| async {
        std::thread::sleep(Duration::from_millis(100));
        Ok(())
    }));
    // At 20 records a second, this takes longer than the session.
    let committed = async || java::committed(&kafka, &group).await.values().sum::<i64>();
    eventually("commits", async || committed().await >= 250).await;
    assert_eq!(
        (handle.health().state(), handle.stats().client().rebalances()),
        (State::Running, 1)
    );
    handle.stop();
    assert!(run.await.unwrap().unwrap().abandoned().is_empty());
}

#[tokio::test]
async fn the_largest_records_become_dead_letters_whole_or_without_their_value() {
    async fn fail(_: Batch) -> HandlerResult {
        Err("on purpose".into())
    }
    let kafka = Kafka::shared();
    let (topic, client) = (kafka.topic("large", 1).await, kafka.client());
    let mut rng = fastrand::Rng::with_seed(1);
    let noise = Vec::from_iter((0..999_750).map(|_| rng.u8(..)));
    let text = String::from_iter((0..300_000).map(|_| format!("word {:03}, ", rng.u16(..500))));
    java::produce(&kafka, &topic, &[], &[Message::new(noise.clone())]).await;
    let compressed = [("compression.type", "gzip"), ("max.request.size", "5000000")];
    java::produce(&kafka, &topic, &compressed, &[Message::new(text.clone())]).await;

    // Before Kafka 2.5 a transactional producer cannot go on after a refused record.
    for exactly_once in [false, true].into_iter().filter(|it| !it || release::since(2, 5)) {
        let roomy = kafka.topic_with("dead", 1, &[("max.message.bytes", "1048588")]).await;
        let narrow = kafka.topic_with("dead", 1, &[("max.message.bytes", "100000")]).await;
        for dead in [&roomy, &narrow] {
            let (group, policy) = (unique("large"), OnFailure::dead_letter(dead));
            let run = async {
                if exactly_once {
                    let builder = client.exactly_once_consumer(&group, &group).topics([&topic]);
                    builder.on_failure(policy).stop_at_end().run(|batch, _| fail(batch)).await
                } else {
                    let builder = client.batch_consumer(&group).topics([&topic]);
                    builder.on_failure(policy).stop_at_end().run(fail).await
                }
            };
            assert_eq!(in_time("the run", run).await.unwrap().dead_lettered(), 2);
        }
        let read = async |topic| {
            let read = async || {
                java::read_all(&kafka, topic, &[("isolation.level", "read_committed")]).await
            };
            eventually("both letters", async || read().await.len() == 2).await;
            read().await
        };
        let values = Vec::from_iter(read(&roomy).await.into_iter().map(|it| it.value.unwrap()));
        assert!(values == [&noise, text.as_bytes()]);
        for letter in read(&narrow).await {
            assert!(letter.headers.contains(&("milena-omitted".into(), Some("value".into()))));
            assert_eq!(letter.value, None);
        }
    }
}

#[tokio::test]
async fn a_topic_and_its_retry_topic_can_be_grown_one_after_the_other() {
    let kafka = Kafka::shared();
    let (topic, retry, group) =
        (kafka.topic("main", 2).await, kafka.topic("retry", 2).await, unique("growing"));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let members = ['a', 'b'].map(|name| {
        let client = kafka.client_builder().set("metadata.max.age.ms", "500");
        let client = client.set("heartbeat.interval.ms", "200").build().unwrap();
        let policy = OnFailure::retry_topic(&retry, 1).backoff(Duration::ZERO, Duration::ZERO);
        let builder = client.throttled_consumer(&group).topics([&topic]).on_failure(policy);
        let (builder, seen) = (builder.co_partitioned([&topic, &retry]), seen.clone());
        let handle = builder.handle();
        let run = builder.run_each(async move |record| {
            seen.lock().unwrap().push((record.partition(), name));
            if record.attempt() == 1 { Err("once".into()) } else { Ok(()) }
        });
        (handle, tokio::spawn(run))
    });
    let all_are = |state, partitions| {
        let mut all = members.iter().map(|(handle, _)| handle.stats());
        all.all(|it| it.health().state() == state && it.partitions().len() == partitions)
    };
    eventually("two members", async || all_are(State::Running, 2)).await;
    kafka.grow_topic(&retry, 6).await;
    eventually("both to wait", async || all_are(State::Waiting, 4)).await;
    kafka.grow_topic(&topic, 6).await;
    eventually("both to go on", async || all_are(State::Running, 6)).await;

    native::produce(&kafka, &topic, &[], &Message::numbered(0..60, 6)).await;
    eventually("both tries", async || seen.lock().unwrap().len() >= 120).await;
    assert_eq!(BTreeSet::from_iter(seen.lock().unwrap().clone()).len(), 6);
    for (handle, run) in members {
        handle.stop();
        run.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn an_operator_skips_a_poisoned_record_of_a_consumer_on_a_dedicated_thread() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("poisoned", 1).await, unique("poisoned"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..1000, 1)).await;
    let client = kafka.client_builder().dedicated_thread().build().unwrap();
    let builder = client.throttled_consumer(&group).topics([&topic]).records_per_second(5);
    let (builder, seen) =
        (builder.on_failure(OnFailure::retry(100)), Arc::new(Mutex::new(Vec::new())));
    let (handle, log) = (builder.handle(), seen.clone());
    let run = tokio::spawn(builder.stop_at_end().run_each(async move |record| {
        log.lock().unwrap().push(record.offset());
        if record.offset() == 2 {
            record.context().handle().pause_all();
            return Err("poison".into());
        }
        Ok(())
    }));
    eventually("the pause", async || handle.stats().summary().retried() == 1).await;
    handle.seek((topic.as_str(), 0), Position::Offset(3)).unwrap();
    handle.set_records_per_second(None).unwrap();
    handle.resume_all();
    assert_eq!(in_time("the run", run).await.unwrap().unwrap().handled(), 999);
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..1000));
    assert_eq!(java::committed(&kafka, &group).await.values().sum::<i64>(), 1000);
}

#[tokio::test]
async fn a_whole_table_has_the_latest_of_what_was_sent_in_time() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("prices", 50, &[("cleanup.policy", "compact")]).await;
    let row = |number: u64| Message::new(number.to_string()).key((number % 20_000).to_string());
    java::produce(&kafka, &topic, &[], &Vec::from_iter((0..60_000).map(row))).await;
    let client = kafka.client();
    let prices = client.table(&topic).whole().unwrap();
    in_time("the table", prices.caught_up()).await.unwrap();
    assert_eq!((prices.len(), prices.get("7").unwrap()), (20_000, "40007".into()));

    // The producer shares this thread, so it can send nothing before the loop below ends.
    let (producer, record) = (client.producer().build().unwrap(), Record::to(&topic));
    producer.send(record.clone().key("8")).await.unwrap();
    let deadline = Instant::now() + Duration::from_millis(500);
    let in_time = producer.try_enqueue(record.clone().key("7").value("in time")).unwrap();
    let late = producer.try_enqueue(record.key("7").value("late").deadline(deadline)).unwrap();
    while Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(in_time.await.is_ok() && !late.await.unwrap_err().may_have_been_written());
    prices.caught_up().await.unwrap();
    assert_eq!([prices.get("7"), prices.get("8")], [Some("in time".into()), None]);
}

#[tokio::test]
async fn at_most_once_leaves_what_it_has_no_time_for_to_the_next_run() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("ahead", 10).await, unique("ahead"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..1000, 10)).await;
    let (client, seen) = (kafka.client(), Arc::new(Mutex::new(Vec::new())));
    for is_slow in [true, false] {
        let builder = client.throttled_consumer(&group).topics([&topic]).lanes(1).stop_at_end();
        let builder =
            builder.at_most_once().batch_size(50).shutdown_timeout(Duration::from_secs(8));
        let seen = seen.clone();
        let run = builder.run_each(async move |record| {
            seen.lock().unwrap().push((record.partition(), record.offset()));
            if is_slow {
                record.context().stop();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Ok(())
        });
        assert_eq!(in_time("the run", run).await.unwrap().abandoned().is_empty(), !is_slow);
    }
    let seen = seen.lock().unwrap();
    assert_eq!((seen.len(), BTreeSet::from_iter(&*seen).len()), (1000, 1000));
}
