//! Errors.

mod translate;

use std::error::Error;
use std::ffi::NulError;
use std::fmt;
use std::sync::Arc;

pub(crate) use translate::{CodeExt, code_of, delivery_code, io_cause};

pub use crate::types::RDKafkaErrorCode;
use crate::types::{RDKafkaConfRes, RDKafkaRespErr};

/// A result whose error is a [`KafkaError`].
pub type KafkaResult<T> = Result<T, KafkaError>;

/// For types that can also stand for success.
pub trait IsError {
    /// Whether this value is a failure.
    fn is_error(&self) -> bool;
}

impl IsError for RDKafkaRespErr {
    fn is_error(&self) -> bool {
        *self != Self::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}

impl IsError for RDKafkaConfRes {
    fn is_error(&self) -> bool {
        *self != Self::RD_KAFKA_CONF_OK
    }
}

impl IsError for RDKafkaError {
    fn is_error(&self) -> bool {
        self.code() != RDKafkaErrorCode::NoError
    }
}

/// The failure of a transactional call, with what to do about it. Two are equal if their codes are.
#[derive(Clone)]
pub struct RDKafkaError {
    code: RDKafkaErrorCode,
    recovery: Recovery,
    text: Arc<str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recovery {
    None,
    Retry,
    Abort,
    Close,
}

impl RDKafkaError {
    /// The error's code.
    pub fn code(&self) -> RDKafkaErrorCode {
        self.code
    }

    /// The code's name in C, without `RD_KAFKA_RESP_ERR_`.
    pub fn name(&self) -> String {
        self.code.c_name()
    }

    /// What happened, in words.
    pub fn string(&self) -> String {
        self.text.to_string()
    }

    /// Whether the producer can no longer be used.
    pub fn is_fatal(&self) -> bool {
        self.recovery == Recovery::Close
    }

    /// Whether to make the same call again.
    pub fn is_retriable(&self) -> bool {
        self.recovery == Recovery::Retry
    }

    /// Whether the transaction can only be aborted.
    pub fn txn_requires_abort(&self) -> bool {
        self.recovery == Recovery::Abort
    }

    pub(crate) fn new(
        code: RDKafkaErrorCode,
        recovery: Recovery,
        text: impl Into<Arc<str>>,
    ) -> Self {
        Self { code, recovery, text: text.into() }
    }
}

impl PartialEq for RDKafkaError {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code
    }
}

impl Eq for RDKafkaError {}

impl fmt::Debug for RDKafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RDKafkaError({})", self.text)
    }
}

impl fmt::Display for RDKafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Error for RDKafkaError {}

/// Any failure, by the kind of call that met it.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaError {
    /// An admin call's arguments make no request.
    AdminOpCreation(String),
    /// An admin call failed as a whole.
    AdminOp(RDKafkaErrorCode),
    /// The client was dropped before the call ended.
    Canceled,
    /// A property is unknown or has a bad value: the kind of fault, its text, the key, the value.
    ClientConfig(RDKafkaConfRes, String, String, String),
    /// The properties do not make a client.
    ClientCreation(String),
    /// A commit failed.
    ConsumerCommit(RDKafkaErrorCode),
    /// The consumer cannot be closed.
    ConsumerQueueClose(RDKafkaErrorCode),
    /// A flush ended with messages outstanding.
    Flush(RDKafkaErrorCode),
    /// A failure that belongs to no call.
    Global(RDKafkaErrorCode),
    /// Groups could not be listed.
    GroupListFetch(RDKafkaErrorCode),
    /// A poll met a failure, and the consumer goes on.
    MessageConsumption(RDKafkaErrorCode),
    /// A poll met a failure that ends the consumer.
    MessageConsumptionFatal(RDKafkaErrorCode),
    /// A message was refused, or not delivered.
    MessageProduction(RDKafkaErrorCode),
    /// Metadata or offsets could not be read.
    MetadataFetch(RDKafkaErrorCode),
    /// Nothing arrived in time.
    NoMessageReceived,
    /// A string holds a NUL.
    Nul(NulError),
    /// The failure of one entry of a [`TopicPartitionList`](crate::TopicPartitionList).
    OffsetFetch(RDKafkaErrorCode),
    /// The partition with this number has been read to its end, for now.
    PartitionEOF(i32),
    /// Pausing or resuming failed.
    PauseResume(String),
    /// A rebalance failed.
    Rebalance(RDKafkaErrorCode),
    /// A seek failed.
    Seek(String),
    /// An offset could not be put in a list.
    SetPartitionOffset(RDKafkaErrorCode),
    /// An offset could not be stored.
    StoreOffset(RDKafkaErrorCode),
    /// Subscribing or assigning failed.
    Subscription(String),
    /// A transactional call failed.
    Transaction(RDKafkaError),
    /// The mock cluster refused a change.
    MockCluster(RDKafkaErrorCode),
}

impl KafkaError {
    /// The code inside, for the variants that pass theirs on. [`AdminOp`](Self::AdminOp) does not.
    pub fn rdkafka_error_code(&self) -> Option<RDKafkaErrorCode> {
        match self {
            Self::Transaction(error) => Some(error.code()),
            _ => self.code().copied(),
        }
    }

    fn code(&self) -> Option<&RDKafkaErrorCode> {
        match self {
            Self::ConsumerCommit(code)
            | Self::ConsumerQueueClose(code)
            | Self::Flush(code)
            | Self::Global(code)
            | Self::GroupListFetch(code)
            | Self::MessageConsumption(code)
            | Self::MessageConsumptionFatal(code)
            | Self::MessageProduction(code)
            | Self::MetadataFetch(code)
            | Self::OffsetFetch(code)
            | Self::Rebalance(code)
            | Self::SetPartitionOffset(code)
            | Self::StoreOffset(code)
            | Self::MockCluster(code) => Some(code),
            _ => None,
        }
    }
}

impl fmt::Display for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, cause): (&str, &dyn fmt::Display) = match self {
            Self::AdminOpCreation(text) => ("Admin operation creation", text),
            Self::AdminOp(code) => ("Admin operation", code),
            Self::ClientCreation(text) => ("Client creation", text),
            Self::ConsumerCommit(code) => ("Consumer commit", code),
            Self::ConsumerQueueClose(code) => ("Consumer queue close", code),
            Self::Flush(code) => ("Flush", code),
            Self::Global(code) => ("Global", code),
            Self::GroupListFetch(code) => ("Group list fetch", code),
            Self::MessageConsumption(code) => ("Message consumption", code),
            Self::MessageConsumptionFatal(code) => ("(Fatal) Message consumption", code),
            Self::MessageProduction(code) => ("Message production", code),
            Self::MetadataFetch(code) => ("Meta data fetch", code),
            Self::OffsetFetch(code) => ("Offset fetch", code),
            Self::PauseResume(text) => ("Pause/resume", text),
            Self::Rebalance(code) => ("Rebalance", code),
            Self::Seek(text) => ("Seek", text),
            Self::SetPartitionOffset(code) => ("Set partition offset", code),
            Self::StoreOffset(code) => ("Store offset", code),
            Self::Subscription(text) => ("Subscription", text),
            Self::Transaction(error) => ("Transaction", error),
            Self::MockCluster(code) => ("Mock cluster", code),
            Self::ClientConfig(_, text, key, value) => {
                return write!(f, "Client config error: {text} {key} {value}");
            }
            Self::Canceled => return f.write_str("KafkaError (Client dropped)"),
            Self::NoMessageReceived => {
                return f.write_str("No message received within the given poll interval");
            }
            Self::Nul(_) => return f.write_str("FFI nul error"),
            Self::PartitionEOF(partition) => return write!(f, "Partition EOF: {partition}"),
        };
        write!(f, "{subject} error: {cause}")
    }
}

/// The irregular texts are rdkafka's, which applications put in logs and metric labels.
impl fmt::Debug for KafkaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Canceled | Self::NoMessageReceived => write!(f, "{self}"),
            Self::Nul(_) => f.write_str("FFI null error"),
            Self::MetadataFetch(code) => write!(f, "KafkaError (Metadata fetch error: {code})"),
            Self::MessageConsumptionFatal(code) => {
                write!(f, "(Fatal) {:?}", Self::MessageConsumption(*code))
            }
            _ => write!(f, "KafkaError ({self})"),
        }
    }
}

impl Error for KafkaError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Transaction(error) => Some(error),
            _ => self.code().map(|code| code as _),
        }
    }
}

impl From<NulError> for KafkaError {
    fn from(error: NulError) -> Self {
        Self::Nul(error)
    }
}
