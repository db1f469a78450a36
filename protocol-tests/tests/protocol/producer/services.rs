//! Services that speak Kafka's protocol in their own way.

use std::sync::mpsc;

use kafka_protocol::messages::{ApiKey, ProduceResponse};
use milena::producer::Acks;

use super::*;
use crate::support::peer::{Peer, scripted};

async fn answer_everything(mut peer: Peer, counts: mpsc::Sender<u32>) -> Option<()> {
    for count in 1.. {
        let request = peer.lead_until(ApiKey::Produce).await?;
        counts.send(count).ok()?;
        peer.answer(&request, &ProduceResponse::default()).await?;
    }
    None
}

#[tokio::test(start_paused = true)]
async fn answers_to_acks_0_are_dropped_and_the_connection_lives_on() {
    let (counts, seen) = mpsc::channel();
    let client = scripted(move |peer| answer_everything(peer, counts.clone())).build().unwrap();
    let producer = client.producer().acks(Acks::None).build().unwrap();
    for number in 0..3 {
        let receipt = in_time("a receipt", producer.send(numbered(number))).await.unwrap();
        assert_eq!(receipt.offset(), None);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(Vec::from_iter(seen.try_iter()), [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_fails_the_write_at_the_request_timeout() {
    let stops_reading = |mut peer: Peer| async move {
        peer.lead_until(ApiKey::Produce).await?;
        std::future::pending().await
    };
    let client = scripted(stops_reading).request_timeout(MINUTE / 6).build().unwrap();
    let producer = client.producer().acks(Acks::None).set("retries", "0").build().unwrap();
    in_time("a receipt", producer.send(numbered(0))).await.unwrap();

    let start = tokio::time::Instant::now();
    let error = failure(producer.send(Record::to("t").value(vec![0; 500_000]))).await;
    assert!(error.may_have_been_written(), "{error}");
    assert_eq!((error.kind(), start.elapsed().as_secs()), (milena::ErrorKind::Timeout, 10));
}
