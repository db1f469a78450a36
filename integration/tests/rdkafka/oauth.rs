//! When and where tokens are asked for. Librdkafka has OAUTHBEARER only with OpenSSL, which the
//! tests build it without, so these run on the drop-in alone.

use std::error::Error;
use std::thread::{self, ThreadId};
use std::time::Duration;

use integration::{Cluster, Kafka, Listener, PATIENCE};
use rdkafka::client::OAuthToken;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::current_time_millis;
use rdkafka::{ClientConfig, ClientContext};

use crate::behaviours::support::{Notes, block_on, until};

const MECHANISMS: &str = "listener.name.oauth.sasl.enabled.mechanisms";
const JAAS: &str = "listener.name.oauth.oauthbearer.sasl.jaas.config";
const LOGIN: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
    unsecuredLoginStringClaim_sub=\"broker\";";

/// Notes the thread and the configuration of each request.
struct Tokens(Notes<(ThreadId, Option<String>)>);

impl ClientContext for Tokens {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

        // This panics on a thread that runs async code.
        let now = tokio::runtime::Builder::new_current_thread()
            .build()?
            .block_on(async { current_time_millis() / 1000 });
        self.0.push((thread::current().id(), config.map(String::from)));
        let claims = format!(r#"{{"sub":"app","iat":{},"exp":{}}}"#, now - 60, now + 3600);
        let [header, claims] =
            [r#"{"alg":"none"}"#, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        let (token, lifetime_ms) = (format!("{header}.{claims}."), (now + 3600) * 1000);
        Ok(OAuthToken { token, principal_name: String::new(), lifetime_ms })
    }
}

impl ConsumerContext for Tokens {}

fn broker() -> (Kafka, ClientConfig) {
    let kafka = block_on(Kafka::named("oauth", || {
        let spec = Cluster::spec().listener(Listener::new("OAUTH", "SASL_PLAINTEXT"));
        spec.property(MECHANISMS, "OAUTHBEARER").property(JAAS, LOGIN)
    }));
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", kafka.bootstrap_for("OAUTH"))
        .set("security.protocol", "sasl_plaintext")
        .set("sasl.mechanism", "OAUTHBEARER")
        .set("sasl.oauthbearer.config", "scope=all");
    (kafka, config)
}

#[test]
fn a_first_poll_returns_nothing_and_gets_a_token_that_needs_no_principal() {
    let (_, mut config) = broker();
    let asked = Notes::default();
    let consumer: BaseConsumer<_> =
        config.set("group.id", "g").create_with_context(Tokens(asked.clone())).unwrap();
    assert_eq!(asked.all(), []);
    assert!(consumer.poll(Duration::ZERO).is_none());
    assert_eq!(asked.all(), [(thread::current().id(), Some("scope=all".to_owned()))]);
    assert_eq!(consumer.fetch_metadata(None, PATIENCE).unwrap().brokers().len(), 1);
}

#[test]
fn a_future_producer_gets_its_token_on_a_thread_that_may_block() {
    let (kafka, config) = broker();
    let topic = block_on(kafka.topic("oauth", 1));
    let asked = Notes::default();
    let producer: FutureProducer<_> = config.create_with_context(Tokens(asked.clone())).unwrap();
    let (thread, _) = until("a token to be asked for", || asked.all().pop());
    assert_ne!(thread, thread::current().id());
    let sent = producer.send(FutureRecord::to(&topic).key("k").payload("v"), PATIENCE);
    assert_eq!(block_on(sent).unwrap().offset, 0);
}
