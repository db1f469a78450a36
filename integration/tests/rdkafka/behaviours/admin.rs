//! The options of admin calls.

use std::time::Duration;

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::protocol::Decodable;
use milena_mock::{Api, Fault, MockCluster};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::support::{block_on, config_for, faulty_cluster};

const REQUEST_TIMED_OUT: i16 = 7;

fn admin(cluster: &MockCluster) -> AdminClient<DefaultClientContext> {
    config_for(&cluster.bootstrap(), &[]).create().unwrap()
}

#[test]
fn the_operation_timeout_is_the_brokers_and_zero_does_not_wait_for_the_change() {
    let cluster = faulty_cluster(1, 1);
    let admin = admin(&cluster);
    cluster.inject(Fault::on(Api::CreateTopics).always().error(REQUEST_TIMED_OUT));
    let timed_out = Err(("new".to_owned(), Code::RequestTimedOut));
    for (millis, outcome) in [(1234, timed_out), (0, Ok("new".to_owned()))] {
        let options = AdminOptions::new().operation_timeout(Some(Duration::from_millis(millis)));
        let topic = NewTopic::new("new", 1, TopicReplication::Fixed(1));
        assert_eq!(block_on(admin.create_topics([&topic], &options)).unwrap(), [outcome]);
        let request = cluster.requests(Api::CreateTopics).pop().unwrap();
        let sent = CreateTopicsRequest::decode(&mut request.body(), request.version()).unwrap();
        assert_eq!(sent.timeout_ms as u64, millis);
    }
}

#[test]
fn a_call_goes_to_the_broker_that_its_options_name() {
    let cluster = faulty_cluster(3, 1);
    let admin = admin(&cluster);
    for broker in 1..=3 {
        let options = AdminOptions::new().broker_id(broker);
        let name = format!("new-{broker}");
        let topic = NewTopic::new(&name, 1, TopicReplication::Fixed(1));
        block_on(admin.create_topics([&topic], &options)).unwrap();
        assert_eq!(cluster.requests(Api::CreateTopics).pop().unwrap().broker(), broker);
    }
}
