//! Typed handlers and the typed producer, with a codec whose registry the test controls.

use std::sync::{Arc, Mutex};

use milena::producer::Record;
use milena::typed::{Decode, Encode, Input, Json, Number, Output, Text};
use milena::worker::{Batch, OnFailure};
use milena::{Error, ErrorKind};
use milena_mock::MockCluster;
use tokio::time::{Instant, sleep};

use super::{Running, SECOND, Seen, committed, for_each_kind, one_key, start};
use crate::support::{assert_says, client, eventually, in_time, mock};

#[derive(Clone, Copy, Default, PartialEq)]
enum RegistryState {
    #[default]
    Up,
    Down,
    Silent,
    Refusing,
}

/// Numbers as text. Those from 5 on need the registry.
#[derive(Clone, Default)]
struct Codec(Arc<Mutex<RegistryState>>);

impl Codec {
    fn starting(state: RegistryState) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    fn recover(&self) {
        *self.0.lock().unwrap() = RegistryState::Up;
    }

    async fn ask(&self, number: u32) -> milena::Result<u32> {
        loop {
            let state = *self.0.lock().unwrap();
            match state {
                _ if number < 5 => return Ok(number),
                RegistryState::Up => return Ok(number),
                RegistryState::Down => return Err(Error::registry_outage("it is down")),
                RegistryState::Refusing => return Err(Error::registry_refusal("wrong password")),
                RegistryState::Silent => sleep(SECOND).await,
            }
        }
    }
}

impl Decode for Codec {
    type Value = u32;

    async fn decode(&self, input: Input<'_>) -> milena::Result<u32> {
        self.ask(String::from_utf8_lossy(input.bytes()).parse().map_err(Error::invalid_data)?).await
    }
}

impl Encode<u32> for Codec {
    async fn encode(&self, value: &u32, output: &mut Output<'_>) -> milena::Result<()> {
        output.add_header("by", output.part().to_string().into());
        output.bytes().extend(value.to_string().bytes());
        self.ask(*value).await.map(drop)
    }
}

async fn ten_records() -> MockCluster {
    let cluster = one_key(1, 10).await;
    for topic in ["dead", "retry", "out"] {
        cluster.create_topic(topic, 1).unwrap();
    }
    cluster
}

fn mixed() -> MockCluster {
    let cluster = mock(1, &[("t", 1), ("dead", 1), ("out", 1)]);
    cluster.append("t", 0, ["x", "1", "y", "3", "4", "z"]).unwrap();
    cluster
}

fn values(cluster: &MockCluster, topic: &str) -> String {
    let records = cluster.committed_records(topic, 0).unwrap();
    records.iter().map(|record| str::from_utf8(record.value().unwrap()).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn keys_values_and_nulls_make_the_round_trip() {
    let (cluster, seen) = (mock(1, &[("t", 1)]), Seen::new());
    let producer = client(&cluster).producer().build().unwrap();
    let typed = producer.typed("t").keys(Number::<i64>::new()).values(Json::<Vec<u8>>::new());
    typed.send(&1, &vec![7]).await.unwrap();
    producer.send(typed.tombstone(&2).await.unwrap()).await.unwrap();
    producer.send(typed.unkeyed(&vec![]).await.unwrap()).await.unwrap();
    producer.send(typed.record(&4, &vec![8]).await.unwrap().header("h", "v")).await.unwrap();

    let builder = client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end();
    let builder = builder.values(Json::<Vec<u8>>::new()).lanes(2).keys(Number::<i64>::new());
    let running = start!(builder, seen => |record| {
        seen.push((record.headers().len(), record.into_parts()));
    });
    running.end().await.unwrap();
    let parts =
        [(Some(1), Some(vec![7])), (Some(2), None), (None, Some(vec![])), (Some(4), Some(vec![8]))];
    assert_eq!(seen.all(), Vec::from_iter([0, 0, 0, 1].into_iter().zip(parts)));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_does_not_decode_fails_alone_and_is_not_retried() {
    for_each_kind!(cluster = mixed(), builder => {
        let seen = Seen::new();
        let by_handler = seen.clone();
        let run = (builder().values(Codec::default()).batch_size(4).stop_at_end())
            .on_failure(OnFailure::retry(5).then_dead_letter("dead"))
            .run(move |mut batch| {
                batch.truncate(1);
                assert_eq!(batch.len(), 1);
                batch.iter().for_each(|it| by_handler.push((it.offset(), *it.value().unwrap())));
                async { Ok(()) }
            });
        let summary = in_time("the end", run).await.unwrap();
        let (mut seen, mut dead) = (seen.all(), values(&cluster, "dead").into_bytes());
        seen.sort_unstable();
        dead.sort_unstable();
        assert_eq!((seen, &*dead), (vec![(1, 1), (3, 3), (4, 4)], &b"xyz"[..]));
        assert_eq!((summary.handled(), summary.retried(), committed(&cluster, 0)), (3, 0, 6));
    });
}

#[tokio::test(start_paused = true)]
async fn by_default_it_stops_the_run_with_its_place_and_cause() {
    let cluster = mixed();
    let builder = client(&cluster).batch_consumer("g").topics(["t"]).values(Number::<i32>::new());
    let error = in_time("the error", builder.run(async |_| Ok(()))).await.unwrap_err();
    assert_says(&error, "topic t, partition 0, offset 0");
    assert_says(&error, "cannot decode the value: an i32 has 4 bytes, not 1");
    assert_eq!(committed(&cluster, 0), 0);
}

#[tokio::test]
async fn a_blocking_handler_gets_decoded_batches() {
    let cluster = mixed();
    let run = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end())
        .values(Codec::default())
        .on_failure(OnFailure::dead_letter("dead"))
        .run_blocking(|batch| {
            batch.iter().filter(|it| it.value() == Some(&3)).for_each(|it| batch.fail(&it, "odd"));
            Ok(())
        });
    assert_eq!(in_time("the end", run).await.unwrap().handled(), 2);
    assert_eq!(values(&cluster, "dead"), "xy3z");
}

#[tokio::test(start_paused = true)]
async fn an_outage_uses_up_no_retry_timeout_or_poll_interval() {
    for state in [RegistryState::Down, RegistryState::Silent] {
        for_each_kind!(cluster = ten_records().await, builder => {
            let (codec, seen) = (Codec::starting(state), Seen::new());
            let builder = (builder().values(codec.clone()).call_timeout(SECOND))
                .set("max.poll.interval.ms", "60000")
                .on_failure(OnFailure::retry_topic("retry", 1).then_dead_letter("dead"));
            let running = start!(builder, seen => |record| {
                sleep(SECOND * 9 / 10).await;
                seen.push((*record.value().unwrap(), record.attempt()));
            });
            sleep(200 * SECOND).await;
            assert_eq!((seen.len(), committed(&cluster, 0)), (5, 5));
            codec.recover();
            eventually("the rest", || seen.len() == 10).await;
            assert_eq!(running.stop().await.handled(), 10);
            assert_eq!(seen.all(), Vec::from_iter((0..10).map(|n| (n, 1))));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_holds_up_no_shutdown() {
    for state in [RegistryState::Down, RegistryState::Silent] {
        for_each_kind!(cluster = ten_records().await, builder => {
            let running = start!(builder().values(Codec::starting(state)), => |_| {});
            sleep(30 * SECOND).await;
            let asked = Instant::now();
            assert_eq!((running.stop().await.handled(), committed(&cluster, 0)), (5, 5));
            assert!(asked.elapsed() < 3 * SECOND);
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_stops_the_run_whatever_the_policy() {
    for_each_kind!(cluster = ten_records().await, builder => {
        let builder = builder().values(Codec::starting(RegistryState::Refusing));
        let error = start!(builder.on_failure(OnFailure::skip()), => |_| {}).end().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Registry);
        assert_says(&error, "wrong password");
        assert_eq!(committed(&cluster, 0), 5);
    });
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_a_handler_meets_by_itself_makes_no_dead_letter_either() {
    for names_the_record in [false, true] {
        let (cluster, codec) = (ten_records().await, Codec::starting(RegistryState::Down));
        let builder = (client(&cluster).throttled_consumer("g").topics(["t"]).stop_at_end())
            .on_failure(OnFailure::dead_letter("dead"));
        let (handle, in_handler) = (builder.handle(), codec.clone());
        let task = tokio::spawn(builder.run_fn(async move |batch: Batch| -> anyhow::Result<()> {
            for record in &batch {
                match record.decode_value(&in_handler).await {
                    Err(error) if names_the_record => batch.fail(&record, error),
                    outcome => drop(outcome?),
                }
            }
            Ok(())
        }));
        sleep(60 * SECOND).await;
        codec.recover();
        let summary = Running { handle, task }.end().await.unwrap();
        assert_eq!((summary.handled(), summary.dead_lettered()), (10, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn exactly_once_holds_through_an_outage_of_the_output() {
    let (cluster, codec) = (mixed(), Codec::starting(RegistryState::Down));
    let in_handler = codec.clone();
    let run = (client(&cluster).exactly_once_consumer("g", "x").topics(["t"]).stop_at_end())
        .values(Codec::default())
        .producer(|producer| producer.set("max.block.ms", "1000"))
        .on_failure(OnFailure::dead_letter("dead"))
        .run(move |batch, output| {
            let output = output.typed("out").values(in_handler.clone());
            async move {
                for (_, value) in batch.into_parts() {
                    output.enqueue("key", &(value.unwrap() * 2)).await?;
                }
                Ok(())
            }
        });
    let run = tokio::spawn(run);
    sleep(30 * SECOND).await;
    codec.recover();
    in_time("the end", run).await.unwrap().unwrap();
    assert_eq!([values(&cluster, "out"), values(&cluster, "dead")], ["268", "xyz"]);
}

#[tokio::test(start_paused = true)]
async fn a_producer_waits_for_its_registry_for_max_block_ms() {
    let (cluster, codec) = (mock(1, &[("t", 1)]), Codec::starting(RegistryState::Down));
    let producer = client(&cluster).producer().set("max.block.ms", "10000").build().unwrap();
    let (typed, began) = (producer.typed("t").keys(Text).values(codec.clone()), Instant::now());
    let error = typed.send("key", &6).await.unwrap_err();
    assert_eq!(error.to_string(), "topic t: cannot encode the value: schema registry: it is down");
    assert!(error.is_retriable() && began.elapsed().as_secs() == 10);

    *codec.0.lock().unwrap() = RegistryState::Silent;
    let error = typed.send("key", &6).await.unwrap_err();
    assert_says(&error, "no answer within max.block.ms");
    assert!(error.is_retriable() && began.elapsed().as_secs() == 20);

    let (sent, ()) = tokio::join!(typed.send("key", &7), async {
        sleep(9 * SECOND).await;
        codec.recover();
    });
    assert_eq!((sent.unwrap().offset(), values(&cluster, "t")), (Some(0), "7".to_owned()));
    assert_eq!(cluster.records("t", 0).unwrap()[0].headers().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_record_with_a_registrys_prefix_says_why_it_is_not_json() {
    let call = milena::testing::Call::new([Record::to("t").value(b"\0\0\0\0\x01{}")]);
    let error = call.records()[0].decode_value(&Json::<()>::new()).await.unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::InvalidData, Some(0)));
    assert_says(&error, "milena-registry");
}
