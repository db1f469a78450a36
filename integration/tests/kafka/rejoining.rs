//! A member that has given up its place while the coordinator still keeps it.

use integration::{Cutter, Kafka, Message, eventually, native, unique};

use crate::roster::Reader;

/// The member's clock ends its session after 3 s and the broker's after 15 s. A coordinator that
/// restarts is behind its members in the same way, since it starts their sessions afresh.
#[tokio::test]
async fn a_static_server_side_member_goes_on_after_an_outage() {
    let (kafka, cutter) = (Kafka::shared(), Cutter::new());
    let (topic, group) = (kafka.topic("outage", 2).await, unique("outage"));
    let client = kafka.client_builder().connector(cutter.clone()).build().unwrap();
    let properties = [
        ("group.protocol", "consumer"),
        ("group.instance.id", "one"),
        ("session.timeout.ms", "3000"),
    ];
    let reader = Reader::start(Reader::builder(&client, &group, &properties).topics([&topic]));
    eventually("an assignment", async || reader.assignment().len() == 2).await;

    cutter.set_offline(true);
    eventually("the loss", async || reader.assignment().is_empty()).await;
    cutter.set_offline(false);

    native::produce(&kafka, &topic, &[], &Message::numbered(0..4, 2)).await;
    let ended = async || reader.records().len() >= 4 || !reader.errors().is_empty();
    eventually("the records", ended).await;
    assert!(reader.errors().is_empty(), "{:?}", reader.errors());
}
