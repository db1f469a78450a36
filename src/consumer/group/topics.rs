//! A member's subscription set against the topics that exist, and what is wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::Subscription;
use super::co_partitioned::CoPartitioned;
use crate::cluster::{Metadata, Topic};
use crate::error::Error;
use crate::topic::TopicPartition;

/// The topics that exist, as far as assignment is concerned.
pub(super) type Catalog = BTreeMap<Arc<str>, Shape>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) id: Option<Uuid>,
    pub(super) partitions: usize,
    pub(super) internal: bool,
}

impl Shape {
    pub(super) fn of(topic: &Topic) -> Self {
        Self { id: topic.id, partitions: topic.partitions.len(), internal: topic.internal }
    }
}

pub(super) fn catalog(metadata: &Metadata) -> Catalog {
    metadata.topics().map(|topic| (topic.name.clone(), Shape::of(topic))).collect()
}

/// Why a topic cannot be read, unless that may be only because it is new.
pub(super) fn fault(metadata: &Metadata, topic: &str) -> Option<Error> {
    let lasting = |error: &&Error| !error.is_retriable() || metadata.is_missing(topic);
    metadata.topic_error(topic).filter(lasting).cloned()
}

pub(super) struct Topics {
    subscription: Option<Subscription>,
    co_partitioned: Vec<CoPartitioned>,
    catalog: Catalog,
    /// The named topics, present or not, and those that match the pattern.
    subscribed: BTreeSet<Arc<str>>,
    /// The named topics that the application has been told cannot be read.
    unreadable: BTreeSet<Arc<str>>,
}

impl Topics {
    pub(super) fn new(co_partitioned: Vec<BTreeSet<String>>) -> Self {
        Self {
            subscription: None,
            co_partitioned: co_partitioned.into_iter().map(CoPartitioned::new).collect(),
            catalog: Catalog::new(),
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

    pub(super) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Takes effect with the next [`update`](Self::update).
    pub(super) fn subscribe(&mut self, subscription: Option<Subscription>) {
        self.subscription = subscription;
    }

    /// Takes new metadata, and returns the faults that the application has not been told of.
    pub(super) fn update(
        &mut self,
        catalog: Catalog,
        fault_of: impl Fn(&str) -> Option<Error>,
    ) -> Vec<Error> {
        self.catalog = catalog;
        self.subscribed.clear();
        let mut faults = Vec::new();
        if let Some(subscription) = &self.subscription {
            let matching = (self.catalog.iter())
                .filter(|(name, shape)| !shape.internal && subscription.pattern_matches(name))
                .map(|(name, _)| name);
            self.subscribed.extend(subscription.names.iter().chain(matching).cloned());

            for name in &subscription.names {
                if let Some(fault) = fault_of(name)
                    && self.unreadable.insert(name.clone())
                {
                    faults.push(fault.in_topic(name.clone()).advise("waiting for that to change"));
                }
            }
        }
        let (catalog, subscribed) = (&self.catalog, &self.subscribed);
        self.unreadable.retain(|name| subscribed.contains(name) && !catalog.contains_key(name));
        let sets = self.co_partitioned.iter_mut();
        faults.extend(sets.filter_map(|set| set.recount(catalog, subscribed)));
        faults
    }

    /// An error for each set of co-partitioned topics that `assignment` splits.
    pub(super) fn splits<'a>(
        &self,
        assignment: impl Iterator<Item = &'a TopicPartition> + Clone,
    ) -> Vec<Error> {
        self.co_partitioned.iter().filter_map(|set| set.split(assignment.clone())).collect()
    }
}
