//! Sessions that expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use milena::producer::Record;
use milena::security::{BoxError, Sasl, Token};
use milena::{Client, ErrorKind};
use tokio::time::sleep;

use super::gate::Gate;
use crate::support::{assert_says, in_time, mock};

const MINUTE: Duration = Duration::from_secs(60);

fn gate(lifetime: Duration) -> Gate {
    Gate::new(&mock(1, &[("t", 1)]), Some(lifetime))
}

fn numbered_tokens() -> Sasl {
    let issued = Arc::new(AtomicUsize::new(0));
    Sasl::oauth_bearer(move || {
        let token = Token::new(format!("token-{}", issued.fetch_add(1, Ordering::Relaxed)));
        async { Ok::<_, BoxError>(token) }
    })
}

/// Keeps several requests in flight for `seconds`, and checks that each record got the next offset.
async fn produce_for(client: &Client, seconds: i64) {
    let producer = client.producer().linger(Duration::ZERO).build().unwrap();
    let mut deliveries = Vec::new();
    for _ in 0..seconds * 100 {
        deliveries.push(producer.enqueue(Record::to("t").value("v")).await.unwrap());
        sleep(Duration::from_millis(10)).await;
    }
    for (offset, delivery) in (0..).zip(deliveries) {
        assert_eq!(in_time("a receipt", delivery).await.unwrap().offset(), Some(offset));
    }
}

#[tokio::test(start_paused = true)]
async fn pipelined_requests_keep_their_order_and_their_connection_through_renewals() {
    let gate = gate(Duration::from_secs(4));
    let client = gate.client_builder().sasl(numbered_tokens()).build().unwrap();
    produce_for(&client, 12).await;

    let state = gate.state();
    assert_eq!(state.offences, [""; 0]);
    assert!(state.renewals >= 4, "{} renewals", state.renewals);
    assert!(state.connections <= 3, "{} connections", state.connections);
    for (number, message) in state.messages.iter().enumerate() {
        assert_eq!(*message, format!("n,,\x01auth=Bearer token-{number}\x01\x01"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_session_is_renewed_only_when_it_is_next_used() {
    let gate = gate(Duration::from_secs(10));
    let client = gate.client_builder().sasl(Sasl::plain("u", "p")).connect().await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(gate.state().renewals, 0);

    client.partition_count("t").await.unwrap();
    let state = gate.state();
    assert_eq!((state.connections, state.renewals, &state.offences[..]), (1, 1, &[][..]));
}

#[tokio::test(start_paused = true)]
async fn a_session_of_a_millisecond_does_its_work_without_a_loop() {
    let gate = gate(Duration::from_millis(1));
    let client = gate.client_builder().sasl(Sasl::plain("u", "p")).connect().await.unwrap();
    for _ in 0..10 {
        client.partition_count("t").await.unwrap();
    }
    sleep(MINUTE).await;

    let state = gate.state();
    assert_eq!(state.offences, [""; 0]);
    assert!((10..=25).contains(&state.messages.len()), "{} messages", state.messages.len());
}

#[tokio::test(start_paused = true)]
async fn a_refused_renewal_costs_only_a_new_connection_with_a_fresh_token() {
    let gate = gate(Duration::from_secs(4));
    gate.state().refuses_renewals = true;
    let client = gate.client_builder().sasl(numbered_tokens()).build().unwrap();
    produce_for(&client, 8).await;

    let state = gate.state();
    assert!(state.renewals >= 2, "{} renewals", state.renewals);
    let mut distinct = state.messages.clone();
    distinct.dedup();
    assert_eq!(distinct.len(), state.connections + state.renewals);
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_hangs_at_a_renewal_does_not_hang_the_connection() {
    let gate = gate(MINUTE);
    let calls = Arc::new(AtomicUsize::new(0));
    let second_hangs = Sasl::oauth_bearer(move || {
        let hangs = calls.fetch_add(1, Ordering::Relaxed) == 1;
        async move {
            if hangs {
                std::future::pending::<()>().await;
            }
            Ok::<_, BoxError>(Token::new("token"))
        }
    });
    let client = gate.client_builder().sasl(second_hangs).connect().await.unwrap();
    sleep(MINUTE).await;
    assert_eq!(in_time("the count", client.partition_count("t")).await.unwrap(), 1);
    let state = gate.state();
    assert_eq!((state.renewals, state.connections), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn replaced_credentials_are_used_from_the_next_renewal() {
    let gate = gate(MINUTE);
    let sasl = Sasl::plain("u", "old");
    let client = gate.client_builder().sasl(sasl.clone()).connect().await.unwrap();
    gate.state().refused_text = Some("old");
    client.set_sasl_credentials("u", "new").unwrap();
    sleep(MINUTE).await;
    client.partition_count("t").await.unwrap();
    assert_eq!(gate.state().messages, ["\0u\0old", "\0u\0new"]);
    assert_eq!(gate.state().connections, 1);

    let other = gate.client_builder().sasl(sasl).connect().await;
    assert_eq!(other.unwrap_err().kind(), ErrorKind::Authentication);
    assert_says(&client.set_sasl_credentials("u", "a\0b").unwrap_err(), "NUL");
    let bearer = gate.client_builder().sasl(numbered_tokens()).build().unwrap();
    assert_says(&bearer.set_sasl_credentials("u", "p").unwrap_err(), "neither PLAIN nor SCRAM");
}

#[tokio::test(start_paused = true)]
async fn credentials_that_a_new_connection_refuses_too_are_reported() {
    let gate = gate(MINUTE);
    let client = gate.client_builder().sasl(Sasl::plain("u", "old")).connect().await.unwrap();
    gate.state().refused_text = Some("old");
    sleep(MINUTE).await;
    let error = client.partition_count("t").await.unwrap_err();
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Authentication, false));
    assert_eq!(gate.state().renewals, 1);
}
