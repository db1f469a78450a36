//! Conversions between the spellings of error codes.

use crate::types::{RDKafkaErrorCode, RDKafkaRespErr};

/// The same as [`RDKafkaErrorCode::from`].
pub fn rd_kafka_resp_err_t_to_rdkafka_error(err: RDKafkaRespErr) -> RDKafkaErrorCode {
    err.into()
}
