//! Holds the table and the walker against `kafka-protocol`, for every API and version.
//!
//! Messages are made up from the table. Were it wrong anywhere, the crate would refuse them, stop at
//! another byte, or allocate more than was counted.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::BufMut;
use fastrand::Rng;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, FetchResponse, MetadataResponse,
};
use kafka_protocol::protocol::Encodable;

use super::walk::measure;
use super::*;
use crate::wire::api::for_each_api;
use crate::wire::tests::{ApiCheck, TestRequest};
use crate::wire::{OffsetCommitById, Request};

const MESSAGES_PER_VERSION: u64 = 40;
const MUTATIONS_PER_MESSAGE: usize = 25;
const LIMIT: usize = 1 << 20;

/// Writes a random message of a shape.
struct Generator {
    rng: Rng,
    version: i16,
}

impl Generator {
    fn structure(&mut self, shape: &Shape, out: &mut Vec<u8>) {
        let (version, flexible) = (self.version, self.version >= shape.flexible_from);
        for field in shape.fields.iter().filter(|f| f.tag.is_none() && f.is_in(version)) {
            self.value(field.kind, flexible, out);
        }
        if !flexible {
            return;
        }
        // The low tags show whether the crate knows one that the table does not.
        let mut tagged = Vec::new();
        for tag in [0, 1, 2, 3, 4, 5, 100] {
            let mut value = Vec::new();
            match shape.fields.iter().find(|field| field.tag == Some(tag)) {
                Some(field) if field.is_in(version) && self.rng.bool() => {
                    self.value(field.kind, true, &mut value);
                }
                None if self.rng.u8(..8) == 0 => value.put_bytes(0xff, self.rng.usize(..4)),
                _ => continue,
            }
            tagged.push((tag, value));
        }
        put_varint(tagged.len(), out);
        for (tag, value) in tagged {
            put_varint(tag as usize, out);
            put_varint(value.len(), out);
            out.extend(value);
        }
    }

    fn value(&mut self, kind: Kind, compact: bool, out: &mut Vec<u8>) {
        let mut put_len = |len: usize, width| match compact {
            true => put_varint(len + 1, out),
            false => out.put_uint(len as u64, width),
        };
        match kind {
            // Below 0x7f, so that no float is a NaN, which would not equal itself.
            Kind::Fixed(len) => out.extend((0..len).map(|_| self.rng.u8(..0x7f))),
            Kind::Str | Kind::Blob => {
                let len = if self.rng.u8(..20) == 0 { 130 } else { self.rng.usize(..5) };
                put_len(len, if matches!(kind, Kind::Str) { 2 } else { 4 });
                out.extend((0..len).map(|_| self.rng.alphanumeric() as u8));
            }
            Kind::Array(&element) => {
                let count = self.rng.usize(..3);
                put_len(count, 4);
                (0..count).for_each(|_| self.value(element, compact, out));
            }
            Kind::Struct(shape) => self.structure(shape, out),
            Kind::Optional(_) if self.rng.bool() => out.put_i8(-1),
            Kind::Optional(shape) => {
                out.put_i8(1);
                self.structure(shape, out);
            }
        }
    }
}

pub(in crate::wire) fn put_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn mutate(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    const LENGTHS: [&[u8]; 7] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0xff, 0x07],
        &[0x82, 0x80, 0x80, 0x80, 0xf0],
        &[0xff, 0xff],
        &[0],
        &[2],
    ];
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..=2) {
        let start = rng.usize(..=bytes.len());
        let length = LENGTHS[rng.usize(..LENGTHS.len())];
        let (removed, inserted) = match rng.u8(..4) {
            0 => (1, &[rng.u8(..)][..]),
            1 => (rng.usize(1..4), &[][..]),
            2 => (1, length),
            _ => (length.len(), length),
        };
        bytes.splice(start..bytes.len().min(start + removed), inserted.iter().copied());
    }
    bytes
}

/// Decodes bytes that pass the walk, and checks that the crate does as the walker foresaw.
fn decode_as_foreseen<M: Decodable + Shaped>(bytes: &[u8], version: i16, case: &str) -> Option<M> {
    let foreseen = measure(&M::SHAPE, bytes, version, LIMIT).ok()?;
    let whole = Bytes::copy_from_slice(bytes);
    let mut rest = whole.clone();
    let mut decoded = None;
    let allocated = allocation_counter::measure(|| decoded = M::decode(&mut rest, version).ok());
    let allocated = allocated.bytes_max as usize;
    if decoded.is_some() {
        assert_eq!(bytes.len() - rest.len(), foreseen.wire_len, "{case}: {bytes:02x?}");
        assert!(allocated <= foreseen.decoded_size, "{case}: took {allocated} for {bytes:02x?}");
    } else {
        // The crate's error takes a little, and more with a backtrace.
        assert!(allocated <= foreseen.decoded_size + (64 << 10), "{case}: {bytes:02x?}");
    }
    decoded
}

fn check<M: Decodable + Encodable + Shaped + PartialEq + Debug>(versions: RangeInclusive<i16>) {
    let (mut refused, mut accepted) = (0, 0);
    for version in versions {
        for seed in 0..MESSAGES_PER_VERSION {
            let case = format!("{} v{version}, seed {seed}", std::any::type_name::<M>());
            let mut generator = Generator { rng: Rng::with_seed(seed), version };
            let mut generated = Vec::new();
            generator.structure(&M::SHAPE, &mut generated);
            let message: M = decode_as_foreseen(&generated, version, &case).expect(&case);

            let mut encoded = Vec::new();
            message.encode(&mut encoded, version).expect(&case);
            let walked = measure(&M::SHAPE, &encoded, version, LIMIT).expect(&case);
            assert_eq!(walked.wire_len, encoded.len(), "{case}");
            assert_eq!(decode_as_foreseen(&encoded, version, &case), Some(message), "{case}");
            let cut = &encoded[..generator.rng.usize(..encoded.len())];
            assert!(measure(&M::SHAPE, cut, version, LIMIT).is_err(), "{case}");

            for _ in 0..MUTATIONS_PER_MESSAGE {
                let mutant = mutate(&generated, &mut generator.rng);
                match decode_as_foreseen::<M>(&mutant, version, &case) {
                    Some(_) => accepted += 1,
                    None => refused += 1,
                }
            }
        }
    }
    assert!(refused > 0 && accepted > 0, "the mutations should reach both outcomes");
}

#[test]
fn the_walker_foresees_the_decoder_of_every_response() {
    struct Responses;
    impl ApiCheck for Responses {
        fn run<R: TestRequest>() {
            check::<R::Response>(R::VERSIONS);
        }
    }
    for_each_api::<Responses>();
    check::<<OffsetCommitById as Request>::Response>(OffsetCommitById::VERSIONS);
}

#[test]
fn the_walker_foresees_the_decoders_of_the_consumer_protocol() {
    check::<ConsumerProtocolSubscription>(0..=3);
    check::<ConsumerProtocolAssignment>(0..=3);
}

fn refusal<M: Decodable + Shaped + Debug>(bytes: &[u8], version: i16) -> String {
    decode::<M>(Bytes::copy_from_slice(bytes), version, LIMIT).unwrap_err().to_string()
}

#[test]
fn a_count_of_two_billion_is_refused() {
    assert_eq!(
        refusal::<MetadataResponse>(&[0x7f, 0xff, 0xff, 0xff], 1),
        "an array claims 2147483647 elements, at byte 4 of 4"
    );
}

#[test]
fn elements_that_are_all_there_may_still_take_too_much_memory() {
    let topics = |count: usize| {
        let mut bytes = vec![0; 10];
        put_varint(count + 1, &mut bytes);
        bytes.extend([1, 1, 0].repeat(count));
        bytes.push(0);
        bytes
    };
    assert!(decode::<FetchResponse>(topics(1_000).into(), 12, LIMIT).is_ok());
    assert!(refusal::<FetchResponse>(&topics(20_000), 12).contains("limit of 1 MiB"));
}

#[test]
fn unknown_tagged_fields_count_towards_the_memory() {
    let with_tags = |count: usize| {
        let mut bytes = [&[0; 10][..], &[1]].concat();
        put_varint(count, &mut bytes);
        for tag in 0..count {
            put_varint(10 + tag, &mut bytes);
            bytes.push(0);
        }
        bytes
    };
    assert!(decode_as_foreseen::<FetchResponse>(&with_tags(5_000), 12, "many tags").is_some());
    assert!(refusal::<FetchResponse>(&with_tags(50_000), 12).contains("limit of 1 MiB"));
}

#[test]
fn a_count_cannot_hide_in_or_behind_a_known_tagged_field() {
    let endpoints = |stated_len: u8, value: &[u8]| {
        refusal::<FetchResponse>(&[&[0; 10][..], &[1, 1, 0, stated_len], value].concat(), 16)
    };
    let huge = [0xff, 0xff, 0xff, 0xff, 0x07];
    assert!(endpoints(5, &huge).contains("claims 2147483646 elements"));
    assert!(endpoints(0, &huge).contains("claims 2147483646 elements"));
    assert!(endpoints(2, &[1, 0]).contains("tagged field 0 has the wrong size"));
}
