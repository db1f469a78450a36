//! Runs a membership by hand, on a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use tokio::time::Instant;
use uuid::Uuid;

use super::membership::{Call, Membership, Seat};
use super::plan::Plan;
use super::topics::Shape;
use super::{MemberEvent, Subscription};
use crate::cluster::Backoff;
use crate::config::Config;
use crate::error::{Error, ErrorCode};
use crate::topic::TopicPartition;

/// Longer than any backoff, and shorter than a heartbeat interval.
pub(super) const MOMENT: Duration = Duration::from_millis(200);

pub(super) struct Bench<M> {
    pub(super) machine: M,
    pub(super) seat: Seat,
    pub(super) now: Instant,
}

impl<M: Membership> Bench<M> {
    /// A member subscribed to the topic `t`, which has id 1 and four partitions.
    pub(super) fn new(machine: M, properties: &[(&str, &str)]) -> Self {
        let mut config = Config::new();
        for (key, value) in [("group.id", "g")].iter().chain(properties) {
            config.set(key, value).unwrap();
        }
        let plan = Plan::new(&config.group, &config.client, Vec::new()).unwrap();
        let mut bench =
            Self { machine, seat: Seat::new(Arc::new(plan), backoff()), now: Instant::now() };
        bench.seat.topics.subscribe(Some(Subscription::new(["t"], None).unwrap()));
        bench.describe(&[("t", 1, 4)]);
        bench
    }

    /// Sets the metadata: each topic's name, id and partition count.
    pub(super) fn describe(&mut self, topics: &[(&str, u128, usize)]) {
        let catalog = topics.iter().map(|&(name, id, partitions)| {
            (name.into(), Shape { id: Some(Uuid::from_u128(id)), partitions, internal: false })
        });
        assert!(self.seat.topics.update(catalog.collect(), |_| None).is_empty());
    }

    pub(super) fn poll(&mut self) -> Option<M::Call> {
        self.machine.poll(&mut self.seat, self.now)
    }

    pub(super) fn poll_after(&mut self, time: Duration) -> Option<M::Call> {
        self.now += time;
        self.poll()
    }

    pub(super) fn handle(&mut self, outcome: <M::Call as Call>::Outcome) {
        self.machine.handle(outcome, &mut self.seat, self.now);
    }

    /// The events since the last call, as text. A revocation stays pending until `release`.
    pub(super) fn events(&mut self) -> Vec<String> {
        self.seat.holdings.take_events().iter().map(MemberEvent::to_string).collect()
    }

    pub(super) fn release(&mut self) {
        self.seat.holdings.await_release().now_or_never().expect("the events were not read");
        self.seat.holdings.finish_revocation(|_| false);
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
