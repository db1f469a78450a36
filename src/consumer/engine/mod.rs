//! The state behind a [`Consumer`](super::Consumer), and the task that looks after it.
//!
//! One lock covers the state. It is taken once or twice for a batch, never for a record, and is
//! not held while data is checked or expanded. Readers come through `delivery`, fetched data
//! through [`fetch`](super::fetch), and everything else through the `driver` task.

mod budget;
mod buffer;
mod commit_point;
mod commits;
mod delivery;
mod driver;
mod expand;
mod locator;
mod log_watch;
mod lookup;
mod marks;
mod partition;
mod queues;
mod rebalance;
mod state;

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

pub(super) use budget::{Budget, Lease};
pub(super) use buffer::{Loan, Segment};
pub(super) use commits::joined;
pub(super) use delivery::{Delivery, Reader};
pub(super) use expand::Unreadable;
pub(super) use locator::Need;
pub(super) use marks::Marks;
pub(super) use partition::{Partition, Version};
pub(super) use queues::QueueId;
pub(super) use rebalance::{Answer, Membership};
pub(super) use state::State;

use super::assignor::Assignor;
use super::group::Member;
use crate::cluster::{Cluster, LogId};
use crate::config::Config;
use crate::error::Result;
use crate::metrics::{PartitionGauges, PartitionMetrics};
use crate::record::Decompressor;
use crate::sync::{MutexGuard, lock};

/// An offset, with the leader epoch of the record before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) offset: i64,
    pub(super) epoch: Option<i32>,
}

/// One period of having a partition, from its assignment until it is given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tenure(u64);

/// Where a record came from, which decides whether its offset may still be committed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin {
    pub(super) tenure: Tenure,
    pub(super) log: LogId,
}

pub(super) struct Shared {
    state: Mutex<State>,
    /// One for each reader that has ever been expanding at the same moment.
    decompressors: Mutex<Vec<Decompressor>>,
    pub(super) cluster: Cluster,
}

impl Shared {
    pub(super) fn start(
        cluster: &Cluster,
        config: &Config,
        assignors: Vec<Arc<dyn Assignor>>,
    ) -> Result<Arc<Self>> {
        // Timers must follow the client's clock, whichever thread builds the consumer.
        let _clock = cluster.runtime().enter();
        let group =
            config.group.id.as_ref().map(|_| Member::start(cluster, &config.group, assignors));
        let (member, events) = group.transpose()?.unzip();
        let shared = Arc::new_cyclic(|shared| Self {
            state: Mutex::new(State::new(shared.clone(), cluster, config, member)),
            decompressors: Mutex::default(),
            cluster: cluster.clone(),
        });
        cluster.meters().watch_partitions(Arc::<Self>::downgrade(&shared));
        cluster.spawn(driver::Driver::new(shared.clone(), events).run());
        Ok(shared)
    }

    pub(super) fn lock(&self) -> Locked<'_> {
        Locked(Some(lock(&self.state)))
    }
}

impl PartitionGauges for Shared {
    fn report(&self, into: &mut Vec<PartitionMetrics>) {
        let all = self.lock().status();
        into.extend(all.iter().map(|status| {
            PartitionMetrics::consumed(
                status.partition().clone(),
                status.buffered_bytes(),
                status.lag(),
            )
        }));
    }
}

/// The locked state. Wakers are the application's code, so they are called after the unlock.
pub(super) struct Locked<'a>(Option<MutexGuard<'a, State>>);

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("the guard is present until the drop")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("the guard is present until the drop")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.sources.pass_on_budget();
        let woken = self.queues.take_woken();
        self.0 = None;
        woken.into_iter().for_each(std::task::Waker::wake);
    }
}
