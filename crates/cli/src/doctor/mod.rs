//! `milena doctor`: takes the steps that a client takes, one at a time, and says which of them fails.

mod addresses;
mod advice;
mod coordinators;
mod finding;
mod group;
mod report;
mod topic;

use std::collections::BTreeSet;
use std::future::ready;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use milena::admin::{Admin, ConfigResource};
use milena::probe::Probe;
use milena::{Client, ClientBuilder};
use tokio::time::timeout;

use self::addresses::Bootstrap;
use self::finding::{Finding, Status, Subject};
use self::report::Report;
use crate::connection::ConnectionArgs;
use crate::known_configs::KnownConfigs;
use crate::signals::Signals;

/// How many checks run at once. Each holds a socket, and many systems allow a process only 256.
const AT_ONCE: usize = 64;

/// Find out why a client cannot use a cluster, and what to change
///
/// Checks DNS, TCP, TLS, SASL and the cluster's id at each bootstrap address, then the address that
/// each broker advertises, and then the coordinators. It exits with 1 if a check fails.
///
/// It writes no records. Asking for a coordinator makes Kafka create __consumer_offsets and
/// __transaction_state if they do not exist yet.
#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| {
    timeout.default_value("5").help("The wait for each answer; 0 is for ever")
}))]
pub(crate) struct Args {
    /// Also check this topic's leaders and ACLs; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,

    /// Also check this group's coordinator and ACLs
    #[arg(short, long)]
    group: Option<String>,

    /// Print a JSON object for each check
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: ConnectionArgs,
}

pub(crate) async fn run(args: Args, mut signals: Signals) -> Result<ExitCode> {
    let mut report = Report::open(args.json)?;
    match signals.interrupt(examine(&args, &mut report)).await {
        Ok(outcome) => outcome.and_then(|()| report.finish()),
        Err(signal) => Ok(signal.exit_code()),
    }
}

async fn examine(args: &Args, report: &mut Report) -> Result<()> {
    let client = match client(&args.connection) {
        Ok(client) => client,
        Err(error) => return report.print(advice::bad_config(&error)),
    };
    let probe = Probe::new(&client);
    report.print(security(&probe))?;

    let (address, peer) = match addresses::check_bootstrap(&probe, report).await? {
        Bootstrap::OneCluster(address, peer) => (address, peer),
        Bootstrap::NoCluster => return report.print(stopped("no bootstrap address works")),
        Bootstrap::SeveralClusters => {
            return report.print(stopped("it is not clear which cluster is meant"));
        }
    };
    let reachable = addresses::check_advertised(&probe, &peer, report).await?;
    let Some(&broker) = reachable.first() else {
        return report.print(stopped("no advertised address works"));
    };

    // A bootstrap address that has failed must not make the remaining checks fail too.
    let client = Probe::narrow(&client, &address);
    let cluster = &Cluster {
        admin: client.admin().with_broker(broker),
        probe: Probe::new(&client),
        broker,
        broker_count: peer.brokers.len(),
        reachable,
        patience: args.connection.patience(),
    };
    examine_cluster(args, cluster, report).await
}

async fn examine_cluster(args: &Args, cluster: &Cluster, report: &mut Report) -> Result<()> {
    let transactional_id = args.connection.get("transactional.id").filter(|id| !id.is_empty());
    let of_groups = coordinators::of_groups(cluster, args.group.as_deref());
    let mut has_coordinator = false;
    let mut checks = vec![
        of_groups.inspect(|it| has_coordinator = it.status == Status::Ok).boxed_local(),
        coordinators::of_transactions(cluster, transactional_id).boxed_local(),
        coordinators::of_share_groups(cluster).boxed_local(),
    ];
    checks.extend(args.topics.iter().map(|name| topic::check(cluster, name).boxed_local()));
    let findings = stream::iter(checks).buffered(AT_ONCE);
    findings.map(Ok).try_for_each(|finding| ready(report.print(finding))).await?;

    let Some(id) = &args.group else { return Ok(()) };
    report.print(match has_coordinator {
        true => group::check(cluster, id).await,
        false => Subject::Group(id.clone()).skip("not checked, since the coordinator fails"),
    })
}

/// An application's file may allow minutes for each answer, so `--timeout` replaces its limits.
fn client(connection: &ConnectionArgs) -> Result<Client> {
    let (builder, limit) =
        (ClientBuilder::from(connection.cluster_config(&[])?), connection.patience());
    Ok(builder.connect_timeout(limit).request_timeout(limit).api_timeout(limit).build()?)
}

fn security(probe: &Probe) -> Finding {
    match (probe.mechanism(), probe.uses_tls()) {
        (None, false) => Subject::Config.ok("security.protocol is PLAINTEXT"),
        (None, true) => Subject::Config.ok("security.protocol is SSL"),
        (Some(name), true) => {
            Subject::Config.ok(format!("security.protocol is SASL_SSL, with {name}"))
        }
        (Some(name @ ("PLAIN" | "OAUTHBEARER")), false) => Subject::Config
            .warn(format!("security.protocol is SASL_PLAINTEXT, with {name}"))
            .advise("anyone on the way can read the credentials; use SASL_SSL if you can"),
        (Some(name), false) => {
            Subject::Config.ok(format!("security.protocol is SASL_PLAINTEXT, with {name}"))
        }
    }
}

/// What comes after the addresses would only repeat their fault, or touch the wrong cluster.
fn stopped(reason: &str) -> Finding {
    Subject::Rest.skip(format!("not checked, since {reason}"))
}

/// A cluster of which at least one broker works.
struct Cluster {
    probe: Probe,
    /// It asks `broker` whatever any broker can answer.
    admin: Admin,
    broker: i32,
    broker_count: usize,
    /// The brokers whose advertised addresses work.
    reachable: BTreeSet<i32>,
    patience: Duration,
}

impl Cluster {
    /// A number among the configs, unless the broker lacks it or the ACLs hide it.
    async fn config(&self, of: ConfigResource, name: &str) -> Option<usize> {
        KnownConfigs::of(&self.admin, of).await.number(name)
    }

    async fn in_time<T>(&self, question: impl Future<Output = T>) -> Option<T> {
        timeout(self.patience, question).await.ok()
    }
}
