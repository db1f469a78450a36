//! Tests that need no real broker. They share one binary, to keep the build short.

mod admin;
mod client;
mod consumer;
mod group;
mod monitoring;
mod producer;
mod sasl;
mod share;
mod support;
mod threads;
mod worker;
