//! What applications take from the `rdkafka-sys` crate, without its C: the error codes, the plain
//! enums and a few functions.
//!
//! Every series of the rdkafka drop-in shares these types, as the real ones do.

pub mod bindings;
pub mod helpers;
pub mod types;

/// For `milena-rdkafka` alone. It may change in any release.
#[doc(hidden)]
pub mod internal;

mod client;
mod codes;

pub use client::NativeClient;
