//! Matches a member's subscription against the cluster's topics, and finds those that cannot be
//! read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::Subscription;
use super::co_partitioned::CoPartitioned;
use crate::cluster::{Metadata, Topic};
use crate::error::Error;
use crate::topic::TopicPartition;

/// The topics that exist, as far as assignment is concerned.
pub(super) type KnownTopics = BTreeMap<Arc<str>, TopicInfo>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TopicInfo {
    pub(super) id: Option<Uuid>,
    pub(super) partitions: usize,
    pub(super) internal: bool,
}

impl TopicInfo {
    pub(super) fn of(topic: &Topic) -> Self {
        Self { id: topic.id, partitions: topic.partitions.len(), internal: topic.internal }
    }
}

pub(super) fn known_topics(metadata: &Metadata) -> KnownTopics {
    metadata.topics().map(|topic| (topic.name.clone(), TopicInfo::of(topic))).collect()
}

/// Why a topic cannot be read. A retriable error is left out while the topic may just be too new
/// for the metadata.
pub(super) fn lasting_error(metadata: &Metadata, topic: &str) -> Option<Error> {
    let lasting = |error: &&Error| !error.is_retriable() || metadata.is_missing(topic);
    metadata.topic_error(topic).filter(lasting).cloned()
}

/// Why one of the topics that a subscription names cannot be read at this moment.
pub(super) fn first_error(metadata: &Metadata, subscription: &Subscription) -> Option<Error> {
    subscription.topics().find_map(|name| Some(metadata.topic_error(name)?.clone().in_topic(name)))
}

pub(super) struct Topics {
    subscription: Option<Subscription>,
    /// How many subscriptions have asked for a rejoin.
    renewals: u64,
    co_partitioned: Vec<CoPartitioned>,
    known_topics: KnownTopics,
    /// The named topics, present or not, and those that match the pattern.
    subscribed: BTreeSet<Arc<str>>,
    /// The named topics that the application has been told cannot be read.
    unreadable: BTreeSet<Arc<str>>,
}

impl Topics {
    pub(super) fn new(co_partitioned: Vec<BTreeSet<String>>) -> Self {
        Self {
            subscription: None,
            renewals: 0,
            co_partitioned: co_partitioned.into_iter().map(CoPartitioned::new).collect(),
            known_topics: KnownTopics::new(),
            subscribed: BTreeSet::new(),
            unreadable: BTreeSet::new(),
        }
    }

    pub(super) fn subscription(&self) -> Option<&Subscription> {
        self.subscription.as_ref()
    }

    pub(super) fn subscribed(&self) -> &BTreeSet<Arc<str>> {
        &self.subscribed
    }

    pub(super) fn renewals(&self) -> u64 {
        self.renewals
    }

    pub(super) fn known_topics(&self) -> &KnownTopics {
        &self.known_topics
    }

    /// Takes effect with the next [`update`](Self::update).
    pub(super) fn subscribe(&mut self, subscription: Option<Subscription>) {
        self.renewals += u64::from(subscription.as_ref().is_some_and(|it| it.rejoins));
        self.subscription = subscription;
    }

    /// Takes new metadata, and returns the errors that have not been reported yet.
    pub(super) fn update(
        &mut self,
        known_topics: KnownTopics,
        error_of: impl Fn(&str) -> Option<Error>,
    ) -> Vec<Error> {
        self.known_topics = known_topics;
        self.subscribed.clear();
        let mut errors = Vec::new();
        if let Some(subscription) = &self.subscription {
            let matching = (self.known_topics.iter())
                .filter(|(name, info)| !info.internal && subscription.pattern_matches(name))
                .map(|(name, _)| name);
            self.subscribed.extend(subscription.names.iter().chain(matching).cloned());

            for name in &subscription.names {
                if let Some(error) = error_of(name)
                    && self.unreadable.insert(name.clone())
                {
                    errors.push(error.in_topic(name.clone()).advise("waiting for that to change"));
                }
            }
        }
        let (known_topics, subscribed) = (&self.known_topics, &self.subscribed);
        self.unreadable
            .retain(|name| subscribed.contains(name) && !known_topics.contains_key(name));
        let sets = self.co_partitioned.iter_mut();
        errors.extend(sets.filter_map(|set| set.recount(known_topics, subscribed)));
        errors
    }

    /// An error for each set of co-partitioned topics that `assignment` splits.
    pub(super) fn splits<'a>(
        &self,
        assignment: impl Iterator<Item = &'a TopicPartition> + Clone,
    ) -> Vec<Error> {
        self.co_partitioned.iter().filter_map(|set| set.split(assignment.clone())).collect()
    }
}
