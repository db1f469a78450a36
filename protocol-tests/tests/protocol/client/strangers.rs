//! Peers that are not Kafka, or not a sound one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::{Client, Error, ErrorKind};
use tokio::time::Instant;

use crate::support::peer::{ADDRESS, scripted};
use crate::support::{assert_says, in_time};

/// The error from a peer that answers the first request with these bytes and keeps the line open.
async fn error_from_opening(opening: &'static [u8]) -> Error {
    let start = Instant::now();
    let client = scripted(move |mut peer| async move {
        peer.request().await?;
        peer.write(opening).await?;
        peer.fall_silent().await
    });
    let error = client.connect().await.unwrap_err();
    assert_eq!(start.elapsed(), Duration::ZERO, "{error:?} was not prompt");
    assert_says(&error, ADDRESS);
    error
}

#[tokio::test(start_paused = true)]
async fn an_http_port_is_named_as_one() {
    let error = error_from_opening(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
    assert_says(&error, "HTTP");
}

#[tokio::test(start_paused = true)]
async fn a_tls_alert_points_to_the_security_protocol() {
    let error = error_from_opening(&[0x15, 3, 3, 0, 2, 2, 80]).await;
    assert_eq!(error.kind(), ErrorKind::Tls);
    assert_says(&error, "security.protocol");
}

#[tokio::test(start_paused = true)]
async fn another_service_is_quoted() {
    let error = error_from_opening(b"SSH-2.0-OpenSSH_9.2\r\n").await;
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert_says(&error, "SSH-2.0");
}

#[tokio::test(start_paused = true)]
async fn an_impossible_size_is_refused_before_it_is_read() {
    let error = error_from_opening(&[0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 1]).await;
    assert_says(&error, "receive.message.max.bytes");
    for opening in [&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 1], &[0, 0, 0, 3, 0, 0, 0, 1]] {
        assert_eq!(error_from_opening(opening).await.kind(), ErrorKind::Protocol);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_correlation_id_is_refused_before_the_body() {
    let error = error_from_opening(&[0, 0x10, 0, 0, 0, 0, 0, 99]).await;
    assert_says(&error, "not a Kafka response");
}

#[tokio::test(start_paused = true)]
async fn an_impossible_count_is_an_error_and_not_an_abort() {
    let client = scripted(|mut peer| async move {
        let request = peer.request().await?;
        peer.offer_metadata(&request, 4).await?;
        let request = peer.request().await?;
        peer.answer_raw(&request, &[0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff]).await
    });
    let error = in_time("the error", client.connect()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert_says(&error, "Metadata");
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_fails_at_the_connect_timeout() {
    let start = Instant::now();
    let client = scripted(|mut peer| async move { peer.fall_silent().await });
    let error = client.connect_timeout(Duration::from_secs(3)).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_eq!(start.elapsed().as_secs(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_dial_that_never_ends_fails_at_the_connect_timeout() {
    let never = |_, _| std::future::pending::<std::io::Result<tokio::io::DuplexStream>>();
    let start = Instant::now();
    let error = Client::builder().brokers(ADDRESS).connector(never).connect().await.unwrap_err();
    assert_says(&error, "while connecting");
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_in_the_middle_of_a_response_fails_in_time() {
    let client = scripted(|mut peer| async move {
        let request = peer.request().await?;
        peer.offer_metadata(&request, 12).await?;
        let request = peer.request().await?;
        peer.write(&[[0, 0, 1, 0], request.id.to_be_bytes()].concat()).await?;
        peer.fall_silent().await
    });
    let start = Instant::now();
    let error = client.request_timeout(Duration::from_secs(7)).build().unwrap().ping().await;
    assert_says(&error.unwrap_err(), "no answer to Metadata");
    assert_eq!(start.elapsed().as_secs(), 7);
}

#[tokio::test]
async fn a_closed_port_is_named_with_the_cause() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    drop(listener);
    let error = Client::builder().brokers(&address).build().unwrap().ping().await.unwrap_err();
    assert_says(&error, &address);
    assert_says(&error, "refused");
}

#[tokio::test(start_paused = true)]
async fn a_close_at_the_first_request_hints_at_a_security_mismatch() {
    let client = scripted(|mut peer| async move { peer.request().await.map(drop) });
    let error = client.build().unwrap().ping().await.unwrap_err();
    assert!(error.is_retriable());
    assert_says(&error, "security.protocol");
}

/// The ApiVersions versions that a client tries until the peer, which knows up to `newest`, accepts.
async fn versions_tried(newest: i16, refusal: Option<&'static [u8]>) -> Vec<i16> {
    let tried = Arc::new(Mutex::new(Vec::new()));
    let log = tried.clone();
    let client = scripted(move |mut peer| {
        let log = log.clone();
        async move {
            loop {
                let request = peer.request().await?;
                log.lock().unwrap().push(request.version);
                if request.version <= newest {
                    peer.offer_metadata(&request, 7).await?;
                    return peer.serve_metadata().await;
                }
                peer.answer_raw(&request, refusal?).await?;
            }
        }
    });
    in_time("a connection", client.connect()).await.unwrap();
    tried.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_refused_version_is_read_in_the_first_layout_and_lowered() {
    let offering_v2 = &[0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 2];
    assert_eq!(versions_tried(2, Some(offering_v2)).await, [4, 2]);
    assert_eq!(versions_tried(2, Some(&[0, 35, 0, 0, 0, 0])).await, [4, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_offers_the_refused_version_still_leads_lower() {
    let offering_v4 = &[0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 4];
    assert_eq!(versions_tried(1, Some(offering_v4)).await, [4, 3, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_over_the_version_is_followed_by_a_lower_one() {
    assert_eq!(versions_tried(3, None).await, [4, 3]);
}
