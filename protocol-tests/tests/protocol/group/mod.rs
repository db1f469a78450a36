//! Group membership and commits, against the mock cluster.

mod assignors;
mod closing;
mod commits;
mod failover;
mod loss;
mod rebalances;
mod recreated;
mod rejoining;
mod rig;
mod settings;
mod silence;
mod topics;
