//! What milena is held to, and how the results compare.

use bench_harness::{BUFFER_BYTES, Call, Scenario};

use super::catalog::{HANDLERS, PEERS, WORKLOADS, Workload};
use super::contender::Contender;
use super::contender::Variant::{Cores, Defaults, Through};
use super::programs::Program::{CZstd, DropIn, Floor, Milena, Musl, Rdkafka};
use super::ratio::{Ratio, best_peer};
use super::results::{
    ALLOCATIONS, CPU, CPU_PER_BATCH, MEMORY, OVERALL, P50, P99, Results, Spread, THROUGHPUT,
};
use super::verdict::Bound::{AtLeast, AtMost};
use super::verdict::{self, Reading};

const BASE: &[&str] = &["produce-100B", "consume-100B"];
const SCALED: &[&str] = &["produce-20M", "consume-20M", "produce-80p", "consume-80p"];
const TIMED: &[&str] = &["awaited-send", "end-to-end"];

/// The cases that a workload gives a target.
type Measure<'a> = &'a dyn Fn(&str) -> Vec<Reading>;

/// The targets of those workloads that are `wanted`.
pub(super) fn render(results: &Results, wanted: impl Fn(&str) -> bool) -> String {
    let ratio = |name: &str, ours: Contender, other: Contender, figure| {
        Ratio::of(results.series(name, ours, figure)?, results.series(name, other, figure)?)
    };
    let share = |ours: Contender, other: Contender, figure| {
        move |name: &str| one(name, ratio(name, ours, other, figure))
    };
    let of_best = |ours: Contender, figure| {
        move |name: &str| {
            let peer = best_peer(results, name, figure);
            let ratio = peer.and_then(|peer| ratio(name, ours, peer.into(), figure));
            vec![Reading { name: name.to_owned(), ratio, peer }]
        }
    };
    let milena = Contender::from(Milena);
    let handlers = |name: &str| {
        Vec::from_iter(HANDLERS.iter().map(|&handler| Reading {
            name: format!("{name}, {}", handler.name()),
            ratio: ratio(name, handler.into(), milena, CPU),
            peer: None,
        }))
    };
    let own = |name: &str, figure| results.series(name, Milena, figure);
    let allocations =
        |name: &str| one(name, results.spread(name, Milena, ALLOCATIONS).map(Ratio::Paired));
    let per_batch = |name: &str| {
        let base = format!("{}-100B", name.split_once('-')?.0);
        Ratio::of(own(name, CPU_PER_BATCH)?, own(&base, CPU_PER_BATCH)?)
    };
    let buffered = |name: &str| {
        let (idle, budget) = (own("idle", MEMORY)?.spread()?.median, (BUFFER_BYTES >> 20) as f64);
        let shares = own(name, MEMORY)?.values.iter().map(|peak| (peak - idle) / budget);
        Spread::of(&Vec::from_iter(shares)).map(Ratio::Paired)
    };

    let names = |keep: &dyn Fn(&Workload) -> bool| {
        Vec::from_iter(WORKLOADS.iter().filter(|each| keep(each)).map(|each| each.name))
    };
    let has_peers = |each: &Workload| each.contenders().any(|it| PEERS.contains(&it.program));
    let is_share = |each: &Workload| each.scenario == Scenario::ShareGroup;
    let flat_out = names(&|each| each.is_flat_out() && each.contenders().any(|it| it == milena));
    let contested = names(&|each| each.is_flat_out() && has_peers(each) && !is_share(each));
    let share_groups = names(&is_share);
    let remote = names(&|each| each.variants.contains(&Defaults));
    let handled = names(&|each| each.variants == HANDLERS);
    let waiting = [TIMED, &["idle"]].concat();
    let widest = [SCALED, &["produce-1000p", "consume-1000p"]].concat();
    let (rdkafka, floor, drop_in) = (Rdkafka.into(), Floor.into(), DropIn.into());

    #[rustfmt::skip]
    let targets: &[(_, _, &[_], Measure<'_>)] = &[
        ("CPU, of rdkafka's", AtMost(0.17), &["produce-100B"], &share(milena, rdkafka, CPU)),
        ("the same with `enqueue_all`", AtMost(0.12), &["produce-100B"], &share(Through(Call::EnqueueAll).into(), rdkafka, CPU)),
        ("CPU, of rdkafka's", AtMost(0.2), &["consume-100B"], &share(milena, rdkafka, CPU)),
        ("CPU, of the floor's", AtMost(1.5), &["produce-1KB"], &share(milena, floor, CPU)),
        ("CPU, of the floor's", AtMost(1.3), &["consume-100B"], &share(milena, floor, CPU)),
        ("CPU, of the floor's", AtMost(1.15), &["consume-1KB"], &share(milena, floor, CPU)),
        ("the drop-in's CPU, of rdkafka's", AtMost(0.25), &["produce-100B"], &share(drop_in, rdkafka, CPU)),
        ("the drop-in's CPU, of rdkafka's", AtMost(0.12), &["consume-100B"], &share(drop_in, rdkafka, CPU)),
        ("CPU, of the best peer's", AtMost(1.0), &contested, &of_best(milena, CPU)),
        ("the same with `c-zstd`", AtMost(1.0), &["produce-zstd", "consume-zstd"], &of_best(CZstd.into(), CPU)),
        ("throughput, of the best peer's", AtLeast(0.95), &contested, &of_best(milena, THROUGHPUT)),
        ("throughput over a round trip with milena's defaults, of the best peer's", AtLeast(1.0), &remote, &of_best(Defaults.into(), OVERALL)),
        ("CPU, of the best share consumer's", AtMost(1.0), &share_groups, &of_best(milena, CPU)),
        ("throughput, of the best share consumer's", AtLeast(0.95), &share_groups, &of_best(milena, THROUGHPUT)),
        ("CPU while waiting, of the best peer's", AtMost(1.0), &waiting, &of_best(milena, CPU)),
        ("p50, of the best peer's", AtMost(1.0), TIMED, &of_best(milena, P50)),
        ("p99, of the best peer's", AtMost(1.0), TIMED, &of_best(milena, P99)),
        ("a handler consumer's CPU, of `recv()`'s", AtMost(1.3), &handled, &handlers),
        ("throughput on two cores, of that on one", AtLeast(1.5), &["produce-gzip"], &share(Cores(2).into(), Cores(1).into(), THROUGHPUT)),
        ("allocations per record", AtMost(0.01), &flat_out, &allocations),
        ("peak memory, of rdkafka's", AtMost(0.5), &["consume-100B"], &share(milena, rdkafka, MEMORY)),
        ("CPU on musl, of glibc's", AtMost(1.1), BASE, &share(Musl.into(), milena, CPU)),
        ("CPU per batch, of the base case's", AtMost(1.5), SCALED, &|name| one(name, per_batch(name))),
        ("peak memory over idle, of the budget", AtMost(1.0), &widest, &|name| one(name, buffered(name))),
    ];
    let rows =
        String::from_iter(targets.iter().filter_map(|&(label, bound, workloads, measure)| {
            let workloads = workloads.iter().filter(|name| wanted(name));
            let readings = Vec::from_iter(workloads.flat_map(|name| measure(name)));
            (!readings.is_empty()).then(|| verdict::row(label, bound, &readings))
        }));
    format!("## Targets\n\n{}\n{}{rows}", verdict::LEGEND, verdict::HEADING)
}

fn one(name: &str, ratio: Option<Ratio>) -> Vec<Reading> {
    vec![Reading { name: name.to_owned(), ratio, peer: None }]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::programs::Program::{Java, Krafka};
    use crate::bench::results::Figures;

    #[test]
    fn a_share_consumer_is_held_to_the_best_of_the_others() {
        let mut results = Results::default();
        for (program, cpu, throughput) in
            [(Milena, 1.0, 9.0), (Krafka, 2.0, 5.0), (Java, 4.0, 10.0)]
        {
            let figures = [(CPU.to_owned(), vec![cpu]), (THROUGHPUT.to_owned(), vec![throughput])];
            results.insert("share-1KB", program, 1, Figures::from(figures));
        }
        let table = render(&results, |name| name == "share-1KB");
        assert!(table.contains("at most 1 | share-1KB 0.50 of krafka's |  |"), "{table}");
        assert!(table.contains("at least 0.95 |  | share-1KB 0.90 of java's |"), "{table}");
        assert!(!table.contains("peer's"), "{table}");
    }

    #[test]
    fn a_round_trip_is_judged_by_milenas_defaults_and_a_rerun_is_not_paired() {
        const NAME: &str = "rtt-20ms-consume-1p";
        let overall = |values: [f64; 2]| Figures::from([(OVERALL.to_owned(), values.to_vec())]);
        let mut results = Results::default();
        results.insert(NAME, Milena, 1, overall([99.0, 99.0]));
        results.insert(NAME, Defaults, 1, overall([1.0, 6.0]));
        results.insert(NAME, Java, 1, overall([2.0, 8.0]));
        let table = render(&results, |name| name == NAME);
        assert!(table.contains("|  | rtt-20ms-consume-1p 0.62 (0.50–0.75) of java's |"), "{table}");

        results.insert(NAME, Defaults, 2, overall([1.0, 6.0]));
        let table = render(&results, |name| name == NAME);
        assert!(table.contains("|  | rtt-20ms-consume-1p 0.70 (unpaired) of java's |"), "{table}");
    }
}
