//! Injected faults.

use std::time::Duration;

use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
use milena_mock::{Api, Fault};
use tokio::time::Instant;

use crate::dialogues::requests::*;
use crate::{cluster, connect, hangs, topic};

fn write() -> ProduceRequest {
    produce(&topic(), plain_batch(1))
}

#[tokio::test(start_paused = true)]
async fn errors_queue_up_and_strike_before_or_after_the_write() {
    let cluster = cluster(1);
    cluster.inject(Fault::on(Api::Produce).skip(1).times(2).error(19));
    cluster.inject(Fault::on(Api::Produce).skip(1).error(20).after_applying());
    let mut peer = connect(&cluster, 1);
    for expected in [(0, 1), (19, 1), (19, 1), (20, 2), (0, 3)] {
        let code = peer.produce(&write(), 9).await.error_code;
        assert_eq!((code, cluster.offsets("t", 0).unwrap().end), expected);
    }
    assert_eq!(cluster.request_count(Api::Produce), 5);
}

#[tokio::test(start_paused = true)]
async fn a_fault_spares_what_it_does_not_choose() {
    let cluster = cluster(2);
    let any = || Fault::on_any().always().error(7);
    let faults =
        [any().broker(2), any().client_id("other"), any().topic("u"), any().partition("t", 1)];
    let handles = faults.map(|fault| cluster.inject(fault));
    assert_eq!(connect(&cluster, 1).produce(&write(), 9).await.error_code, 0);
    assert_eq!(handles.map(|handle| handle.hits()), [0; 4]);
}

#[tokio::test(start_paused = true)]
async fn one_partition_fails_or_goes_missing_while_its_neighbour_succeeds() {
    let cluster = cluster(1);
    let mut request = commit("g", &topic(), ("", -1), 3);
    let partitions = &mut request.topics[0].partitions;
    partitions.push(partitions[0].clone().with_partition_index(1));
    let on_first = || Fault::on(Api::OffsetCommit).partition("t", 0);
    cluster.inject(on_first().error(29));
    cluster.inject(on_first().omit());
    for expected in [vec![(0, 29), (1, 0)], vec![(1, 0)]] {
        let response = connect(&cluster, 1).call(&request, 8).await;
        let codes =
            response.topics[0].partitions.iter().map(|it| (it.partition_index, it.error_code));
        assert_eq!(Vec::from_iter(codes), expected);
    }
    assert_eq!(cluster.committed("g", "t", 0), None);
    assert_eq!(cluster.committed("g", "t", 1).unwrap().offset(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_lost_request_or_answer_ends_in_silence_or_a_closed_connection() {
    let on = || Fault::on(Api::Produce);
    for (fault, silent, written) in [
        (on().drop(), true, 0),
        (on().drop().after_applying(), true, 1),
        (on().disconnect(), false, 0),
        (on().disconnect().after_applying(), false, 1),
    ] {
        let cluster = cluster(1);
        cluster.inject(fault);
        let mut peer = connect(&cluster, 1);
        peer.send(&write(), 9).await;
        peer.send(&write(), 9).await;
        assert_eq!(hangs(async { peer.receive_frame().await.unwrap_err() }).await, silent);
        assert_eq!(cluster.offsets("t", 0).unwrap().end, written);
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_request_blocks_its_connection_and_outlives_its_client() {
    let cluster = cluster(1);
    let hold = cluster.inject(Fault::on(Api::Produce).hold());
    let mut peer = connect(&cluster, 1);
    peer.send(&write(), 9).await;
    peer.send(&MetadataRequest::default(), 9).await;
    hold.wait_for_hits(1).await;
    assert!(hangs(peer.receive_frame()).await);
    drop(peer);
    assert_eq!(connect(&cluster, 1).produce(&write(), 9).await.base_offset, 0);
    hold.release();
    assert!(!hangs(cluster.wait_until(|it| it.offsets("t", 0).unwrap().end == 2)).await);
}

#[tokio::test(start_paused = true)]
async fn a_delay_comes_before_the_answer_and_a_throttle_after_it() {
    let cluster = cluster(1);
    let second = Duration::from_secs(1);
    cluster.inject(Fault::on(Api::Produce).delay(second).throttle(2 * second));
    let (mut peer, start) = (connect(&cluster, 1), Instant::now());
    assert_eq!((peer.call(&write(), 9).await.throttle_time_ms, start.elapsed()), (2000, second));
    assert_eq!((peer.call(&write(), 9).await.throttle_time_ms, start.elapsed()), (0, 3 * second));

    let last = cluster.requests(Api::Produce).remove(1);
    assert_eq!((last.time() - start, last.version(), last.client_id()), (3 * second, 9, "peer"));
    assert_eq!(last.partitions(), [("t".to_owned(), 0)]);
}
