use std::fmt::Debug;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

use super::api::for_each_api;
use super::*;
use crate::error::ErrorKind;
use crate::record::{BatchWriter, NewRecord, ProducerStamp, StampedBatch};
use crate::topic::TopicPartition;

/// A test to run for each API.
pub(super) trait ApiCheck {
    fn run<R: TestRequest>();
}

pub(super) trait TestMessage: Encodable + Decodable + Default + PartialEq + Debug {}
impl<M: Encodable + Decodable + Default + PartialEq + Debug> TestMessage for M {}

pub(super) trait TestRequest: Request<Response: TestMessage> + TestMessage {}
impl<R: Request<Response: TestMessage> + TestMessage> TestRequest for R {}

/// The frame as `kafka-protocol` alone would write it.
fn reference_frame<R: Request + Encodable>(request: &R, version: i16) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY as i16)
        .with_request_api_version(version)
        .with_correlation_id(7)
        .with_client_id(Some(str_bytes("tester")));
    let mut frame = Vec::new();
    header.encode(&mut frame, R::KEY.request_header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    [&(frame.len() as i32).to_be_bytes()[..], &frame].concat()
}

/// A response with an unknown tagged field in its header, where the version has those.
fn response_frame<M: Encodable + HeaderVersion>(response: &M, version: i16) -> Bytes {
    let header = ResponseHeader::default().with_unknown_tagged_field(9, "later".into());
    let mut frame = Vec::new();
    header.encode(&mut frame, M::header_version(version)).unwrap();
    response.encode(&mut frame, version).unwrap();
    frame.into()
}

fn bytes_of(frame: &Frame) -> Vec<u8> {
    frame.pieces().flatten().copied().collect()
}

fn lies_within(part: &[u8], whole: &[u8]) -> bool {
    whole.as_ptr_range().contains(&part.as_ptr())
}

#[test]
fn every_listed_version_can_be_sent_and_answered() {
    struct Exchange;
    impl ApiCheck for Exchange {
        fn run<R: TestRequest>() {
            assert!(std::any::type_name::<R>().ends_with(&format!("::{}Request", R::NAME)));
            assert!(std::any::type_name::<R::Response>().contains(&format!("::{}Resp", R::NAME)));
            for version in R::VERSIONS {
                let written = bytes_of(&encode(&R::default(), version, 7, "tester").unwrap());
                let case = format!("{} v{version}", R::NAME);
                assert_eq!(written, reference_frame(&R::default(), version), "{case}");

                let frame = response_frame(&R::Response::default(), version);
                let response = decode::<R>(frame.clone(), version).unwrap();
                assert_eq!(response_frame(&response, version), frame, "{case}");
            }
        }
    }
    for_each_api::<Exchange>();
}

/// Batches of a few topics, with sizes around those at which a length grows or a piece is shared.
fn produced_batches() -> impl Strategy<Value = Vec<(TopicPartition, StampedBatch)>> {
    let size = prop_oneof![0..3usize, 55..65usize, 495..520usize, 16_300..16_330usize];
    let topic = ("[a-z]{1,200}", vec((any::<i32>(), size, any::<bool>()), 1..4));
    vec(topic, 0..4).prop_map(|topics| {
        let batches = topics.into_iter().enumerate().flat_map(|(number, (name, partitions))| {
            partitions.into_iter().map(move |(index, size, is_paged)| {
                let value = vec![index as u8; size];
                let record = NewRecord::new(0, None, Some(&value), std::iter::empty());
                let mut writer = BatchWriter::new(Vec::with_capacity(128));
                if is_paged {
                    writer.add_pages(writer.fit(&record).batch_size, Vec::new);
                }
                writer.append(&record);
                let batch = writer.seal().stamp(ProducerStamp::NONE);
                (TopicPartition::new(format!("{name}{number}"), index), batch)
            })
        });
        batches.collect()
    })
}

proptest! {
    #[test]
    fn produce_has_the_reference_bytes_and_shares_its_batches(
        batches in produced_batches(),
        transactional_id in option::of("[a-zé]{0,9}"),
        acks in -1..=1i16,
        timeout_ms in any::<i32>(),
    ) {
        let topics = batches.chunk_by(|(a, _), (b, _)| a.topic() == b.topic()).map(|batches| {
            let partitions = batches.iter().map(|(name, batch)| {
                let data = PartitionProduceData::default().with_index(name.partition());
                data.with_records(Some(batch.to_vec().into()))
            });
            let topic = TopicProduceData::default().with_name(topic_name(batches[0].0.topic()));
            topic.with_partition_data(partitions.collect())
        });
        let transactional_id = transactional_id.as_deref();
        let reference = ProduceRequest::default()
            .with_transactional_id(transactional_id.map(|id| str_bytes(id).into()))
            .with_acks(acks)
            .with_timeout_ms(timeout_ms)
            .with_topic_data(topics.collect());
        let request = Produce { transactional_id, acks, timeout_ms, batches: &batches };
        for version in Produce::VERSIONS {
            let frame = encode(&request, version, 7, "tester").unwrap();
            prop_assert!(bytes_of(&frame) == reference_frame(&reference, version), "v{version}");
            prop_assert_eq!(frame.size(), bytes_of(&frame).len());
            prop_assert!(frame.pieces().all(|piece| !piece.is_empty()));
            let payloads = batches.iter().flat_map(|(_, batch)| batch.payload());
            for large in payloads.filter(|piece| piece.len() >= 1000) {
                prop_assert!(frame.pieces().any(|piece| piece.as_ptr() == large.as_ptr()));
            }
        }
    }
}

#[test]
fn fetched_records_are_slices_of_the_frame_and_cost_no_allocation() {
    let partition = PartitionData::default().with_records(Some(vec![1; 1000].into()));
    let topic = FetchableTopicResponse::default().with_partitions(vec![partition; 50]);
    let response = FetchResponse::default().with_responses(vec![topic]);
    for version in <FetchRequest as Request>::VERSIONS {
        let frame = response_frame(&response, version);
        let (shared, mut decoded) = (frame.clone(), None);
        let allocations =
            allocation_counter::measure(|| decoded = decode::<FetchRequest>(shared, version).ok());
        assert_eq!(allocations.count_total, 2, "one for the topics and one for the partitions");
        for partition in &decoded.unwrap().responses[0].partitions {
            assert!(lies_within(partition.records.as_ref().unwrap(), &frame));
        }
    }
}

#[test]
fn what_cannot_be_encoded_names_the_api_and_the_reason() {
    let stable = OffsetFetchRequest::default().with_require_stable(true);
    let error = encode(&stable, 5, 0, "").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().starts_with("cannot encode OffsetFetch v5: "), "{error}");
    assert_eq!(encode(&stable, 10, 0, "").unwrap_err().kind(), ErrorKind::Unsupported);

    let long = "x".repeat(40_000);
    assert_eq!(encode(&stable, 7, 0, &long).unwrap_err().kind(), ErrorKind::InvalidInput);
    let heartbeat = HeartbeatRequest::default().with_member_id(str_bytes(&long));
    assert_eq!(encode(&heartbeat, 3, 0, "").unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_damaged_header_or_body_is_a_protocol_error() {
    let frame = response_frame(&MetadataResponse::default(), 12);
    for len in 0..frame.len() {
        let error = decode::<MetadataRequest>(frame.slice(..len), 12).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol);
        assert!(error.to_string().starts_with("bad Metadata v12 response: "), "{error}");
    }
}

#[test]
fn throttling_is_the_clients_job_only_in_later_versions() {
    let throttle = |millis, version| {
        ProduceRequest::throttle(&ProduceResponse::default().with_throttle_time_ms(millis), version)
    };
    assert_eq!(throttle(250, 6), Duration::from_millis(250));
    assert_eq!(throttle(250, 5), Duration::ZERO);
    assert_eq!(throttle(-1, 6), Duration::ZERO);
}

fn offering(key: ApiKey, min: i16, max: i16) -> ApiVersionsResponse {
    let api = ApiVersion::default().with_api_key(key as i16);
    ApiVersionsResponse::default()
        .with_api_keys(vec![api.with_min_version(min).with_max_version(max)])
}

#[test]
fn a_refusal_of_api_versions_is_read_in_the_first_layout_and_leads_down() {
    let fallback = |frame: Bytes, tried| {
        let refusal = decode::<ApiVersionsRequest>(frame, tried).unwrap();
        assert_eq!(refusal.error_code, 35);
        api_versions_fallback(&refusal, tried)
    };
    let refusal =
        |max| response_frame(&offering(ApiKey::ApiVersions, 0, max).with_error_code(35), 0);
    assert_eq!(fallback(refusal(2), 4), Some(2));
    assert_eq!(fallback(refusal(9), 4), Some(3));
    assert_eq!(fallback(refusal(-5), 4), Some(0));
    assert_eq!(fallback(refusal(2), 0), None);
    assert_eq!(fallback(Bytes::from_static(&[0, 0, 0, 1, 0, 35, 0x7f]), 4), Some(0));
}

#[test]
fn the_software_name_and_version_are_ones_that_brokers_accept() {
    let request = api_versions_request();
    let rule = regex_lite::Regex::new("^[a-zA-Z0-9][a-zA-Z0-9.-]*[a-zA-Z0-9]$").unwrap();
    assert!(rule.is_match(&request.client_software_name));
    assert!(rule.is_match(&request.client_software_version));
    assert!(encode(&request, 0, 0, "").is_ok());
}

#[test]
fn the_highest_shared_version_is_picked_and_a_miss_names_both_ranges() {
    let versions = Versions::from_response(&offering(ApiKey::OffsetFetch, 5, 99));
    assert_eq!(versions.pick::<OffsetFetchRequest>().unwrap(), 9);
    assert_eq!(versions.pick_in::<OffsetFetchRequest>(..8).unwrap(), 7);

    let error = versions.pick_in::<OffsetFetchRequest>(..=4).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(
        error.to_string(),
        "this needs OffsetFetch v2 to v4, and the broker offers v5 to v99"
    );
    assert_eq!(
        versions.pick_in::<FetchRequest>(10..).unwrap_err().to_string(),
        "this needs Fetch v10 to v18, and the broker does not offer it"
    );
}

#[test]
fn finalized_features_count_only_with_an_epoch() {
    let name = "transaction.version";
    let feature = FinalizedFeatureKey::default().with_name(name.into()).with_max_version_level(2);
    let response = ApiVersionsResponse::default().with_finalized_features(vec![feature]);
    assert_eq!(Versions::from_response(&response).finalized_feature(name), None);
    let response = response.with_finalized_features_epoch(0);
    assert_eq!(Versions::from_response(&response).finalized_feature(name), Some(2));
}

#[test]
fn an_embedded_message_from_the_future_is_read_as_the_newest_known() {
    let subscription = ConsumerProtocolSubscription::default()
        .with_topics(vec![str_bytes("orders")])
        .with_rack_id(Some(str_bytes("east")));
    let mut body = encode_embedded(&subscription).unwrap();
    assert_eq!(body.get_i16(), 3);
    let decode_as = |version: i16| {
        let bytes = [&version.to_be_bytes()[..], &body, b"a new field"].concat();
        decode_embedded::<ConsumerProtocolSubscription>(bytes.into())
    };
    assert_eq!(decode_as(77).unwrap(), subscription);
    assert_eq!(decode_as(-1).unwrap_err().kind(), ErrorKind::Protocol);
}

#[test]
fn null_bytes_are_read_as_empty_where_the_schema_forbids_them() {
    // A correlation id, no throttle, REBALANCE_IN_PROGRESS, and then a null assignment.
    let plain = [&[0; 8][..], &[0, 27], &[0xff; 4]].concat();
    let flexible = [&[0; 9][..], &[0, 27], &[0, 0]].concat();
    for (frame, version) in [(plain, 3), (flexible, 4)] {
        let response = decode::<SyncGroupRequest>(frame.into(), version).unwrap();
        assert_eq!((response.error_code, response.assignment.len()), (27, 0));
    }
}
