use integration::{Message, java, unique};

use super::*;

#[tokio::test]
async fn an_open_transaction_is_found_with_the_offset_at_which_readers_wait() {
    let kafka = Kafka::shared();
    let (topic, id) = (kafka.topic("held", 1).await, unique("holding"));
    java::produce(&kafka, &topic, &[], &[Message::new("before")]).await;
    let producer = java::Producer::open(&kafka, &[("transactional.id", &id)]).await;
    producer.begin().await;
    producer.send(&topic, &Message::numbered(0..2, 1)).await;

    let open = async || {
        let mut rows = table(&kafka, "transactions list --open").await.into_iter();
        rows.find(|row| row.starts_with(&id))
    };
    let row = open().await.unwrap();
    assert!(row.contains(" Ongoing ") && row.ends_with(&format!("s {topic}-0")), "{row}");
    let described = succeed(&kafka, &format!("transactions describe {id}")).await;
    let fields = "producer_id producer_epoch state timeout_ms";
    assert_eq!(described.fields(fields), java_sees(&kafka, "transaction", &id).await);
    let partitions = format!("[{{end:3,open_at:1,partition:0,topic:{topic}}}]");
    assert_eq!(described.fields("partitions"), [partitions]);
    assert!(described.fields("open_ms")[0].parse::<u32>().unwrap() < 60_000);

    let producers = format!("partitions producers {topic}");
    let fields = "producer_id producer_epoch last_sequence last_timestamp open_at";
    let all = succeed(&kafka, &producers).await.fields(fields);
    let mut all = Vec::from_iter(all.iter().map(|row| row.replace("null", "-1")));
    all.sort();
    assert_eq!(all, java_sees(&kafka, "producers", &topic).await);
    let holders = succeed(&kafka, &format!("{producers} --open")).await;
    assert_eq!(holders.fields("open_at transactional_id"), [format!("1 {id}")]);

    producer.abort().await;
    eventually("the transaction to end", async || open().await.is_none()).await;
    let listed =
        succeed(&kafka, "transactions list").await.fields("transactional_id state open_ms");
    assert!(listed.contains(&format!("{id} CompleteAbort null")), "{listed:?}");
}
