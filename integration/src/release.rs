//! The Kafka release under test, and what it offers.

use std::env;

use kafka_launcher::{DEFAULT_VERSION, Release, VERSION_VARIABLE};

use crate::Properties;

pub(crate) fn version() -> String {
    env::var(VERSION_VARIABLE).unwrap_or_else(|_| DEFAULT_VERSION.to_owned())
}

/// Whether the brokers are of this release or a later one.
pub fn since(major: u32, minor: u32) -> bool {
    Release::of(&version()).expect("the brokers have a version") >= Release(major, minor)
}

/// The values of `group.protocol` that the brokers accept.
pub fn group_protocols() -> &'static [&'static str] {
    if since(4, 0) { &["classic", "consumer"] } else { &["classic"] }
}

/// Those of the members' settings whose group protocol the brokers accept.
pub fn offered<const N: usize>(all: [Properties<'_>; N]) -> impl Iterator<Item = Properties<'_>> {
    let is_fine =
        |(key, value): &(&str, &str)| *key != "group.protocol" || group_protocols().contains(value);
    all.into_iter().filter(move |properties| properties.iter().all(is_fine))
}
