//! The subcommands that look at and change a cluster.

mod acls;
mod age;
mod cluster;
mod configs;
mod groups;
mod partitions;
mod plan;
mod quotas;
mod schemas;
mod selection;
mod topics;
mod transactions;
mod users;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use milena::admin::{Admin, OffsetAt, Outcomes};
use milena::{Client, TopicPartition};
use serde_json::Value;

use crate::connection::ConnectionArgs;
use crate::signals::Signals;
use crate::stdout::{Pipe, Stdout};
use crate::table::Table;

/// With the time to reach the cluster, this ends a command that cannot succeed within 30 seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    #[command(subcommand)]
    Topics(topics::Args),
    #[command(subcommand)]
    Groups(groups::Args),
    Cluster(cluster::Args),
    #[command(subcommand)]
    Configs(configs::Args),
    #[command(subcommand)]
    Partitions(partitions::Args),
    #[command(subcommand)]
    Transactions(transactions::Args),
    #[command(subcommand)]
    Acls(acls::Args),
    #[command(subcommand)]
    Users(users::Args),
    #[command(subcommand)]
    Quotas(quotas::Args),
    #[command(subcommand)]
    Schemas(schemas::Args),
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::Topics(args) => topics::run(args, signals).await,
        Args::Groups(args) => groups::run(args, signals).await,
        Args::Cluster(args) => cluster::run(args, signals).await,
        Args::Configs(args) => configs::run(args, signals).await,
        Args::Partitions(args) => partitions::run(args, signals).await,
        Args::Transactions(args) => transactions::run(args, signals).await,
        Args::Acls(args) => acls::run(args, signals).await,
        Args::Users(args) => users::run(args, signals).await,
        Args::Quotas(args) => quotas::run(args, signals).await,
        Args::Schemas(args) => schemas::run(args, signals).await,
    }
}

#[derive(clap::Args)]
pub(crate) struct Common {
    /// Print a JSON object on each line, in place of a table
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: ConnectionArgs,
}

impl Common {
    /// Reaches the cluster and runs `work`, unless a signal comes first.
    async fn run(
        &self,
        mut signals: Signals,
        work: impl AsyncFnOnce(&mut Session) -> Result<()>,
    ) -> Result<ExitCode> {
        let connection = self.connection.build(&[])?;
        let admin = connection.client.admin();
        let has_own_timeout = self.connection.waits_for_ever()
            || self.connection.get("default.api.timeout.ms").is_some();
        let admin = if has_own_timeout { admin } else { admin.with_timeout(CALL_TIMEOUT) };
        let mut session = Session {
            client: connection.client.clone(),
            admin,
            json: self.json,
            stdout: Stdout::open()?,
            failures: 0,
        };

        let outcome = signals.interrupt(async {
            connection.reach().await?;
            connection.guard(work(&mut session)).await
        });
        let outcome = outcome.await;
        if let Some(hidden @ 1..) = session.failures.checked_sub(failures_shown()) {
            crate::report(format!("{hidden} more failed, which -v shows"));
        }
        match outcome {
            Ok(outcome) => outcome.map(|()| ExitCode::from(u8::from(session.has_failed()))),
            Err(signal) => Ok(signal.exit_code()),
        }
    }
}

struct Session {
    client: Client,
    admin: Admin,
    json: bool,
    stdout: Stdout,
    /// The items that have failed, though the command went on with the others.
    failures: usize,
}

/// One denial can fail each of a thousand partitions.
fn failures_shown() -> usize {
    if tracing::enabled!(tracing::Level::INFO) { usize::MAX } else { 20 }
}

impl Session {
    /// Reports the items that failed, and gives the others.
    fn successes<K, V>(&mut self, outcomes: Outcomes<K, V>) -> Vec<(K, V)> {
        let mut successes = Vec::new();
        for (item, outcome) in outcomes {
            match outcome {
                Ok(value) => successes.push((item, value)),
                Err(error) => self.fail(&error),
            }
        }
        successes
    }

    fn fail(&mut self, problem: &(impl Display + ?Sized)) {
        if self.failures < failures_shown() {
            crate::report(problem.to_string());
        }
        self.failures += 1;
    }

    fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// Finds an offset in each partition, and reports those that fail.
    async fn offsets(
        &mut self,
        partitions: &[TopicPartition],
        at: OffsetAt,
    ) -> BTreeMap<TopicPartition, i64> {
        let found =
            self.admin.list_offsets(partitions.iter().map(|partition| (partition, at))).await;
        self.successes(found).into_iter().map(|(partition, at)| (partition, at.offset())).collect()
    }

    /// Prints objects, or a table of these fields of theirs.
    fn print(&mut self, columns: &[&str], objects: &[Value]) -> Result<Pipe> {
        self.print_either(objects, || Table::of(columns, objects).render())
    }

    /// Like [`print`](Self::print), with `reword` to change a copy of each object for the table.
    fn print_reworded(
        &mut self,
        columns: &[&str],
        objects: &[Value],
        reword: impl Fn(&mut Value),
    ) -> Result<Pipe> {
        self.print_either(objects, || {
            let mut rows = objects.to_vec();
            rows.iter_mut().for_each(reword);
            Table::of(columns, &rows).render()
        })
    }

    fn print_either(&mut self, objects: &[Value], text: impl FnOnce() -> Vec<u8>) -> Result<Pipe> {
        let output = if self.json { crate::json::lines(objects) } else { text() };
        self.stdout.write(&output)
    }
}
