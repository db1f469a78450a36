//! librdkafka's security properties, given to the drop-in.

use std::fs;
use std::time::Duration;

use integration::{PATIENCE, Properties, blocking, eventually};
use milena_rdkafka::ClientConfig;
use milena_rdkafka::consumer::{BaseConsumer, Consumer};
use milena_rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use milena_rdkafka::producer::{FutureProducer, FutureRecord};

use super::rig::{PASSWORD, USER, broker, path, run, text};

const SSL: (&str, &str) = ("security.protocol", "ssl");

async fn config(listener: &str, properties: Properties<'_>) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker().await.bootstrap_for(listener));
    config.extend(properties.iter().map(|&(key, value)| (key.into(), value.into())));
    config
}

async fn assert_writes(listener: &str, properties: Properties<'_>) {
    let topic = broker().await.topic("secure-dropin", 1).await;
    let mut config = config(listener, properties).await;
    config.set("message.timeout.ms", PATIENCE.as_millis().to_string());
    let producer: FutureProducer = config.create().unwrap();
    let sent = producer.send(FutureRecord::to(&topic).key("k").payload("v"), PATIENCE).await;
    assert_eq!(sent.map(|delivery| delivery.offset).map_err(|it| it.0), Ok(0), "{config:?}");
}

async fn assert_fails(listener: &str, properties: Properties<'_>, code: Code) -> BaseConsumer {
    let consumer: BaseConsumer = config(listener, properties).await.create().unwrap();
    blocking(move || {
        let error = consumer.poll(PATIENCE).map(|polled| polled.unwrap_err());
        assert_eq!(error, Some(KafkaError::MessageConsumption(code)));
        consumer
    })
    .await
}

#[tokio::test]
async fn authorities_come_from_a_file_a_folder_or_text() {
    fs::create_dir(path("dropin")).unwrap();
    fs::copy(path("ca.crt"), path("dropin/ca.crt")).unwrap();
    assert_writes("TLS", &[SSL, ("ssl.ca.location", &path("ca.crt"))]).await;
    assert_writes("TLS", &[SSL, ("ssl.ca.location", &path("dropin"))]).await;
    assert_writes("TLS", &[SSL, ("ssl.ca.pem", &text("ca.crt"))]).await;
    // Both of these mean the system's, which do not know the broker.
    assert_fails("TLS", &[SSL], Code::SSL).await;
    assert_fails("TLS", &[SSL, ("ssl.ca.location", "probe")], Code::SSL).await;
}

#[tokio::test]
async fn an_identity_comes_from_files_text_an_encrypted_key_or_a_key_store() {
    run("openssl pkcs8 -topk8 -in client.key -out dropin.key -passout pass:secret");
    run("openssl pkcs12 -export -inkey client.key -in client.crt -certfile intermediate.crt \
         -out dropin.p12 -passout pass:secret");
    let (ca, chain) = (path("ca.crt"), path("client.chain"));
    let chain = ("ssl.certificate.location", chain.as_str());
    let identities: [Properties<'_>; 5] = [
        // The text wins over the file.
        &[
            ("ssl.certificate.location", &path("expired.chain")),
            ("ssl.certificate.pem", &text("client.chain")),
            ("ssl.key.location", &path("client.key")),
        ],
        &[chain, ("ssl.key.location", &path("client.key"))],
        &[("ssl.certificate.pem", &text("client.chain")), ("ssl.key.pem", &text("client.key"))],
        &[chain, ("ssl.key.location", &path("dropin.key")), ("ssl.key.password", "secret")],
        &[("ssl.keystore.location", &path("dropin.p12")), ("ssl.keystore.password", "secret")],
    ];
    for identity in identities {
        assert_writes("MUTUAL", &[&[SSL, ("ssl.ca.location", &ca)], identity].concat()).await;
    }
}

#[tokio::test]
async fn verification_and_the_host_name_check_are_turned_off_apart() {
    let ca = path("ca.crt");
    let trust = ("ssl.ca.location", ca.as_str());
    let any_name = ("ssl.endpoint.identification.algorithm", "none");
    assert_fails("MISNAMED", &[SSL, trust], Code::SSL).await;
    assert_writes("MISNAMED", &[SSL, trust, any_name]).await;
    assert_fails("EXPIRED", &[SSL, trust, any_name], Code::SSL).await;
    assert_writes("EXPIRED", &[SSL, ("enable.ssl.certificate.verification", "false")]).await;
}

#[tokio::test]
async fn every_mechanism_logs_in() {
    let ca = path("ca.crt");
    let tls = [("security.protocol", "SASL_SSL"), ("ssl.ca.location", &ca)];
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let login =
            [("sasl.mechanisms", mechanism), ("sasl.username", USER), ("sasl.password", PASSWORD)];
        assert_writes("SECURE", &[&tls[..], &login].concat()).await;
    }
    let unsecured = [
        ("sasl.mechanism", "OAUTHBEARER"),
        ("enable.sasl.oauthbearer.unsecure.jwt", "true"),
        ("sasl.oauthbearer.config", &format!("principal={USER}")),
    ];
    assert_writes("SECURE", &[&tls[..], &unsecured].concat()).await;
}

#[tokio::test]
async fn a_wrong_password_is_reported_and_can_be_replaced() {
    let login = [
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", USER),
        ("sasl.password", "hunter2"),
    ];
    let consumer = assert_fails("CLEAR", &login, Code::Authentication).await;
    consumer.client().sasl_set_credentials(USER, PASSWORD).unwrap();
    let logs_in = async || consumer.fetch_metadata(None, Duration::from_secs(5)).is_ok();
    eventually("the new password to be used", logs_in).await;
}

#[tokio::test]
async fn cipher_suites_may_be_named_as_openssl_names_them() {
    let ca = path("ca.crt");
    for suites in ["HIGH:!aNULL:!MD5", "ECDHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-AES256-GCM-SHA384"]
    {
        assert_writes("TLS", &[SSL, ("ssl.ca.location", &ca), ("ssl.cipher.suites", suites)]).await;
    }
}
