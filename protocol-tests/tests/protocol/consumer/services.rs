//! Services that speak Kafka's protocol in their own way.

use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::{ApiKey, FetchResponse, TopicName};
use milena::consumer::{Isolation, Position};

use crate::support::peer::scripted;
use crate::support::{in_time, mock};

#[tokio::test(start_paused = true)]
async fn a_list_of_aborted_transactions_hides_nothing_under_read_uncommitted() {
    let log = mock(1, &[("t", 1)]);
    log.append_transactional("t", 0, 7, ["aborted"]).unwrap();
    let data = PartitionData::default()
        .with_high_watermark(1)
        .with_aborted_transactions(Some(vec![
            AbortedTransaction::default().with_producer_id(7.into()),
        ]))
        .with_records(Some(log.batches("t", 0).unwrap()[0].bytes().clone()));
    let topic = FetchableTopicResponse::default().with_topic(TopicName("t".into()));
    let response = FetchResponse::default().with_responses(vec![topic.with_partitions(vec![data])]);

    let client = scripted(move |mut peer| {
        let response = response.clone();
        async move {
            let request = peer.lead_until(ApiKey::Fetch).await?;
            peer.answer(&request, &response).await?;
            peer.fall_silent().await
        }
    });
    let consumer = client.build().unwrap().consumer().isolation(Isolation::ReadUncommitted);
    let consumer = consumer.assign([(("t", 0), Position::Offset(0))]).build().unwrap();
    let batch = in_time("the record", consumer.recv()).await.unwrap();
    assert_eq!(batch.first().unwrap().value(), Some(&b"aborted"[..]));
}
