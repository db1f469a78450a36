//! The APIs that the client speaks, and at which versions.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion};

use super::frame::Frame;
use super::shape::Shaped;
use super::share_offsets::{DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse};
use crate::error::Result;

/// A request that the client can send, tied to its response.
pub(crate) trait Request: HeaderVersion {
    const KEY: ApiKey;
    const NAME: &'static str;
    const VERSIONS: RangeInclusive<i16>;

    type Response: Decodable + HeaderVersion + Shaped + Send + 'static;

    /// How long to hold back further requests. Zero in the versions where the broker has already
    /// delayed its answer instead.
    fn throttle(_response: &Self::Response, _version: i16) -> Duration {
        Duration::ZERO
    }

    /// How long the request asks the broker to wait before it answers.
    fn requested_wait(&self) -> Duration {
        Duration::ZERO
    }

    /// The version whose decoder reads the answer to `version`. They differ only for a version that
    /// `kafka-protocol` lacks, and whose response is laid out as an earlier one's.
    fn response_version(version: i16) -> i16 {
        version
    }

    fn write_body(&self, frame: &mut Frame, version: i16) -> Result<()>;
}

/// A negative time counts as none.
pub(super) fn millis(millis: i32) -> Duration {
    Duration::from_millis(u64::try_from(millis).unwrap_or(0))
}

#[cfg(any(test, fuzzing))]
type Decoder = fn(bytes::Bytes, i16) -> bool;

#[cfg(any(test, fuzzing))]
const fn decoder<R: Request>() -> (RangeInclusive<i16>, Decoder) {
    (R::VERSIONS, |frame, version| super::decode::<R>(frame, version).is_ok())
}

macro_rules! apis {
    ($(
        $key:ident: $request:ty => $response:ty, $versions:expr
        $(, throttled from $throttled:literal)? $(, waits for $wait:ident)?;
    )*) => {
        $(impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            const NAME: &'static str = stringify!($key);
            const VERSIONS: RangeInclusive<i16> = $versions;

            type Response = $response;

            $(fn throttle(response: &$response, version: i16) -> Duration {
                millis(if version >= $throttled { response.throttle_time_ms } else { 0 })
            })?

            $(fn requested_wait(&self) -> Duration {
                millis(self.$wait)
            })?

            fn write_body(&self, frame: &mut Frame, version: i16) -> Result<()> {
                frame.put_message(self, version)
            }
        })*

        /// The versions of each API, and whether its decoder takes a frame.
        #[cfg(any(test, fuzzing))]
        pub(crate) const DECODERS: &[(RangeInclusive<i16>, Decoder)] = &[
            $(decoder::<$request>(),)*
            decoder::<super::ShareFetch>(),
            decoder::<super::ShareAcknowledge>(),
            decoder::<super::OffsetCommitById>(),
        ];

        #[cfg(test)]
        pub(super) fn for_each_api<C: super::tests::ApiCheck>() {
            $(C::run::<$request>();)*
        }
    };
}

// Each range reaches down to Kafka 2.1, or to the API's first release, and lower only where the
// older versions mean the same. `ApiKey::valid_versions` is no guide: it lists versions that the
// request types cannot encode.
apis! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 0..=4, throttled from 2;
    // With version 0, the tokens that follow travel outside the protocol's messages.
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1..=1;
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 0..=2;
    // Before version 4, asking about a topic creates it.
    Metadata: MetadataRequest => MetadataResponse, 4..=13, throttled from 6;
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, 1..=6, throttled from 2;

    Produce: ProduceRequest => ProduceResponse, 3..=13, throttled from 6;
    Fetch: FetchRequest => FetchResponse, 4..=18, throttled from 8, waits for max_wait_ms;
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 2..=10, throttled from 3;
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, 2..=4,
        throttled from 2;

    JoinGroup: JoinGroupRequest => JoinGroupResponse, 1..=9, throttled from 3;
    SyncGroup: SyncGroupRequest => SyncGroupResponse, 0..=5, throttled from 2;
    Heartbeat: HeartbeatRequest => HeartbeatResponse, 0..=4, throttled from 2;
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, 0..=5, throttled from 2;
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse, 0..=1,
        throttled from 0;
    ShareGroupHeartbeat: ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse, 1..=1,
        throttled from 0;
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, 2..=9, throttled from 4;
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 2..=9, throttled from 4;

    InitProducerId: InitProducerIdRequest => InitProducerIdResponse, 0..=5, throttled from 1;
    // Later versions are for brokers only.
    AddPartitionsToTxn: AddPartitionsToTxnRequest => AddPartitionsToTxnResponse, 0..=3,
        throttled from 1;
    AddOffsetsToTxn: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse, 0..=4, throttled from 1;
    TxnOffsetCommit: TxnOffsetCommitRequest => TxnOffsetCommitResponse, 0..=5, throttled from 1;
    EndTxn: EndTxnRequest => EndTxnResponse, 0..=5, throttled from 1;

    CreateTopics: CreateTopicsRequest => CreateTopicsResponse, 2..=7, throttled from 3;
    DeleteTopics: DeleteTopicsRequest => DeleteTopicsResponse, 1..=6, throttled from 2;
    CreatePartitions: CreatePartitionsRequest => CreatePartitionsResponse, 0..=3, throttled from 1;
    DeleteRecords: DeleteRecordsRequest => DeleteRecordsResponse, 0..=2, throttled from 1;
    DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse, 1..=4, throttled from 2;
    AlterConfigs: AlterConfigsRequest => AlterConfigsResponse, 0..=2, throttled from 1;
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest => IncrementalAlterConfigsResponse,
        0..=1, throttled from 0;
    ListGroups: ListGroupsRequest => ListGroupsResponse, 0..=5, throttled from 2;
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, 0..=6, throttled from 2;
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, 0..=1,
        throttled from 0;
    DeleteGroups: DeleteGroupsRequest => DeleteGroupsResponse, 0..=2, throttled from 1;
    OffsetDelete: OffsetDeleteRequest => OffsetDeleteResponse, 0..=0, throttled from 0;
    DescribeCluster: DescribeClusterRequest => DescribeClusterResponse, 0..=2, throttled from 0;
    DescribeAcls: DescribeAclsRequest => DescribeAclsResponse, 1..=3, throttled from 1;
    CreateAcls: CreateAclsRequest => CreateAclsResponse, 1..=3, throttled from 1;
    DeleteAcls: DeleteAclsRequest => DeleteAclsResponse, 1..=3, throttled from 1;
    DescribeUserScramCredentials:
        DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse, 0..=0,
        throttled from 0;
    AlterUserScramCredentials:
        AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse, 0..=0,
        throttled from 0;
    DescribeClientQuotas: DescribeClientQuotasRequest => DescribeClientQuotasResponse, 0..=1,
        throttled from 0;
    AlterClientQuotas: AlterClientQuotasRequest => AlterClientQuotasResponse, 0..=1,
        throttled from 0;
    AlterPartitionReassignments:
        AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse, 0..=1,
        throttled from 0;
    ListPartitionReassignments:
        ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse, 0..=0,
        throttled from 0;
    ElectLeaders: ElectLeadersRequest => ElectLeadersResponse, 0..=2, throttled from 0;
    DescribeProducers: DescribeProducersRequest => DescribeProducersResponse, 0..=0,
        throttled from 0;
    DescribeTransactions: DescribeTransactionsRequest => DescribeTransactionsResponse, 0..=0,
        throttled from 0;
    ListTransactions: ListTransactionsRequest => ListTransactionsResponse, 0..=2, throttled from 0;
    ShareGroupDescribe: ShareGroupDescribeRequest => ShareGroupDescribeResponse, 1..=1,
        throttled from 0;
    DescribeShareGroupOffsets:
        DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse, 0..=1,
        throttled from 0;
    AlterShareGroupOffsets: AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse, 0..=0,
        throttled from 0;
    DeleteShareGroupOffsets:
        DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse, 0..=0, throttled from 0;
}
