//! Each fault gives a clear error or a retry, and nothing is lost.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use integration::registry::{Apicurio, apicurio};
use integration::{Kafka, Message, eventually, in_time, java, native, unique};
use milena::ErrorKind;
use milena::worker::OnFailure;
use milena_registry::{Avro, Registry, RegistryBuilder, Schema};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::{registry, write};

#[derive(Debug, Serialize, Deserialize)]
struct Event {
    n: i32,
}

/// Each `variant` is a schema of its own, with its own id.
fn schema(kind: &str, variant: &str) -> Schema {
    Schema::avro(format!(
        r#"{{"type": "record", "name": "Event", "doc": "{variant}", "fields": [{{"name": "n", "type": "{kind}"}}]}}"#
    ))
}

async fn write_events(topic: &str, numbers: std::ops::Range<i32>) {
    let codec = Avro::new(&registry().await).schema(schema("int", &unique("variant")));
    write(topic, codec, &Vec::from_iter(numbers.map(|n| Event { n }))).await;
}

/// A reverse proxy that asks for a password, which Apicurio does only with an identity server.
#[derive(Default)]
struct Front {
    hangs_up: AtomicBool,
    connections: AtomicUsize,
}

impl Front {
    async fn start() -> (Arc<Self>, RegistryBuilder) {
        let (listener, target) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), apicurio().await);
        let url = format!("http://{}{}", listener.local_addr().unwrap(), Apicurio::API_PATH);
        let this = Arc::<Self>::default();
        let front = this.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                front.connections.fetch_add(1, SeqCst);
                if !front.hangs_up.load(SeqCst) {
                    tokio::spawn(Self::relay(client, target.address()));
                }
            }
        });
        (this, Registry::builder().url(url).basic_auth("billing", "right"))
    }

    async fn relay(client: TcpStream, target: String) -> std::io::Result<()> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        if !head.contains("Basic YmlsbGluZzpyaWdodA==") {
            return client
                .write_all(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
                .await;
        }
        let mut server = TcpStream::connect(target).await?;
        server.write_all(head.as_bytes()).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    async fn until_asked(&self, times: usize) {
        let before = self.connections.load(SeqCst);
        eventually("more tries", async || self.connections.load(SeqCst) >= before + times).await;
    }
}

#[tokio::test]
async fn a_schema_that_the_registry_finds_incompatible_sends_nothing() {
    let (kafka, registry) = (Kafka::shared(), registry().await);
    let topic = kafka.topic("incompatible", 1).await;
    let subject = format!("{topic}-value");
    write_events(&topic, 0..1).await;
    let (body, path) = (r#"{"compatibility": "BACKWARD"}"#, Apicurio::API_PATH);
    let mut socket = BufReader::new(TcpStream::connect(apicurio().await.address()).await.unwrap());
    let request = format!(
        "PUT {path}/config/{subject} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let status = in_time("the rule", socket.lines().next_line()).await.unwrap().unwrap();
    assert!(status.contains("200"), "{status}");

    assert!(registry.check(&subject, &schema("long", "")).await.unwrap().is_compatible());
    assert!(!registry.check(&subject, &schema("boolean", "")).await.unwrap().is_compatible());
    let codec = milena_registry::Dynamic::new(&registry).schema(schema("boolean", ""));
    let producer = kafka.client().producer().build().unwrap().typed(&topic).values(codec);
    let error = producer.send("key", &serde_json::json!({"n": true})).await.unwrap_err();
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Schema, false));
    let said = format!("under {subject}: it is incompatible with an earlier version");
    assert!(error.to_string().contains(&said), "{error}");
    assert_eq!(native::read_all(&kafka, &topic, &[]).await.len(), 1);
}

#[tokio::test]
async fn records_that_do_not_decode_fail_alone_and_keep_their_bytes() {
    let (kafka, registry) = (Kafka::shared(), registry().await);
    let (topic, dead) = (kafka.topic("typed", 1).await, kafka.topic("typed-dead", 1).await);
    let id = registry.register(&unique("other"), &schema("string", "")).await.unwrap();
    let bad = [
        (Message::new(r#"{"n": 1}"#), "no registry's serializer wrote it"),
        (Message::new(&b"\0\x7f\0\0\0\x02"[..]), "the registry has no schema 2130706432"),
        (Message::new("\x02").header("__value_schema_id", vec![1; 17]), "has no schema 01010101-"),
        (
            Message::new([&[0][..], &id.to_be_bytes(), b"\x02a"].concat()),
            "field n: the writer has string, and the reader int",
        ),
    ];
    write_events(&topic, 0..5_000).await;
    let messages =
        bad.iter().map(|(message, _)| message.clone()).chain([Message::default().key("gone")]);
    java::produce(&kafka, &topic, &[], &Vec::from_iter(messages)).await;
    write_events(&topic, 5_000..10_000).await;

    let (seen, group) = (Arc::new(Mutex::new(Vec::new())), unique("typed"));
    let by_handler = seen.clone();
    let run = (kafka.client().throttled_consumer(&group).topics([&topic]).stop_at_end())
        .values(Avro::<Event>::new(&registry).schema(schema("int", "reader")))
        .on_failure(OnFailure::retry(3).then_dead_letter(&dead))
        .run_each(async move |record| {
            by_handler.lock().unwrap().push(record.value().map(|event| event.n));
            Ok(())
        });
    assert_eq!(in_time("the end", run).await.unwrap().retried(), 0);

    let expected = (0..5_000).map(Some).chain([None]).chain((5_000..10_000).map(Some));
    assert!(seen.lock().unwrap().iter().copied().eq(expected));
    let letters = java::read_all(&kafka, &dead, &[]).await;
    assert_eq!(letters.len(), bad.len());
    for (letter, (message, problem)) in letters.iter().zip(bad) {
        assert!(letter.value == message.value && letter.headers.starts_with(&message.headers));
        let error = letter.headers.iter().find(|(name, _)| name == "milena-error").unwrap();
        let error = String::from_utf8_lossy(error.1.as_ref().unwrap());
        assert!(error.contains(problem), "{error}");
    }
    assert_eq!(java::committed(&kafka, &group).await[&(topic, 0)], 10_005);
}

#[tokio::test]
async fn a_wrong_password_or_path_stops_the_consumer_and_makes_no_dead_letter() {
    let kafka = Kafka::shared();
    let (topic, dead) = (kafka.topic("password", 1).await, kafka.topic("password-dead", 1).await);
    write_events(&topic, 0..100).await;
    let group = unique("password");
    let run = async |builder: RegistryBuilder| {
        let run = (kafka.client().batch_consumer(&group).topics([&topic]).stop_at_end())
            .values(Avro::<Event>::new(&builder.build().unwrap()))
            .on_failure(OnFailure::dead_letter(&dead))
            .run(async |_| Ok(()));
        in_time("the end", run).await
    };
    let without_path = Registry::builder().url(format!("http://{}", apicurio().await.address()));
    let wrong_password = Front::start().await.1.basic_auth("billing", "hunter2");
    for (builder, problem) in [(wrong_password, "HTTP 401"), (without_path, "check the path")] {
        let error = run(builder).await.unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Registry);
        assert!(text.contains(problem) && !text.contains("hunter2"), "{text}");
    }
    assert_eq!(run(Front::start().await.1).await.unwrap().handled(), 100);
    assert!(native::read_all(&kafka, &dead, &[]).await.is_empty());
}

#[tokio::test]
async fn a_registry_that_stops_mid_run_is_waited_for() {
    let (kafka, (front, builder)) = (Kafka::shared(), Front::start().await);
    let (topic, dead) = (kafka.topic("outage", 4).await, kafka.topic("outage-dead", 1).await);
    let builder = builder.set("retries.wait.ms", "20").set("http.read.timeout.ms", "1500");
    let registry = builder.build().unwrap();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let by_handler = seen.clone();
    let consumer = (kafka.client().key_ordered_consumer(unique("outage")).topics([&topic]))
        .values(Avro::<Event>::new(&registry))
        .call_timeout(Duration::from_secs(1))
        .on_failure(OnFailure::dead_letter(&dead));
    let handle = consumer.handle();
    let run = tokio::spawn(consumer.run_each(async move |record| {
        by_handler.lock().unwrap().push((record.value().unwrap().n, record.attempt()));
        Ok(())
    }));
    let until_seen =
        async |count| eventually("records", async || seen.lock().unwrap().len() == count).await;
    write_events(&topic, 0..1000).await;
    until_seen(1000).await;

    // First its connections break, while a producer has a schema to register as well.
    front.hangs_up.store(true, SeqCst);
    write_events(&topic, 1000..2000).await;
    let codec = Avro::new(&registry).schema(schema("int", &unique("late")));
    let late = async { write(&topic, codec, &[Event { n: 2000 }]).await };
    tokio::join!(late, async {
        front.until_asked(20).await;
        assert_eq!(seen.lock().unwrap().len(), 1000);
        front.hangs_up.store(false, SeqCst);
    });
    until_seen(2001).await;

    // Then its process is frozen, for longer than the call's timeout. Other tests just wait.
    handle.pause_all();
    write_events(&topic, 2001..3000).await;
    apicurio().await.set_frozen(true).unwrap();
    handle.resume_all();
    front.until_asked(3).await;
    apicurio().await.set_frozen(false).unwrap();
    until_seen(3000).await;

    handle.stop();
    let summary = in_time("the end", run).await.unwrap().unwrap();
    assert_eq!((summary.handled(), summary.dead_lettered(), summary.retried()), (3000, 0, 0));
    assert!(seen.lock().unwrap().iter().copied().eq((0..3000).map(|n| (n, 1))));
}
