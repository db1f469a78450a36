//! `milena-rdkafka` under the name of rdkafka 0.39.

pub use milena_rdkafka::*;
