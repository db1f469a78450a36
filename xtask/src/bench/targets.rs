//! What milena is held to, and how the results compare.

use bench_harness::{BUFFER_BYTES, Scenario};

use super::catalog::{PEERS, WORKLOADS, Workload};
use super::programs::Program::{self, CZstd, DropIn, Floor, Milena, Musl, Rdkafka};
use super::results::{ALLOCATIONS, CPU, CPU_PER_BATCH, MEMORY, P50, P99, Results, THROUGHPUT};

const BASE: &[&str] = &["produce-100B", "consume-100B"];
const SCALED: &[&str] = &["produce-20M", "consume-20M", "produce-80p", "consume-80p"];

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// The figure of a workload, if it was measured.
type Measure<'a> = &'a dyn Fn(&str) -> Option<f64>;

struct Target<'a> {
    label: &'static str,
    bound: Bound,
    workloads: &'a [&'static str],
    measure: Measure<'a>,
}

/// The targets of those workloads that are `wanted`.
pub(super) fn render(results: &Results, wanted: impl Fn(&str) -> bool) -> String {
    use Bound::{AtLeast, AtMost};

    let own = |workload: &str, figure| results.median(workload, Milena, figure);
    let share = |ours: Program, other: Program, figure| {
        move |name: &str| {
            Some(results.median(name, ours, figure)? / results.median(name, other, figure)?)
        }
    };
    let of_best = |ours: Program, figure, best: fn(f64, f64) -> f64| {
        move |name: &str| {
            let peers = PEERS.iter().filter_map(|&peer| results.median(name, peer, figure));
            Some(results.median(name, ours, figure)? / peers.reduce(best)?)
        }
    };
    let names = |keep: &dyn Fn(&Workload) -> bool| {
        Vec::from_iter(WORKLOADS.iter().filter(|each| keep(each)).map(|each| each.name))
    };
    let has_peers = |each: &Workload| each.programs().any(|program| PEERS.contains(&program));
    let flat_out = names(&Workload::is_flat_out);
    let is_share = |each: &Workload| each.scenario == Scenario::ShareGroup;
    let contested = names(&|each| each.is_flat_out() && has_peers(each) && !is_share(each));
    let share_groups = names(&is_share);
    let all = [&contested[..], &["awaited-send", "end-to-end", "idle"]].concat();
    let widest = [SCALED, &["produce-1000p", "consume-1000p"]].concat();
    let per_batch = |name: &str| {
        let base = format!("{}-100B", name.split_once('-')?.0);
        Some(own(name, CPU_PER_BATCH)? / own(&base, CPU_PER_BATCH)?)
    };
    let budget = (BUFFER_BYTES >> 20) as f64;
    let buffered = |name: &str| Some((own(name, MEMORY)? - own("idle", MEMORY)?) / budget);

    #[rustfmt::skip]
    let targets: &[(_, _, &[_], Measure<'_>)] = &[
        ("CPU, of rdkafka's", AtMost(0.2), BASE, &share(Milena, Rdkafka, CPU)),
        ("CPU, of the floor's", AtMost(1.5), &["consume-100B", "produce-1KB"], &share(Milena, Floor, CPU)),
        ("CPU, of the floor's", AtMost(1.25), &["consume-1KB"], &share(Milena, Floor, CPU)),
        ("the drop-in's CPU, of rdkafka's", AtMost(0.5), BASE, &share(DropIn, Rdkafka, CPU)),
        ("CPU, of the best peer's", AtMost(1.0), &all, &of_best(Milena, CPU, f64::min)),
        ("the same with `c-zstd`", AtMost(1.0), &["produce-zstd", "consume-zstd"], &of_best(CZstd, CPU, f64::min)),
        ("throughput, of the best peer's", AtLeast(0.95), &contested, &of_best(Milena, THROUGHPUT, f64::max)),
        ("CPU, of the best share consumer's", AtMost(1.0), &share_groups, &of_best(Milena, CPU, f64::min)),
        ("throughput, of the best share consumer's", AtLeast(0.95), &share_groups, &of_best(Milena, THROUGHPUT, f64::max)),
        ("p99, of the best peer's", AtMost(1.0), &["end-to-end"], &of_best(Milena, P99, f64::min)),
        ("p50, of the best peer's", AtMost(1.0), &["awaited-send"], &of_best(Milena, P50, f64::min)),
        ("allocations per record", AtMost(0.01), &flat_out, &|name| own(name, ALLOCATIONS)),
        ("peak memory, of rdkafka's", AtMost(0.5), &["consume-100B"], &share(Milena, Rdkafka, MEMORY)),
        ("CPU on musl, of glibc's", AtMost(1.15), BASE, &share(Musl, Milena, CPU)),
        ("CPU per batch, of the base case's", AtMost(1.5), SCALED, &per_batch),
        ("peak memory over idle, of the budget", AtMost(1.0), &widest, &buffered),
    ];
    let rows = targets.iter().filter_map(|&(label, bound, workloads, measure)| {
        let workloads = &Vec::from_iter(workloads.iter().copied().filter(|name| wanted(name)));
        (!workloads.is_empty()).then(|| Target { label, bound, workloads, measure }.row())
    });
    let heading = "### Targets\n\n| measure | target | met by | missed by |\n|---|---|---|---|\n";
    heading.to_owned() + &rows.collect::<String>()
}

impl Target<'_> {
    fn row(&self) -> String {
        let (sign, words, limit) = match self.bound {
            Bound::AtMost(limit) => (1.0, "at most", limit),
            Bound::AtLeast(limit) => (-1.0, "at least", limit),
        };
        let measured = |&name| Some((name, (self.measure)(name)?));
        let measured: Vec<_> = self.workloads.iter().filter_map(measured).collect();
        let unmeasured = self.workloads.len() - measured.len();
        let (met, missed): (Vec<_>, Vec<_>) =
            measured.into_iter().partition(|(_, value)| sign * value <= sign * limit);

        let decimals = if limit < 0.1 { 4 } else { 2 };
        let show = |(name, value): &(&str, f64)| format!("{name} {value:.decimals$}");
        let met = match met.iter().max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1))) {
            Some(worst) if met.len() > 2 => {
                format!("{} workloads, at worst {}", met.len(), show(worst))
            }
            _ => Vec::from_iter(met.iter().map(show)).join(", "),
        };
        let unmeasured = (unmeasured > 0).then(|| format!("{unmeasured} not measured"));
        let missed = Vec::from_iter(missed.iter().map(show).chain(unmeasured)).join(", ");
        format!("| {} | {words} {limit} | {met} | {missed} |\n", self.label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::Figures;

    #[test]
    fn a_share_consumer_is_held_to_the_best_of_the_others() {
        let mut results = Results::default();
        for (program, cpu, throughput) in
            [(Milena, 1.0, 9.0), (Program::Krafka, 2.0, 5.0), (Program::Java, 4.0, 10.0)]
        {
            let figures = [(CPU.to_owned(), vec![cpu]), (THROUGHPUT.to_owned(), vec![throughput])];
            results.insert("share-1KB", program, Figures::from(figures));
        }
        let table = render(&results, |name| name == "share-1KB");
        assert!(table.contains("share consumer's | at most 1 | share-1KB 0.50 |  |"), "{table}");
        assert!(
            table.contains("share consumer's | at least 0.95 |  | share-1KB 0.90 |"),
            "{table}"
        );
        assert!(!table.contains("peer's"), "{table}");
    }

    #[test]
    fn a_row_names_every_miss_and_counts_no_gap_as_met() {
        let workloads = &["1", "2", "3", "4", "unknown"];
        let row = |bound| {
            Target { label: "x", bound, workloads, measure: &|name| name.parse().ok() }.row()
        };
        assert_eq!(
            row(Bound::AtMost(3.0)),
            "| x | at most 3 | 3 workloads, at worst 3 3.00 | 4 4.00, 1 not measured |\n"
        );
        assert_eq!(
            row(Bound::AtLeast(3.0)),
            "| x | at least 3 | 3 3.00, 4 4.00 | 1 1.00, 2 2.00, 1 not measured |\n"
        );
    }
}
