//! How the leader of a classic group assigns partitions.
//!
//! The four built-in assignors have the names and the metadata of Java's, so that a group can mix
//! clients. Implement [`Assignor`] for a rule of your own, and try it out with [`Group::assign`]:
//!
//! ```
//! use milena::consumer::assignor::{Assignor, Group, Member, Plan, Topic};
//!
//! /// One member reads each topic, and the others stand by.
//! struct Failover;
//!
//! impl Assignor for Failover {
//!     fn name(&self) -> &str {
//!         "failover"
//!     }
//!
//!     fn assign(&self, group: &Group) -> Result<Plan, Box<dyn std::error::Error + Send + Sync>> {
//!         let mut plan = Plan::new();
//!         for topic in group.topics() {
//!             let active = group.subscribers(topic.name()).next().ok_or("no subscriber")?;
//!             plan.give(active.id(), topic.partitions());
//!         }
//!         Ok(plan)
//!     }
//! }
//!
//! let members = [Member::new("a", ["orders"]), Member::new("b", ["orders"])];
//! let plan = Group::new(members, [Topic::new("orders", 3)]).assign(&Failover)?;
//! assert_eq!(plan.partitions("a").len(), 3);
//! assert!(plan.partitions("b").is_empty());
//! # Ok::<(), milena::Error>(())
//! ```

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod group;
mod plan;
mod previous_owners;
mod protocol;
mod range;
mod round_robin;
mod sticky;
#[cfg(test)]
mod tests;

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;

pub use group::{Group, Member, Topic};
pub use plan::Plan;
pub(crate) use protocol::{Subscriptions, decode_assignment, encode_subscription};
pub use range::Range;
pub use round_robin::RoundRobin;
pub use sticky::{CooperativeSticky, Sticky};

use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// A rule for sharing partitions among the members of a group.
///
/// Only the group's leader runs [`assign`](Self::assign), and any member may be the leader, so
/// every member needs an assignor of the same name.
pub trait Assignor: Send + Sync + 'static {
    /// The name by which the members agree on an assignor.
    fn name(&self) -> &str;

    /// Whether members may keep their partitions during a rebalance. They do so only if all their
    /// assignors allow it.
    ///
    /// A cooperative assignor still plans the final state. A partition that changes owner is left
    /// unassigned until a second rebalance shows that the old owner has revoked it. The rebalances
    /// end only if the assignor mostly leaves partitions with the members that [own](Member::owned)
    /// them.
    fn is_cooperative(&self) -> bool {
        false
    }

    /// What this member tells the leader's assignor, which finds it in [`Member::user_data`].
    /// `previous` is this member's last assignment, received in `generation`.
    fn user_data(&self, previous: &[TopicPartition], generation: Option<i32>) -> Option<Bytes> {
        let _ = (previous, generation);
        None
    }

    /// Gives every partition of the group's topics to exactly one subscriber of its topic.
    ///
    /// Any other plan, an error or a panic is reported as an error of kind
    /// [`Handler`](ErrorKind::Handler), and nothing is assigned.
    fn assign(&self, group: &Group) -> Result<Plan, BoxError>;
}

type BoxError = Box<dyn StdError + Send + Sync>;

/// Runs code that may be the application's, turning a panic into an error.
fn catching_panics<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = crate::sync::panic_text(&*panic);
        Err(Error::new(ErrorKind::Handler, format!("the assignor panicked: {text}")))
    })
}
