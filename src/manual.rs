//! The manual: a tutorial, recipes, and a page on each subject.
//!
//! | to | read |
//! |---|---|
//! | get started | [`tutorial`], then [`recipes`] |
//! | decide whether milena suits you | [`comparison`], [`guarantees`], [`performance`], [`brokers`] |
//! | find out why something fails | [`troubleshooting`] |
//! | write records | [`producing`], [`transactions`], [`typed`], [`registry`] |
//! | read records | [`handlers`], [`consuming`], [`groups`], [`share_groups`], [`tables`] |
//! | connect | [`configuration`], [`properties`], [`security`], [`logins`], [`services`], [`connections`] |
//! | run a service | [`testing`], [`static_builds`], [`operating`], [`monitoring`] |
//! | manage a cluster | [`admin`], [`command`] |
//! | replace rdkafka | [`migrating`] |
//! | work on milena | [`architecture`], [`contributing`], [`releasing`] |
//!
//! These modules hold no code, and exist only in the documentation.

include!(concat!(env!("OUT_DIR"), "/manual.rs"));
