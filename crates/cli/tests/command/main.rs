//! The built command, against the mock cluster.

#![cfg(unix)]

mod admin;
mod consume;
mod ending;
mod exec;
mod json;
mod produce;
mod schemas;
mod support;
mod usage;
