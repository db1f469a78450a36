//! From milena's errors to librdkafka's codes.

use std::error::Error as _;
use std::io;

use milena::{Error, ErrorKind};

use super::{RDKafkaError, RDKafkaErrorCode as Code, Recovery};
use crate::types::RDKafkaRespErr;

/// The broker's code if there is one, or else the nearest of librdkafka's own.
pub(crate) fn code_of(error: &Error) -> Code {
    match (error.kind(), error.code()) {
        (ErrorKind::Authentication, _) => Code::Authentication,
        (ErrorKind::UnknownPartition, _) => Code::UnknownPartition,
        (_, Some(code)) => {
            RDKafkaRespErr::try_from(i32::from(code.number())).map_or(Code::Unknown, Code::from)
        }
        (kind, None) => local_code(kind),
    }
}

/// The kind of I/O error behind it, which tells apart failures that have one kind in milena.
pub(crate) fn io_cause(error: &Error) -> Option<io::ErrorKind> {
    error.source()?.downcast_ref().map(io::Error::kind)
}

fn local_code(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::Config | ErrorKind::InvalidInput => Code::InvalidArgument,
        ErrorKind::Connection => Code::BrokerTransportFailure,
        ErrorKind::Timeout => Code::OperationTimedOut,
        ErrorKind::Protocol | ErrorKind::CorruptData => Code::BadMessage,
        ErrorKind::Unsupported => Code::UnsupportedFeature,
        ErrorKind::Tls => Code::SSL,
        ErrorKind::UnknownTopic => Code::UnknownTopicOrPartition,
        ErrorKind::RecordTooLarge => Code::MessageSizeTooLarge,
        ErrorKind::BufferFull => Code::QueueFull,
        ErrorKind::Aborted => Code::PurgeQueue,
        ErrorKind::NoOffset | ErrorKind::OffsetOutOfRange => Code::AutoOffsetReset,
        ErrorKind::LogTruncated => Code::LogTruncation,
        ErrorKind::NotAssigned => Code::AssignmentLost,
        ErrorKind::Stalled => Code::PollExceeded,
        ErrorKind::Fenced => Code::Fenced,
        ErrorKind::Handler => Code::Application,
        ErrorKind::Closed => Code::BrokerDestroy,
        _ => Code::Fail,
    }
}

/// The code in the report of a message that was accepted and then failed.
pub(crate) fn delivery_code(error: &Error) -> Code {
    match error.kind() {
        ErrorKind::Timeout if error.code() != Some(milena::ErrorCode::REQUEST_TIMED_OUT) => {
            Code::MessageTimedOut
        }
        ErrorKind::Aborted | ErrorKind::Closed if error.may_have_been_written() => {
            Code::PurgeInflight
        }
        ErrorKind::Aborted | ErrorKind::Closed => Code::PurgeQueue,
        _ => code_of(error),
    }
}

/// What this crate needs of a code, beyond what rdkafka-sys offers.
pub(crate) trait CodeExt {
    fn text(self) -> &'static str;

    fn to_c(self) -> RDKafkaRespErr;

    /// The C name without its prefix, such as `_INVALID_ARG`.
    fn c_name(self) -> String;

    /// librdkafka has one code for a partition that it cannot find, even if the topic is missing.
    fn of_partition(self) -> Self;
}

impl CodeExt for Code {
    fn text(self) -> &'static str {
        milena_rdkafka_sys::internal::description(self)
    }

    fn to_c(self) -> RDKafkaRespErr {
        (self as i32).try_into().unwrap_or(RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN)
    }

    fn c_name(self) -> String {
        format!("{:?}", self.to_c()).replacen("RD_KAFKA_RESP_ERR_", "", 1)
    }

    fn of_partition(self) -> Self {
        if self == Self::UnknownTopicOrPartition { Self::UnknownPartition } else { self }
    }
}

impl RDKafkaError {
    pub(crate) fn from_native(error: &Error) -> Self {
        let recovery = match () {
            () if error.is_fatal() => Recovery::Close,
            () if error.must_abort() => Recovery::Abort,
            () if error.is_retriable() => Recovery::Retry,
            () => Recovery::None,
        };
        let code = match error.kind() {
            ErrorKind::Fenced => Code::Fenced,
            ErrorKind::InvalidInput => Code::State,
            ErrorKind::Timeout if recovery == Recovery::Retry => Code::OperationTimedOut,
            _ => code_of(error),
        };
        Self::new(code, recovery, error.to_string())
    }
}
