//! What only this crate promises. The behaviour that it shares with rdkafka is tested against both,
//! in the `integration` package.

mod allocations;
mod compression;
mod config;
mod errors;
mod fetching;
mod lists;
mod promises;
mod replaced_logs;
mod security;
mod statistics;
mod support;
