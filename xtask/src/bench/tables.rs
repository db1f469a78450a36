//! The results as Markdown tables, with a column for each client.

use super::catalog::{PEERS, WORKLOADS, Workload};
use super::contender::Contender;
use super::programs::Program;
use super::results::{
    CPU, ELAPSED, LONGEST, MEMORY, OVERALL, P50, P99, Results, STORED, Spread, THROUGHPUT,
    TRANSACTIONS,
};

/// A label, a workload and a figure.
pub(super) type Row = (&'static str, &'static str, &'static str);

const WAITING: &[Row] = &[
    ("one awaited send, p50, µs", "awaited-send", P50),
    ("one awaited send, p99, µs", "awaited-send", P99),
    ("one awaited send, CPU, ns", "awaited-send", CPU),
    ("end to end, p50, µs", "end-to-end", P50),
    ("end to end, p99, µs", "end-to-end", P99),
    ("end to end, CPU, ns", "end-to-end", CPU),
    ("pause in a rebalance, ms", "rebalance", LONGEST),
    ("first record produced, ms", "first-produced", ELAPSED),
    ("first record consumed, ms", "first-consumed", ELAPSED),
    ("idle, CPU, µs per second", "idle", CPU),
    ("idle, peak memory, MiB", "idle", MEMORY),
];

const STEADY: &[Row] = &[
    ("1,000 records a second, p50, µs", "steady-1k", P50),
    ("1,000 records a second, p99, µs", "steady-1k", P99),
    ("1,000 records a second, CPU, ns", "steady-1k", CPU),
    ("50,000 records a second, p50, µs", "steady-50k", P50),
    ("50,000 records a second, p99, µs", "steady-50k", P99),
    ("50,000 records a second, CPU, ns", "steady-50k", CPU),
];

const TRANSACTING: &[Row] = &[
    ("transactions a second", "transactions", TRANSACTIONS),
    ("p50, µs", "transactions", P50),
    ("p99, µs", "transactions", P99),
    ("CPU, µs per transaction", "transactions", CPU),
];

/// The tables of those workloads that are `wanted` and have results.
pub(super) fn render(results: &Results, wanted: impl Fn(&str) -> bool) -> String {
    let rows = |figure, keep: fn(&Workload) -> bool| -> Vec<Row> {
        let workloads = WORKLOADS.iter().filter(|each| keep(each));
        workloads.map(|each| (each.name, each.name, figure)).collect()
    };
    let compresses =
        |each: &Workload| each.compression != "none" && each.name.starts_with("produce");
    let tables = [
        ("CPU, ns per record", rows(CPU, Workload::is_flat_out)),
        ("Throughput, thousand records per second", rows(THROUGHPUT, Workload::is_flat_out)),
        ("Peak memory, MiB", rows(MEMORY, Workload::is_flat_out)),
        ("Bytes stored per record", rows(STORED, compresses)),
        ("Waiting", WAITING.to_vec()),
        ("Steady rates", STEADY.to_vec()),
        ("Transactions of 100 records", TRANSACTING.to_vec()),
        ("Round trips, MB per second from creating the client", rows(OVERALL, Workload::is_remote)),
        ("Round trips, MB per second from the first record", rows(THROUGHPUT, Workload::is_remote)),
    ];
    let tables = tables.into_iter().filter_map(|(title, mut rows)| {
        rows.retain(|(_, workload, _)| wanted(workload));
        table(results, title, &rows)
    });
    tables.collect::<Vec<_>>().join("\n")
}

fn table(results: &Results, title: &str, rows: &[Row]) -> Option<String> {
    let cell = |&(_, workload, figure): &Row, who: Contender| {
        let failure = results.has_failed(workload, who).then(|| "failed".to_owned());
        failure.or_else(|| results.spread(workload, who, figure).map(cell))
    };
    let mut columns = [&[Program::Milena, Program::Floor, Program::DropIn], PEERS].concat();
    columns.retain(|&program| {
        program == Program::Milena || rows.iter().any(|row| cell(row, program.into()).is_some())
    });

    let mut body = String::new();
    for row in rows {
        let cells: Vec<_> = columns.iter().map(|&program| cell(row, program.into())).collect();
        if cells.iter().any(Option::is_some) {
            body += &line(row.0, cells.into_iter().map(Option::unwrap_or_default));
        }
        // Other builds of milena, and other ways to run it, get a row under its own.
        let builds = [Program::Musl, Program::CZstd].map(|build| (build.name(), build.into()));
        let variants =
            WORKLOADS.iter().filter(|each| each.name == row.1).flat_map(|each| each.variants);
        for (name, who) in builds.into_iter().chain(variants.map(|&it| (it.name(), it.into()))) {
            if let Some(own) = cell(row, who) {
                let cells = [own].into_iter().chain(vec![String::new(); columns.len() - 1]);
                body += &line(&format!("{}, {name}", row.0), cells);
            }
        }
    }
    let heading = line("", columns.iter().map(|program| program.name()));
    let rule = format!("|---|{}\n", "--:|".repeat(columns.len()));
    (!body.is_empty()).then(|| format!("## {title}\n\n{heading}{rule}{body}"))
}

pub(super) fn line(label: &str, cells: impl Iterator<Item = String>) -> String {
    cells.fold(format!("| {label} |"), |line, cell| format!("{line} {cell} |")) + "\n"
}

fn cell(Spread { least, median, most }: Spread) -> String {
    format!("{} ±{:.0}%", number(median), 50.0 * (most - least) / median)
}

/// With at least two digits that count.
pub(super) fn number(value: f64) -> String {
    let decimals = usize::from(value < 10.0) + usize::from(value < 1.0);
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use bench_harness::Call;

    use super::*;
    use crate::bench::contender::Variant;
    use crate::bench::results::Figures;

    #[test]
    fn a_table_has_the_clients_that_ran_and_shows_a_failure() {
        let mut results = Results::default();
        let figures = |values: &[f64]| Figures::from([(CPU.to_owned(), values.to_vec())]);
        results.insert("produce-100B", Program::Milena, 1, figures(&[90.0, 130.0, 100.0]));
        results.insert("produce-100B", Program::Musl, 1, figures(&[2.5]));
        results.insert("produce-100B", Program::Krafka, 1, Figures::new());
        results.insert("produce-100B", Variant::Through(Call::EnqueueAll), 1, figures(&[70.0]));
        let expected = "## CPU, ns per record\n\n|  | milena | krafka |\n|---|--:|--:|\n\
            | produce-100B | 100 ±20% | failed |\n| produce-100B, musl | 2.5 ±0% |  |\n\
            | produce-100B, enqueue-all | 70 ±0% |  |\n";
        assert!(render(&results, |_| true).starts_with(expected));
        assert_eq!(render(&results, |name| name == "idle"), "");
    }
}
