//! The checks of the bootstrap addresses, and of those that the brokers advertise.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use milena::probe::{Peer, Probe, Step, Target, Visit};

use super::finding::{Finding, Status, Subject, counted, listed, named};
use super::report::Report;
use super::{AT_ONCE, advice};

/// What the bootstrap addresses lead to.
pub(super) enum Bootstrap {
    NoCluster,
    /// The first address that works, and its answer.
    OneCluster(Target, Peer),
    SeveralClusters,
}

pub(super) async fn check_bootstrap(probe: &Probe, report: &mut Report) -> Result<Bootstrap> {
    let mut targets = probe.bootstrap();
    let mut seen = BTreeSet::new();
    targets.retain(|target| seen.insert(target.clone()));
    let visit = async |target| (target, probe.visit(target, None).await);
    let mut visits = stream::iter(&targets).map(visit).buffered(AT_ONCE);

    let mut first: Option<(&Target, Peer)> = None;
    let mut is_one_cluster = true;
    while let Some((target, visit)) = visits.next().await {
        let at = |step| Subject::Bootstrap(target.clone(), step);
        for (step, message) in passed_steps(probe, &visit) {
            report.print(at(step).ok(message))?;
        }
        let peer = match visit.outcome {
            Ok(peer) => peer,
            Err((step, error)) => {
                report.print(advice::at_bootstrap(at(step), step, &error))?;
                continue;
            }
        };
        let (subject, cluster) = (at(Step::Identity), cluster_name(&peer));
        let finding = match &first {
            Some((earlier, theirs)) if theirs.cluster_id != peer.cluster_id => {
                is_one_cluster = false;
                let theirs = cluster_name(theirs);
                subject.fail(format!("this is {cluster}, but {earlier} is {theirs}")).advise(
                    "a client would pick either; keep one cluster's addresses in bootstrap.servers",
                )
            }
            _ if peer.brokers.is_empty() => subject
                .fail(format!("{cluster} has no live broker on this listener"))
                .advise("wait if it is starting, or else check advertised.listeners"),
            _ => subject.ok(format!("{cluster}, with {}", counted(peer.brokers.len(), "broker"))),
        };
        if finding.status == Status::Ok {
            first.get_or_insert((target, peer));
        }
        report.print(finding)?;
    }
    Ok(match first {
        None => Bootstrap::NoCluster,
        Some((target, peer)) if is_one_cluster => Bootstrap::OneCluster(target.clone(), peer),
        Some(_) => Bootstrap::SeveralClusters,
    })
}

/// The steps that worked before the cluster was asked for its id, or before one failed.
fn passed_steps(probe: &Probe, visit: &Visit) -> Vec<(Step, String)> {
    let end = visit.outcome.as_ref().map_or_else(|(step, _)| *step, |_| Step::Identity);
    let mut steps = vec![
        (Step::Dns, format!("resolves to {}", listed(&visit.addresses))),
        (Step::Tcp, "connected".to_owned()),
    ];
    steps.extend(probe.uses_tls().then(|| (Step::Tls, "finished the handshake".to_owned())));
    steps.push((Step::ApiVersions, "answers in Kafka's protocol".to_owned()));
    steps.extend(probe.mechanism().map(|name| (Step::Sasl, format!("logged in with {name}"))));
    steps.retain(|(step, _)| *step < end);
    steps
}

fn cluster_name(peer: &Peer) -> String {
    peer.cluster_id.as_ref().map_or("a cluster with no id".to_owned(), |id| format!("cluster {id}"))
}

/// Gives the ids of the brokers whose addresses work.
pub(super) async fn check_advertised(
    probe: &Probe,
    cluster: &Peer,
    report: &mut Report,
) -> Result<BTreeSet<i32>> {
    let mut by_address: BTreeMap<_, Vec<i32>> = BTreeMap::new();
    for (id, target) in &cluster.brokers {
        by_address.entry(target).or_default().push(*id);
    }
    let check = async |(id, target): &(i32, Option<Target>)| {
        let finding = match target {
            Some(address) => check_broker(probe, cluster, *id, address, &by_address[target]).await,
            None => Subject::Broker(*id, None, Step::Dns)
                .fail("advertises no host and port that can be dialled")
                .advise(advice::ADVERTISE),
        };
        (*id, finding)
    };
    let mut findings = stream::iter(&cluster.brokers).map(check).buffered(AT_ONCE);
    let mut reachable = BTreeSet::new();
    while let Some((id, finding)) = findings.next().await {
        reachable.extend((finding.status != Status::Fail).then_some(id));
        report.print(finding)?;
    }
    Ok(reachable)
}

/// `sharers` are all the brokers that advertise the address.
async fn check_broker(
    probe: &Probe,
    cluster: &Peer,
    id: i32,
    target: &Target,
    sharers: &[i32],
) -> Finding {
    let at = |step| Subject::Broker(id, Some(target.clone()), step);
    // As in a client, an address that several brokers advertise may lead to any of them.
    let is_shared = sharers.len() > 1;
    let cluster_id = cluster.cluster_id.as_deref().filter(|_| probe.checks_ids());
    let ids = cluster_id.map(|cluster_id| (cluster_id, (!is_shared).then_some(id)));
    let peer = match probe.visit(target, ids).await.outcome {
        Ok(peer) => peer,
        Err((step, error)) => return advice::at_advertised(at(step), step, &error),
    };
    let subject = at(Step::Identity);
    if peer.cluster_id != cluster.cluster_id {
        let (found, meant) = (cluster_name(&peer), cluster_name(cluster));
        let finding = subject.warn(format!("the address leads to {found}, not to {meant}"));
        finding.advise("a client uses it all the same, since it does not check ids")
    } else if is_shared {
        subject.warn(format!("{} advertise this one address", named("broker", sharers))).advise(
            "unless a proxy there serves them all, give each its own in advertised.listeners",
        )
    } else if ids.is_some() && peer.checks_broker_id {
        subject.ok("the cluster's id and the broker's match")
    } else if cluster.cluster_id.is_some() {
        subject.ok("the cluster's id matches")
    } else {
        subject.ok("answers, but has no id to compare")
    }
}
