//! The process's memory, tasks, threads and sockets over time, read from `/proc`.

use std::fs;
use std::time::Duration;

use proof::apps::Signal;
use proof::history::{Event, Recorder};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::load::Size;

/// Each figure, and by how much more than a half it may grow.
const FIGURES: [(&str, u64); 4] = [("MiB", 16), ("tasks", 30), ("threads", 10), ("sockets", 20)];

type Sample = [u64; 4];

pub(crate) struct Watch {
    stop: Signal,
    task: JoinHandle<()>,
}

impl Watch {
    /// Prints about a dozen samples in `time`.
    pub(crate) fn start(history: Recorder, time: Duration, load: Size) -> Self {
        let (stop, interval) = (Signal::default(), (time / 12).max(Duration::from_secs(5)));
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let mut samples = Vec::new();
            while timeout(interval, stopped.clone().raised()).await.is_err() {
                let sample = sample(&history);
                let figures =
                    sample.iter().zip(FIGURES).map(|(n, (name, _))| format!("{n} {name}"));
                let figures = figures.collect::<Vec<_>>().join(", ");
                println!("{:5} s    {figures}", history.elapsed().as_secs());
                samples.push(sample);
            }
            judge(&samples, &history, load);
        });
        Self { stop, task }
    }

    pub(crate) async fn finish(self) {
        self.stop.raise();
        self.task.await.expect("sampling does not panic");
    }
}

/// Compares the middle figure of the last third of the run with that of the first.
fn judge(samples: &[Sample], history: &Recorder, load: Size) {
    // A backlog fills the buffers of the load's clients, and gives each of its keys a task.
    let backlog: Sample = [load.rate as u64 / 1000, load.keys(), 0, 0];
    let third = samples.len().div_ceil(3);
    for (index, (what, margin)) in FIGURES.into_iter().enumerate() {
        let median = |samples: &[Sample]| {
            let mut figures: Vec<_> = samples.iter().map(|sample| sample[index]).collect();
            figures.sort_unstable();
            figures.get(third / 2).copied().unwrap_or(0)
        };
        let (first, value) = (median(&samples[..third]), median(&samples[samples.len() - third..]));
        println!("{what}: {first} in the first third, {value} in the last");
        let limit = first + first / 2 + margin + backlog[index];
        history.record(Event::Measured { what, value, limit });
    }
}

/// The history is left out of the memory, since it must grow. Without `/proc`, all but the tasks is 0.
fn sample(history: &Recorder) -> Sample {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(0_u64)
    };
    let files = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    [
        (field("VmRSS:") << 10).saturating_sub(history.bytes() as u64) >> 20,
        Handle::current().metrics().num_alive_tasks() as u64,
        field("Threads:"),
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count() as u64,
    ]
}
