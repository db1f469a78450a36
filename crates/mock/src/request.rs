//! The log of the requests that brokers have received.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tokio::time::Instant;

use crate::{Api, TopicPartition};

/// The oldest requests are forgotten once the log takes about this much memory.
const MAX_BYTES: usize = 32 << 20;

/// A request that a broker received.
#[derive(Clone)]
pub struct Request {
    pub(crate) api: Api,
    pub(crate) version: i16,
    pub(crate) broker: i32,
    pub(crate) connection: u64,
    pub(crate) client_id: String,
    pub(crate) time: Instant,
    pub(crate) partitions: Vec<TopicPartition>,
    pub(crate) acknowledged: Vec<TopicPartition>,
    pub(crate) body: Bytes,
}

impl Request {
    /// Its API.
    pub fn api(&self) -> Api {
        self.api
    }

    /// The version of the API.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// The broker that received it.
    pub fn broker(&self) -> i32 {
        self.broker
    }

    /// A number that only the requests of one connection share.
    pub fn connection(&self) -> u64 {
        self.connection
    }

    /// The client id in its header.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// When the broker took it up, which is after it answered the connection's previous request.
    pub fn time(&self) -> Instant {
        self.time
    }

    /// The topics and partitions that it names, for the APIs that write, read or commit. For an
    /// incremental fetch or a ShareFetch, these are all the partitions of its session. For Metadata
    /// and DeleteShareGroupOffsets, they are the topics, each with partition -1.
    pub fn partitions(&self) -> &[(String, i32)] {
        &self.partitions
    }

    /// The bytes after its header.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    fn weight(&self) -> usize {
        let partitions = self.partitions.iter().chain(&self.acknowledged);
        let names: usize = partitions.map(|(topic, _)| topic.len() + 48).sum();
        size_of::<Self>() + 2 * self.client_id.len() + self.body.len() + names
    }
}

impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { api, version, broker, client_id, partitions, .. } = self;
        write!(f, "{api:?} v{version} from {client_id:?} to broker {broker} {partitions:?}")
    }
}

#[derive(Default)]
pub(crate) struct RequestLog {
    pub(crate) recent: VecDeque<Request>,
    pub(crate) counts: BTreeMap<Api, usize>,
    bytes: usize,
}

impl RequestLog {
    pub(crate) fn push(&mut self, request: Request) {
        *self.counts.entry(request.api).or_default() += 1;
        self.bytes += request.weight();
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.recent.pop_front()
        {
            self.bytes -= oldest.weight();
        }
        self.recent.push_back(request);
    }
}
