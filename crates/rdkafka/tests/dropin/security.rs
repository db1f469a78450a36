use std::time::Duration;

use milena_rdkafka::admin::AdminClient;
use milena_rdkafka::consumer::{BaseConsumer, Consumer};
use milena_rdkafka::error::{KafkaError, RDKafkaErrorCode};
use milena_rdkafka::producer::BaseProducer;

use crate::support::{Diary, POLL, config, until};

const SASL: (&str, &str) = ("security.protocol", "sasl_plaintext");
const BEARER: (&str, &str) = ("sasl.mechanism", "OAUTHBEARER");

#[test]
fn secrets_stay_out_of_debug_output() {
    let secrets =
        ["sasl.password", "ssl.key.pem", "sasl.oauthbearer.client.credentials.client.secret"];
    let mut config = config(&secrets.map(|key| (key, "hunter2")));
    let shown = format!("{:?}", config.set("client.id", "billing"));
    assert!(shown.contains("billing") && !shown.contains("hunter2"), "{shown}");
    assert_eq!(config.config_map()["sasl.password"], "[sanitized for safety]");
}

#[test]
fn a_security_property_that_has_no_effect_is_logged() {
    let unused = ["sasl.password", "ssl.ca.location", "ssl.key.password", "sasl.kerberos.keytab"];
    let diary = Diary::default();
    let producer: BaseProducer<_> =
        config(&unused.map(|key| (key, "hunter2"))).create_with_context(diary.clone()).unwrap();
    producer.poll(Duration::ZERO);
    let log = diary.read().logs.join("\n");
    assert!(unused.iter().all(|key| log.contains(key)) && !log.contains("hunter2"), "{log}");
}

#[test]
#[cfg(not(feature = "gssapi"))]
fn the_default_mechanism_is_refused_with_what_to_use_instead() {
    let error = config(&[SASL]).create::<BaseProducer>().unwrap_err();
    let KafkaError::ClientCreation(text) = error else { panic!("{error}") };
    assert!(text.contains("GSSAPI") && text.contains("SCRAM-SHA-512"), "{text}");
}

#[test]
fn passwords_tls_and_unsecured_tokens_make_a_client() {
    let scram = [
        ("security.protocol", "SASL_SSL"),
        ("sasl.mechanisms", "SCRAM-SHA-512"),
        ("sasl.username", "ann"),
        ("sasl.password", "hunter2"),
        ("ssl.endpoint.identification.algorithm", "none"),
        ("ssl.key.password", "for no key"),
    ];
    let consumer: BaseConsumer = config(&scram).create().unwrap();
    assert_eq!(consumer.client().sasl_set_credentials("bob", "hunter3"), Ok(()));

    let unsecured = |settings| {
        let on = ("enable.sasl.oauthbearer.unsecure.jwt", "true");
        config(&[SASL, BEARER, on, ("sasl.oauthbearer.config", settings)]).create::<BaseProducer>()
    };
    assert!(unsecured("principal=ann scope=a,b extension_zone=1").is_ok());
    assert!(unsecured("scope=a").unwrap_err().to_string().contains("no principal"));
}

#[test]
fn the_first_poll_asks_for_a_token_and_a_later_one_renews_it() {
    let (diary, life) = (Diary::default(), ("sasl.oauthbearer.config", "1000"));
    let draws_a_warning = ("sasl.username", "ann");
    let consumer: BaseConsumer<_> =
        config(&[SASL, BEARER, life, draws_a_warning]).create_with_context(diary.clone()).unwrap();
    assert_eq!(diary.read().token_requests, []);
    assert!(consumer.poll(Duration::ZERO).is_none());
    assert_eq!(diary.read().token_requests, [Some("1000".to_owned())]);
    until("the renewal", || {
        consumer.poll(POLL);
        diary.read().token_requests.get(1).cloned()
    });
}

#[test]
fn a_token_that_cannot_be_made_is_an_authentication_error() {
    let diary = Diary::default();
    let producer: BaseProducer<_> =
        config(&[SASL, BEARER]).create_with_context(diary.clone()).unwrap();
    producer.poll(POLL);
    producer.poll(Duration::ZERO);
    assert_eq!(diary.read().errors, [KafkaError::Global(RDKafkaErrorCode::Authentication)]);
}

#[test]
fn an_admin_client_gets_its_token_though_nothing_polls_it() {
    let (diary, life) = (Diary::default(), ("sasl.oauthbearer.config", "60000"));
    let _admin: AdminClient<_> =
        config(&[SASL, BEARER, life]).create_with_context(diary.clone()).unwrap();
    assert_eq!(diary.read().token_requests.len(), 1);
}
