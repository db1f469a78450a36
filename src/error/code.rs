//! The error codes that brokers send.

use std::fmt;

use super::ErrorKind;

/// An error code of the Kafka protocol. One that this release cannot name keeps its number.
#[doc(alias = "RDKafkaErrorCode")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ErrorCode(i16);

impl ErrorCode {
    /// The code with this number.
    pub const fn new(number: i16) -> Self {
        Self(number)
    }

    /// The number on the wire.
    pub const fn number(self) -> i16 {
        self.0
    }

    pub(crate) fn description(self) -> &'static str {
        self.entry().map_or("the broker sent an error unknown to this client", |e| e.description)
    }

    /// The property whose limit was met. A broker's own explanation does not name it.
    pub(super) fn limit(self) -> Option<&'static str> {
        Some(match self {
            Self::MESSAGE_TOO_LARGE => "the topic's max.message.bytes",
            Self::RECORD_LIST_TOO_LARGE => "the topic's segment.bytes",
            Self::NOT_ENOUGH_REPLICAS | Self::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
                "the topic's min.insync.replicas"
            }
            Self::INVALID_TIMESTAMP => {
                "the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms"
            }
            Self::OFFSET_METADATA_TOO_LARGE => "the broker's offset.metadata.max.bytes",
            Self::INVALID_SESSION_TIMEOUT => {
                "the broker's group.min.session.timeout.ms or group.max.session.timeout.ms"
            }
            Self::INVALID_TRANSACTION_TIMEOUT => "the broker's transaction.max.timeout.ms",
            Self::GROUP_MAX_SIZE_REACHED => {
                "the broker's group.max.size, group.consumer.max.size or group.share.max.size"
            }
            Self::SHARE_SESSION_LIMIT_REACHED => "the broker's group.share.max.share.sessions",
            _ => return None,
        })
    }

    pub(crate) fn is_retriable(self) -> bool {
        self.entry().is_some_and(|entry| matches!(entry.class, Class::Retry))
    }

    pub(super) fn kind(self) -> ErrorKind {
        match self {
            Self::OFFSET_OUT_OF_RANGE => ErrorKind::OffsetOutOfRange,
            Self::UNKNOWN_TOPIC_OR_PARTITION | Self::UNKNOWN_TOPIC_ID => ErrorKind::UnknownTopic,
            Self::REQUEST_TIMED_OUT => ErrorKind::Timeout,
            Self::MESSAGE_TOO_LARGE | Self::RECORD_LIST_TOO_LARGE => ErrorKind::RecordTooLarge,
            Self::TOPIC_AUTHORIZATION_FAILED
            | Self::GROUP_AUTHORIZATION_FAILED
            | Self::CLUSTER_AUTHORIZATION_FAILED
            | Self::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            | Self::DELEGATION_TOKEN_AUTHORIZATION_FAILED => ErrorKind::Authorization,
            Self::UNSUPPORTED_SASL_MECHANISM
            | Self::ILLEGAL_SASL_STATE
            | Self::SASL_AUTHENTICATION_FAILED => ErrorKind::Authentication,
            Self::UNSUPPORTED_VERSION
            | Self::UNSUPPORTED_FOR_MESSAGE_FORMAT
            | Self::UNSUPPORTED_COMPRESSION_TYPE
            | Self::UNSUPPORTED_ASSIGNOR => ErrorKind::Unsupported,
            Self::FENCED_INSTANCE_ID | Self::PRODUCER_FENCED => ErrorKind::Fenced,
            _ => ErrorKind::Broker,
        }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry() {
            Some(entry) => f.write_str(entry.name),
            None => write!(f, "error code {}", self.0),
        }
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct Entry {
    name: &'static str,
    class: Class,
    description: &'static str,
}

enum Class {
    Retry,
    Final,
}

macro_rules! codes {
    ($($number:literal $name:ident $class:ident $description:literal;)*) => {
        impl ErrorCode {
            $(
                #[doc = concat!("Code ", $number, ": ", $description, ".")]
                pub const $name: Self = Self($number);
            )*

            fn entry(self) -> Option<Entry> {
                match self.0 {
                    $($number => Some(Entry {
                        name: stringify!($name),
                        class: Class::$class,
                        description: $description,
                    }),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    -1 UNKNOWN_SERVER_ERROR Final "the broker hit an unexpected error";
    0 NONE Final "no error";
    1 OFFSET_OUT_OF_RANGE Final "the offset is outside the log";
    2 CORRUPT_MESSAGE Retry "the broker found the records corrupt";
    3 UNKNOWN_TOPIC_OR_PARTITION Retry "the broker knows no such topic or partition";
    4 INVALID_FETCH_SIZE Final "the fetch size is invalid";
    5 LEADER_NOT_AVAILABLE Retry "the partition has no leader at the moment";
    6 NOT_LEADER_OR_FOLLOWER Retry "the broker does not lead this partition";
    7 REQUEST_TIMED_OUT Retry "the broker ran out of time";
    8 BROKER_NOT_AVAILABLE Final "the broker is not available";
    9 REPLICA_NOT_AVAILABLE Retry "the replica is not available";
    10 MESSAGE_TOO_LARGE Final "the batch is over the topic's max.message.bytes";
    11 STALE_CONTROLLER_EPOCH Final "the controller has moved";
    12 OFFSET_METADATA_TOO_LARGE Final "the commit's metadata is too long";
    13 NETWORK_EXCEPTION Retry "the broker lost a connection";
    14 COORDINATOR_LOAD_IN_PROGRESS Retry "the coordinator is still loading";
    15 COORDINATOR_NOT_AVAILABLE Retry "there is no coordinator at the moment";
    16 NOT_COORDINATOR Retry "the broker is not the coordinator";
    17 INVALID_TOPIC_EXCEPTION Final "the topic is invalid for this operation";
    18 RECORD_LIST_TOO_LARGE Final "the batch is larger than a log segment";
    19 NOT_ENOUGH_REPLICAS Retry "too few replicas are in sync";
    20 NOT_ENOUGH_REPLICAS_AFTER_APPEND Retry "written, but to too few replicas";
    21 INVALID_REQUIRED_ACKS Final "the acks setting is invalid";
    22 ILLEGAL_GENERATION Final "the group has moved to a later generation";
    23 INCONSISTENT_GROUP_PROTOCOL Final "the member shares no protocol or assignor with its group";
    24 INVALID_GROUP_ID Final "the group id is invalid";
    25 UNKNOWN_MEMBER_ID Final "the coordinator does not know this member";
    26 INVALID_SESSION_TIMEOUT Final "session.timeout.ms is outside the broker's range";
    27 REBALANCE_IN_PROGRESS Final "the group is rebalancing";
    28 INVALID_COMMIT_OFFSET_SIZE Final "the commit is too large";
    29 TOPIC_AUTHORIZATION_FAILED Final "access to the topic is denied";
    30 GROUP_AUTHORIZATION_FAILED Final "access to the group is denied";
    31 CLUSTER_AUTHORIZATION_FAILED Final "access to the cluster is denied";
    32 INVALID_TIMESTAMP Final "a timestamp is outside the topic's range";
    33 UNSUPPORTED_SASL_MECHANISM Final "the listener does not offer this SASL mechanism";
    34 ILLEGAL_SASL_STATE Final "the listener did not expect a SASL request";
    35 UNSUPPORTED_VERSION Final "the broker does not support this version of the request";
    36 TOPIC_ALREADY_EXISTS Final "the topic exists already";
    37 INVALID_PARTITIONS Final "the partition count is invalid";
    38 INVALID_REPLICATION_FACTOR Final "the replication factor is invalid";
    39 INVALID_REPLICA_ASSIGNMENT Final "the replica assignment is invalid";
    40 INVALID_CONFIG Final "the configuration is invalid";
    41 NOT_CONTROLLER Retry "the broker is not the controller";
    42 INVALID_REQUEST Final "the broker found the request invalid";
    43 UNSUPPORTED_FOR_MESSAGE_FORMAT Final "the topic's message format is too old for this";
    44 POLICY_VIOLATION Final "a policy on the broker forbids this";
    45 OUT_OF_ORDER_SEQUENCE_NUMBER Final "the batch's sequence number is not the next one";
    46 DUPLICATE_SEQUENCE_NUMBER Final "the batch was written before";
    47 INVALID_PRODUCER_EPOCH Final "the producer's epoch is out of date";
    48 INVALID_TXN_STATE Final "the transaction is in the wrong state for this";
    49 INVALID_PRODUCER_ID_MAPPING Final "the producer id does not belong to the transactional id";
    50 INVALID_TRANSACTION_TIMEOUT Final "transaction.timeout.ms is over the broker's maximum";
    51 CONCURRENT_TRANSACTIONS Retry "the previous transaction is still ending";
    52 TRANSACTION_COORDINATOR_FENCED Final "the transaction coordinator has been replaced";
    53 TRANSACTIONAL_ID_AUTHORIZATION_FAILED Final "access to the transactional id is denied";
    54 SECURITY_DISABLED Final "the cluster has no authorizer";
    55 OPERATION_NOT_ATTEMPTED Final "skipped because another part of the request failed";
    56 KAFKA_STORAGE_ERROR Retry "the broker had a disk error";
    57 LOG_DIR_NOT_FOUND Final "the broker has no such log directory";
    58 SASL_AUTHENTICATION_FAILED Final "the credentials were refused";
    59 UNKNOWN_PRODUCER_ID Final "the broker has no state for this producer";
    60 REASSIGNMENT_IN_PROGRESS Final "a reassignment is under way";
    61 DELEGATION_TOKEN_AUTH_DISABLED Final "delegation tokens are turned off";
    62 DELEGATION_TOKEN_NOT_FOUND Final "there is no such delegation token";
    63 DELEGATION_TOKEN_OWNER_MISMATCH Final "the delegation token is someone else's";
    64 DELEGATION_TOKEN_REQUEST_NOT_ALLOWED Final "this connection may not ask for delegation tokens";
    65 DELEGATION_TOKEN_AUTHORIZATION_FAILED Final "access to the delegation token is denied";
    66 DELEGATION_TOKEN_EXPIRED Final "the delegation token has expired";
    67 INVALID_PRINCIPAL_TYPE Final "the principal's type is not supported";
    68 NON_EMPTY_GROUP Final "the group still has members";
    69 GROUP_ID_NOT_FOUND Final "there is no such group";
    70 FETCH_SESSION_ID_NOT_FOUND Retry "the broker has dropped the fetch session";
    71 INVALID_FETCH_SESSION_EPOCH Retry "the fetch session is out of step";
    72 LISTENER_NOT_FOUND Retry "the leader lacks the listener in use";
    73 TOPIC_DELETION_DISABLED Final "deleting topics is turned off";
    74 FENCED_LEADER_EPOCH Retry "the client's leader epoch is behind the broker's";
    75 UNKNOWN_LEADER_EPOCH Retry "the broker's leader epoch is behind the client's";
    76 UNSUPPORTED_COMPRESSION_TYPE Final "the codec cannot be used with this broker";
    77 STALE_BROKER_EPOCH Final "the broker's epoch has changed";
    78 OFFSET_NOT_AVAILABLE Retry "the new leader has not caught up yet";
    79 MEMBER_ID_REQUIRED Final "the member must join again with its new id";
    80 PREFERRED_LEADER_NOT_AVAILABLE Retry "the preferred leader is not available";
    81 GROUP_MAX_SIZE_REACHED Final "the group is full";
    82 FENCED_INSTANCE_ID Final "another member has taken this group.instance.id";
    83 ELIGIBLE_LEADERS_NOT_AVAILABLE Retry "no replica can become leader";
    84 ELECTION_NOT_NEEDED Retry "the partition needs no election";
    85 NO_REASSIGNMENT_IN_PROGRESS Final "no reassignment is under way";
    86 GROUP_SUBSCRIBED_TO_TOPIC Final "the group is still reading the topic";
    87 INVALID_RECORD Final "the broker refused a record";
    88 UNSTABLE_OFFSET_COMMIT Retry "a transaction is still committing offsets";
    89 THROTTLING_QUOTA_EXCEEDED Retry "a quota is used up";
    90 PRODUCER_FENCED Final "a newer producer has taken this transactional.id, or the transaction timed out";
    91 RESOURCE_NOT_FOUND Final "there is no such resource";
    92 DUPLICATE_RESOURCE Final "the request names a resource twice";
    93 UNACCEPTABLE_CREDENTIAL Final "the credential does not meet the broker's rules";
    94 INCONSISTENT_VOTER_SET Final "the voters disagree about the quorum";
    95 INVALID_UPDATE_VERSION Final "the feature version is invalid";
    96 FEATURE_UPDATE_FAILED Final "the feature could not be updated";
    97 PRINCIPAL_DESERIALIZATION_FAILURE Final "a forwarded principal could not be read";
    98 SNAPSHOT_NOT_FOUND Final "there is no such snapshot";
    99 POSITION_OUT_OF_RANGE Final "the position is outside the snapshot";
    100 UNKNOWN_TOPIC_ID Retry "the broker knows no topic with this id";
    101 DUPLICATE_BROKER_REGISTRATION Final "the broker id is in use";
    102 BROKER_ID_NOT_REGISTERED Final "the broker id is not registered";
    103 INCONSISTENT_TOPIC_ID Retry "the topic id does not match the log's";
    104 INCONSISTENT_CLUSTER_ID Final "the cluster id does not match";
    105 TRANSACTIONAL_ID_NOT_FOUND Final "there is no such transactional id";
    106 FETCH_SESSION_TOPIC_ID_ERROR Retry "the fetch session mixes topic ids and names";
    107 INELIGIBLE_REPLICA Final "a replica may not join the in-sync set";
    108 NEW_LEADER_ELECTED Final "the partition has a new leader";
    109 OFFSET_MOVED_TO_TIERED_STORAGE Final "the offset has moved to tiered storage";
    110 FENCED_MEMBER_EPOCH Final "the coordinator has fenced this member";
    111 UNRELEASED_INSTANCE_ID Final "another member still holds this group.instance.id";
    112 UNSUPPORTED_ASSIGNOR Final "the broker does not offer this assignor";
    113 STALE_MEMBER_EPOCH Final "the member's epoch is out of date";
    114 MISMATCHED_ENDPOINT_TYPE Final "the address is the wrong kind of endpoint";
    115 UNSUPPORTED_ENDPOINT_TYPE Final "this kind of endpoint is not supported";
    116 UNKNOWN_CONTROLLER_ID Final "there is no such controller";
    117 UNKNOWN_SUBSCRIPTION_ID Final "there is no such telemetry subscription";
    118 TELEMETRY_TOO_LARGE Final "the telemetry is too large";
    119 INVALID_REGISTRATION Final "the registration is invalid";
    120 TRANSACTION_ABORTABLE Final "the transaction must be aborted";
    121 INVALID_RECORD_STATE Final "the record is in the wrong state";
    122 SHARE_SESSION_NOT_FOUND Retry "there is no such share session";
    123 INVALID_SHARE_SESSION_EPOCH Retry "the share session is out of step";
    124 FENCED_STATE_EPOCH Final "the share state's epoch is out of date";
    125 INVALID_VOTER_KEY Final "the voter key does not match";
    126 DUPLICATE_VOTER Final "the voter exists already";
    127 VOTER_NOT_FOUND Final "there is no such voter";
    128 INVALID_REGULAR_EXPRESSION Final "the broker cannot use the pattern";
    129 REBOOTSTRAP_REQUIRED Retry "the client must go back to its bootstrap servers";
    133 SHARE_SESSION_LIMIT_REACHED Retry "the broker has no room for another share session";
}
