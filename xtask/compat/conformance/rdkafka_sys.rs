//! The three things that rdkafka's tests take from `rdkafka-sys`.

pub use rdkafka::bindings::rd_kafka_test_fatal_error;
pub use rdkafka::types::{self, RDKafkaErrorCode};
