//! The checks of the coordinators. Each kind keeps its state in an internal topic, which Kafka
//! creates when it is first asked for such a coordinator.

use std::time::Duration;

use milena::admin::ConfigResource;
use milena::{ErrorCode, ErrorKind};
use tokio::time::{sleep, timeout};

use super::finding::{Finding, Status, Subject, counted};
use super::{Cluster, topic};

/// The group and the transactional id to ask for when none is given. Asking creates neither.
const ANY_ID: &str = "milena-doctor";
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A healthy cluster can take several seconds over an internal topic's 50 partitions.
const TIMEOUTS_FOR_CREATION: u32 = 4;

struct Kind {
    name: &'static str,
    /// What needs it.
    users: &'static str,
    topic: &'static str,
    /// The broker's config for that topic's replication factor.
    factor: &'static str,
}

const GROUP: Kind = Kind {
    name: "group",
    users: "groups",
    topic: "__consumer_offsets",
    factor: "offsets.topic.replication.factor",
};
const TRANSACTION: Kind = Kind {
    name: "transaction",
    users: "transactions",
    topic: "__transaction_state",
    factor: "transaction.state.log.replication.factor",
};
const SHARE: Kind = Kind {
    name: "share",
    users: "share groups",
    topic: "__share_group_state",
    factor: "share.coordinator.state.topic.replication.factor",
};

pub(super) async fn of_groups(cluster: &Cluster, group: Option<&str>) -> Finding {
    let find = async || cluster.probe.group_coordinator(group.unwrap_or(ANY_ID)).await;
    GROUP.check(cluster, find, group, "-g GROUP").await
}

/// Most applications use no transactions, so a fault is a failure only for one that has an id.
pub(super) async fn of_transactions(cluster: &Cluster, id: Option<&str>) -> Finding {
    let find = async || cluster.probe.transaction_coordinator(id.unwrap_or(ANY_ID)).await;
    let finding = TRANSACTION.check(cluster, find, id, "-X transactional.id=ID").await;
    if id.is_some() { finding } else { TRANSACTION.as_warning(finding) }
}

/// Only brokers may ask for a share coordinator, so this goes by its topic.
pub(super) async fn of_share_groups(cluster: &Cluster) -> Finding {
    let finding = match topic::describe(cluster, SHARE.topic).await {
        Ok(topic) => (topic::fault(cluster, &topic, SHARE.subject()).await).map_or_else(
            || SHARE.subject().ok(format!("each partition of {} has a leader", SHARE.topic)),
            |fault| SHARE.in_topic(fault),
        ),
        Err(error) if error.kind() == ErrorKind::UnknownTopic => {
            match SHARE.factor_if_missing(cluster).await.filter(|&it| it > cluster.broker_count) {
                Some(factor) => SHARE.too_few_brokers(cluster, factor),
                None => SHARE.subject().skip("no share group has been used yet"),
            }
        }
        Err(error) => SHARE.subject().skip(error),
    };
    SHARE.as_warning(finding)
}

impl Kind {
    fn subject(&self) -> Subject {
        Subject::Coordinator(self.name)
    }

    /// `id` is the one that the user has given with `option`.
    async fn check(
        &self,
        cluster: &Cluster,
        find: impl AsyncFn() -> milena::Result<i32>,
        id: Option<&str>,
        option: &str,
    ) -> Finding {
        let mut outcome = cluster.in_time(find()).await;
        if outcome.as_ref().is_some_and(is_not_ready) {
            let limit = match self.factor_if_missing(cluster).await {
                Some(factor) if factor > cluster.broker_count => {
                    return self.too_few_brokers(cluster, factor);
                }
                Some(_) => cluster.patience.saturating_mul(TIMEOUTS_FOR_CREATION),
                None => cluster.patience,
            };
            let retries = async {
                while outcome.as_ref().is_some_and(is_not_ready) {
                    sleep(RETRY_INTERVAL).await;
                    outcome = Some(find().await);
                }
            };
            let _the_last_answer_stands = timeout(limit, retries).await;
        }

        let subject = self.subject();
        let finding = match outcome {
            Some(Ok(broker)) => subject.ok(format!("reached broker {broker}")),
            Some(Err(error)) if error.kind() == ErrorKind::Authorization => {
                return self.denied(id, option);
            }
            Some(outcome) if is_not_ready(&outcome) => {
                let (factor, count) = (self.factor, cluster.broker_count);
                subject.fail("the brokers have no coordinator").advise(format!(
                    "try again if the cluster is new, and check that {factor} is at most {count}"
                ))
            }
            Some(Err(error)) => subject.fail(error),
            None => (subject.fail(format!("no answer within {:?}", cluster.patience)))
                .advise("see to any broker that fails above, or raise --timeout"),
        };
        self.fault_in_topic(cluster).await.unwrap_or(finding)
    }

    fn denied(&self, id: Option<&str>, option: &str) -> Finding {
        let Some(id) = id else {
            let message = format!("the ACLs allow only certain ids; give one with {option}");
            return self.subject().skip(message);
        };
        let finding = self.subject().fail(format!("the ACLs deny access to {id}"));
        finding.advise(
            "a consumer needs Read on its group, and a producer Write on its transactional id",
        )
    }

    /// One id has one coordinator. The topic shows whether the other ids have theirs.
    async fn fault_in_topic(&self, cluster: &Cluster) -> Option<Finding> {
        let topic = topic::describe(cluster, self.topic).await.ok()?;
        topic::fault(cluster, &topic, self.subject()).await.map(|fault| self.in_topic(fault))
    }

    fn in_topic(&self, fault: Finding) -> Finding {
        Finding { message: format!("in {}, {}", self.topic, fault.message), ..fault }
    }

    /// The replication factor that the topic would be created with, if it does not exist.
    async fn factor_if_missing(&self, cluster: &Cluster) -> Option<usize> {
        let error = topic::describe(cluster, self.topic).await.err();
        error.filter(|error| error.kind() == ErrorKind::UnknownTopic)?;
        cluster.config(ConfigResource::Broker(cluster.broker), self.factor).await
    }

    /// Lowering the factor comes second, since a broker may only be down.
    fn too_few_brokers(&self, cluster: &Cluster, factor: usize) -> Finding {
        let (Self { topic, factor: name, .. }, count) = (self, cluster.broker_count);
        let brokers = counted(count, "broker");
        let message =
            format!("{topic} cannot be created: {factor} replicas do not fit on {brokers}");
        let advice = format!("start more brokers, or if there are no more, set {name}={count}");
        self.subject().fail(message).advise(advice)
    }

    fn as_warning(&self, finding: Finding) -> Finding {
        if finding.status != Status::Fail {
            return finding;
        }
        let message = format!("{} (only {} need it)", finding.message, self.users);
        Finding { status: Status::Warn, message, ..finding }
    }
}

fn is_not_ready(outcome: &milena::Result<i32>) -> bool {
    let codes = [ErrorCode::COORDINATOR_NOT_AVAILABLE, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS];
    outcome.as_ref().is_err_and(|error| error.code().is_some_and(|code| codes.contains(&code)))
}
