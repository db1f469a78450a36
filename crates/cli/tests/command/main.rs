//! The built command, against the mock cluster.

#![cfg(unix)]

mod admin;
mod cluster;
mod consume;
mod contexts;
mod doctor;
mod ending;
mod exec;
mod groups;
mod json;
mod produce;
mod produce_input;
mod replay;
mod schemas;
mod search;
mod share;
mod share_exec;
mod support;
mod usage;
