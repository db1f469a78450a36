//! What is measured, and who takes part. A new workload or peer is a new row here.

use bench_harness::Scenario::{
    self, Awaited, Consume, EndToEnd, Idle, Produce, Rebalance, ShareGroup, Shared, Stream,
};

use super::programs::Program;

pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) scenario: Scenario,
    pub(super) records: u64,
    pub(super) value_bytes: usize,
    pub(super) partitions: u32,
    pub(super) batch_bytes: usize,
    pub(super) linger_ms: u64,
    /// For whoever writes the topic.
    pub(super) compression: &'static str,
    pub(super) server: Server,
    /// Who takes part, in groups.
    pub(super) clients: &'static [&'static [Program]],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    Kafka,
    KafkaOverTls,
    Mock,
}

pub(super) const PEERS: &[Program] = &[
    Program::Rdkafka,
    Program::Partitionline,
    Program::Krafka,
    Program::Confluent,
    Program::FranzGo,
    Program::Java,
];
const OURS: &[Program] = &[Program::Milena, Program::DropIn];
const FLOOR: &[Program] = &[Program::Floor];

const VARIANT: Workload = Workload {
    name: "",
    scenario: Produce,
    records: 1_000_000,
    value_bytes: 100,
    partitions: 8,
    batch_bytes: 256 * 1024,
    linger_ms: 5,
    compression: "none",
    server: Server::Kafka,
    clients: &[OURS, PEERS],
};
const PLAIN: Workload = Workload { clients: &[OURS, FLOOR, PEERS], ..VARIANT };
const BASE: Workload =
    Workload { records: 2_000_000, clients: &[OURS, FLOOR, PEERS, &[Program::Musl]], ..VARIANT };
const LARGE: Workload = Workload { records: 400_000, value_bytes: 1000, ..PLAIN };
/// Java sets a whole batch aside for each partition, and all of them must fit in its buffer.
const WIDE: Workload = Workload { partitions: 1000, batch_bytes: 16 * 1024, ..PLAIN };
const LZ4: Workload = Workload { compression: "lz4", ..VARIANT };
/// partitionline has no zstd.
const ZSTD: Workload = Workload {
    compression: "zstd",
    clients: &[
        OURS,
        &[Program::CZstd, Program::Rdkafka, Program::Krafka, Program::Confluent],
        &[Program::FranzGo, Program::Java],
    ],
    ..VARIANT
};
const TLS: Workload = Workload { server: Server::KafkaOverTls, ..VARIANT };
const MOCK: Workload = Workload { server: Server::Mock, ..PLAIN };
/// The broker hands out whole batches, so they must be well under the 500 records of a fetch. This
/// is the size that Java's producer has by default.
const SHARE: Workload = Workload {
    scenario: ShareGroup,
    batch_bytes: 16 * 1024,
    clients: &[&[Program::Milena, Program::Krafka, Program::FranzGo, Program::Java]],
    ..VARIANT
};
const LONGER: Workload =
    Workload { records: 10 * BASE.records, clients: &[&[Program::Milena]], ..BASE };
const WIDER: Workload = Workload { partitions: 80, clients: LONGER.clients, ..BASE };
const TIMED: Workload = Workload { records: 1500, linger_ms: 0, ..VARIANT };
const SINGLE: Workload = Workload { records: 1, ..TIMED };

pub(super) const WORKLOADS: &[Workload] = &[
    Workload { name: "produce-100B", ..BASE },
    Workload { name: "consume-100B", scenario: Consume, ..BASE },
    Workload { name: "produce-1KB", ..LARGE },
    Workload { name: "consume-1KB", scenario: Consume, ..LARGE },
    Workload { name: "produce-lz4", ..LZ4 },
    Workload { name: "consume-lz4", scenario: Consume, ..LZ4 },
    Workload { name: "produce-zstd", ..ZSTD },
    Workload { name: "consume-zstd", scenario: Consume, ..ZSTD },
    Workload { name: "produce-tls", ..TLS },
    Workload { name: "consume-tls", scenario: Consume, ..TLS },
    Workload { name: "produce-mock", ..MOCK },
    Workload { name: "consume-mock", scenario: Consume, ..MOCK },
    Workload { name: "produce-shared", scenario: Shared, ..VARIANT },
    Workload {
        name: "consume-stream",
        scenario: Stream,
        clients: &[OURS, &[Program::Rdkafka]],
        ..VARIANT
    },
    Workload { name: "share-100B", ..SHARE },
    Workload { name: "share-1KB", records: LARGE.records, value_bytes: LARGE.value_bytes, ..SHARE },
    Workload { name: "awaited-send", scenario: Awaited, records: 1000, ..TIMED },
    Workload { name: "end-to-end", scenario: EndToEnd, ..TIMED },
    Workload { name: "rebalance", scenario: Rebalance, ..TIMED },
    Workload { name: "first-produced", ..SINGLE },
    Workload { name: "first-consumed", scenario: Consume, ..SINGLE },
    Workload { name: "idle", scenario: Idle, ..SINGLE },
    // These leave the broker with the most to clear up, so they come last.
    Workload { name: "produce-80p", ..WIDER },
    Workload { name: "consume-80p", scenario: Consume, ..WIDER },
    Workload { name: "produce-20M", ..LONGER },
    Workload { name: "consume-20M", scenario: Consume, ..LONGER },
    // Its batches are small, and the broker is slow to store so many.
    Workload { name: "produce-1000p", records: 300_000, ..WIDE },
    Workload { name: "consume-1000p", scenario: Consume, ..WIDE },
];

impl Workload {
    pub(super) fn programs(&self) -> impl Iterator<Item = Program> {
        self.clients.concat().into_iter()
    }

    /// Whether it moves records as fast as it can.
    pub(super) fn is_flat_out(&self) -> bool {
        matches!(self.scenario, Produce | Consume | Shared | Stream | ShareGroup)
            && self.records > 1
    }
}
