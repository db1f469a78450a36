//! Makes an admin client's calls.

use futures_executor::block_on;

use super::kafka::admin::TopicReplication;
use super::kafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic};
use super::kafka::client::DefaultClientContext;
use super::kafka::{ClientConfig, Offset, TopicPartitionList};
use super::run::PATIENCE;
use crate::script::admin::{Call, Round};
use crate::script::{GROUP, PARTITIONS, TOPIC};
use crate::stage::Stage;

pub(super) fn run(stage: &mut Stage, config: &ClientConfig, rounds: &[Round]) {
    (0..PARTITIONS).for_each(|partition| stage.append(partition, 5));
    stage.cluster.commit(GROUP, TOPIC, 0, 1).unwrap();
    let admin = config.create().unwrap();
    for round in rounds {
        if let Some(trouble) = round.trouble {
            stage.inject(trouble);
        }
        stage.note(&round.call, call(&admin, &round.call));
        stage.cluster.clear_faults();
    }
}

fn call(admin: &AdminClient<DefaultClientContext>, call: &Call) -> String {
    let options = AdminOptions::new().request_timeout(Some(PATIENCE));
    match *call {
        Call::CreateTopics { ref topics, validates_only } => {
            let new = |&(name, partitions, replicas)| {
                NewTopic::new(name, partitions, TopicReplication::Fixed(replicas))
            };
            let (topics, options) =
                (Vec::from_iter(topics.iter().map(new)), options.validate_only(validates_only));
            format!("{:?}", block_on(admin.create_topics(&topics, &options)))
        }
        Call::DeleteTopics(ref names) => {
            format!("{:?}", block_on(admin.delete_topics(names, &options)))
        }
        Call::CreatePartitions { topic, total, validates_only } => {
            let (new, options) =
                (NewPartitions::new(topic, total), options.validate_only(validates_only));
            format!("{:?}", block_on(admin.create_partitions([&new], &options)))
        }
        Call::DeleteRecords { partition, before } => {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(TOPIC, partition, Offset::from_raw(before)).unwrap();
            format!("{:?}", block_on(admin.delete_records(&list, &options)))
        }
        Call::DeleteGroups(ref names) => {
            format!("{:?}", block_on(admin.delete_groups(names, &options)))
        }
        Call::Metadata(topic) => {
            let seen = admin.inner().fetch_metadata(topic, PATIENCE).map(|metadata| {
                let mut topics = Vec::from_iter(metadata.topics().iter().map(|topic| {
                    let partitions = topic.partitions().iter();
                    let leaders = Vec::from_iter(partitions.map(|it| (it.id(), it.leader())));
                    format!("{} {:?} {leaders:?}", topic.name(), topic.error())
                }));
                topics.sort();
                (metadata.brokers().len(), topics)
            });
            format!("{seen:?}")
        }
    }
}
