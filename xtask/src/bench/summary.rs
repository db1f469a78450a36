//! The few figures that a user asks for first, each beside rdkafka's and the best peer's.

use super::contender::Contender;
use super::contender::Variant::Defaults;
use super::programs::Program::{DropIn, Milena, Rdkafka};
use super::ratio::{Ratio, best_peer};
use super::results::{CPU, MEMORY, OVERALL, P50, P99, Results, TRANSACTIONS};
use super::tables::{Row, line, number};

const HEADING: &str = "| | milena | the drop-in | rdkafka | the best peer | milena, of the best |\n\
    |---|--:|--:|--:|--:|--:|\n";

const ROWS: &[Row] = &[
    ("producing 100 B, ns of CPU a record", "produce-100B", CPU),
    ("consuming 100 B, ns of CPU a record", "consume-100B", CPU),
    ("producing 1 KB, ns of CPU a record", "produce-1KB", CPU),
    ("consuming 1 KB, ns of CPU a record", "consume-1KB", CPU),
    ("producing 1 KB, peak MiB", "produce-1KB", MEMORY),
    ("consuming 1 KB, peak MiB", "consume-1KB", MEMORY),
    ("50,000 records a second, ns of CPU a record", "steady-50k", CPU),
    ("1,000 records a second, ns of CPU a record", "steady-1k", CPU),
    ("an awaited send, p50 in µs", "awaited-send", P50),
    ("end to end, p50 in µs", "end-to-end", P50),
    ("end to end, p99 in µs", "end-to-end", P99),
    ("idle, µs of CPU a second", "idle", CPU),
    ("transactions a second (more is better)", "transactions", TRANSACTIONS),
    ("producing over 20 ms, MB/s (more is better)", "rtt-20ms-produce-12p", OVERALL),
    ("consuming over 20 ms, MB/s (more is better)", "rtt-20ms-consume-12p", OVERALL),
];

pub(super) fn render(results: &Results) -> String {
    HEADING.to_owned() + &String::from_iter(ROWS.iter().filter_map(|row| render_row(results, row)))
}

fn render_row(results: &Results, &(label, workload, figure): &Row) -> Option<String> {
    let series = |who: Contender| results.series(workload, who, figure);
    let median = |who| Some(number(series(who)?.spread()?.median));
    // Where milena also ran with its defaults, those are what a user gets.
    let milena = [Defaults.into(), Milena.into()].into_iter().find(|&it| series(it).is_some())?;
    let best = best_peer(results, workload, figure)?;
    let ratio = Ratio::of(series(milena)?, series(best.into())?)?;
    let cells = [
        median(milena),
        median(DropIn.into()),
        median(Rdkafka.into()),
        median(best.into()).map(|figure| format!("{figure}, {}", best.name())),
        Some(format!("{:.2}", ratio.value())),
    ];
    Some(line(label, cells.into_iter().map(Option::unwrap_or_default)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::catalog::WORKLOADS;
    use crate::bench::programs::Program::Java;
    use crate::bench::results::Figures;

    #[test]
    fn every_row_names_a_workload() {
        for (_, name, _) in ROWS {
            assert!(WORKLOADS.iter().any(|workload| workload.name == *name), "{name}");
        }
    }

    #[test]
    fn a_round_trip_shows_milenas_defaults_beside_the_fastest_peer() {
        const NAME: &str = "rtt-20ms-consume-12p";
        let overall = |value| Figures::from([(OVERALL.to_owned(), vec![value])]);
        let mut results = Results::default();
        results.insert(NAME, Milena, 1, overall(99.0));
        results.insert(NAME, Defaults, 1, overall(30.0));
        results.insert(NAME, Rdkafka, 1, overall(20.0));
        results.insert(NAME, Java, 1, overall(40.0));
        let row =
            "| consuming over 20 ms, MB/s (more is better) | 30 |  | 20 | 40, java | 0.75 |\n";
        assert_eq!(render(&results), format!("{HEADING}{row}"));
    }
}
