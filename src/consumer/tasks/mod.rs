//! All that the consumer spawns, every clock that it reads, and every call to the cluster.
//!
//! | task | one for each | job |
//! |---|---|---|
//! | [`driver`] | consumer | passes on the group's events and the metadata, keeps the timers, and starts the next two |
//! | [`fetcher`] | broker | sends the fetches that the core plans |
//! | [`lookups`] | request | finds and validates positions |
//! | [`committer`] | consumer | passes commits, releases and the close to the group member, in order |

mod committer;
mod driver;
mod fetcher;
mod link_speed;
mod log;
mod lookups;
mod messages;
mod session;
mod shared;

use std::sync::Arc;

use self::committer::Committer;
use self::driver::Driver;
pub(super) use self::shared::{Locked, Shared, close_timed_out};
use super::assignor::Assignor;
use super::group::Member;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::Result;

/// Makes a consumer's core, and starts its tasks.
pub(super) fn start(
    cluster: &Cluster,
    config: &Config,
    assignors: Vec<Arc<dyn Assignor>>,
) -> Result<Arc<Shared>> {
    // Timers must follow the client's clock, whichever thread builds the consumer.
    let _clock = cluster.runtime().enter();
    let group = config.group.id.as_ref().map(|_| Member::start(cluster, &config.group, assignors));
    let (member, events) = group.transpose()?.unzip();
    let mut metadata = cluster.watch();
    let shared =
        Arc::new(Shared::new(cluster, config, member, metadata.borrow_and_update().clone()));
    cluster.meters().watch_partitions(Arc::<Shared>::downgrade(&shared));
    cluster.spawn(Committer::new(shared.clone()).run());
    cluster.spawn(Driver::new(shared.clone(), events, metadata).run());
    Ok(shared)
}
