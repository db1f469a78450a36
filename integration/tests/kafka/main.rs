//! Tests on real Apache Kafka. `cargo xtask test` starts the broker that they need.

mod admin;
mod assignors;
mod command;
mod command_admin;
mod consumer;
mod examples;
mod failover;
mod fetching;
mod groups;
mod hand_made;
mod handlers;
mod interop;
mod mixed_groups;
mod mock;
mod monitoring;
mod old_formats;
mod operating;
mod producer;
mod recreated;
mod rejoining;
mod rig;
mod rollout;
mod roster;
mod routing;
mod security;
mod transactions;
