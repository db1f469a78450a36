//! Development tasks: `cargo xtask --help` lists them.

mod bench;
mod conda;
mod cross;
mod deadline;
mod dropin;
mod kafka;
mod no_c;
mod proof;
mod python;
mod release;
mod scratch;
mod shapes;
mod snapshot;
mod surface;
mod test;
mod test_on;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for milena.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compare the public items of each series of rdkafka and of the drop-in.
    Api,
    /// Measure milena beside other clients on a real broker.
    Bench(bench::Args),
    /// Check the guarantees on three real brokers that are killed, frozen and cut off.
    Chaos(proof::Args),
    /// Run rdkafka's own tests and examples against the drop-in, on real Kafka.
    Conformance(dropin::conformance::Args),
    /// Build the command as static binaries for x86_64 and ARM.
    Cross(cross::Args),
    /// Run a test binary under a time limit. Cargo calls this for `test`.
    #[command(hide = true)]
    Deadline(deadline::Args),
    /// Run seeded sequences of calls on rdkafka and on the drop-in, and compare what happens.
    Differential(proof::Args),
    /// Check that every way of reading drains a backlog nearly as fast as `recv()`, at any width.
    Drain(bench::drain::Args),
    /// Check that the facade packages replace rdkafka through `[patch.crates-io]`.
    Facade(dropin::facade::Args),
    /// Feed arbitrary bytes to everything that the client parses.
    Fuzz(proof::fuzz::Args),
    /// Run the quick start from the packaged crates and from a git URL, and install the command.
    Install,
    /// Count the instructions of milena's hot paths, and fail if they have risen.
    Instructions(bench::instructions::Args),
    /// Start or stop real Apache Kafka on loopback.
    #[command(subcommand)]
    Kafka(kafka::Action),
    /// Run the linter and the type checker on the tests' Python.
    LintPython,
    /// Check that a producer whose buffer is full keeps to its memory budget.
    Memory(bench::memory::Args),
    /// Check that the libraries work with the oldest versions of their dependencies that they allow.
    Minimum,
    /// Check that the quick start and every published crate build with no C compiler.
    NoC,
    /// Plant bugs in a copy of the client, and check that the simulation catches each.
    Plant(proof::plant::Args),
    /// Check the crates with the oldest Rust, and the library for Windows and macOS.
    Platforms,
    /// Run the long checks and package the crates, up to their upload.
    Release(release::Args),
    /// Generate the tables of message shapes from Kafka's schemas.
    Shapes(shapes::Args),
    /// Check the guarantees against the mock cluster, under faults that a seed decides.
    Simulate(proof::Args),
    /// Build a minimal TLS consumer from cold, and print its size and the CPU time that took.
    Size,
    /// Record the public API in `xtask/api/`, and refuse to record a break.
    Snapshot(snapshot::Args),
    /// Run every test, those on real Kafka included.
    Test(test::Args),
    /// Run the producer, group and transaction tests on a broker that is not Apache Kafka.
    #[command(subcommand)]
    TestOn(test_on::Broker),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Api => dropin::api::run(),
        Task::Bench(args) => bench::run(&args),
        Task::Chaos(args) => proof::chaos(&args),
        Task::Conformance(args) => dropin::conformance::run(&args),
        Task::Cross(args) => cross::run(&args),
        Task::Deadline(args) => deadline::run(&args),
        Task::Differential(args) => proof::differential(&args),
        Task::Drain(args) => bench::drain::run(&args),
        Task::Facade(args) => dropin::facade::run(&args),
        Task::Fuzz(args) => proof::fuzz::run(&args),
        Task::Install => release::install::run(),
        Task::Instructions(args) => bench::instructions::run(&args),
        Task::Kafka(action) => kafka::run(action),
        Task::LintPython => python::lint(),
        Task::Memory(args) => bench::memory::run(&args),
        Task::Minimum => release::minimum::run(),
        Task::NoC => no_c::run(),
        Task::Plant(args) => proof::plant::run(&args),
        Task::Platforms => release::platforms::run(),
        Task::Release(args) => release::run(&args),
        Task::Shapes(args) => shapes::run(&args),
        Task::Simulate(args) => proof::simulate(&args),
        Task::Size => cross::measure_minimal(),
        Task::Snapshot(args) => snapshot::run(&args),
        Task::Test(args) => test::run(&args),
        Task::TestOn(broker) => test_on::run(&broker),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
