use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::*;

fn any_records() -> impl Strategy<Value = Vec<Plain>> {
    // Runs of one byte give the codecs something to shrink.
    let bytes = || {
        let run = (any::<u8>(), 0..9000usize).prop_map(|(byte, size)| vec![byte; size]);
        prop_oneof![4 => vec(any::<u8>(), 0..8), 1 => run]
    };
    let timestamp = prop_oneof![Just(-1), TIME..TIME + 100, any::<i64>()];
    let headers = vec((bytes(), option::of(bytes())), 0..3);
    let record = (timestamp, option::of(bytes()), option::of(bytes()), headers)
        .prop_map(|(timestamp, key, value, headers)| Plain { timestamp, key, value, headers });
    vec(record, 1..80)
}

fn any_compression() -> impl Strategy<Value = Compression> {
    (0..5u16).prop_map(|id| codec::from_id(id).unwrap())
}

/// By the format's description, with none of the writer's arithmetic.
fn specified_size(record: &Plain, index: i64, base_timestamp: i64) -> usize {
    let number = |value: i64| {
        let fits = |bytes| matches!(value >> (7 * bytes - 1), 0 | -1);
        (1..10).find(|&bytes| fits(bytes)).unwrap_or(10)
    };
    let sized = |length: usize| number(length as i64) + length;
    let nullable = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(1, |bytes| sized(bytes.len()));
    let headers = record.headers.iter().map(|(key, value)| sized(key.len()) + nullable(value));
    let place = number(record.timestamp.wrapping_sub(base_timestamp)) + number(index);
    let headers = number(headers.len() as i64) + headers.sum::<usize>();
    sized(1 + place + nullable(&record.key) + nullable(&record.value) + headers)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn records_come_back_as_written(records in any_records(), compression in any_compression()) {
        let batch = seal(&records, compression);
        let read = open(&batch.stamp(ProducerStamp::NONE).to_vec()).unwrap();
        prop_assert_eq!(plain(&read), &records[..]);
        prop_assert_eq!(offsets(&read), (0..records.len() as i64).collect::<Vec<_>>());
        prop_assert_eq!(plain(&batch.records()), records);
    }

    #[test]
    fn sizes_are_known_beforehand(records in any_records(), compression in any_compression()) {
        let mut writer = BatchWriter::new(vec![0xff; 100]);
        let mut size = BATCH_OVERHEAD;
        for (index, record) in (0..).zip(&records) {
            size += specified_size(record, index, records[0].timestamp);
            prop_assert_eq!(writer.fit(&record.to_new()).batch_size, size);
            let alone = BATCH_OVERHEAD + specified_size(record, 0, record.timestamp);
            prop_assert_eq!(record.to_new().size_alone(), alone);
            writer.append(&record.to_new());
        }
        prop_assert_eq!(encode(&records, Compression::None).len(), size);
        prop_assert!(seal_in(writer, compression).size() <= size);
    }

    #[test]
    fn a_batch_in_pages_is_the_same_batch(
        records in any_records(),
        compression in any_compression(),
        padding in 0..2 * PAGE_SIZE,
        capacity in BATCH_OVERHEAD..PAGE_SIZE,
    ) {
        let padding = Plain::new(TIME, None, Some(&"x".repeat(padding)));
        let records = [&records[..], &[padding], &records].concat();
        let [paged, unsent] = [(); 2].map(|()| {
            let mut writer = BatchWriter::new(Vec::with_capacity(capacity));
            for record in records.iter().map(Plain::to_new) {
                writer.add_pages(writer.fit(&record).batch_size, || Vec::with_capacity(PAGE_SIZE));
                writer.append(&record);
            }
            writer
        });
        prop_assert_eq!(plain(&unsent.into_records()), &records[..]);
        let batch = seal_in(paged, compression);
        let sent = batch.stamp(ProducerStamp::NONE).to_vec();
        prop_assert_eq!(batch.size(), sent.len());
        prop_assert_eq!(sent, encode(&records, compression));
        prop_assert_eq!(plain(&batch.records()), records);
        let mut capacities = batch.into_buffers().map(|buffer| buffer.capacity());
        prop_assert_eq!(capacities.next(), Some(capacity));
        prop_assert!(capacities.all(|capacity| capacity == PAGE_SIZE));
    }

    #[test]
    fn records_that_are_read_back_make_the_same_batch(records in any_records()) {
        let batch = seal(&records, Compression::None);
        let mut copy = BatchWriter::new(Vec::new());
        batch.records().iter().for_each(|record| copy.append(&record.into()));
        let copy = copy.seal();
        let [copy, batch] = [copy, batch].map(|it| it.stamp(ProducerStamp::NONE).to_vec());
        prop_assert_eq!(copy, batch);
    }

    #[test]
    fn a_cursor_visits_every_record_and_shared_data_outlives_the_batch(records in any_records()) {
        let read = open(&encode(&records, Compression::Lz4)).unwrap();
        let mut cursor = Cursor::default();
        let views = std::iter::from_fn(|| read.read(&mut cursor));
        let values: Vec<_> = views.map(|view| read.share(&view).value_bytes()).collect();
        prop_assert_eq!(cursor.position(), read.size());
        drop(read);
        prop_assert!(values.iter().map(Option::as_deref).eq(records.iter().map(|r| r.value.as_deref())));
    }
}

#[test]
fn varints_of_every_width_come_back() {
    let powers = (0..63).flat_map(|bits| [(1i64 << bits) - 1, 1 << bits]);
    for value in powers.flat_map(|n| [n, -n, -n - 1]).chain([i64::MAX, i64::MIN]) {
        let mut bytes = vec![0; varint::size(value)];
        assert!(varint::write(&mut bytes, value).is_empty(), "{value}");
        assert_eq!(varint::read(&bytes), Some((value, &[][..])));
        assert_eq!(varint::read(&bytes[..bytes.len() - 1]), None);
    }
}

#[test]
fn a_varint_loses_the_bits_that_the_broker_drops() {
    assert_eq!(varint::read(&[&[0x84][..], &[0x80; 8], &[0x7e]].concat()), Some((2, &[][..])));
    assert_eq!(varint::read_length(&[0x84, 0x80, 0x80, 0x80, 0x70]), Some((Some(2), &[][..])));
    assert_eq!(varint::read(&[&[0x80; 10][..], &[0]].concat()), None, "eleven bytes");
}

#[test]
fn a_header_key_that_is_not_text_keeps_its_bytes() {
    let record = Plain { headers: vec![(b"a\xff".to_vec(), None)], ..Plain::default() };
    let records = open(&encode(&[record], Compression::None)).unwrap();
    let header = records.iter().flat_map(|record| record.headers).next().unwrap();
    assert_eq!((header.key_bytes(), &*header.key()), (&b"a\xff"[..], "a\u{fffd}"));
}

#[test]
fn a_new_stamp_leaves_bytes_in_flight_alone() {
    let batch = seal(&sample(100), Compression::Zstd);
    let stamp = ProducerStamp { producer_id: 1, epoch: 0, base_sequence: 5, transactional: false };
    let in_flight = batch.stamp(stamp);
    let copy = in_flight.to_vec();
    let again = batch.stamp(ProducerStamp { producer_id: 2, ..stamp }).to_vec();
    assert_eq!(in_flight.to_vec(), copy);
    assert_eq!(first_batch(&again).unwrap().producer_id(), 2);
    assert_eq!(plain(&open(&again).unwrap()), sample(100));
}

#[test]
fn one_buffer_serves_from_the_first_append_to_the_next_batch() {
    let buffer = Vec::with_capacity(4096);
    let address = buffer.as_ptr();
    let mut writer = BatchWriter::new(buffer);
    writer.append(&sample(1)[0].to_new());
    let batch = writer.seal();
    for epoch in [0, 1] {
        let stamped = batch.stamp(ProducerStamp { epoch, ..ProducerStamp::NONE });
        let payload = stamped.payload().next().unwrap();
        assert_eq!(payload.as_ptr(), address.wrapping_add(BATCH_OVERHEAD));
    }
    let buffer = batch.into_buffers().next().unwrap();
    assert_eq!((buffer.as_ptr(), buffer.capacity()), (address, 4096));
}
