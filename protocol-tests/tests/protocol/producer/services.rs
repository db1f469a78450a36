//! Services that speak Kafka's protocol in their own way.

use std::sync::mpsc;

use kafka_protocol::messages::{ApiKey, ProduceResponse};
use milena::producer::Acks;

use super::*;
use crate::support::mock;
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

fn compressible(number: u32) -> Record<'static> {
    Record::to("t").value(format!("{number:500}"))
}

fn codecs(cluster: &MockCluster) -> Vec<u8> {
    cluster.batches("t", 0).unwrap().iter().map(|batch| batch.codec()).collect()
}

#[tokio::test(start_paused = true)]
async fn zstd_is_not_sent_to_a_service_that_cannot_serve_it_to_consumers() {
    for (codec, fetch, stored) in [("zstd", 6, 0), ("zstd", 9, 0), ("zstd", 10, 4), ("lz4", 6, 3)] {
        let cluster = mock(1, &[("t", 1)]);
        cluster.cap_version(Api::Produce, 7);
        cluster.cap_version(Api::Fetch, fetch);
        let producer = builder(&cluster).set("compression.type", codec).build().unwrap();
        producer.send(compressible(0)).await.unwrap();
        assert_eq!((log(&cluster, 0), codecs(&cluster)), (upto(1), vec![stored]), "v{fetch}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zstd_batch_is_sent_again_uncompressed_to_a_new_leader_that_lacks_zstd() {
    let cluster = mock(2, &[("t", 1)]);
    cluster.cap_version_on(2, Api::Fetch, 6).unwrap();
    cluster.move_leader("t", 0, 1).unwrap();
    let producer = builder(&cluster).set("compression.type", "zstd").build().unwrap();
    producer.send(compressible(0)).await.unwrap();
    cluster.move_leader("t", 0, 2).unwrap();
    producer.send(compressible(1)).await.unwrap();
    assert_eq!((log(&cluster, 0), codecs(&cluster)), (upto(2), vec![4, 0]));
}
