//! What a run cost its process.

use std::time::{Duration, Instant};
use std::{fmt, fs};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::Tally;
use crate::allocator::allocations;

/// Measures this whole process, all its threads included.
pub struct Meter {
    started: Instant,
    first_record: Duration,
    cpu: Duration,
    allocations: u64,
}

/// The outcome of a run. It is displayed as one line of JSON.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The records that were read, or for a producer only the count of those acknowledged.
    pub tally: Tally,
    /// The time on the clock.
    pub elapsed: Duration,
    /// How much of it passed before the first record was read, or acknowledged if it was awaited.
    pub first_record: Duration,
    /// User and system time.
    pub cpu: Duration,
    /// The most resident memory that the process has had, in bytes.
    pub peak_memory: u64,
    /// Allocations and reallocations by Rust code. What C code asks of `malloc` is not seen.
    pub allocations: u64,
    /// How long each record or transaction took, where the scenario times them.
    pub latencies: Vec<Duration>,
}

impl Meter {
    /// Starts measuring.
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            first_record: Duration::ZERO,
            cpu: cpu_time(),
            allocations: allocations(),
        }
    }

    /// Notes that the first record has been read, or acknowledged.
    #[cold]
    pub fn first_record(&mut self) {
        self.first_record = self.started.elapsed();
    }

    /// What was spent since the start. It needs Linux, for the peak memory.
    pub fn stop(self, tally: Tally) -> Result<Report> {
        Ok(Report {
            tally,
            elapsed: self.started.elapsed(),
            first_record: self.first_record,
            cpu: cpu_time() - self.cpu,
            allocations: allocations() - self.allocations,
            peak_memory: peak_memory().context("cannot read VmHWM in /proc/self/status")?,
            latencies: Vec::new(),
        })
    }
}

impl Report {
    /// Reads the line that a contender printed.
    pub fn parse(line: &str) -> Result<Self> {
        let json: Value =
            serde_json::from_str(line).with_context(|| format!("bad report {line}"))?;
        let field =
            |name: &str| json[name].as_u64().with_context(|| format!("no {name} in {line}"));
        let latencies: Vec<u64> = serde_json::from_value(json["latencies_ns"].clone())?;
        Ok(Self {
            tally: Tally { records: field("records")?, checksum: field("checksum")? },
            elapsed: Duration::from_nanos(field("elapsed_ns")?),
            first_record: Duration::from_nanos(field("first_record_ns")?),
            cpu: Duration::from_nanos(field("cpu_ns")?),
            peak_memory: field("peak_memory_bytes")?,
            allocations: field("allocations")?,
            latencies: latencies.into_iter().map(Duration::from_nanos).collect(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        json!({
            "records": self.tally.records,
            "checksum": self.tally.checksum,
            "elapsed_ns": self.elapsed.as_nanos(),
            "first_record_ns": self.first_record.as_nanos(),
            "cpu_ns": self.cpu.as_nanos(),
            "peak_memory_bytes": self.peak_memory,
            "allocations": self.allocations,
            "latencies_ns": Vec::from_iter(self.latencies.iter().map(Duration::as_nanos)),
        })
        .fmt(f)
    }
}

/// That of all the process's threads.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is never negative")
}

fn peak_memory() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kibibytes.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
