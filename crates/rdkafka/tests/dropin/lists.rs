use milena_rdkafka::error::{KafkaError, RDKafkaErrorCode};
use milena_rdkafka::message::{Header, Headers, OwnedHeaders};
use milena_rdkafka::{Offset, TopicPartitionList};

fn list(entries: &[(i32, Offset)]) -> TopicPartitionList {
    entries.iter().map(|&(partition, offset)| ("t".to_owned(), partition, offset)).collect()
}

#[test]
fn offsets_have_librdkafkas_raw_forms() {
    use Offset::{Beginning, End, Invalid, OffsetTail, Stored};
    let pairs =
        [(Beginning, -2), (End, -1), (Stored, -1000), (Invalid, -1001), (OffsetTail(5), -2005)];
    for (offset, raw) in pairs.into_iter().chain([(Offset::Offset(7), 7)]) {
        assert_eq!((offset.to_raw(), Offset::from_raw(raw)), (Some(raw), offset));
    }
    for offset in [Offset::Offset(-1), OffsetTail(0), OffsetTail(i64::MAX)] {
        assert_eq!(offset.to_raw(), None);
    }
    assert_eq!(Offset::from_raw(i64::MIN).to_raw(), Some(i64::MIN));
}

#[test]
fn equality_ignores_order_but_not_offsets_or_metadata() {
    let both = list(&[(0, Offset::End), (1, Offset::Offset(4))]);
    assert_eq!(both, list(&[(1, Offset::Offset(4)), (0, Offset::End)]));
    assert_eq!(TopicPartitionList::from_topic_map(&both.to_topic_map()).unwrap(), both);
    assert_ne!(both, list(&[(0, Offset::End), (1, Offset::Offset(5))]));

    let copy = both.clone();
    copy.find_partition("t", 0).unwrap().set_metadata("note");
    assert_ne!(both, copy);
}

#[test]
fn borrowed_metadata_outlives_a_change_through_another_handle() {
    let list = list(&[(0, Offset::End)]);
    let entry = || list.find_partition("t", 0).unwrap();
    entry().set_metadata("first");
    let reader = entry();
    let text = reader.metadata();
    entry().set_metadata("second");
    assert_eq!((text, entry().metadata()), ("first", "second"));
}

#[test]
fn what_crashes_the_original_is_an_error_or_is_harmless() {
    let bad = list(&[(0, Offset::Offset(-5))]);
    let invalid = KafkaError::OffsetFetch(RDKafkaErrorCode::InvalidArgument);
    assert_eq!(
        (bad.elements()[0].offset(), bad.elements()[0].error()),
        (Offset::Invalid, Err(invalid))
    );

    let mut huge = TopicPartitionList::with_capacity(usize::MAX);
    huge.add_partition_range("a\0b", i32::MAX - 1, i32::MAX);
    assert_eq!(huge.elements_for_topic("a\0b").len(), 2);

    let header = Header { key: "a\0b", value: Some("v") };
    assert_eq!(OwnedHeaders::new_with_capacity(usize::MAX).insert(header).get(0).key, "a\0b");
}
