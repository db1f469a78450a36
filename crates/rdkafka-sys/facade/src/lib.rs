//! `milena-rdkafka-sys` under the name and the paths of `rdkafka-sys`.

pub use milena_rdkafka_sys::bindings::*;
pub use milena_rdkafka_sys::helpers::*;
pub use milena_rdkafka_sys::types::*;
pub use milena_rdkafka_sys::{bindings, helpers, types};
