//! The application's own assignors, and members that send nonsense.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::{ApiKey, GroupId, JoinGroupRequest, RequestHeader};
use kafka_protocol::protocol::Encodable;
use milena::consumer::assignor::{Assignor, Group, Plan, Range};
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, GroupState};
use tokio::io::{AsyncWriteExt, DuplexStream};

use super::rig::*;

/// Range, after running some code of the test's.
struct Hooked<F>(F);

impl<F: Fn() + Send + Sync + 'static> Assignor for Hooked<F> {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(&self, group: &Group) -> Result<Plan, Box<dyn std::error::Error + Send + Sync>> {
        self.0();
        Range.assign(group)
    }
}

/// It runs on the real clock, because a paused one stands still while a thread blocks.
#[tokio::test]
async fn heartbeats_go_on_while_an_assignor_blocks() {
    let rig = Rig::new(EAGER);
    let (unblock, blocked) = mpsc::channel::<()>();
    let blocked = Mutex::new(blocked);
    let assignor = Hooked(move || blocked.lock().unwrap().recv_timeout(SESSION).unwrap());
    let app = App::start(rig.member("a").assignor(assignor).set("heartbeat.interval.ms", "50"));

    eventually("heartbeats", || rig.request_count(Api::Heartbeat) >= 3).await;
    assert_eq!(rig.view().state(), GroupState::CompletingRebalance);
    unblock.send(()).unwrap();
    app.owning(4).await.assert_untroubled();
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_assignor_panics_says_so_and_makes_way() {
    let rig = Rig::new(EAGER);
    let broken = App::start(rig.member("a").assignor(Hooked(|| panic!("out of ideas"))));
    let error = broken.error(ErrorKind::Handler).await;
    assert!(error.is_fatal() && error.to_string().contains("out of ideas"), "{error}");
    assert!(broken.commit(&[(0, 1)]).await.unwrap_err().is_fatal());

    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(rig.member_names().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_member_with_no_assignor_in_common_is_told_what_it_offered() {
    let rig = Rig::new(COOPERATIVE);
    let incumbent = rig.alone().await;
    let odd = App::start(rig.member("b").set("partition.assignment.strategy", "roundrobin"));
    let error = odd.error(ErrorKind::Broker).await;
    assert_eq!(error.code(), Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    assert!(error.to_string().contains("roundrobin"), "{error}");

    incumbent.close().await.unwrap();
    odd.owns(4).await;
}

#[tokio::test(start_paused = true)]
async fn the_leader_survives_whatever_another_member_says_of_itself() {
    let from_the_future = b"\0\x63\0\0\0\x01\0\x01t\xff\xff\xff\xff\0\0\0\0\0\0\0\0\xff\xffextra";
    let cases: [(&[u8], usize); 4] = [
        (b"", 4),
        (b"\0\0\x7f\xff\xff\xff", 4),
        (b"\0\x03\0\0\0\x01\0\x09t", 4),
        (from_the_future, 2),
    ];
    for (metadata, share) in cases {
        let rig = Rig::new(EAGER);
        let leader = rig.alone().await;
        let _stranger = join_with(&rig, metadata).await;
        leader.until("a rebalance", |seen| seen.revoked.len() == 4 && !seen.owned.is_empty()).await;
        assert_eq!((rig.view().members().len(), leader.seen(|seen| seen.owned.len())), (2, share));
        leader.assert_untroubled();
    }
}

/// Sends a JoinGroup of a version that needs no member id first.
async fn join_with(rig: &Rig, metadata: &'static [u8]) -> DuplexStream {
    const VERSION: i16 = 3;
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("range".into())
        .with_metadata(Bytes::from_static(metadata));
    let request = JoinGroupRequest::default()
        .with_group_id(GroupId(GROUP.into()))
        .with_session_timeout_ms(45_000)
        .with_rebalance_timeout_ms(45_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol]);
    let header = RequestHeader::default()
        .with_request_api_key(ApiKey::JoinGroup as i16)
        .with_request_api_version(VERSION);
    let mut frame = BytesMut::new();
    header.encode(&mut frame, 1).unwrap();
    request.encode(&mut frame, VERSION).unwrap();

    let (mut ours, theirs) = tokio::io::duplex(4096);
    rig.serve(rig.group_coordinator(GROUP).unwrap(), theirs).unwrap();
    ours.write_u32(frame.len() as u32).await.unwrap();
    ours.write_all(&frame).await.unwrap();
    ours
}
