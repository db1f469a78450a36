//! Bad input, from a client or from a test.

use std::cell::Cell;
use std::io::ErrorKind;

use kafka_protocol::messages::MetadataRequest;
use milena_mock::MockCluster;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::dialogues::peer::encode;
use crate::dialogues::requests::*;
use crate::dialogues::share_member::*;
use crate::{cluster, connect, dial, topic};

#[tokio::test(start_paused = true)]
async fn an_impossible_count_or_size_closes_only_that_connection() {
    let cluster = cluster(1);
    let mut frame = encode(&MetadataRequest::default(), 1);
    let count = frame.len() - 4;
    frame[count..].copy_from_slice(&i32::MAX.to_be_bytes());
    let mut peer = connect(&cluster, 1);
    peer.send_frame(&frame).await;
    assert!(peer.receive_frame().await.is_err());

    let mut stream = dial(&cluster, 1).unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    assert!(stream.read_u8().await.is_err());
    assert_eq!(connect(&cluster, 1).call(&MetadataRequest::default(), 1).await.brokers.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_damaged_byte_makes_a_broker_panic() {
    // The runtime would swallow a panic in a broker's task, which runs on this thread.
    thread_local!(static PANICS: Cell<u32> = const { Cell::new(0) });
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.set(PANICS.get() + 1);
        report(panic);
    }));

    let topic = topic();
    let mut samples = Vec::new();
    for flexible in [false, true] {
        let pick = |old, new| if flexible { new } else { old };
        samples.extend([
            encode(&produce(&topic, batch(2, (1000, 0), 0, false)), pick(7, 12)),
            encode(&fetch(&topic, 0).with_session_epoch(0), pick(10, 12)),
            encode(&list_offsets(&topic, 0, 5), pick(4, 10)),
            encode(&join("g", "", &["x"]), pick(3, 9)),
            encode(&commit("g", &topic, ("", -1), 1), pick(6, 9)),
            encode(&offset_fetch("g", &topic), pick(1, 7)),
            encode(&init_producer(Some("x")), pick(1, 5)),
            encode(&consumer_beat("g", &topic, ("a", 0), &[]), pick(0, 1)),
        ]);
    }
    // Every cluster gives its first topic the same id.
    let topic = crate::shares::join(&cluster(1)).await;
    let mut member = ShareMember::new(connect(&cluster(1), 1), "g", &topic, "a");
    let opening = member.request(9, &[]);
    member.epoch = 1;
    let first_share_sample = samples.len();
    samples.extend([
        encode(&share_beat("g", &topic, "a", 0), 1),
        encode(&set_configs("g", &[("share.auto.offset.reset", "by_duration:PT1H")]), 1),
        member.fetch_frame(&member.request(9, &[(0, 0, RELEASE)]))[..].into(),
        member.acknowledge_frame(&[(0, 0, RELEASE)])[..].into(),
    ]);
    for (index, sample) in samples.into_iter().enumerate() {
        let cluster = cluster(1);
        cluster.append("t", 0, ["a"]).unwrap();
        for (place, byte) in (0..sample.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|it| (at, it)))
        {
            let mut frame = sample.to_vec();
            frame[place] = byte;
            let mut peer = connect(&cluster, 1);
            if index >= first_share_sample {
                crate::shares::join(&cluster).await;
                cluster.append("t", 0, ["a"]).unwrap();
                peer.call(&opening, 1).await;
            }
            peer.send_frame(&frame).await;
            crate::hangs(peer.receive_frame()).await;
        }
        assert_eq!(PANICS.get(), 0, "after damage to {sample:?}");
    }
}

#[tokio::test]
async fn controls_refuse_what_cannot_be() {
    let cluster = cluster(1);
    let kinds = [
        (cluster.create_topic("t", 1), ErrorKind::AlreadyExists),
        (cluster.create_topic("a b", 1), ErrorKind::InvalidInput),
        (cluster.create_topic("u", i32::MAX), ErrorKind::InvalidInput),
        (cluster.grow_topic("t", i32::MIN), ErrorKind::InvalidInput),
        (cluster.append("t", 0, [""; 0]).map(drop), ErrorKind::InvalidInput),
        (cluster.move_leader("t", -1, 1), ErrorKind::NotFound),
        (cluster.move_leader("t", 0, 2), ErrorKind::NotFound),
        (cluster.stop_broker(0), ErrorKind::NotFound),
        (MockCluster::in_memory(0).map(drop), ErrorKind::InvalidInput),
    ];
    for (result, kind) in kinds {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
}
