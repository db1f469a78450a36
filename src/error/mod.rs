//! The one error type.

mod code;
mod codec;
mod kind;

use std::borrow::Cow;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

pub use code::ErrorCode;
pub(crate) use codec::RegistryFault;
pub use kind::ErrorKind;

use crate::topic::TopicPartition;

/// A result whose error is milena's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any failure of milena. Cloning it costs a reference count.
///
/// Its text is complete: it names the broker, topic and partition where they are known, and ends
/// with the cause.
///
/// ```no_run
/// # async fn example(producer: milena::producer::Producer) -> milena::Result<()> {
/// use milena::ErrorKind;
/// use milena::producer::Record;
///
/// match producer.send(Record::to("orders").value("paid")).await {
///     Ok(receipt) => println!("written to partition {}", receipt.partition()),
///     Err(error) if error.kind() == ErrorKind::RecordTooLarge => eprintln!("dropped: {error}"),
///     Err(error) if error.may_have_been_written() => eprintln!("outcome unknown: {error}"),
///     Err(error) if error.is_retriable() => eprintln!("safe to send again: {error}"),
///     Err(error) => return Err(error),
/// }
/// # Ok(()) }
/// ```
#[doc(alias("KafkaError", "KafkaException"))]
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: Cow<'static, str>,
    code: Option<ErrorCode>,
    broker: Option<String>,
    topic: Option<Arc<str>>,
    partition: Option<i32>,
    offset: Option<i64>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    retriable: bool,
    fatal: bool,
    maybe_written: bool,
    must_abort: bool,
}

impl Error {
    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the same call may succeed later. Before sending a record again, also ask
    /// [`may_have_been_written`](Self::may_have_been_written).
    pub fn is_retriable(&self) -> bool {
        self.0.retriable
    }

    /// Whether the producer or consumer can no longer be used, and must be closed.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    /// Whether the broker may have carried out the operation all the same. A record whose error
    /// says `false` is certainly not in the log.
    pub fn may_have_been_written(&self) -> bool {
        self.0.maybe_written
    }

    /// Whether the open transaction can only be aborted.
    pub fn must_abort(&self) -> bool {
        self.0.must_abort
    }

    /// The broker's error code, if this error or its cause came from a broker.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// The topic concerned.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// The partition concerned.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }

    /// The offset concerned.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset
    }

    /// Connection failures and timeouts start out retriable; the other kinds do not.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self::with_message(kind, message.into())
    }

    /// Errors are made in hundreds of places, so the work is kept out of line, here and in
    /// [`details_mut`](Self::details_mut).
    #[cold]
    #[inline(never)]
    fn with_message(kind: ErrorKind, message: Cow<'static, str>) -> Self {
        Self(Arc::new(Details {
            kind,
            message,
            code: None,
            broker: None,
            topic: None,
            partition: None,
            offset: None,
            source: None,
            retriable: matches!(
                kind,
                ErrorKind::Connection | ErrorKind::Timeout | ErrorKind::BufferFull
            ),
            fatal: false,
            maybe_written: false,
            must_abort: false,
        }))
    }

    pub(crate) fn config(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn protocol(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Protocol, message)
    }

    pub(crate) fn consumer_closed() -> Self {
        Self::new(ErrorKind::Closed, "the consumer is closed").fatal()
    }

    /// For those who were waiting on one of the client's own tasks when it ended early.
    pub(crate) fn task_ended(panicked: bool) -> Self {
        if panicked {
            Self::new(ErrorKind::Internal, "one of the client's tasks panicked").fatal()
        } else {
            Self::new(ErrorKind::Closed, "the client's runtime has shut down").fatal()
        }
    }

    pub(crate) fn from_join(end: tokio::task::JoinError) -> Self {
        Self::task_ended(end.is_panic())
    }

    /// Turns the error code of a response into a result.
    pub(crate) fn check(code: i16) -> Result<()> {
        Self::check_with(code, None)
    }

    /// Like [`check`](Self::check), for responses that explain their code.
    pub(crate) fn check_with(code: i16, explanation: Option<&str>) -> Result<()> {
        match ErrorCode::new(code) {
            ErrorCode::NONE => Ok(()),
            code => Err(Self::from_code(code, explanation)),
        }
    }

    pub(crate) fn from_code(code: ErrorCode, explanation: Option<&str>) -> Self {
        // Some denials have a dump of the broker's own request object, and explain nothing.
        let is_useful = |text: &&str| !text.is_empty() && !text.starts_with("Request Request(");
        let text = explanation.filter(is_useful).unwrap_or(code.description());
        let message = match code.limit().filter(|limit| !text.contains(limit)) {
            Some(limit) => format!("{text} ({code}); the limit is {limit}"),
            None => format!("{text} ({code})"),
        };
        Self::new(code.kind(), message)
            .retriable(code.is_retriable())
            .edit(|details| details.code = Some(code))
    }

    pub(crate) fn has_code(&self, code: ErrorCode) -> bool {
        self.0.code == Some(code)
    }

    /// Puts `context` in front of the message, as in "committing offsets: ...".
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.reworded(&|message| format!("{context}: {message}"))
    }

    /// Adds what to change, after the message.
    pub(crate) fn advise(self, advice: impl fmt::Display) -> Self {
        self.reworded(&|message| format!("{message}; {advice}"))
    }

    /// Names the release that has share groups, if this says that a broker lacks something. One
    /// with share groups switched off offers their APIs, and answers UNSUPPORTED_VERSION.
    pub(crate) fn or_needs_share_groups(self) -> Self {
        match self.kind() {
            ErrorKind::Unsupported => {
                self.advise("share groups need Kafka 4.2, or 4.1 with the feature share.version=1")
            }
            _ => self,
        }
    }

    /// Records the cause. One of our own errors also passes on its broker code.
    pub(crate) fn caused_by(self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.caused_by_shared(Arc::from(source.into()))
    }

    pub(crate) fn caused_by_shared(self, source: Arc<dyn StdError + Send + Sync>) -> Self {
        self.edit(|details| {
            details.code = details.code.or(source.downcast_ref::<Self>().and_then(Self::code));
            details.source = Some(source);
        })
    }

    pub(crate) fn at_broker(self, broker: impl fmt::Display) -> Self {
        self.edit(|details| details.broker = Some(broker.to_string()))
    }

    pub(crate) fn in_topic(self, topic: impl Into<Arc<str>>) -> Self {
        self.edit(|details| details.topic = Some(topic.into()))
    }

    pub(crate) fn in_partition(self, partition: &TopicPartition) -> Self {
        self.in_topic(partition.shared_topic().clone())
            .edit(|details| details.partition = Some(partition.partition()))
    }

    pub(crate) fn at_offset(self, offset: i64) -> Self {
        self.edit(|details| details.offset = Some(offset))
    }

    pub(crate) fn of_kind(self, kind: ErrorKind) -> Self {
        self.edit(|details| details.kind = kind)
    }

    pub(crate) fn retriable(self, retriable: bool) -> Self {
        self.edit(|details| details.retriable = retriable)
    }

    /// Makes a refused connection retriable: bad credentials, a TLS failure, another protocol or
    /// another cluster.
    pub(crate) fn waited_out(self) -> Self {
        match self.kind() {
            ErrorKind::Authentication | ErrorKind::Tls | ErrorKind::Protocol => {
                self.retriable(true)
            }
            _ if self.is_wrong_cluster() => self.retriable(true),
            _ => self,
        }
    }

    /// Whether an address led to another cluster than the client's.
    pub(crate) fn is_wrong_cluster(&self) -> bool {
        self.has_code(ErrorCode::INCONSISTENT_CLUSTER_ID)
    }

    pub(crate) fn maybe_written(self, maybe_written: bool) -> Self {
        self.edit(|details| details.maybe_written = maybe_written)
    }

    pub(crate) fn fatal(self) -> Self {
        self.retriable(false).edit(|details| {
            details.fatal = true;
            details.must_abort = false;
        })
    }

    pub(crate) fn abort_required(self) -> Self {
        self.retriable(false).edit(|details| details.must_abort = !details.fatal)
    }

    fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(self.details_mut());
        self
    }

    #[cold]
    #[inline(never)]
    fn details_mut(&mut self) -> &mut Details {
        Arc::make_mut(&mut self.0)
    }

    #[inline(never)]
    fn reworded(self, reword: &dyn Fn(&str) -> String) -> Self {
        self.edit(|details| details.message = reword(&details.message).into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        if let Some(topic) = &details.topic {
            write!(f, "topic {topic}")?;
            if let Some(partition) = details.partition {
                write!(f, ", partition {partition}")?;
            }
            if let Some(offset) = details.offset {
                write!(f, ", offset {offset}")?;
            }
            f.write_str(": ")?;
        }
        if let Some(broker) = &details.broker {
            write!(f, "{broker}: ")?;
        }
        f.write_str(&details.message)?;
        match &details.source {
            Some(source) => write!(f, ": {source}"),
            None => Ok(()),
        }
    }
}

/// Readable, because it is what `unwrap` and an `Err` from `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_names_the_place_and_ends_with_the_cause() {
        let cause = Error::check(6).unwrap_err().at_broker("broker 2 (kafka:9092)");
        let error = Error::new(ErrorKind::Timeout, "not delivered in time")
            .in_partition(&("orders", 3).into())
            .caused_by(cause);
        assert_eq!(
            error.to_string(),
            "topic orders, partition 3: not delivered in time: broker 2 (kafka:9092): \
             the broker does not lead this partition (NOT_LEADER_OR_FOLLOWER)"
        );
        assert_eq!(error.code(), Some(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    }

    #[test]
    fn a_brokers_limit_is_named_once_whatever_the_broker_says() {
        for explanation in [None, Some("It is too large.")] {
            let text = Error::from_code(ErrorCode::MESSAGE_TOO_LARGE, explanation).to_string();
            assert_eq!(text.matches("max.message.bytes").count(), 1, "{text}");
        }
    }

    #[test]
    fn a_code_from_the_future_keeps_its_number() {
        let error = Error::check(9999).unwrap_err();
        assert!(error.to_string().contains("9999"), "{error}");
        assert!(!error.is_retriable());
    }
}
