//! Writing and reading a partition.

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, MetadataRequest};

use super::peer::encode;
use super::requests::*;
use super::{Code, Scene, assert_code};

#[tokio::test]
async fn every_produce_and_fetch_version_carries_records() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    for (offset, version) in (0..).zip(3..=13) {
        let written = peer.produce(&produce(topic, plain_batch(1)), version).await;
        assert_eq!((written.error_code, written.base_offset), (0, offset));
    }
    for version in 4..=18 {
        let data = peer.fetch(&fetch(topic, 9), version).await;
        assert_eq!((offsets_in(&data), data.high_watermark), (vec![9, 10], 11));
    }
    assert_code(peer.fetch(&fetch(topic, 12), 12).await.error_code, Code::OffsetOutOfRange);
}

#[tokio::test]
async fn the_last_five_batches_are_recognised_by_their_sequence_numbers() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    let producer = peer.init_producer(None).await;
    let mut send = async |count, producer, sequence| {
        peer.produce(&produce(topic, batch(count, producer, sequence, false)), 9).await
    };
    for sequence in 0..6 {
        assert_eq!(send(1, producer, sequence).await.base_offset, i64::from(sequence));
    }
    let retry = send(1, producer, 1).await;
    assert_eq!((retry.error_code, retry.base_offset, retry.log_append_time_ms), (0, 1, time(0)));
    for (count, sequence) in [(1, 0), (2, 4), (1, 7)] {
        assert_code(
            send(count, producer, sequence).await.error_code,
            Code::OutOfOrderSequenceNumber,
        );
    }
    let bumped = (producer.0, 1);
    assert_code(send(1, bumped, 6).await.error_code, Code::OutOfOrderSequenceNumber);
    assert_eq!(send(1, bumped, 0).await.base_offset, 6);
    assert_code(send(1, producer, 6).await.error_code, Code::InvalidProducerEpoch);
}

#[tokio::test]
async fn an_unknown_producer_starts_at_any_sequence_which_wraps() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    peer.produce(&produce(topic, plain_batch(1)), 9).await;
    let producer = peer.init_producer(None).await;
    for (count, sequence, offset) in [(3, i32::MAX - 1, 1), (1, 1, 4)] {
        let written =
            peer.produce(&produce(topic, batch(count, producer, sequence, false)), 9).await;
        assert_eq!((written.error_code, written.base_offset), (0, offset));
    }
}

#[tokio::test]
async fn unsound_batches_are_refused() {
    let (Scene { topic, .. }, peer) =
        &mut Scene::with_config(1, &[("max.message.bytes", "100")]).await;
    let mut flipped = plain_batch(1);
    flipped[67] ^= 1;
    for (bytes, code) in [
        (flipped, Code::CorruptMessage),
        (plain_batch(6), Code::MessageTooLarge),
        ([plain_batch(1), plain_batch(1)].concat(), Code::InvalidRecord),
        (batch(1, (7, 0), -1, false), Code::InvalidRecord),
    ] {
        assert_code(peer.produce(&produce(topic, bytes), 9).await.error_code, code);
    }
    assert_eq!(peer.fetch(&fetch(topic, 0), 12).await.high_watermark, 0);
}

#[tokio::test]
async fn a_compacted_topic_names_the_records_without_keys() {
    let (Scene { topic, .. }, peer) =
        &mut Scene::with_config(1, &[("cleanup.policy", "compact")]).await;
    let refused = peer.produce(&produce(topic, plain_batch(2)), 9).await;
    assert_code(refused.error_code, Code::InvalidRecord);
    assert_eq!(Vec::from_iter(refused.record_errors.iter().map(|it| it.batch_index)), [0, 1]);
}

#[tokio::test]
async fn without_acks_there_is_no_answer_and_an_error_closes_the_connection() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    peer.send(&produce(topic, plain_batch(1)).with_acks(0), 9).await;
    assert_eq!(offsets_in(&peer.fetch(&fetch(topic, 0).with_max_wait_ms(60_000), 12).await), [0]);
    peer.send(&produce(topic, batch(1, (7, 0), -1, false)).with_acks(0), 9).await;
    assert!(peer.receive_frame().await.is_err());
}

#[tokio::test]
async fn a_fetch_is_cut_at_its_limit_but_the_first_batch_comes_whole() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    for _ in 0..3 {
        peer.produce(&produce(topic, plain_batch(2)), 9).await;
    }
    let size = plain_batch(2).len();
    let limited = |bytes: usize| fetch(topic, 1).with_max_bytes(bytes as i32);
    assert_eq!(offsets_in(&peer.fetch(&limited(1), 12).await), [0, 1]);
    assert_eq!(peer.fetch(&limited(size + 20), 12).await.records.unwrap().len(), size + 20);
}

#[tokio::test]
async fn a_waiting_fetch_returns_when_a_record_arrives() {
    let (scene, mut reader) = Scene::new(1).await;
    reader.send(&fetch(&scene.topic, 0).with_max_wait_ms(600_000), 12).await;
    scene.peer().await.produce(&produce(&scene.topic, plain_batch(1)), 9).await;
    let response = reader.receive::<FetchRequest>(12).await;
    assert_eq!(offsets_in(&response.responses[0].partitions[0]), [0]);
}

#[tokio::test]
async fn a_fetch_session_reports_only_news() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    let full = peer.call(&fetch(topic, 0).with_session_epoch(0), 13).await;
    assert_eq!(full.responses.len(), 1);
    let next =
        |epoch| FetchRequest::default().with_session_id(full.session_id).with_session_epoch(epoch);
    assert_eq!(peer.call(&next(1), 13).await.responses, []);
    peer.produce(&produce(topic, plain_batch(1)), 9).await;
    assert_eq!(offsets_in(&peer.fetch(&next(2), 13).await), [0]);
    assert_code(peer.call(&next(2), 13).await.error_code, Code::InvalidFetchSessionEpoch);
    assert_code(peer.call(&next(3), 12).await.error_code, Code::FetchSessionTopicIdError);

    let forgotten = ForgottenTopic::default().with_topic_id(topic.id).with_partitions(vec![0]);
    let closed = peer.call(&next(3).with_forgotten_topics_data(vec![forgotten]), 13).await;
    assert_eq!((closed.error_code, closed.session_id, closed.responses.len()), (0, 0, 0));
    assert_code(peer.call(&next(4), 13).await.error_code, Code::FetchSessionIdNotFound);
}

#[tokio::test]
async fn offsets_are_found_by_time_and_by_epoch() {
    let (Scene { topic, .. }, peer) = &mut Scene::new(1).await;
    peer.produce(&produce(topic, plain_batch(3)), 9).await;
    for (asked, offset, timestamp) in
        [(-1, 3, -1), (-2, 0, -1), (-3, 2, time(2)), (time(0) + 1, 1, time(1)), (time(3), -1, -1)]
    {
        let response = peer.call(&list_offsets(topic, 0, asked), 7).await;
        let found = &response.topics[0].partitions[0];
        assert_eq!((found.error_code, found.offset, found.timestamp), (0, offset, timestamp));
    }
    assert_eq!(peer.end_of_epoch(topic, 0).await, (0, 3));
    assert_eq!(peer.end_of_epoch(topic, 1).await, (-1, -1));
    let mut ahead = fetch(topic, 0);
    ahead.topics[0].partitions[0].current_leader_epoch = 1;
    assert_code(peer.fetch(&ahead, 12).await.error_code, Code::UnknownLeaderEpoch);
}

#[tokio::test]
async fn only_api_versions_survives_an_unknown_version() {
    let (_scene, mut peer) = Scene::new(1).await;
    let unnamed = ApiVersionsRequest::default();
    assert_code(peer.call(&unnamed, 3).await.error_code, Code::InvalidRequest);
    let mut frame = encode(&unnamed, 3);
    frame[3] = 99;
    peer.send_frame(&frame).await;
    let refusal = peer.receive::<ApiVersionsRequest>(0).await;
    assert_code(refusal.error_code, Code::UnsupportedVersion);
    assert_eq!(refusal.api_keys[0].api_key, 18);

    let mut frame = encode(&MetadataRequest::default(), 12);
    frame[3] = 99;
    peer.send_frame(&frame).await;
    assert!(peer.receive_frame().await.is_err());
}
