//! What happens within one authentication.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use milena::ErrorKind;
use milena::security::{BoxError, Exchange, Mechanism, Sasl, Token};
use tokio::time::Instant;
use tracing::Level;

use super::gate::Gate;
use crate::support::logs::Logs;
use crate::support::{assert_says, mock};

fn gate() -> Gate {
    Gate::new(&mock(1, &[]), None)
}

/// It pays no heed to the verdict on its last message.
struct Ticket;

impl Mechanism for Ticket {
    fn name(&self) -> &str {
        "TICKET"
    }

    async fn authenticate(&self, broker: &mut Exchange<'_>) -> Result<(), BoxError> {
        let challenge = broker.send("hello").await?;
        let _verdict = broker.send([b"signed ", &challenge[..]].concat()).await;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_mechanism_of_the_applications_own_runs_and_cannot_hide_a_refusal() {
    let gate = gate();
    gate.client_builder().sasl(Sasl::custom(Ticket)).connect().await.unwrap();
    assert_eq!(gate.state().messages, ["hello", "signed challenge"]);

    gate.state().refused_text = Some("signed");
    let error = gate.client_builder().sasl(Sasl::custom(Ticket)).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_accepts_scram_without_knowing_the_password_is_refused() {
    let connecting = gate().client_builder().sasl(Sasl::scram_sha_256("u", "p")).connect();
    assert_says(&connecting.await.unwrap_err(), "impostor");
}

#[tokio::test(start_paused = true)]
async fn a_refused_password_ends_connect_at_once_and_shows_nowhere() {
    let (gate, logs, start) = (gate(), Logs::capture(Level::TRACE), Instant::now());
    gate.state().refused_text = Some("hunter2");
    let error =
        gate.client_builder().sasl(Sasl::plain("u", "hunter2")).connect().await.unwrap_err();
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Authentication, false));
    assert!(start.elapsed() < Duration::from_secs(1));
    assert!(logs.text().contains("SASL PLAIN"));
    assert!(!format!("{error:?} {}", logs.text()).contains("hunter2"));
}

#[tokio::test(start_paused = true)]
async fn a_listeners_mechanisms_are_named_when_the_client_has_another_or_none() {
    let gate = gate();
    let other = gate.client_builder().sasl(Sasl::scram_sha_512("u", "p"));
    for builder in [other, gate.client_builder()] {
        let error = builder.connect().await.unwrap_err();
        assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Authentication, false));
        assert_says(&error, "it offers PLAIN, OAUTHBEARER");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_token_provider_is_tried_again_and_its_error_is_reported() {
    let fails = |times: usize| {
        let calls = Arc::new(AtomicUsize::new(0));
        Sasl::oauth_bearer(move || {
            let fails = calls.fetch_add(1, Ordering::Relaxed) < times;
            async move { if fails { Err("the vault is sealed") } else { Ok(Token::new("t")) } }
        })
    };
    gate().client_builder().sasl(fails(3)).connect().await.unwrap();
    let error = gate().client_builder().sasl(fails(usize::MAX)).connect().await.unwrap_err();
    assert_says(&error, "the vault is sealed");
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_token_provider_is_an_error() {
    async fn panics() -> Result<Token, BoxError> {
        panic!("on purpose")
    }
    let error = gate().client_builder().sasl(Sasl::oauth_bearer(panics)).connect().await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Handler);
}

#[tokio::test(start_paused = true)]
async fn javas_properties_and_librdkafkas_send_the_same_login() {
    let gate = gate();
    let password = "Endpoint=sb://x.example/;SharedAccessKeyName=a;SharedAccessKey=b+c=";
    let jaas = format!(
        "org.apache.kafka.common.security.plain.PlainLoginModule required \
         username=\"$ConnectionString\" password=\"{password}\";"
    );
    let java = [("sasl.mechanism", "PLAIN"), ("sasl.jaas.config", &jaas)];
    let librdkafka = [
        ("sasl.mechanisms", "plain"),
        ("sasl.username", "$ConnectionString"),
        ("sasl.password", password),
    ];
    for properties in [&java[..], &librdkafka] {
        let builder = gate.client_builder().set("security.protocol", "Sasl_Plaintext");
        builder.set_all(properties.iter().copied()).connect().await.unwrap();
    }
    assert_eq!(gate.state().messages, vec![format!("\0$ConnectionString\0{password}"); 2]);
}

#[tokio::test(start_paused = true)]
async fn null_in_place_of_an_empty_challenge_hides_neither_a_login_nor_a_refusal() {
    let gate = gate();
    gate.state().sends_null = true;
    gate.client_builder().sasl(Sasl::plain("u", "right")).connect().await.unwrap();

    gate.state().refused_text = Some("wrong");
    let error = gate.client_builder().sasl(Sasl::plain("u", "wrong")).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_broker_is_named_after_the_login_where_kafka_checks_it() {
    let cluster = mock(1, &[]);
    let gate = Gate::new(&cluster, None);
    gate.client_builder().sasl(Sasl::plain("u", "p")).build().unwrap().ping().await.unwrap();
    assert_eq!(cluster.all_requests().last().unwrap().version(), 5);
    assert!(gate.state().offences.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_login_that_msk_throttles_is_tried_again() {
    let bearer = Sasl::oauth_bearer(|| async { Ok::<_, BoxError>(Token::new("signed")) });
    for sasl in [bearer, Sasl::plain("u", "p")] {
        let gate = gate();
        gate.state().throttled = 3;
        gate.client_builder().sasl(sasl).connect().await.unwrap();
        assert_eq!(gate.state().throttled, 0);
    }
}
