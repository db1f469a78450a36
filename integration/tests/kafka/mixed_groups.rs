//! milena in one group with Java and librdkafka members, while records flow.

use integration::{Kafka, Properties, eventually, java};

use crate::roster::Kind::{Java, Librdkafka, Milena};
use crate::roster::{Kind, Roster};

const KINDS: [Kind; 3] = [Milena, Java, Librdkafka];
const SERVER_SIDE: Properties = &[("group.protocol", "consumer")];

/// The setting that chooses an assignor, as this kind of client spells it.
fn offering(kind: Kind, assignor: &'static str) -> [(&'static str, &'static str); 1] {
    let name = match (kind, assignor) {
        (Java, "range") => "org.apache.kafka.clients.consumer.RangeAssignor",
        (Java, "roundrobin") => "org.apache.kafka.clients.consumer.RoundRobinAssignor",
        (Java, "sticky") => "org.apache.kafka.clients.consumer.StickyAssignor",
        (Java, _) => "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
        _ => assignor,
    };
    [("partition.assignment.strategy", name)]
}

/// A classic group's first member leads it until it leaves. Under it, one member of every kind
/// comes and goes. Then the leader itself goes.
async fn churn(
    first: Kind,
    kinds: &[Kind],
    properties: impl Fn(Kind) -> Vec<(&'static str, &'static str)>,
) {
    let mut roster = Roster::new("mixed", 12).await;
    let leader = roster.join(first, &properties(first)).await;
    let mut others = Vec::new();
    for &kind in kinds {
        others.push(roster.join(kind, &properties(kind)).await);
    }
    for member in others {
        roster.leave(member).await;
    }
    for &kind in kinds.iter().filter(|&&kind| kind != first) {
        roster.join(kind, &properties(kind)).await;
    }
    roster.leave(leader).await;
    roster.audit().await;
}

async fn classic_churn(leader: Kind, kinds: &[Kind], assignor: &'static str) {
    churn(leader, kinds, |kind| offering(kind, assignor).to_vec()).await;
}

#[tokio::test]
async fn range_with_milena_leading() {
    classic_churn(Milena, &KINDS, "range").await;
}

#[tokio::test]
async fn range_with_java_leading() {
    classic_churn(Java, &KINDS, "range").await;
}

#[tokio::test]
async fn range_with_librdkafka_leading() {
    classic_churn(Librdkafka, &KINDS, "range").await;
}

#[tokio::test]
async fn cooperative_sticky_with_milena_leading() {
    classic_churn(Milena, &KINDS, "cooperative-sticky").await;
}

#[tokio::test]
async fn cooperative_sticky_with_java_leading() {
    classic_churn(Java, &KINDS, "cooperative-sticky").await;
}

#[tokio::test]
async fn cooperative_sticky_with_librdkafka_leading() {
    classic_churn(Librdkafka, &KINDS, "cooperative-sticky").await;
}

#[tokio::test]
async fn roundrobin_beside_java() {
    for leader in [Milena, Java] {
        classic_churn(leader, &[Milena, Java], "roundrobin").await;
    }
}

#[tokio::test]
async fn the_broker_assigns_to_all_three_kinds() {
    churn(Milena, &KINDS, |_| SERVER_SIDE.to_vec()).await;
}

/// An eager member owns nothing when it joins, so its partitions stay only if the leader can read
/// its user data.
#[tokio::test]
async fn sticky_members_keep_their_partitions_whether_milena_or_java_leads() {
    for (leader, follower) in [(Milena, Java), (Java, Milena)] {
        let mut roster = Roster::new("sticky", 12).await;
        let pair = [
            roster.join(leader, &offering(leader, "sticky")).await,
            roster.join(follower, &offering(follower, "sticky")).await,
        ];
        let halves = pair.map(|member| roster.assignment(member));
        let third = roster.join(Milena, &offering(Milena, "sticky")).await;
        let thirds = pair.map(|member| roster.assignment(member));
        roster.leave(third).await;
        for (index, member) in pair.into_iter().enumerate() {
            assert!(thirds[index].is_subset(&halves[index]), "{halves:?} became {thirds:?}");
            assert!(thirds[index].is_subset(&roster.assignment(member)));
        }
        roster.audit().await;
    }
}

#[tokio::test]
async fn the_default_assignors_of_all_three_kinds_agree() {
    let mut roster = Roster::new("defaults", 6).await;
    for kind in KINDS {
        roster.join(kind, &[]).await;
    }
    roster.audit().await;
}

#[tokio::test]
async fn a_live_classic_group_rolls_to_the_server_side_protocol_and_back() {
    for assignor in ["range", "cooperative-sticky"] {
        let mut roster = Roster::new("roll", 12).await;
        let mut members = Vec::new();
        for kind in KINDS {
            members.push((kind, roster.join(kind, &offering(kind, assignor)).await));
        }
        // A classic milena member is the last to go and the first to return, so that it spends
        // longest in a group of the other protocol.
        for (kind, member) in members.iter_mut().rev() {
            roster.leave(*member).await;
            *member = roster.join(*kind, SERVER_SIDE).await;
        }
        wait_for_type(&roster.group, "consumer").await;
        for (kind, member) in &mut members {
            roster.leave(*member).await;
            *member = roster.join(*kind, &offering(*kind, assignor)).await;
        }
        wait_for_type(&roster.group, "classic").await;
        roster.audit().await;
    }
}

async fn wait_for_type(group: &str, protocol: &str) {
    eventually(&format!("{group} to be a {protocol} group"), async || {
        let arguments = ["--list", "--type", protocol];
        let tool = "consumer.group.ConsumerGroupCommand";
        java::tool(&Kafka::shared(), tool, &arguments).await.contains(group)
    })
    .await;
}
