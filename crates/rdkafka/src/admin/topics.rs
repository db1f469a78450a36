//! Creating, growing and deleting topics, and deleting their records.

use milena::admin::Outcomes;

use super::{AdminClient, AdminOptions, TopicResult, by_name, checked, item_results, owned};
use crate::client::ClientContext;
use crate::error::{CodeExt, KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::{Offset, TopicPartitionList};

/// For each partition in turn, the ids of its brokers, the preferred leader first.
pub type PartitionAssignment<'a> = &'a [&'a [i32]];

/// A topic, its new number of partitions, and the brokers of each added one.
type PartitionIncrease = (String, i32, Vec<Vec<i32>>);

/// Which brokers hold a new topic's partitions.
#[derive(Debug)]
pub enum TopicReplication<'a> {
    /// This many for each, chosen by the cluster. -1 is its default.
    Fixed(i32),
    /// These.
    Variable(PartitionAssignment<'a>),
}

/// A topic to create.
#[derive(Debug)]
pub struct NewTopic<'a> {
    /// Its name.
    pub name: &'a str,
    /// How many partitions it has. -1 is the cluster's default.
    pub num_partitions: i32,
    /// Which brokers hold them.
    pub replication: TopicReplication<'a>,
    /// Its configs, by name.
    pub config: Vec<(&'a str, &'a str)>,
}

impl<'a> NewTopic<'a> {
    /// A topic with no configs of its own.
    pub fn new(name: &'a str, num_partitions: i32, replication: TopicReplication<'a>) -> Self {
        Self { name, num_partitions, replication, config: Vec::new() }
    }

    /// Adds a config.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.config.push((key, value));
        self
    }

    fn to_native(&self) -> KafkaResult<milena::admin::NewTopic> {
        let Self { name, num_partitions: count, .. } = *self;
        let refuse = |text| Err(KafkaError::AdminOpCreation(text));
        let topic = milena::admin::NewTopic::new(checked(name)?);
        let topic = match self.replication {
            _ if !(-1..=100_000).contains(&count) => {
                let range = "1..100000 or -1 for broker default";
                return refuse(format!("num_partitions out of expected range {range}"));
            }
            TopicReplication::Fixed(factor @ -1..=10_000) => {
                topic.partitions(count).replication_factor(factor as i16)
            }
            TopicReplication::Fixed(_) => {
                return refuse("replication_factor out of expected range -1..10000".into());
            }
            TopicReplication::Variable(brokers) if usize::try_from(count) == Ok(brokers.len()) => {
                topic.replicas(brokers.iter().copied())
            }
            TopicReplication::Variable(brokers) => {
                return refuse(format!(
                    "replication configuration for topic '{name}' assigns {} partition(s), which \
                     does not match the specified number of partitions ({count})",
                    brokers.len()
                ));
            }
        };
        Ok(self.config.iter().fold(topic, |topic, &(key, value)| topic.config(key, value)))
    }
}

/// A topic to grow.
pub struct NewPartitions<'a> {
    /// Its name.
    pub topic_name: &'a str,
    /// How many partitions it is to have in all.
    pub new_partition_count: usize,
    /// The brokers of the added partitions, unless the cluster is to choose.
    pub assignment: Option<PartitionAssignment<'a>>,
}

impl<'a> NewPartitions<'a> {
    /// Grows a topic to a total, on brokers that the cluster chooses.
    pub fn new(topic_name: &'a str, new_partition_count: usize) -> Self {
        Self { topic_name, new_partition_count, assignment: None }
    }

    /// Chooses the brokers of the added partitions.
    pub fn assign(self, assignment: PartitionAssignment<'a>) -> Self {
        Self { assignment: Some(assignment), ..self }
    }

    fn to_native(&self) -> KafkaResult<PartitionIncrease> {
        let (name, total) = (checked(self.topic_name)?, self.new_partition_count);
        let brokers = self.assignment.unwrap_or_default();
        if brokers.len() > total {
            return Err(KafkaError::AdminOpCreation(format!(
                "partition assignment for topic '{name}' assigns {} partition(s), which is more \
                 than the requested total number of partitions ({total})",
                brokers.len()
            )));
        }
        if !(1..=100_000).contains(&total) {
            let text = "new_total_cnt out of expected range 1..100000".to_owned();
            return Err(KafkaError::AdminOpCreation(text));
        }
        Ok((name, total as i32, brokers.iter().map(|ids| ids.to_vec()).collect()))
    }
}

impl<C: ClientContext> AdminClient<C> {
    /// Creates topics, each by itself.
    pub fn create_topics<'a, I>(
        &self,
        topics: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a NewTopic<'a>>,
    {
        self.create(topics.into_iter().map(NewTopic::to_native).collect(), opts)
    }

    /// Deletes topics, each by itself.
    pub fn delete_topics(
        &self,
        topic_names: &[&str],
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let only_starts = opts.only_starts_changes();
        self.start(opts, owned(topic_names), move |admin, names| async move {
            topic_results(admin.delete_topics(names).await, only_starts)
        })
    }

    /// Adds partitions to topics, which moves keys to other partitions.
    pub fn create_partitions<'a, I>(
        &self,
        partitions: I,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C, I>
    where
        I: IntoIterator<Item = &'a NewPartitions<'a>>,
    {
        self.grow(partitions.into_iter().map(NewPartitions::to_native).collect(), opts)
    }

    /// Deletes the records before each offset, or all with [`Offset::End`]. The answer has each
    /// partition's new beginning, or its error.
    pub fn delete_records(
        &self,
        offsets: &TopicPartitionList,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<TopicPartitionList>> + use<C> {
        let raw = |offset: Offset| offset.to_raw().unwrap_or(i64::MIN);
        let before = offsets.iter().map(|entry| (entry.name().clone(), raw(entry.offset())));
        self.start(opts, Ok(before.collect()), |admin, before| async move {
            let mut list = TopicPartitionList::new();
            for (name, result) in item_results(admin.delete_records(before).await)? {
                let result = result.map_err(RDKafkaErrorCode::of_partition);
                let offset = match result {
                    Ok(offset) => Offset::from_raw(offset),
                    Err(RDKafkaErrorCode::UnknownPartition) => Offset::Invalid,
                    // A broker answers -1 with its error.
                    Err(_) => Offset::End,
                };
                list.push(name, offset).put_error(result.err());
            }
            // librdkafka first looks for the leaders, and gives up if it finds none.
            let unknown = Some(RDKafkaErrorCode::UnknownPartition);
            let is_unknown = |error: KafkaError| error.rdkafka_error_code() == unknown;
            match list.count() > 0 && list.iter().all(|it| it.error().is_err_and(is_unknown)) {
                true => Err(KafkaError::AdminOp(RDKafkaErrorCode::NoEnt)),
                false => Ok(list),
            }
        })
    }

    // These two are apart from their callers so that the futures do not borrow the arguments.

    fn create(
        &self,
        topics: KafkaResult<Vec<milena::admin::NewTopic>>,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let only_starts = opts.only_starts_changes();
        self.start(opts, topics, move |admin, topics| async move {
            topic_results(admin.create_topics(topics).await, only_starts)
        })
    }

    fn grow(
        &self,
        totals: KafkaResult<Vec<PartitionIncrease>>,
        opts: &AdminOptions,
    ) -> impl Future<Output = KafkaResult<Vec<TopicResult>>> + use<C> {
        let only_starts = opts.only_starts_changes();
        self.start(opts, totals, move |admin, totals| async move {
            topic_results(admin.add_partitions_on(totals).await, only_starts)
        })
    }
}

fn topic_results(outcomes: Outcomes<String>, only_starts: bool) -> KafkaResult<Vec<TopicResult>> {
    let results = by_name(outcomes)?.into_iter().map(|result| match result {
        Err((name, RDKafkaErrorCode::RequestTimedOut)) if only_starts => Ok(name),
        result => result,
    });
    Ok(results.collect())
}
