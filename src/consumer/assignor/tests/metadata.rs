//! The bytes that members exchange, which other clients write and read too.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// An array of one topic, `t`, with the partitions 0 and 2.
const T_0_2: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\0\0\0\0\x02";
const JUST_T: &[u8] = b"\0\0\0\x01\0\x01t";
const NULL: &[u8] = b"\xff\xff\xff\xff";

fn join(parts: &[&[u8]]) -> Bytes {
    parts.concat().into()
}

fn sized(data: &[u8]) -> Vec<u8> {
    [&(data.len() as i32).to_be_bytes(), data].concat()
}

/// The numbers of the partitions of `t`, which has four, that the leader gives each member.
fn lead<const N: usize>(assignor: &dyn Assignor, metadata: [Bytes; N]) -> Vec<Vec<i32>> {
    let members = (0..).zip(metadata).map(|(id, bytes)| (format!("m{id}"), None, bytes));
    let assignments = Subscriptions::decode(members).assign(assignor, [Topic::new("t", 4)]);
    let numbers = |bytes| decode_assignment(bytes).unwrap().into_iter().map(|p| p.partition());
    assignments.unwrap().into_iter().map(|(_, bytes)| numbers(bytes).collect()).collect()
}

fn newcomer(assignor: &dyn Assignor) -> Bytes {
    encode_subscription(assignor, &["t".into()].into(), &[], &[], -1, None).unwrap()
}

#[test]
fn subscriptions_are_laid_out_as_javas() {
    let (had, topics) = (partitions("t", [0, 2]), ["t".into()].into());
    let (seven, none) = (&b"\0\0\0\x07"[..], &b"\0\0\0\0"[..]);
    assert_eq!(
        encode_subscription(&CooperativeSticky, &topics, &had, &had, 7, Some("r")).unwrap(),
        join(&[b"\0\x03", JUST_T, &sized(seven), T_0_2, seven, b"\0\x01r"])
    );
    assert_eq!(
        encode_subscription(&Sticky, &topics, &[], &had, 7, None).unwrap(),
        join(&[b"\0\x03", JUST_T, &sized(&[T_0_2, seven].concat()), none, seven, b"\xff\xff"])
    );
    assert_eq!(newcomer(&Sticky), join(&[b"\0\x03", JUST_T, NULL, none, NULL, b"\xff\xff"]));
}

#[test]
fn assignments_of_any_version_are_read_and_so_are_empty_ones() {
    for version in [b"\0\0", b"\0\x03", b"\0\x63"] {
        let bytes = join(&[version, T_0_2, NULL, b"more"]);
        assert_eq!(decode_assignment(bytes).unwrap(), partitions("t", [0, 2]));
    }
    assert_eq!(decode_assignment(Bytes::new()).unwrap(), []);
}

#[test]
fn impossible_assignments_are_refused() {
    for bytes in [
        join(&[b"\0"]),
        join(&[b"\0\0\x7f\xff\xff\xff"]),
        join(&[b"\0\0", JUST_T, b"\0\0\0\x01", NULL, NULL]),
        join(&[b"\0\0\0\0\0\x01\0\x01/\0\0\0\0", NULL]),
    ] {
        assert_eq!(decode_assignment(bytes).unwrap_err().kind(), ErrorKind::Protocol);
    }
}

#[test]
fn sticky_reads_user_data_with_and_without_a_generation() {
    for data in [T_0_2.to_vec(), [T_0_2, b"\0\0\0\x07"].concat()] {
        let veteran = join(&[b"\0\0", JUST_T, &sized(&data)]);
        assert_eq!(lead(&Sticky, [newcomer(&Sticky), veteran]), [[1, 3], [0, 2]]);
    }
}

#[test]
fn an_old_cooperative_member_has_its_generation_in_its_user_data() {
    let alone = |generation: i32| generation.to_be_bytes().to_vec();
    let as_librdkafka = |generation| [T_0_2, &alone(generation)].concat();
    for layout in [&alone as &dyn Fn(i32) -> Vec<u8>, &as_librdkafka] {
        let member = |id, generation| owner(id, [0], -1).with_user_data(layout(generation));
        let group = Group::new([member("a", 6), member("b", 7)], [Topic::new("t", 1)]);
        let plan = CooperativeSticky.assign(&group).unwrap();
        assert_eq!(plan.partitions("b"), partitions("t", [0]));
    }
}

#[test]
fn a_member_from_the_future_is_served_and_an_unreadable_one_stops_nobody() {
    let future = join(&[b"\0\x63", &newcomer(&Range)[2..], b"a new field"]);
    let unreadable = join(&[b"\0\0\x7f\xff\xff\xff"]);
    let shares = lead(&Range, [future, unreadable, newcomer(&Range)]);
    assert_eq!(shares, [vec![0, 1], vec![], vec![2, 3]]);
}

#[test]
fn the_leader_watches_everyones_topics_but_not_impossible_names() {
    let member = |id: &str, topics: [&str; 2]| {
        let topics = topics.map(Into::into).into();
        (id.to_owned(), None, encode_subscription(&Range, &topics, &[], &[], -1, None).unwrap())
    };
    let subscriptions = Subscriptions::decode([member("a", ["t", "u"]), member("b", ["v", "?"])]);
    assert_eq!(subscriptions.topics(), ["t", "u", "v"].map(Into::into).into());
}

proptest! {
    #[test]
    fn damaged_user_data_costs_only_stickiness(
        damage in vec((0..T_0_2.len(), prop_oneof![Just(0x7f), Just(0xff), any::<u8>()]), 0..4),
        len in 0..=T_0_2.len(),
    ) {
        let mut data = T_0_2.to_vec();
        damage.into_iter().for_each(|(at, byte)| data[at] = byte);
        for assignor in [&Sticky as &dyn Assignor, &CooperativeSticky] {
            let damaged = join(&[b"\0\0", JUST_T, &sized(&data[..len])]);
            let shares = lead(assignor, [damaged, newcomer(assignor)]);
            prop_assert_eq!([shares[0].len(), shares[1].len()], [2, 2]);
        }
    }
}
