//! The results as Markdown tables, with a column for each client.

use super::catalog::{PEERS, WORKLOADS, Workload};
use super::programs::Program;
use super::results::{
    CPU, ELAPSED, LONGEST, MEMORY, P50, P99, Results, STORED, Spread, THROUGHPUT,
};

/// A label, a workload and a figure.
type Row = (&'static str, &'static str, &'static str);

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

/// The tables of those workloads that are `wanted` and have results.
pub(super) fn render(results: &Results, wanted: impl Fn(&str) -> bool) -> String {
    let flat_out = |figure, keep: fn(&Workload) -> bool| -> Vec<Row> {
        let workloads = WORKLOADS.iter().filter(|each| each.is_flat_out() && keep(each));
        workloads.map(|each| (each.name, each.name, figure)).collect()
    };
    let compresses =
        |each: &Workload| each.compression != "none" && each.name.starts_with("produce");
    let tables = [
        ("CPU, ns per record", flat_out(CPU, |_| true)),
        ("Throughput, thousand records per second", flat_out(THROUGHPUT, |_| true)),
        ("Peak memory, MiB", flat_out(MEMORY, |_| true)),
        ("Bytes stored per record", flat_out(STORED, compresses)),
        ("Waiting", WAITING.to_vec()),
    ];
    let tables = tables.into_iter().filter_map(|(title, mut rows)| {
        rows.retain(|(_, workload, _)| wanted(workload));
        table(results, title, &rows)
    });
    tables.collect::<Vec<_>>().join("\n")
}

fn table(results: &Results, title: &str, rows: &[Row]) -> Option<String> {
    let cell = |&(_, workload, figure): &Row, program| {
        let failure = results.has_failed(workload, program).then(|| "failed".to_owned());
        failure.or_else(|| results.spread(workload, program, figure).map(cell))
    };
    let mut columns = [&[Program::Milena, Program::Floor, Program::DropIn], PEERS].concat();
    columns.retain(|&program| {
        program == Program::Milena || rows.iter().any(|row| cell(row, program).is_some())
    });

    let mut body = String::new();
    for row in rows {
        let cells: Vec<_> = columns.iter().map(|&program| cell(row, program)).collect();
        if cells.iter().any(Option::is_some) {
            body += &line(row.0, cells.into_iter().map(Option::unwrap_or_default));
        }
        // Other builds of milena get a row under its own.
        for build in [Program::Musl, Program::CZstd] {
            if let Some(own) = cell(row, build) {
                let cells = [own].into_iter().chain(vec![String::new(); columns.len() - 1]);
                body += &line(&format!("{}, {}", row.0, build.name()), cells);
            }
        }
    }
    let heading = line("", columns.iter().map(|program| program.name()));
    let rule = format!("|---|{}\n", "--:|".repeat(columns.len()));
    (!body.is_empty()).then(|| format!("### {title}\n\n{heading}{rule}{body}"))
}

fn line(label: &str, cells: impl Iterator<Item = String>) -> String {
    cells.fold(format!("| {label} |"), |line, cell| format!("{line} {cell} |")) + "\n"
}

fn cell(Spread { least, median, most }: Spread) -> String {
    let (decimals, percent) = (usize::from(median < 10.0), 50.0 * (most - least) / median);
    format!("{median:.decimals$} ±{percent:.0}%")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::Figures;

    #[test]
    fn a_table_has_the_clients_that_ran_and_shows_a_failure() {
        let mut results = Results::default();
        let figures = |values: &[f64]| Figures::from([(CPU.to_owned(), values.to_vec())]);
        results.insert("produce-100B", Program::Milena, figures(&[90.0, 130.0, 100.0]));
        results.insert("produce-100B", Program::Musl, figures(&[2.5]));
        results.insert("produce-100B", Program::Krafka, Figures::new());
        let expected = "### CPU, ns per record\n\n|  | milena | krafka |\n|---|--:|--:|\n\
            | produce-100B | 100 ±20% | failed |\n| produce-100B, musl | 2.5 ±0% |  |\n";
        assert!(render(&results, |_| true).starts_with(expected));
        assert_eq!(render(&results, |name| name == "idle"), "");
    }
}
