use milena_rdkafka::config::property_reference;
use milena_rdkafka::consumer::BaseConsumer;
use milena_rdkafka::error::KafkaError;
use milena_rdkafka::producer::{BaseProducer, BaseRecord};
use milena_rdkafka::types::RDKafkaConfRes::{RD_KAFKA_CONF_INVALID, RD_KAFKA_CONF_UNKNOWN};

use crate::support::{Properties, config};

struct Row {
    name: String,
    default: String,
    is_refused: bool,
}

/// One for each name in the reference, aliases included.
fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for line in property_reference().lines() {
        let [_, names, default, class, ..] = line.split('|').collect::<Vec<_>>()[..] else {
            continue;
        };
        rows.extend(names.split('`').skip(1).step_by(2).map(|name| Row {
            name: name.to_owned(),
            default: default.replace(' ', ""),
            is_refused: class.trim() == "refused",
        }));
    }
    assert!(rows.len() > 193, "librdkafka documents 193 names");
    rows
}

/// What a producer and a consumer make of the properties.
fn create(properties: Properties<'_>) -> [Option<KafkaError>; 2] {
    let mut config = config(properties);
    if config.get("group.id").is_none() {
        config.set("group.id", "readers");
    }
    [config.create::<BaseProducer>().err(), config.create::<BaseConsumer>().err()]
}

#[test]
fn the_migration_page_ends_with_the_table_in_the_code() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/migrating.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (prose, _) = page.split_once("### Every client").unwrap();
    let wanted = format!("{prose}{}", property_reference());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "run this test with UPDATE_DOCS=1");
}

#[test]
fn every_property_has_its_default_and_can_be_set_to_it() {
    let defaults = config(&[]).create_native_config().unwrap();
    for Row { name, default, .. } in rows() {
        assert_eq!(defaults.get(&name).unwrap().replace("sasl_gssapi,", ""), default, "{name}");
        if !default.is_empty() {
            assert_eq!(create(&[(&name, &default)]), [None, None], "{name}={default}");
        }
    }
}

#[test]
fn a_refused_property_fails_where_it_would_apply() {
    for row in rows().into_iter().filter(|row| row.is_refused) {
        let errors = create(&[
            ("security.protocol", "sasl_ssl"),
            ("sasl.mechanism", "OAUTHBEARER"),
            (&row.name, "7"),
        ]);
        let names_it = |error: &KafkaError| match error {
            KafkaError::ClientConfig(RD_KAFKA_CONF_INVALID, _, key, _) => *key == row.name,
            _ => false,
        };
        assert!(errors.iter().flatten().any(names_it), "{}: {errors:?}", row.name);
    }
}

#[test]
fn values_are_read_as_librdkafka_reads_them() {
    for (key, value, read_as, read) in [
        ("enable.idempotence", "T", "enable.idempotence", "true"),
        ("acks", "all", "request.required.acks", "-1"),
        ("topic.acks", "1", "acks", "1"),
        ("linger.ms", "0.5", "queue.buffering.max.ms", "0.5"),
        ("auto.offset.reset", "EARLIEST", "topic.auto.offset.reset", "smallest"),
        ("session.timeout.ms", " 6000ms", "session.timeout.ms", "6000"),
        ("batch.size", "0x400", "batch.size", "1024"),
        ("debug", "Broker, topic", "debug", "broker,topic"),
    ] {
        let native = config(&[(key, value)]).create_native_config().unwrap();
        assert_eq!(native.get(read_as).unwrap(), read, "{key}={value}");
    }
}

#[test]
fn a_bad_property_is_refused_in_librdkafkas_words() {
    let range =
        "Configuration property \"retries\" value -1 is outside allowed range 0..2147483647\n";
    let range = range.replace("retries", "message.send.max.retries");
    for (key, value, kind, text) in [
        ("no.such", "1", RD_KAFKA_CONF_UNKNOWN, "No such configuration property: \"no.such\""),
        ("retries", "-1", RD_KAFKA_CONF_INVALID, &range),
        (
            "check.crcs",
            "yes",
            RD_KAFKA_CONF_INVALID,
            "Expected bool value for \"check.crcs\": true or false",
        ),
        (
            "isolation.level",
            "dirty",
            RD_KAFKA_CONF_INVALID,
            "Invalid value \"dirty\" for configuration property \"isolation.level\"",
        ),
    ] {
        let wanted = KafkaError::ClientConfig(kind, text.into(), key.into(), value.into());
        assert_eq!(create(&[(key, value)]), [Some(wanted.clone()), Some(wanted)]);
    }
    assert!(matches!(create(&[("client.id", "a\0b")])[0], Some(KafkaError::Nul(_))));
}

#[test]
fn properties_at_odds_fail_only_the_client_that_they_concern() {
    let (producer, consumer) = (0, 1);
    let idempotent = ("enable.idempotence", "true");
    let cases: [(usize, Properties<'_>, &str); 9] = [
        (producer, &[idempotent, ("acks", "1")], "`acks` must be set to `all`"),
        (producer, &[idempotent, ("max.in.flight", "6")], "`max.in.flight` must be set <= 5"),
        (producer, &[idempotent, ("retries", "0")], "`retries` must be set >= 1"),
        (
            producer,
            &[("transactional.id", "t"), ("message.timeout.ms", "60001")],
            "<= `transaction",
        ),
        (producer, &[("linger.ms", "900"), ("message.timeout.ms", "900")], "greater than `linger"),
        (consumer, &[("max.poll.interval.ms", "44999")], "must be >= `session.timeout.ms`"),
        (consumer, &[("fetch.max.bytes", "999999")], "must be >= `message.max.bytes`"),
        (
            consumer,
            &[("partition.assignment.strategy", "range,cooperative-sticky")],
            "same protocol",
        ),
        (consumer, &[("group.protocol", "consumer"), ("session.timeout.ms", "9")], "not supported"),
    ];
    for (role, properties, text) in cases {
        let errors = create(properties);
        let says_so =
            matches!(&errors[role], Some(KafkaError::ClientCreation(it)) if it.contains(text));
        assert!(says_so && errors[1 - role].is_none(), "{properties:?}: {errors:?}");
    }
}

#[test]
fn what_librdkafka_accepts_is_accepted_though_milena_would_not() {
    let cases: [Properties<'_>; 12] = [
        &[("message.timeout.ms", "0"), ("queue.buffering.max.messages", "0")],
        &[("message.timeout.ms", "1")],
        &[("acks", "2")],
        &[("compression.type", "zstd"), ("compression.level", "12")],
        &[("compression.type", "gzip"), ("compression.level", "12")],
        &[("compression.type", "snappy"), ("compression.level", "3")],
        &[("session.timeout.ms", "1000"), ("auto.commit.interval.ms", "0")],
        &[("topic.metadata.refresh.interval.ms", "-1"), ("group.remote.assignor", "range")],
        &[("group.protocol", "consumer")],
        &[("bootstrap.servers", "127.0.0.1:no-port")],
        &[("message.max.bytes", "1000000000"), ("queued.max.messages.kbytes", "1")],
        &[("transactional.id", "t"), ("transaction.timeout.ms", "1000"), ("client.id", "")],
    ];
    for properties in cases {
        assert_eq!(create(properties), [None, None], "{properties:?}");
    }
}

#[test]
fn a_queue_of_zero_messages_has_no_limit() {
    let producer: BaseProducer = config(&[("queue.buffering.max.messages", "0")]).create().unwrap();
    for _ in 0..=100_000 {
        producer.send(BaseRecord::<(), ()>::to("events")).unwrap();
    }
}
