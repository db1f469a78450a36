//! milena's assignors beside Java's own classes, on generated groups.

use std::collections::BTreeMap;

use base64::prelude::*;
use fastrand::Rng;
use integration::java;
use milena::TopicPartition;
use milena::consumer::assignor::{
    Assignor, CooperativeSticky, Group, Member, Range, RoundRobin, Sticky, Topic,
};
use serde_json::{Value, json};

const CASES: u64 = 1000;
const TOPICS: [&str; 5] = ["a", "a-retry", "B", "c.10", "c.9"];
const RACKS: [&str; 3] = ["east", "north", "west"];

/// The sorted partitions of each member id.
type Shares = BTreeMap<String, Vec<TopicPartition>>;

fn some_of(all: &[&'static str], percent: u8, rng: &mut Rng) -> Vec<&'static str> {
    all.iter().copied().filter(|_| rng.u8(..100) < percent).collect()
}

/// Subscriptions are equal in some groups and unequal in others, and so are partition counts. Some
/// members are static, and some topics do not exist.
fn generate(seed: u64, with_racks: bool) -> Group {
    let rng = &mut Rng::with_seed(seed);
    let (coverage, usual_count) = (if rng.bool() { 100 } else { 60 }, rng.usize(1..20));
    let members: Vec<_> = (0..rng.usize(1..9))
        .map(|index| {
            // The last two sort one way in UTF-8 and the other in Java's UTF-16.
            let prefix = rng.choice(["app", "App", "app-1", "\u{ff21}", "\u{1f600}"]).unwrap();
            let mut member =
                Member::new(format!("{prefix}{index}"), some_of(&TOPICS, coverage, rng));
            if rng.u8(..4) == 0 {
                member = member.with_instance_id(format!("{prefix}{}-{index}", rng.u8(..20)));
            }
            if with_racks && rng.u8(..5) > 0 {
                member = member.with_rack(rng.choice(RACKS).unwrap());
            }
            member
        })
        .collect();
    let replication = if with_racks { rng.choice([30, 70, 100]).unwrap() } else { 0 };
    let topics = some_of(&TOPICS, 80, rng).into_iter().map(|name| {
        let count = if rng.bool() { usual_count } else { rng.usize(1..20) };
        let replication =
            if rng.u8(..4) == 0 { rng.choice([0, 100]).unwrap() } else { replication };
        let racks = (0..count).map(|_| some_of(&RACKS, replication, rng));
        Topic::new(name, count as i32).with_replica_racks(racks)
    });
    Group::new(members, topics)
}

fn to_json(group: &Group) -> Value {
    let member = |member: &Member| {
        json!({
            "id": member.id(),
            "instanceId": member.instance_id(),
            "rack": member.rack(),
            "topics": member.topics().collect::<Vec<_>>(),
            "userData": member.user_data().map(|data| BASE64_STANDARD.encode(data)),
        })
    };
    let topic = |topic: &Topic| {
        let racks = (0..topic.partition_count()).map(|p| topic.replica_racks(p).collect::<Value>());
        json!({ "name": topic.name(), "racks": racks.collect::<Value>() })
    };
    json!({
        "members": group.members().iter().map(member).collect::<Value>(),
        "topics": group.topics().iter().map(topic).collect::<Value>(),
    })
}

fn ours(assignor: &dyn Assignor, group: &Group) -> Shares {
    let plan = group.assign(assignor).unwrap();
    group.members().iter().map(|m| (m.id().into(), plan.partitions(m.id()).to_vec())).collect()
}

/// What Java's assignor of the same name makes of each group.
async fn javas(assignor: &dyn Assignor, groups: &[Group]) -> Vec<Shares> {
    let args = json!({ "assignor": assignor.name(), "groups": Value::from_iter(groups.iter().map(to_json)) });
    let plans: Vec<BTreeMap<String, Vec<(String, i32)>>> =
        serde_json::from_value(java::call("Assignors.assign", args).await).unwrap();
    assert_eq!(plans.len(), groups.len());
    let sorted = |(id, mut pairs): (String, Vec<(String, i32)>)| {
        pairs.sort();
        (id, pairs.into_iter().map(TopicPartition::from).collect())
    };
    plans.into_iter().map(|plan| plan.into_iter().map(sorted).collect()).collect()
}

async fn javas_user_data(assignor: &dyn Assignor, had: &[TopicPartition]) -> Vec<u8> {
    let partitions: Value = had.iter().map(|p| json!([p.topic(), p.partition()])).collect();
    let args = json!({ "assignor": assignor.name(), "partitions": partitions, "generation": 7 });
    BASE64_STANDARD.decode(java::call("Assignors.userData", args).await.as_str().unwrap()).unwrap()
}

async fn assert_same_as_java(assignor: &dyn Assignor, with_racks: bool) {
    let groups: Vec<_> = (0..CASES).map(|seed| generate(seed, with_racks)).collect();
    for (group, javas) in groups.iter().zip(javas(assignor, &groups).await) {
        assert_eq!(ours(assignor, group), javas, "for {}", to_json(group));
    }
}

#[tokio::test]
async fn range_assigns_as_javas_does() {
    assert_same_as_java(&Range, false).await;
}

#[tokio::test]
async fn range_matches_racks_as_javas_does() {
    assert_same_as_java(&Range, true).await;
}

#[tokio::test]
async fn roundrobin_assigns_as_javas_does() {
    assert_same_as_java(&RoundRobin, false).await;
}

#[tokio::test]
async fn sticky_balances_at_least_as_well_as_javas() {
    let unevenness = |shares: &Shares| shares.values().map(|s| s.len().pow(2)).sum::<usize>();
    let groups: Vec<_> = (0..CASES).map(|seed| generate(seed, false)).collect();
    for (group, javas) in groups.iter().zip(javas(&Sticky, &groups).await) {
        assert!(unevenness(&ours(&Sticky, group)) <= unevenness(&javas), "for {}", to_json(group));
    }
}

#[tokio::test]
async fn sticky_user_data_is_understood_in_both_directions() {
    let topics = [Topic::new("t", 6), Topic::new("u", 6)];
    let member = |id: &str| Member::new(id, ["t", "u"]);
    // Range's plan is balanced, and not one that either sticky assignor would make from nothing.
    let fresh = Group::new(["a", "b", "c"].map(member), topics.clone());
    let past = ours(&Range, &fresh);
    assert_ne!(ours(&Sticky, &fresh), past);
    assert_ne!(javas(&Sticky, &[fresh]).await[0], past);

    let (mut with_ours, mut with_javas) = (Vec::new(), Vec::new());
    for (id, had) in &past {
        with_ours.push(member(id).with_user_data(Sticky.user_data(had, Some(7)).unwrap()));
        with_javas.push(member(id).with_user_data(javas_user_data(&Sticky, had).await));
    }
    assert_eq!(javas(&Sticky, &[Group::new(with_ours, topics.clone())]).await[0], past);
    assert_eq!(ours(&Sticky, &Group::new(with_javas, topics)), past);
}

#[tokio::test]
async fn cooperative_sticky_user_data_is_the_same_as_javas() {
    let had = [TopicPartition::new("t", 0)];
    let javas = javas_user_data(&CooperativeSticky, &had).await;
    assert_eq!(CooperativeSticky.user_data(&had, Some(7)).unwrap(), javas);
}
