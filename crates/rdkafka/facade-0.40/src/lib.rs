//! `milena-rdkafka` under the name of rdkafka 0.40.

pub use milena_rdkafka::*;
