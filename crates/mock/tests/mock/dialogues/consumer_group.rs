//! Groups on the consumer protocol.

use super::requests::*;
use super::{Code, Scene, assert_code};

#[tokio::test]
async fn a_partition_moves_only_after_its_owner_lets_go() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(2).await;
    let beat = |member, epoch, owned: &[i32]| consumer_beat(group, topic, (member, epoch), owned);
    let a = peer.until(&beat("a", 0, &[]), 1, |it| assigned(it) == [0, 1]).await.member_epoch;
    let b = peer.until(&beat("b", 0, &[]), 1, |it| it.member_epoch > a).await;
    assert_eq!(assigned(&b), [0; 0]);

    let asked = peer.call(&beat("a", a, &[0, 1]), 1).await;
    let kept = assigned(&asked);
    assert_eq!((asked.member_epoch, kept.len()), (a, 1));
    assert_eq!(assigned(&peer.call(&beat("b", b.member_epoch, &[]), 1).await), [0; 0]);
    assert_eq!(peer.commit(&commit(group, topic, ("a", a), 1), 9).await, 0);

    assert_eq!(peer.call(&beat("a", a, &kept), 1).await.member_epoch, b.member_epoch);
    // A repeat is taken for a lost answer, unless it claims too much.
    assert_eq!(peer.call(&beat("a", a, &kept), 1).await.member_epoch, b.member_epoch);
    assert_code(peer.call(&beat("a", a, &[0, 1]), 1).await.error_code, Code::FencedMemberEpoch);
    assert_eq!(assigned(&peer.call(&beat("b", b.member_epoch, &[]), 1).await), [1 - kept[0]]);

    let brief = beat("b", b.member_epoch, &[]).with_topic_partitions(None);
    assert_eq!(peer.call(&brief, 1).await.assignment, None);
    assert_code(peer.commit(&commit(group, topic, ("b", a), 1), 9).await, Code::StaleMemberEpoch);
    assert_eq!(peer.call(&beat("a", -1, &[]), 1).await.member_epoch, -1);
    assert_code(peer.call(&beat("a", a, &[]), 1).await.error_code, Code::UnknownMemberId);
    peer.until(&brief, 1, |it| assigned(it) == [0, 1]).await;
}

#[tokio::test]
async fn an_instance_id_is_free_only_after_its_holder_steps_away() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(1).await;
    let beat = |member, epoch| {
        consumer_beat(group, topic, (member, epoch), &[]).with_instance_id(Some(text("i")))
    };
    let epoch = peer.until(&beat("a", 0), 1, |it| assigned(it) == [0]).await.member_epoch;
    assert_code(peer.call(&beat("b", 0), 1).await.error_code, Code::UnreleasedInstanceId);
    assert_eq!(peer.call(&beat("a", -2), 1).await.member_epoch, -2);
    let back = peer.call(&beat("b", 0), 1).await;
    assert_eq!((back.member_epoch, assigned(&back)), (epoch, vec![0]));
    assert_code(peer.call(&beat("a", epoch), 1).await.error_code, Code::FencedInstanceId);
}

#[tokio::test]
async fn a_static_member_must_step_away_before_it_joins_again() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(1).await;
    let beat = |member, epoch| {
        consumer_beat(group, topic, (member, epoch), &[]).with_instance_id(Some(text("i")))
    };
    peer.until(&beat("a", 0), 1, |it| it.error_code == 0).await;
    assert_code(peer.call(&beat("a", 0), 1).await.error_code, Code::UnreleasedInstanceId);
    assert_code(peer.call(&beat("b", -2), 1).await.error_code, Code::FencedInstanceId);
    assert_eq!(peer.call(&beat("a", -2), 1).await.member_epoch, -2);
    assert_eq!(peer.call(&beat("a", 0), 1).await.error_code, 0);
}

#[tokio::test]
async fn a_join_is_checked_and_may_subscribe_by_pattern() {
    let (Scene { group, topic, .. }, peer) = &mut Scene::new(1).await;
    let arrive = || consumer_beat(group, topic, ("a", 0), &[]);
    let by_pattern = |pattern: &str| {
        arrive().with_subscribed_topic_names(None).with_subscribed_topic_regex(Some(text(pattern)))
    };
    for (request, code) in [
        (arrive().with_member_epoch(3), Code::GroupIdNotFound),
        (arrive().with_topic_partitions(None), Code::InvalidRequest),
        (arrive().with_rebalance_timeout_ms(-1), Code::InvalidRequest),
        (arrive().with_member_id(text("")), Code::InvalidRequest),
        (arrive().with_server_assignor(Some(text("odd"))), Code::UnsupportedAssignor),
        (by_pattern("("), Code::InvalidRegularExpression),
    ] {
        assert_code(peer.call(&request, 1).await.error_code, code);
    }
    let pattern = topic.name.replace("dialogue", "d[a-z]+");
    peer.until(&by_pattern(&pattern), 1, |it| assigned(it) == [0]).await;
}
