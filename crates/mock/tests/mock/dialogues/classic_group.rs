//! Groups on the classic protocol.

use kafka_protocol::messages::{JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};

use super::requests::*;
use super::{Code, Scene, assert_code};

#[tokio::test]
async fn a_second_member_starts_a_rebalance_on_a_protocol_that_both_support() {
    let (scene, mut a) = Scene::new(1).await;
    let (group, topic) = (&scene.group, &scene.topic);
    let named = a.call(&join(group, "", &["x", "y"]), 9).await;
    assert_code(named.error_code, Code::MemberIdRequired);
    let rejoin = join(group, &named.member_id, &["x", "y"]);
    let first = a.call(&rejoin, 9).await;
    assert_eq!((first.generation_id, &first.leader), (1, &named.member_id));
    let commit_in = |generation| commit(group, topic, (&named.member_id, generation), 5);
    assert_code(a.commit(&commit_in(1), 8).await, Code::RebalanceInProgress);
    assert_eq!(a.call(&heartbeat(group, &first), 4).await.error_code, 0);
    assert_eq!(a.call(&sync(group, &first), 4).await.assignment, first.member_id.as_bytes());

    let mut b = scene.peer().await;
    assert_code(
        b.call(&join(group, "", &["z"]), 3).await.error_code,
        Code::InconsistentGroupProtocol,
    );
    b.send(&join(group, "", &["y"]), 3).await;
    let told = a.until(&heartbeat(group, &first), 4, |it| it.error_code != 0).await;
    assert_code(told.error_code, Code::RebalanceInProgress);
    assert_eq!(a.commit(&commit_in(1), 8).await, 0);

    let leader = a.call(&rejoin, 9).await;
    let follower = b.receive::<JoinGroupRequest>(3).await;
    assert_eq!((leader.generation_id, leader.members.len(), follower.members.len()), (2, 2, 0));
    assert_eq!(follower.protocol_name.as_deref(), Some("y"));
    b.send(&sync(group, &follower), 2).await;
    a.call(&sync(group, &leader), 4).await;
    assert_eq!(b.receive::<SyncGroupRequest>(2).await.assignment, follower.member_id.as_bytes());
    assert_code(a.commit(&commit_in(1), 8).await, Code::IllegalGeneration);

    // A follower that rejoins unchanged disturbs nobody.
    assert_eq!(b.call(&join(group, &follower.member_id, &["y"]), 3).await.generation_id, 2);
    let leave = LeaveGroupRequest::default().with_group_id(text(group));
    assert_eq!(b.call(&leave.with_member_id(follower.member_id.clone()), 2).await.error_code, 0);
    assert_code(b.call(&heartbeat(group, &follower), 4).await.error_code, Code::UnknownMemberId);
    assert_code(a.call(&heartbeat(group, &leader), 4).await.error_code, Code::RebalanceInProgress);
}

#[tokio::test]
async fn a_static_member_returns_without_a_rebalance_and_fences_its_former_self() {
    let (Scene { group, .. }, peer) = &mut Scene::new(1).await;
    let instance = Some(text("i"));
    let arrive = join(group, "", &["x"]).with_group_instance_id(instance.clone());
    let first = peer.call(&arrive, 9).await;
    peer.call(&sync(group, &first), 4).await;

    let second = peer.call(&arrive, 9).await;
    assert_eq!((second.generation_id, second.skip_assignment), (1, true));
    assert_eq!(second.leader, second.member_id);
    let resumed = peer.call(&sync(group, &second).with_assignments(vec![]), 4).await;
    assert_eq!(resumed.assignment, first.member_id.as_bytes());
    let former = heartbeat(group, &first).with_group_instance_id(instance);
    assert_code(peer.call(&former, 4).await.error_code, Code::FencedInstanceId);

    let older = peer.call(&arrive, 8).await;
    assert_eq!((&older.leader, older.members.len()), (&second.member_id, 0));
}

#[tokio::test]
async fn an_outsider_commits_only_while_the_group_is_empty() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(1).await;
    assert_code(peer.commit(&commit(group, topic, ("m", 1), 1), 8).await, Code::IllegalGeneration);
    assert_code(peer.commit(&commit(group, topic, ("m", 1), 1), 9).await, Code::GroupIdNotFound);
    for version in 2..=9 {
        let offset = 100 - i64::from(version);
        assert_eq!(peer.commit(&commit(group, topic, ("", -1), offset), version).await, 0);
        let fetched = peer.call(&offset_fetch(group, topic), version.min(8) - 1).await;
        assert_eq!(fetched.topics[0].partitions[0].committed_offset, offset);
    }
    let mut wordy = commit(group, topic, ("", -1), 1);
    wordy.topics[0].partitions[0].committed_metadata = Some(text(&"m".repeat(4097)));
    assert_code(peer.commit(&wordy, 8).await, Code::OffsetMetadataTooLarge);
    peer.call(&join(group, "", &["x"]), 3).await;
    assert_code(peer.commit(&commit(group, topic, ("", -1), 1), 8).await, Code::UnknownMemberId);
}
