//! Subjects, ids, the cache, logins and settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use milena::ErrorKind::{self, InvalidInput, Registry as Refusal, Schema as BadSchema};
use milena::security::Token;
use milena_mock::MockRegistry;
use milena_registry::{Avro, Dynamic, Registration, Registry, RegistryBuilder, Schema, SchemaId};
use serde_json::json;

use super::{Written, assert_fails, start};

const ORDER: &str = r#"{"type": "record", "name": "shop.Order", "fields": []}"#;

fn with(mock: &MockRegistry, properties: &[(&str, &str)]) -> RegistryBuilder {
    let builder = Registry::builder().url(mock.url()).set("max.retries", "0");
    properties.iter().fold(builder, |builder, (key, value)| builder.set(key, value))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_is_asked_for_once_however_many_records_wait_and_whether_or_not_it_exists() {
    let (mock, registry) = start();
    let id = mock.register("s", "AVRO", r#""int""#);
    let codecs = [Avro::<i32>::new(&registry), Avro::new(&registry)];
    let tasks = (0..2000).map(|n| {
        let codec = codecs[n / 2 % 2].clone();
        tokio::spawn(async move { Written::under(id + n as u32 % 2, [14]).read(&codec).await.ok() })
    });
    let outcomes = join_all(tasks).await;
    assert!(outcomes.into_iter().map(Result::unwrap).eq([Some(7), None].repeat(1000)));
    let mut requests = mock.requests();
    requests.sort();
    assert_eq!(requests, ["GET /schemas/ids/1", "GET /schemas/ids/2"]);
}

#[tokio::test]
async fn the_cache_keeps_to_its_capacity_and_serves_while_the_registry_is_down() {
    let (mock, _) = start();
    let codec = Dynamic::new(&with(&mock, &[("cache.capacity", "2")]).build().unwrap());
    let records = ["\"int\"", "\"long\"", "\"string\""]
        .map(|it| Written::under(mock.register("s", "AVRO", it), [0]));
    for record in &records {
        record.read(&codec).await.unwrap();
    }
    mock.set_down(true);
    assert!(records[1].read(&codec).await.is_ok() && records[2].read(&codec).await.is_ok());
    let error = records[0].read(&codec).await.unwrap_err();
    assert!(error.kind() == Refusal && error.is_retriable(), "{error}");
}

#[tokio::test]
async fn properties_choose_the_subject_and_the_place_of_the_id() {
    let package = "io.confluent.kafka.serializers.subject.";
    for (strategy, subject) in [
        ("TopicNameStrategy", "t-value"),
        ("RecordNameStrategy", "shop.Order"),
        (&format!("{package}TopicRecordNameStrategy"), "t-shop.Order"),
    ] {
        let (mock, _) = start();
        let properties = [
            ("value.subject.name.strategy", strategy),
            ("value.schema.id.serializer", "HeaderSchemaIdSerializer"),
        ];
        let registry = with(&mock, &properties).build().unwrap();
        let codec = Dynamic::new(&registry).schema(Schema::avro(ORDER));
        let written = Written::by(&codec, &json!({})).await.unwrap();
        let Some(SchemaId::Guid(guid)) = registry.latest(subject).await.unwrap().guid() else {
            panic!()
        };
        let headers = vec![("__value_schema_id", [&[1][..], &guid].concat())];
        assert_eq!(written, Written { bytes: Vec::new(), headers });
        assert_eq!(written.read(&codec).await.unwrap(), json!({}));
    }
}

#[tokio::test]
async fn a_schema_is_registered_looked_up_or_left_for_the_latest() {
    let (mock, registry) = start();
    let own = Dynamic::new(&registry).schema(Schema::avro(r#""int""#));
    let write = async |codec: Dynamic| Written::by(&codec, &json!(1)).await;
    let look_up = || own.clone().registration(Registration::LookUp);
    assert_fails(write(look_up()).await, BadSchema, "not registered under t-value");
    assert_fails(write(Dynamic::new(&registry)).await, BadSchema, "no subject t-value");

    assert_eq!(write(own.clone()).await.unwrap(), Written::under(1, [2]));
    mock.register("t-value", "AVRO", r#""long""#);
    mock.refuse_new_versions("t-value");
    assert_eq!(write(look_up()).await.unwrap(), Written::under(1, [2]));
    assert_eq!(
        write(own.clone().registration(Registration::Latest)).await.unwrap(),
        Written::under(2, [2])
    );
    for yes in ["true", "T", "1"] {
        let latest = with(&mock, &[("use.latest.version", yes)]).build().unwrap();
        let by_property = Dynamic::new(&latest).schema(Schema::avro(r#""int""#));
        assert_eq!(write(by_property).await.unwrap(), Written::under(2, [2]));
    }
    assert_fails(write(own.schema(Schema::avro(r#""float""#))).await, BadSchema, "incompatible");
}

#[tokio::test]
async fn a_subject_stays_one_segment_of_the_path() {
    let (_mock, registry) = start();
    let subject = ":.ctx:a/../b c?d#e%2F&é";
    registry.register(subject, &Schema::avro(ORDER)).await.unwrap();
    assert_eq!(registry.subjects().await.unwrap(), [subject]);
    for subject in ["", "..", "a\nb"] {
        assert_fails(registry.latest(subject).await, InvalidInput, "cannot be a name");
    }
}

#[tokio::test]
async fn references_that_are_missing_or_too_deep_are_refused() {
    let (_mock, registry) = start();
    let write =
        async |schema| Written::by(&Dynamic::new(&registry).schema(schema), &json!(1)).await;
    let any = || Schema::json_schema("{}");
    assert_fails(write(any().reference("a", "gone", 3)).await, BadSchema, "version 3 of gone");
    let deep = (0..40).fold(any(), |inner, level| any().import(format!("{level}.json"), inner));
    assert_fails(write(deep).await, BadSchema, "deeper than 32");
}

#[tokio::test]
async fn each_way_to_give_a_password_or_token_logs_in() {
    let (mock, _) = start();
    mock.require_basic_auth("billing", "p@ss:/é");
    let in_url = mock.url().replace("//", "//billing:p%40ss:%2F%C3%A9@");
    let jaas = r#"PlainLoginModule required username="billing" password="p@ss:/é";"#;
    for properties in [
        &[("schema.registry.url", &*in_url)][..],
        &[("basic.auth.user.info", "billing:p@ss:/é")],
        &[("schema.registry.basic.auth.user.info", "billing:p@ss:/é")],
        &[("basic.auth.credentials.source", "SASL_INHERIT"), ("sasl.jaas.config", jaas)],
    ] {
        let builder = with(&mock, properties);
        assert!(!format!("{builder:?}").contains("ss:"));
        let registry = builder.build().unwrap();
        assert!(!format!("{registry:?}").contains("billing"));
        registry.subjects().await.unwrap();
    }
    let subjects = async |builder: RegistryBuilder| builder.build().unwrap().subjects().await;
    assert_fails(subjects(with(&mock, &[])).await, Refusal, "HTTP 401; set basic.auth.user.info");

    mock.require_basic_auth("billing", "ends in a space ");
    subjects(with(&mock, &[]).basic_auth("billing", "ends in a space ")).await.unwrap();

    mock.require_bearer_auth("1");
    subjects(with(&mock, &[("bearer.auth.token", "1")])).await.unwrap();
    let issued = Arc::new(AtomicUsize::new(0));
    let first_is_revoked = move || {
        let token = Token::new(issued.fetch_add(1, Ordering::Relaxed).to_string());
        async { Ok::<_, std::io::Error>(token) }
    };
    subjects(with(&mock, &[]).bearer_auth(first_is_revoked)).await.unwrap();
}

#[tokio::test]
async fn a_node_that_is_down_is_passed_over_and_a_request_is_repeated() {
    let ((first, _), (second, _)) = (start(), start());
    first.set_down(true);
    let urls = format!("{}, {}/", first.url(), second.url());
    let builder = with(&first, &[("max.retries", "2"), ("retries.wait.ms", "1")]).url(urls);
    let registry = builder.build().unwrap();
    for _ in 0..3 {
        registry.subjects().await.unwrap();
    }
    second.set_down(true);
    assert!(registry.subjects().await.unwrap_err().is_retriable());
    assert_eq!((first.requests().len(), second.requests().len()), (1 + 3, 3 + 3));
}

#[tokio::test]
async fn a_silent_node_does_not_hold_up_the_next_until_its_timeout() {
    let (mock, silent) = (start().0, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let urls = format!("http://{},{}", silent.local_addr().unwrap(), mock.url());
    let registry = with(&mock, &[("http.read.timeout.ms", "3600000")]).url(urls).build().unwrap();
    let answer = tokio::time::timeout(std::time::Duration::from_secs(60), registry.subjects());
    assert!(answer.await.unwrap().unwrap().is_empty());
}

#[test]
fn it_needs_no_runtime() {
    let (mock, registry) = start();
    mock.register("s", "AVRO", ORDER);
    assert_eq!(futures_executor::block_on(registry.subjects()).unwrap(), ["s"]);
}

#[test]
fn bad_settings_are_named_and_no_secret_with_them() {
    let (mock, _) = start();
    for (properties, problem) in [
        (&[("schema.registry.url", "")][..], "set schema.registry.url"),
        (&[("schema.registry.url", "localhost:8081")], "expected https://"),
        (&[("schema.registry.url", "http://a:1/hunter2@localhost")], "percent-encoded"),
        (&[("basic.auth.user.info", "hunter2")], "expected user:password"),
        (&[("basic.auth.credentials.source", "USER_INFO")], "needs basic.auth.user.info"),
        (&[("basic.auth.user.info", "a:hunter2"), ("bearer.auth.token", "hunter2")], "keep one"),
        (&[("bearer.auth.credentials.source", "CUSTOM")], "expected one of STATIC_TOKEN"),
        (&[("schema.registry.ssl.ca.location", "ca.pem")], "not https"),
        (&[("schema.registry.ssl.protocol", "none")], "schema.registry.ssl.protocol: expected"),
        (&[("key.subject.name.strategy", "com.example.Own")], "expected one of TopicNameStrategy"),
        (&[("cache.capacity", "0")], "above 0"),
        (&[("auto.register.schema", "false")], "did you mean \"auto.register.schemas\""),
    ] {
        let outcome = with(&mock, properties).build();
        assert!(!format!("{outcome:?}").contains("hunter2"));
        assert_fails(outcome, ErrorKind::Config, problem);
    }
}
