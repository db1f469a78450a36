/// What went wrong, broadly. The [`Error`](crate::Error)'s text has the details.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown, malformed or at odds with another.
    Config,
    /// An argument cannot be used, or the call is not allowed in the present state.
    InvalidInput,
    /// A broker could not be reached, or its connection broke.
    Connection,
    /// A deadline passed. The source is the last failure before it, if there was one.
    Timeout,
    /// The peer's bytes are not the Kafka protocol, or exceed one of the client's limits.
    Protocol,
    /// The broker, or this build, lacks a feature that the call needs.
    Unsupported,
    /// TLS could not be set up, or a certificate was refused.
    Tls,
    /// The broker refused the credentials.
    Authentication,
    /// The broker's ACLs forbid the operation.
    Authorization,
    /// The broker answered with an error that has no kind of its own. See
    /// [`Error::code`](crate::Error::code).
    Broker,
    /// The topic does not exist.
    UnknownTopic,
    /// The topic has no such partition.
    UnknownPartition,
    /// A record batch fails its checksum, cannot be parsed, or decompresses past the limit.
    CorruptData,
    /// A record is larger than the client or the broker allows.
    RecordTooLarge,
    /// The producer's buffer has no room.
    BufferFull,
    /// The record was discarded on request before it was written.
    Aborted,
    /// The partition has no committed offset, and the reset policy gives none.
    NoOffset,
    /// The position is outside the log, and the reset policy gives no other.
    OffsetOutOfRange,
    /// The log was truncated below the position, so records already read are no longer in it.
    LogTruncated,
    /// The consumer does not own the partition, or no longer does.
    NotAssigned,
    /// The application did not come back for records within `max.poll.interval.ms`.
    Stalled,
    /// Topics that were declared co-partitioned are not.
    CoPartitioning,
    /// Another instance took over this transactional id or group instance id.
    Fenced,
    /// A handler or another of the application's callbacks failed or panicked.
    Handler,
    /// The client, producer or consumer is closed.
    Closed,
    /// One of the client's own tasks ended unexpectedly.
    Internal,
    /// A key or value does not fit its type or schema.
    InvalidData,
    /// A schema is malformed, unknown to the registry, or incompatible with another.
    Schema,
    /// The schema registry cannot be used. The error is retriable if the registry is down, and not
    /// if it refuses the client.
    Registry,
    /// A share consumer no longer holds the record's lock, so the record may be delivered again.
    LockLost,
}
