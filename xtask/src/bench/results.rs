//! The figures of each run, kept in a file for each workload.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bench_harness::{Report, Scenario};

use super::catalog::{WORKLOADS, Workload};
use super::contender::Contender;
use super::servers::Contents;

/// Nanoseconds a record, or microseconds a transaction. For an idle client, microseconds a second.
pub(super) const CPU: &str = "cpu";
/// Microseconds.
pub(super) const CPU_PER_BATCH: &str = "cpu_per_batch";
/// Thousand records a second, from the first record where its time is known.
pub(super) const THROUGHPUT: &str = "throughput";
/// Thousand records a second, from creating the client.
pub(super) const OVERALL: &str = "overall";
/// In a second.
pub(super) const TRANSACTIONS: &str = "transactions";
/// MiB.
pub(super) const MEMORY: &str = "memory";
/// For each record.
pub(super) const ALLOCATIONS: &str = "allocations";
/// Bytes a record.
pub(super) const STORED: &str = "stored";
/// Microseconds.
pub(super) const P50: &str = "p50";
/// Microseconds.
pub(super) const P99: &str = "p99";
/// Milliseconds.
pub(super) const LONGEST: &str = "longest";
/// Milliseconds.
pub(super) const ELAPSED: &str = "elapsed";

/// Whether more of it is better.
pub(super) fn is_rate(figure: &str) -> bool {
    [THROUGHPUT, OVERALL, TRANSACTIONS].contains(&figure)
}

/// One client's figures for one workload, with a value for each round. It is empty after a failure.
pub(super) type Figures = BTreeMap<String, Vec<f64>>;

/// A run that was verified.
pub(super) struct Run {
    report: Report,
    /// The batches and the bytes of the topic.
    stored: Option<(u64, u64)>,
}

impl Run {
    pub(super) fn new(report: Report, contents: Option<&Contents>) -> Result<Self> {
        let stored = contents.map(|found| anyhow::Ok((found.get("batches")?, found.get("bytes")?)));
        Ok(Self { report, stored: stored.transpose()? })
    }
}

pub(super) fn add(figures: &mut Figures, workload: &Workload, Run { report, stored }: &Run) {
    let mut add = |name: &str, value| figures.entry(name.to_owned()).or_default().push(value);
    let (records, cpu) = (report.tally.records as f64, report.cpu.as_secs_f64());
    match workload.scenario {
        Scenario::Idle => add(CPU, cpu * 1e6 / report.elapsed.as_secs_f64()),
        Scenario::Transactions => {
            add(CPU, cpu * 1e6 / report.latencies.len() as f64);
            let times = settled(&report.latencies);
            add(TRANSACTIONS, times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64());
        }
        _ => add(CPU, cpu * 1e9 / records),
    }
    add(MEMORY, report.peak_memory as f64 / f64::from(1 << 20));
    add(ELAPSED, report.elapsed.as_secs_f64() * 1e3);
    if workload.is_flat_out() || workload.is_remote() {
        add(OVERALL, records / report.elapsed.as_secs_f64() / 1e3);
        add(THROUGHPUT, records / (report.elapsed - report.first_record).as_secs_f64() / 1e3);
    }
    if let Some((batches, bytes)) = *stored {
        add(CPU_PER_BATCH, cpu * 1e6 / batches as f64);
        add(STORED, bytes as f64 / records);
    }
    if !report.latencies.is_empty() {
        add(P50, percentile(&report.latencies, 50) * 1e6);
        add(P99, percentile(&report.latencies, 99) * 1e6);
        add(LONGEST, percentile(&report.latencies, 100) * 1e3);
    }
}

/// Those that a whole run makes beyond a shorter one.
pub(super) fn add_allocations(figures: &mut Figures, whole: &Run, shorter: &Report) {
    let more = |of: fn(&Report) -> u64| of(&whole.report) as f64 - of(shorter) as f64;
    let each = more(|report| report.allocations) / more(|report| report.tally.records);
    figures.insert(ALLOCATIONS.to_owned(), vec![each]);
}

/// All but the first tenth, in which connections are made.
fn settled(latencies: &[Duration]) -> &[Duration] {
    &latencies[latencies.len() / 10..]
}

/// In seconds, by nearest rank.
fn percentile(latencies: &[Duration], percent: usize) -> f64 {
    let mut settled = settled(latencies).to_vec();
    settled.sort_unstable();
    settled[(settled.len() * percent).div_ceil(100) - 1].as_secs_f64()
}

/// The median and the extremes of some runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    pub(super) least: f64,
    pub(super) median: f64,
    pub(super) most: f64,
}

impl Spread {
    pub(super) fn of(values: &[f64]) -> Option<Self> {
        let mut values = values.to_vec();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        let median = f64::midpoint(values[last / 2], values[last.div_ceil(2)]);
        Some(Self { least: values[0], median, most: values[last] })
    }
}

/// One figure of one contender, round by round.
#[derive(Clone, Copy)]
pub(super) struct Series<'a> {
    /// Two that have the same number were measured in the same rounds.
    pub(super) trial: u64,
    pub(super) values: &'a [f64],
}

impl Series<'_> {
    pub(super) fn spread(self) -> Option<Spread> {
        Spread::of(self.values)
    }
}

/// The latest figures and the number of their trial, by workload and by contender.
#[derive(Default)]
pub(super) struct Results(BTreeMap<&'static str, BTreeMap<String, (u64, Figures)>>);

impl Results {
    pub(super) fn load() -> Result<Self> {
        let mut results = Self::default();
        for Workload { name, .. } in WORKLOADS.iter().filter(|each| file(each.name).exists()) {
            let figures = serde_json::from_slice(&fs::read(file(name))?);
            results.0.insert(
                name,
                figures.with_context(|| format!("{:?} is damaged or outdated", file(name)))?,
            );
        }
        Ok(results)
    }

    pub(super) fn insert(
        &mut self,
        workload: &'static str,
        who: impl Into<Contender>,
        trial: u64,
        figures: Figures,
    ) {
        self.0.entry(workload).or_default().insert(who.into().name(), (trial, figures));
    }

    pub(super) fn save(&self, workload: &str) -> Result<()> {
        Ok(fs::write(file(workload), serde_json::to_vec(&self.0.get(workload))?)?)
    }

    pub(super) fn series(
        &self,
        workload: &str,
        who: impl Into<Contender>,
        figure: &str,
    ) -> Option<Series<'_>> {
        let (trial, figures) = self.entry(workload, who.into())?;
        Some(Series { trial: *trial, values: figures.get(figure)? })
    }

    pub(super) fn spread(
        &self,
        workload: &str,
        who: impl Into<Contender>,
        figure: &str,
    ) -> Option<Spread> {
        self.series(workload, who, figure)?.spread()
    }

    pub(super) fn has_failed(&self, workload: &str, who: Contender) -> bool {
        self.entry(workload, who).is_some_and(|(_, figures)| figures.is_empty())
    }

    fn entry(&self, workload: &str, who: Contender) -> Option<&(u64, Figures)> {
        self.0.get(workload)?.get(&who.name())
    }
}

fn file(workload: &str) -> PathBuf {
    super::home().join(format!("{workload}.json"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_run_or_lies_between_the_two() {
        let spread = Spread { least: 1.0, median: 2.0, most: 9.0 };
        assert_eq!(Spread::of(&[9.0, 1.0, 2.0]), Some(spread));
        assert_eq!(Spread::of(&[9.0, 1.0, 2.0, 4.0]).unwrap().median, 3.0);
        assert_eq!(Spread::of(&[]), None);
    }

    #[test]
    fn percentiles_leave_out_the_start() {
        let seconds = [999; 11].into_iter().chain((1..=100).rev());
        let latencies: Vec<_> = seconds.map(Duration::from_secs).collect();
        assert_eq!([50, 99, 100].map(|each| percentile(&latencies, each)), [50.0, 99.0, 100.0]);
    }
}
