mod metadata;
mod properties;

use super::*;

fn partitions(topic: &str, numbers: impl IntoIterator<Item = i32>) -> Vec<TopicPartition> {
    numbers.into_iter().map(|number| TopicPartition::new(topic, number)).collect()
}

/// The plan as text, such as `a: t-0 t-1; b: t-2`.
fn outcome(group: &Group, assignor: &dyn Assignor) -> String {
    let plan = group.assign(assignor).unwrap();
    let share = |member: &Member| {
        let partitions = plan.partitions(member.id()).iter().map(|p| format!(" {p}"));
        format!("{}:{}", member.id(), partitions.collect::<String>())
    };
    group.members().iter().map(share).collect::<Vec<_>>().join("; ")
}

fn owner(id: &str, numbers: impl IntoIterator<Item = i32>, generation: i32) -> Member {
    Member::new(id, ["t"]).with_owned(partitions("t", numbers), generation)
}

#[test]
fn range_keeps_co_partitioned_topics_together() {
    let members = ["b", "a"].map(|id| Member::new(id, ["t0", "t1"]));
    let group = Group::new(members, [Topic::new("t0", 3), Topic::new("t1", 3)]);
    assert_eq!(outcome(&group, &Range), "a: t0-0 t0-1 t1-0 t1-1; b: t0-2 t1-2");
    assert_eq!(outcome(&group, &RoundRobin), "a: t0-0 t0-2 t1-1; b: t0-1 t1-0 t1-2");
}

#[test]
fn range_prefers_a_members_own_rack() {
    let members = [("a", "east"), ("b", "west")].map(|(id, r)| Member::new(id, ["t"]).with_rack(r));
    let topic = Topic::new("t", 4).with_replica_racks([["west"], ["east"], ["west"], ["west"]]);
    assert_eq!(outcome(&Group::new(members, [topic]), &Range), "a: t-1 t-3; b: t-0 t-2");
}

#[test]
fn static_members_come_first_by_instance_id() {
    let member = |id| Member::new(id, ["t"]);
    let members =
        [member("a"), member("b").with_instance_id("2"), member("c").with_instance_id("1")];
    let group = Group::new(members, [Topic::new("t", 3)]);
    assert_eq!(outcome(&group, &Range), "c: t-0; b: t-1; a: t-2");
}

#[test]
fn a_moving_partition_has_no_owner_for_one_round() {
    let round = |members| outcome(&Group::new(members, [Topic::new("t", 4)]), &CooperativeSticky);
    assert_eq!(round([owner("a", 0..4, 1), owner("b", [], -1)]), "a: t-0 t-1; b:");
    assert_eq!(round([owner("a", 0..2, 2), owner("b", [], 2)]), "a: t-0 t-1; b: t-2 t-3");
}

#[test]
fn an_eager_assignor_holds_nothing_back() {
    let group = Group::new([owner("a", 0..2, 1), owner("b", [], 1)], [Topic::new("t", 2)]);
    assert_eq!(outcome(&group, &Range), "a: t-0; b: t-1");
}

#[test]
fn the_higher_generation_wins_a_claim_and_a_tie_voids_it() {
    let round = |generations: [i32; 2]| {
        let members = [owner("a", [0], generations[0]), owner("b", [0], generations[1])];
        outcome(&Group::new(members, [Topic::new("t", 1)]), &CooperativeSticky)
    };
    assert_eq!(round([4, 5]), "a:; b: t-0");
    assert_eq!(round([5, 4]), "a: t-0; b:");
    assert_eq!(round([5, 5]), "a:; b:");
}

#[test]
fn sticky_balances_through_a_chain_of_members() {
    let member = |id, topics: &[&str], had: Vec<_>| {
        Member::new(id, topics.to_vec()).with_user_data(Sticky.user_data(&had, Some(1)).unwrap())
    };
    let members = [
        member("a", &["x"], partitions("x", 0..2)),
        member("b", &["x", "y"], partitions("y", 0..1)),
        member("c", &["y"], vec![]),
    ];
    let group = Group::new(members, [Topic::new("x", 2), Topic::new("y", 1)]);
    assert_eq!(outcome(&group, &Sticky), "a: x-0; b: x-1; c: y-0");
}

#[test]
fn a_newcomer_gets_some_of_each_topic() {
    let all = [partitions("t", 0..2), partitions("u", 0..2)].concat();
    let veteran =
        Member::new("a", ["t", "u"]).with_user_data(Sticky.user_data(&all, None).unwrap());
    let members = [veteran, Member::new("b", ["t", "u"])];
    let group = Group::new(members, [Topic::new("t", 2), Topic::new("u", 2)]);
    assert_eq!(outcome(&group, &Sticky), "a: t-0 u-0; b: t-1 u-1");
}

struct Custom(fn(&mut Plan) -> Result<(), BoxError>);

impl Assignor for Custom {
    fn name(&self) -> &str {
        "custom"
    }

    fn user_data(&self, _: &[TopicPartition], _: Option<i32>) -> Option<Bytes> {
        self.0(&mut Plan::new()).ok().map(|()| Bytes::new())
    }

    fn assign(&self, _: &Group) -> Result<Plan, BoxError> {
        let mut plan = Plan::new();
        plan.give("a", partitions("t", [0]));
        self.0(&mut plan).map(|()| plan)
    }
}

#[test]
fn a_users_assignor_that_fails_panics_or_plans_badly_gives_an_error() {
    fn give(plan: &mut Plan, member: &str, topic: &str, number: i32) -> Result<(), BoxError> {
        plan.give(member, partitions(topic, [number]));
        Ok(())
    }
    let members = [Member::new("a", ["t"]), Member::new("b", ["u"])];
    let group = Group::new(members, [Topic::new("t", 2)]);
    assert_eq!(outcome(&group, &Custom(|plan| give(plan, "a", "t", 1))), "a: t-0 t-1; b:");

    let faults = [
        (Custom(|_| Err("no quorum".into())), "assignor custom failed: no quorum"),
        (Custom(|_| panic!("oops")), "the assignor panicked: oops"),
        (Custom(|_| Ok(())), "left t-1 without an owner"),
        (Custom(|plan| give(plan, "a", "t", 0)), "gave out t-0 twice"),
        (Custom(|plan| give(plan, "b", "t", 1)), "gave t-1 to b, which is not subscribed"),
        (Custom(|plan| give(plan, "z", "t", 1)), "named z, not a member"),
        (Custom(|plan| give(plan, "a", "t", 2)), "t-2, which is not among"),
        (Custom(|plan| give(plan, "a", "t", -1)), "t--1, which is not among"),
        (Custom(|plan| give(plan, "b", "u", 0)), "u-0, which is not among"),
    ];
    for (assignor, expected) in faults {
        let error = group.assign(&assignor).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Handler);
        assert!(error.to_string().contains(expected), "{error}");
    }

    let panicking = Custom(|_| panic!("oops"));
    let error = encode_subscription(&panicking, &Default::default(), &[], &[], -1, None);
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Handler);
}

#[test]
fn an_absurd_partition_count_is_refused() {
    let group = Group::new([Member::new("a", ["t"])], [Topic::new("t", i32::MAX)]);
    assert_eq!(group.assign(&Range).unwrap_err().kind(), ErrorKind::InvalidInput);
}
