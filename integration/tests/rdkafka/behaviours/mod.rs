//! Tests that are built twice, with `rdkafka` naming either crate. Where the drop-in is meant to
//! do better, a test asks `IS_DROPIN`.

mod admin;
mod assigning;
mod callbacks;
mod consuming;
mod delivery;
mod errors;
mod faults;
mod groups;
mod logging;
pub(crate) mod mocking;
mod offsets;
mod partitioning;
mod producing;
mod runtimes;
mod statistics;
pub(crate) mod support;
mod transactions;
