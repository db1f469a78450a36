//! What is measured, and who takes part. A new workload or peer is a new row here.

use bench_harness::Call;
use bench_harness::Scenario::{
    self, Awaited, Consume, EndToEnd, Idle, Produce, Rebalance, ShareGroup, Shared, Steady, Stream,
    Transactions,
};

use super::contender::Variant::{Cores, Defaults, Through};
use super::contender::{Contender, Variant};
use super::programs::Program;

#[derive(Clone, Copy)]
pub(super) struct Workload {
    pub(super) name: &'static str,
    pub(super) scenario: Scenario,
    pub(super) records: u64,
    pub(super) value_bytes: usize,
    pub(super) partitions: u32,
    pub(super) batch_bytes: usize,
    pub(super) linger_ms: u64,
    /// The records of each millisecond, at a steady rate.
    pub(super) burst: u64,
    /// For whoever writes the topic.
    pub(super) compression: &'static str,
    pub(super) server: Server,
    /// Who takes part, in groups.
    pub(super) clients: &'static [&'static [Program]],
    /// The other ways in which milena takes part.
    pub(super) variants: &'static [Variant],
    /// Whether every client goes without the benchmark's settings.
    pub(super) keeps_defaults: bool,
    pub(super) rounds: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    Kafka,
    KafkaOverTls,
    /// Behind a proxy, with one of [`ROUND_TRIPS_MS`].
    KafkaAway(u64),
    Mock,
}

pub(super) const ROUND_TRIPS_MS: [u64; 3] = [2, 20, 80];

/// A workload has few rounds if they are long or its margins wide, and many if its targets are tight.
const FEW_ROUNDS: usize = 3;
const SOME_ROUNDS: usize = 5;
const MANY_ROUNDS: usize = 9;
const MOST_ROUNDS: usize = 21;
/// It leaves over 30,000 times once the first tenth is dropped, so 300 lie beyond the p99.
const SAMPLED_RECORDS: u64 = 33_400;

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
const MANY_AT_ONCE: &[Variant] = &[Through(Call::EnqueueAll)];
pub(super) const HANDLERS: &[Variant] = &[
    Through(Call::Batch),
    Through(Call::BatchEach),
    Through(Call::Throttled),
    Through(Call::ThrottledEach),
    Through(Call::KeyOrdered),
    Through(Call::KeyOrderedEach),
];

const VARIANT: Workload = Workload {
    name: "",
    scenario: Produce,
    records: 1_000_000,
    value_bytes: 100,
    partitions: 8,
    batch_bytes: 256 * 1024,
    linger_ms: 5,
    burst: 1,
    compression: "none",
    server: Server::Kafka,
    clients: &[OURS, PEERS],
    variants: &[],
    keeps_defaults: false,
    rounds: FEW_ROUNDS,
};
const PLAIN: Workload = Workload { clients: &[OURS, FLOOR, PEERS], ..VARIANT };
const BASE: Workload = Workload {
    records: 2_000_000,
    clients: &[OURS, FLOOR, PEERS, &[Program::Musl]],
    rounds: MANY_ROUNDS,
    ..VARIANT
};
const LARGE: Workload =
    Workload { records: 400_000, value_bytes: 1000, rounds: MANY_ROUNDS, ..PLAIN };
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
/// The mock decompresses with less CPU than Kafka, which leaves more of two cores to the client.
const GZIP: Workload = Workload {
    records: 100_000,
    compression: "gzip",
    server: Server::Mock,
    clients: &[],
    variants: &[Cores(1), Cores(2)],
    rounds: SOME_ROUNDS,
    ..LARGE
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
    Workload { records: 10 * BASE.records, clients: &[&[Program::Milena]], ..VARIANT };
const WIDER: Workload = Workload { records: BASE.records, partitions: 80, ..LONGER };
const TIMED: Workload = Workload { records: 1500, linger_ms: 0, rounds: SOME_ROUNDS, ..VARIANT };
const SINGLE: Workload = Workload { records: 1, ..TIMED };
const STEADY: Workload = Workload { scenario: Steady, ..VARIANT };
const REMOTE: Workload =
    Workload { records: 40_000, value_bytes: LARGE.value_bytes, variants: &[Defaults], ..VARIANT };

const fn remote(name: &'static str, scenario: Scenario, millis: u64, partitions: u32) -> Workload {
    // The longer the round trip, the longer a run, and the less the machine's noise is of it.
    let rounds = if millis < 10 { MOST_ROUNDS } else { FEW_ROUNDS };
    Workload { name, scenario, partitions, server: Server::KafkaAway(millis), rounds, ..REMOTE }
}

pub(super) const WORKLOADS: &[Workload] = &[
    Workload { name: "produce-100B", variants: MANY_AT_ONCE, ..BASE },
    Workload { name: "consume-100B", scenario: Consume, variants: HANDLERS, ..BASE },
    Workload { name: "produce-1KB", variants: MANY_AT_ONCE, ..LARGE },
    Workload { name: "consume-1KB", scenario: Consume, ..LARGE },
    Workload { name: "produce-lz4", ..LZ4 },
    Workload { name: "consume-lz4", scenario: Consume, ..LZ4 },
    Workload { name: "produce-zstd", ..ZSTD },
    Workload { name: "consume-zstd", scenario: Consume, ..ZSTD },
    Workload { name: "produce-gzip", ..GZIP },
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
    Workload { name: "awaited-send", scenario: Awaited, records: SAMPLED_RECORDS, ..TIMED },
    Workload {
        name: "end-to-end",
        scenario: EndToEnd,
        records: SAMPLED_RECORDS,
        rounds: FEW_ROUNDS,
        ..TIMED
    },
    Workload { name: "steady-1k", records: 4000, ..STEADY },
    Workload { name: "steady-50k", records: 150_000, burst: 50, ..STEADY },
    Workload { name: "transactions", scenario: Transactions, records: 50_000, ..VARIANT },
    Workload { name: "rebalance", scenario: Rebalance, ..TIMED },
    Workload { name: "first-produced", ..SINGLE },
    Workload { name: "first-consumed", scenario: Consume, ..SINGLE },
    Workload { name: "idle", scenario: Idle, rounds: MANY_ROUNDS, ..SINGLE },
    remote("rtt-2ms-produce-1p", Produce, 2, 1),
    remote("rtt-2ms-produce-12p", Produce, 2, 12),
    remote("rtt-2ms-consume-1p", Consume, 2, 1),
    remote("rtt-2ms-consume-12p", Consume, 2, 12),
    remote("rtt-20ms-produce-1p", Produce, 20, 1),
    remote("rtt-20ms-produce-12p", Produce, 20, 12),
    remote("rtt-20ms-consume-1p", Consume, 20, 1),
    remote("rtt-20ms-consume-12p", Consume, 20, 12),
    remote("rtt-80ms-produce-1p", Produce, 80, 1),
    remote("rtt-80ms-produce-12p", Produce, 80, 12),
    remote("rtt-80ms-consume-1p", Consume, 80, 1),
    remote("rtt-80ms-consume-12p", Consume, 80, 12),
    // By default krafka has one batch of 16 KiB on the wire for each partition. Where that would
    // take it over 10 s, there are fewer records.
    remote("defaults-2ms-produce-1p", Produce, 2, 1).with_defaults(20_000),
    remote("defaults-2ms-produce-12p", Produce, 2, 12).with_defaults(REMOTE.records),
    remote("defaults-2ms-consume-1p", Consume, 2, 1).with_defaults(REMOTE.records),
    remote("defaults-2ms-consume-12p", Consume, 2, 12).with_defaults(REMOTE.records),
    remote("defaults-20ms-produce-1p", Produce, 20, 1).with_defaults(5000),
    remote("defaults-20ms-produce-12p", Produce, 20, 12).with_defaults(REMOTE.records),
    remote("defaults-20ms-consume-1p", Consume, 20, 1).with_defaults(REMOTE.records),
    remote("defaults-20ms-consume-12p", Consume, 20, 12).with_defaults(REMOTE.records),
    remote("defaults-80ms-produce-1p", Produce, 80, 1).with_defaults(1600),
    remote("defaults-80ms-produce-12p", Produce, 80, 12).with_defaults(16_000),
    remote("defaults-80ms-consume-1p", Consume, 80, 1).with_defaults(REMOTE.records),
    remote("defaults-80ms-consume-12p", Consume, 80, 12).with_defaults(REMOTE.records),
    // These leave the broker with the most to clear up, so they come last.
    Workload { name: "produce-80p", ..WIDER },
    Workload { name: "consume-80p", scenario: Consume, ..WIDER },
    Workload { name: "produce-20M", ..LONGER },
    Workload { name: "consume-20M", scenario: Consume, ..LONGER },
    // Its batches are small, and the broker is slow to store so many.
    Workload { name: "produce-1000p", records: 300_000, ..WIDE },
    Workload {
        name: "consume-1000p",
        scenario: Consume,
        variants: HANDLERS,
        rounds: SOME_ROUNDS,
        ..WIDE
    },
];

impl Workload {
    const fn with_defaults(self, records: u64) -> Self {
        Self { records, variants: &[], keeps_defaults: true, rounds: FEW_ROUNDS, ..self }
    }

    pub(super) fn contenders(&self) -> impl Iterator<Item = Contender> {
        let variants = self.variants.iter().map(|&variant| variant.into());
        variants.chain(self.clients.concat().into_iter().map(Contender::from))
    }

    /// Whether it moves records as fast as it can, with no round trip added.
    pub(super) fn is_flat_out(&self) -> bool {
        matches!(self.scenario, Produce | Consume | Shared | Stream | ShareGroup)
            && self.records > 1
            && !self.is_remote()
    }

    pub(super) fn is_remote(&self) -> bool {
        matches!(self.server, Server::KafkaAway(_))
    }

    /// The same code with less of the waiting, which warms nothing.
    pub(super) fn warm_up(self) -> Self {
        let records = match self.scenario {
            Awaited => self.records.min(5000),
            EndToEnd | Steady => self.records.min(TIMED.records * self.burst),
            _ => self.records,
        };
        Self { records, server: if self.is_remote() { Server::Kafka } else { self.server }, ..self }
    }

    /// What writes the topic that this reads.
    pub(super) fn filling(self) -> Self {
        let server = if self.server == Server::Mock { Server::Mock } else { Server::Kafka };
        Self { scenario: Produce, server, keeps_defaults: false, ..self }
    }

    /// With a fraction of the records, but no fewer than a rebalance needs to end in time.
    pub(super) fn scaled_down(self, factor: u64) -> Self {
        Self { records: (self.records / factor).max(self.records.min(TIMED.records)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_remote_workload_says_what_it_does() {
        for workload in WORKLOADS {
            let Server::KafkaAway(millis) = workload.server else { continue };
            let kind = if workload.keeps_defaults { "defaults" } else { "rtt" };
            let name =
                format!("{kind}-{millis}ms-{:?}-{}p", workload.scenario, workload.partitions);
            assert_eq!(workload.name, name.to_lowercase());
            assert!(ROUND_TRIPS_MS.contains(&millis), "{name} has no proxy");
        }
    }
}
