//! Compression where a broker lacks the codec.

use milena_mock::{Api, MockCluster};
use milena_rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::{PATIENCE, TOPIC, config};

#[test]
fn zstd_gives_way_to_no_compression_for_a_broker_that_cannot_take_it_or_cannot_serve_it() {
    for (produce, fetch, codec) in [(7, 10, 4), (7, 6, 0), (6, 10, 0)] {
        let cluster = MockCluster::builder().own_thread().start().unwrap();
        cluster.create_topic(TOPIC, 1).unwrap();
        cluster.cap_version(Api::Produce, produce);
        cluster.cap_version(Api::Fetch, fetch);
        let brokers = cluster.bootstrap();
        let properties = [("bootstrap.servers", brokers.as_str()), ("compression.type", "zstd")];
        let producer: BaseProducer = config(&properties).create().unwrap();
        producer.send(BaseRecord::to(TOPIC).key("k").payload(&[0; 1000])).unwrap();
        producer.flush(PATIENCE).unwrap();
        let stored = Vec::from_iter(cluster.batches(TOPIC, 0).unwrap().iter().map(|it| it.codec()));
        assert_eq!(stored, [codec], "Produce v{produce} and Fetch v{fetch}");
    }
}
