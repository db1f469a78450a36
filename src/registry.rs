//! The way to a schema registry: its URLs, TLS and login, from a [`Config`](crate::Config).
//!
//! The `milena-registry` crate is built on this, and is what an application uses.

pub use crate::net::registry::{Transport, TransportBuilder};
