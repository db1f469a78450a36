//! A topic's name comes to mean another log: the topic is made again, or the cluster is another.

use milena_mock::MockCluster;
use milena_rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use milena_rdkafka::{Message, Offset, TopicPartitionList};

use crate::support::{POLL, Properties, TOPIC, config, next_offset, until};

fn cluster(id: &str, port: Option<u16>, records: usize) -> MockCluster {
    let builder = MockCluster::builder().cluster_id(id).own_thread();
    let builder = port.into_iter().fold(builder, |builder, port| builder.port(port));
    let cluster = until("the port to be free", || builder.clone().start().ok());
    fill(&cluster, records);
    cluster
}

fn fill(cluster: &MockCluster, records: usize) {
    cluster.create_topic(TOPIC, 1).unwrap();
    cluster.append(TOPIC, 0, vec!["value"; records]).unwrap();
}

/// A consumer that has read ten messages of a partition that it assigned itself.
fn reader_of(cluster: &MockCluster, properties: Properties<'_>) -> BaseConsumer {
    let mut config = config(properties);
    config.set("bootstrap.servers", cluster.bootstrap()).set("group.id", "readers");
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(TOPIC, 0, Offset::Beginning).unwrap();
    consumer.assign(&list).unwrap();
    (0..10).for_each(|offset| assert_eq!(next_offset(&consumer), offset));
    consumer
}

#[test]
fn an_offset_stored_for_a_deleted_topic_is_not_committed_to_its_successor() {
    let cluster = cluster("only", None, 10);
    let consumer = reader_of(&cluster, &[("enable.auto.offset.store", "false")]);
    consumer.store_offset(TOPIC, 0, 9).unwrap();
    cluster.delete_topic(TOPIC).unwrap();
    fill(&cluster, 50);

    assert_eq!(next_offset(&consumer), 0);
    consumer.commit_consumer_state(CommitMode::Sync).unwrap_err();
    assert_eq!(cluster.committed("readers", TOPIC, 0), None);
}

#[test]
fn an_assigned_partition_keeps_its_position_in_another_cluster() {
    for (policy, mirrored) in [("earliest", Some(4)), ("latest", None), ("error", None)] {
        let old = cluster("old", None, 10);
        let consumer = reader_of(&old, &[("auto.offset.reset", policy)]);
        let port = old.bootstrap().rsplit(':').next().unwrap().parse().unwrap();
        drop(old);
        let new = cluster("new", Some(port), 20);
        mirrored.inspect(|&offset| new.commit("readers", TOPIC, 0, offset).unwrap());

        // The outage is reported as an error.
        let message = until("a message", || consumer.poll(POLL)?.ok().map(|it| it.offset()));
        assert_eq!(message, 10, "{policy}");
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
        assert_eq!(new.committed("readers", TOPIC, 0).unwrap().offset(), 11);
    }
}
