//! milena's benchmarks. Run one with `cargo run --release -p milena-benches -- NAME`.

mod assignors;
mod command;
mod drain;
mod handled;
mod handlers;
mod heap;
mod job;
mod mixed;
mod producer_memory;
mod share;
mod slow_reader;
mod topic;

use anyhow::Result;
use clap::Parser;

/// milena's benchmarks.
#[derive(Parser)]
enum Benchmark {
    /// Assign 10,000 partitions to 200 members with each assignor.
    Assignors,
    /// Time `milena produce` and `milena consume` beside kcat.
    Command(command::Args),
    /// Time each way of reading a backlog beside `recv()`, on narrow and wide topics.
    Drain(drain::Args),
    /// Time the handler consumers at several batch sizes.
    Handlers(handlers::Args),
    /// One run of `cargo xtask bench`, which prints what it cost.
    Job(bench_harness::Job),
    /// Compare a mixed stream of keyed, unkeyed and explicit records with a keyed one.
    Mixed(mixed::Args),
    /// Measure the memory of a producer whose buffer is full.
    ProducerMemory(producer_memory::Args),
    /// Measure the heap of a slow reader of 1,000 partitions of well-compressed data.
    SlowReader {
        /// A cluster on which to make a topic, which is deleted afterwards.
        brokers: String,
    },
}

fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Assignors => assignors::run(),
        Benchmark::Command(args) => command::run(args),
        Benchmark::Drain(args) => drain::run(args),
        Benchmark::Handlers(args) => handlers::run(args),
        Benchmark::Job(job) => bench_harness::run::<job::Milena>(&job),
        Benchmark::Mixed(args) => mixed::run(args),
        Benchmark::ProducerMemory(args) => producer_memory::run(args),
        Benchmark::SlowReader { brokers } => slow_reader::run(&brokers),
    }
}
