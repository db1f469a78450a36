//! The group's committed offsets: writing them and reading them back.

mod commit;
mod fetch;
mod queue;
#[cfg(test)]
mod tests;

pub(super) use self::commit::{PartitionResults, commit};
pub(super) use self::fetch::{Offsets, fetch};
pub(super) use self::queue::{CommitQueue, MembershipProblem};
