//! Runs a membership by hand, on a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::Instant;
use uuid::Uuid;

use super::config::GroupConfig;
use super::membership::{Call, MemberState, Membership};
use super::topics::TopicInfo;
use super::{MemberEvent, Subscription};
use crate::cluster::Backoff;
use crate::config::Config;
use crate::error::{Error, ErrorCode};
use crate::topic::TopicPartition;

/// Longer than any backoff, and shorter than a heartbeat interval.
pub(super) const MOMENT: Duration = Duration::from_millis(200);

pub(super) struct Harness<M> {
    pub(super) machine: M,
    pub(super) state: MemberState,
    pub(super) now: Instant,
}

impl<M: Membership> Harness<M> {
    /// A member subscribed to the topic `t`, which has id 1 and four partitions.
    pub(super) fn new(machine: M, properties: &[(&str, &str)]) -> Self {
        let mut parsed = Config::new();
        for (key, value) in [("group.id", "g")].iter().chain(properties) {
            parsed.set(key, value).unwrap();
        }
        let config = GroupConfig::new(&parsed.group, &parsed.client, Vec::new()).unwrap();
        let mut harness = Self {
            machine,
            state: MemberState::new(Arc::new(config), backoff()),
            now: Instant::now(),
        };
        harness.state.topics.subscribe(Some(Subscription::new(["t"], None).unwrap()));
        harness.describe(&[("t", 1, 4)]);
        harness
    }

    /// Sets the metadata: each topic's name, id and partition count.
    pub(super) fn describe(&mut self, topics: &[(&str, u128, usize)]) {
        let known_topics = topics.iter().map(|&(name, id, partitions)| {
            (name.into(), TopicInfo { id: Some(Uuid::from_u128(id)), partitions, internal: false })
        });
        assert!(self.state.topics.update(known_topics.collect(), |_| None).is_empty());
    }

    pub(super) fn poll(&mut self) -> Option<M::Call> {
        self.machine.poll(&mut self.state, self.now)
    }

    pub(super) fn poll_after(&mut self, time: Duration) -> Option<M::Call> {
        self.now += time;
        self.poll()
    }

    pub(super) fn handle(&mut self, outcome: <M::Call as Call>::Outcome) {
        self.machine.handle(outcome, &mut self.state, self.now);
    }

    /// The events since the last call, as text. A revocation stays pending until `release`.
    pub(super) fn events(&mut self) -> Vec<String> {
        self.state.owned.take_events().iter().map(MemberEvent::to_string).collect()
    }

    pub(super) fn release(&mut self) {
        self.state.owned.await_release().now_or_never().expect("the events were not read");
        self.state.owned.finish_revocation(|_| false);
    }
}

pub(super) fn backoff() -> Backoff {
    Backoff::new(MOMENT / 2, MOMENT / 2, Rng::with_seed(1))
}

/// Partitions of `t`.
pub(super) fn partitions(numbers: &[i32]) -> Vec<TopicPartition> {
    numbers.iter().map(|&number| ("t", number).into()).collect()
}

pub(super) fn refusal<T>(code: ErrorCode) -> Result<T, Error> {
    Err(Error::from_code(code, None))
}
