//! The checks of the coordinators. Each kind keeps its state in an internal topic, which Kafka
//! creates when it is first asked for such a coordinator.

use std::time::Duration;

use milena::admin::ConfigResource;
use milena::{Error, ErrorCode, ErrorKind};
use tokio::time::sleep;

use super::finding::{Finding, Status, Subject, counted};
use super::{Cluster, topic};

/// The group and the transactional id to ask for when none is given. Asking creates neither.
const ANY_ID: &str = "milena-doctor";
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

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
            let unused = || SHARE.subject().skip("no share group has been used yet");
            SHARE.too_few_brokers(cluster).await.unwrap_or_else(unused)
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
        let mut last_error = None;
        let attempts = async {
            loop {
                let error = match find().await {
                    Err(error) if is_not_ready(&error) => error,
                    outcome => return Ok(outcome),
                };
                // Waiting is no use if the topic cannot be created.
                if last_error.replace(error).is_none()
                    && let Some(finding) = self.cannot_be_created(cluster).await
                {
                    return Err(finding);
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        match cluster.in_time(attempts).await {
            Some(Ok(Ok(broker))) => match self.fault_in_topic(cluster).await {
                Some(fault) => fault,
                None => self.subject().ok(format!("reached broker {broker}")),
            },
            Some(Ok(Err(error))) if error.kind() == ErrorKind::Authorization => match id {
                Some(id) => (self.subject().fail(format!("the ACLs deny access to {id}")))
                    .advise(format!("allow this user to describe {id}")),
                None => (self.subject())
                    .skip(format!("the ACLs allow only certain ids; give one with {option}")),
            },
            Some(Ok(Err(error))) if error.kind() == ErrorKind::Connection => {
                self.subject().fail(error).advise("see to any broker that fails above")
            }
            Some(Ok(Err(error))) => self.subject().fail(error),
            Some(Err(finding)) => finding,
            None => self.not_found(cluster, last_error).await,
        }
    }

    async fn not_found(&self, cluster: &Cluster, last_error: Option<Error>) -> Finding {
        let seconds = cluster.patience.as_secs();
        match (self.fault_in_topic(cluster).await, last_error) {
            (Some(fault), _) => fault,
            (None, Some(_)) => self
                .subject()
                .fail(format!("there is no coordinator after {seconds} s"))
                .advise(format!(
                    "try again if the cluster is new, and check that {} is at most {}",
                    self.factor, cluster.broker_count
                )),
            (None, None) => (self.subject().fail(format!("no answer within {seconds} s")))
                .advise("see to any broker that fails above, or raise --timeout"),
        }
    }

    /// One id has one coordinator. The topic shows whether the other ids have theirs.
    async fn fault_in_topic(&self, cluster: &Cluster) -> Option<Finding> {
        let fault = async || {
            let topic = topic::describe(cluster, self.topic).await.ok()?;
            topic::fault(cluster, &topic, self.subject()).await
        };
        fault().await.map(|fault| self.in_topic(fault))
    }

    fn in_topic(&self, fault: Finding) -> Finding {
        Finding { message: format!("in {}, {}", self.topic, fault.message), ..fault }
    }

    async fn cannot_be_created(&self, cluster: &Cluster) -> Option<Finding> {
        let error = topic::describe(cluster, self.topic).await.err();
        error.filter(|error| error.kind() == ErrorKind::UnknownTopic)?;
        self.too_few_brokers(cluster).await
    }

    async fn too_few_brokers(&self, cluster: &Cluster) -> Option<Finding> {
        let (name, count) = (self.factor, cluster.broker_count);
        let factor = cluster.config(ConfigResource::Broker(cluster.broker), name).await;
        let factor = factor.filter(|&factor| factor > count)?;
        let (topic, brokers) = (self.topic, counted(count, "broker"));
        let message =
            format!("{topic} cannot be created: {factor} replicas do not fit on {brokers}");
        let advice = format!("set {name}={count} on the brokers, or start more of them");
        Some(self.subject().fail(message).advise(advice))
    }

    fn as_warning(&self, finding: Finding) -> Finding {
        if finding.status != Status::Fail {
            return finding;
        }
        let message = format!("{} (only {} need it)", finding.message, self.users);
        Finding { status: Status::Warn, message, ..finding }
    }
}

fn is_not_ready(error: &Error) -> bool {
    let codes = [ErrorCode::COORDINATOR_NOT_AVAILABLE, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS];
    error.code().is_some_and(|code| codes.contains(&code))
}
