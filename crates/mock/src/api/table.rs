//! The APIs that the cluster serves, and their versions.

use bytes::Bytes;
use kafka_protocol::messages::*;

use super::{Answer, Peer, exchange};
use crate::state::Shared;

macro_rules! apis {
    ($(
        $name:ident = $key:literal, $request:ty, $min:literal..=$max:literal, $in_2_1:literal;
    )*) => {
        /// An API of the Kafka protocol that the cluster serves.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Api {
            $(
                #[doc = concat!("API key ", $key, ", versions ", $min, " to ", $max, ".")]
                $name = $key,
            )*
        }

        impl Api {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            /// The API with this key, if the cluster serves it.
            pub fn from_key(key: i16) -> Option<Self> {
                Self::ALL.iter().copied().find(|&api| api as i16 == key)
            }

            /// The oldest and the newest version.
            pub(super) fn versions(self) -> (i16, i16) {
                match self {
                    $(Self::$name => ($min, $max),)*
                }
            }

            pub(crate) fn newest_in_kafka_2_1(self) -> i16 {
                match self {
                    $(Self::$name => $in_2_1,)*
                }
            }

            pub(super) async fn serve(
                self,
                shared: &Shared,
                peer: Peer,
                version: i16,
                frame: Bytes,
            ) -> Answer {
                match self {
                    $(Self::$name => {
                        exchange::<$request>(shared, peer, self, version, frame).await
                    })*
                }
            }
        }
    };
}

// The last column is the newest version in Kafka 2.1, or -1 if the API came later.
apis! {
    Produce = 0, ProduceRequest, 3..=13, 7;
    Fetch = 1, FetchRequest, 4..=18, 10;
    ListOffsets = 2, ListOffsetsRequest, 1..=10, 4;
    Metadata = 3, MetadataRequest, 0..=13, 7;
    OffsetCommit = 8, OffsetCommitRequest, 2..=10, 6;
    OffsetFetch = 9, OffsetFetchRequest, 1..=9, 5;
    FindCoordinator = 10, FindCoordinatorRequest, 0..=6, 2;
    JoinGroup = 11, JoinGroupRequest, 0..=9, 3;
    Heartbeat = 12, HeartbeatRequest, 0..=4, 2;
    LeaveGroup = 13, LeaveGroupRequest, 0..=5, 2;
    SyncGroup = 14, SyncGroupRequest, 0..=5, 2;
    DescribeGroups = 15, DescribeGroupsRequest, 0..=6, 2;
    ListGroups = 16, ListGroupsRequest, 0..=5, 2;
    ApiVersions = 18, ApiVersionsRequest, 0..=5, 2;
    CreateTopics = 19, CreateTopicsRequest, 2..=7, 3;
    DeleteTopics = 20, DeleteTopicsRequest, 1..=6, 3;
    DeleteRecords = 21, DeleteRecordsRequest, 0..=2, 1;
    InitProducerId = 22, InitProducerIdRequest, 0..=5, 1;
    OffsetForLeaderEpoch = 23, OffsetForLeaderEpochRequest, 2..=4, 2;
    AddPartitionsToTxn = 24, AddPartitionsToTxnRequest, 0..=3, 1;
    AddOffsetsToTxn = 25, AddOffsetsToTxnRequest, 0..=4, 1;
    EndTxn = 26, EndTxnRequest, 0..=5, 1;
    TxnOffsetCommit = 28, TxnOffsetCommitRequest, 0..=5, 2;
    DescribeConfigs = 32, DescribeConfigsRequest, 1..=4, 2;
    CreatePartitions = 37, CreatePartitionsRequest, 0..=3, 1;
    DeleteGroups = 42, DeleteGroupsRequest, 0..=2, 1;
    IncrementalAlterConfigs = 44, IncrementalAlterConfigsRequest, 0..=1, -1;
    OffsetDelete = 47, OffsetDeleteRequest, 0..=0, -1;
    DescribeCluster = 60, DescribeClusterRequest, 0..=2, -1;
    ConsumerGroupHeartbeat = 68, ConsumerGroupHeartbeatRequest, 0..=1, -1;
    ConsumerGroupDescribe = 69, ConsumerGroupDescribeRequest, 0..=1, -1;
    ShareGroupHeartbeat = 76, ShareGroupHeartbeatRequest, 1..=1, -1;
    ShareGroupDescribe = 77, ShareGroupDescribeRequest, 1..=1, -1;
    ShareFetch = 78, ShareFetchRequest, 1..=2, -1;
    ShareAcknowledge = 79, ShareAcknowledgeRequest, 1..=2, -1;
    DescribeShareGroupOffsets = 90, DescribeShareGroupOffsetsRequest, 0..=1, -1;
    AlterShareGroupOffsets = 91, AlterShareGroupOffsetsRequest, 0..=0, -1;
    DeleteShareGroupOffsets = 92, DeleteShareGroupOffsetsRequest, 0..=0, -1;
}
