//! Rebalances: the callback that announces one, and the call that answers it.
//!
//! As in librdkafka, the answer is the application's next call that assigns or unassigns. The
//! default callback makes it, but an application may put it off and make it from any thread.

use std::sync::{Arc, Weak};
use std::time::Instant;

use milena::TopicPartition;
use milena::consumer::{Event, Revocation};

use super::queue::Queues;
use super::{BaseConsumer, ConsumerContext};
use crate::types::RDKafkaRespErr::{
    RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS,
};
use crate::wait::Finally;
use crate::{Offset, TopicPartitionList};

pub(super) const ASSIGN: &str = "assign";
const REVOKE: &str = "revoke";
const LOST: &str = "lost";

/// A rebalance whose callback has begun, until it has its answer.
pub(super) struct Unanswered {
    pub(super) revoked: Vec<TopicPartition>,
    _hold: Arc<Hold>,
}

/// Shared by a callback and its answer. Until both are over, the group waits for a revocation, and
/// the main queue holds back the next rebalance.
struct Hold {
    queues: Weak<Queues>,
    _revocation: Option<Revocation>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(queues) = self.queues.upgrade() {
            queues.main.end_rebalance();
        }
    }
}

impl<C: ConsumerContext> BaseConsumer<C> {
    /// Runs the callback for a rebalance event that the main queue has handed over.
    pub(super) fn announce(&self, event: Event) {
        match event {
            Event::Assigned(_) if self.inner.state().has_empty_offer => {
                self.queues.main.put_back(event);
                self.call_rebalance(Vec::new(), REVOKE, None);
            }
            Event::Assigned(it) => self.call_rebalance(it.partitions().to_vec(), ASSIGN, None),
            Event::Revoked(it) => self.call_rebalance(it.partitions().to_vec(), REVOKE, Some(it)),
            Event::Lost(names) => self.call_rebalance(names, LOST, None),
            _ => {}
        }
    }

    /// Revokes an empty offer after `unsubscribe`, for which milena has no event. Returns whether
    /// the callback ran.
    pub(super) fn revoke_empty_offer(&self) -> bool {
        let is_due = self.inner.state().has_empty_offer && self.queues.main.begin_rebalance();
        if is_due {
            self.call_rebalance(Vec::new(), REVOKE, None);
        }
        is_due
    }

    /// Revokes all that is on offer, for a consumer that is closing.
    pub(super) fn revoke_all(&self) {
        let state = self.inner.state();
        let offered = Vec::from_iter(state.offered.iter().cloned());
        // The partitions may have been lost since the application last polled.
        let being_read = self.inner.native.assignment();
        let is_gone = |name| state.get(name).is_some() && being_read.binary_search(name).is_err();
        let reason = if offered.iter().any(is_gone) { LOST } else { REVOKE };
        let has_offer = state.has_empty_offer || !offered.is_empty();
        drop(state);
        if has_offer {
            self.call_rebalance(offered, reason, None);
        }
    }

    fn call_rebalance(
        &self,
        names: Vec<TopicPartition>,
        reason: &'static str,
        revocation: Option<Revocation>,
    ) {
        let hold = Arc::new(Hold { queues: Arc::downgrade(&self.queues), _revocation: revocation });
        let mut list = TopicPartitionList::of(names.iter().map(|it| (it.clone(), Offset::Invalid)));
        self.client.inner.debug("REBALANCE", || format!("{reason}: {names:?}"));

        let (assigns, is_eager) = (reason == ASSIGN, !self.inner.native.is_cooperative());
        let mut state = self.inner.state();
        state.rebalances += 1;
        state.last_rebalance = Some((reason, Instant::now()));
        state.is_lost = reason == LOST;
        state.has_empty_offer = assigns && is_eager && names.is_empty();
        let (code, revoked) = if assigns {
            state.offered.extend(names);
            (RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS, Vec::new())
        } else {
            names.iter().for_each(|name| _ = state.offered.remove(name));
            (RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS, names)
        };
        // Only a close can find an earlier one. Dropping that takes the main queue's lock.
        let earlier = state.unanswered.replace(Unanswered { revoked, _hold: hold.clone() });
        drop(state);
        drop(earlier);

        // A callback that panics will never answer.
        let _answer = Finally(|| _ = std::thread::panicking().then(|| self.inner.let_go()));
        #[cfg(before_0_37)]
        let consumer = self.client.native_client();
        #[cfg(not(before_0_37))]
        let consumer = self;
        self.client.context().rebalance(consumer, code, &mut list);
    }
}
