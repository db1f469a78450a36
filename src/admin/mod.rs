//! Managing a cluster: topics, configs, groups, ACLs, quotas and partitions.
//!
//! ```no_run
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! use milena::admin::NewTopic;
//!
//! let admin = kafka.admin();
//! admin.create_topics([NewTopic::new("orders").partitions(6)]).await.all()?;
//!
//! for (group, description) in admin.describe_groups(["billing", "shipping"]).await {
//!     match description {
//!         Ok(description) => println!("{group} is {}", description.state()),
//!         Err(error) => println!("{group}: {error}"),
//!     }
//! }
//! # Ok(()) }
//! ```

#[macro_use]
mod macros;

mod acls;
mod cluster;
mod configs;
mod dispatch;
mod group_offsets;
mod groups;
mod offsets;
mod outcomes;
mod quotas;
mod replicas;
mod scram;
mod share_groups;
mod share_offsets;
mod topics;
mod transactions;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use acls::{Acl, AclFilter, AclOperation, AclPermission, AclResource, PatternType};
pub use cluster::{BrokerDescription, ClusterDescription};
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
use dispatch::Router;
pub use group_offsets::{CommittedOffset, PartitionLag};
pub use groups::{GroupDescription, GroupListing, MemberDescription};
pub use offsets::{FoundOffset, OffsetAt};
pub use outcomes::Outcomes;
pub use quotas::{QuotaChange, QuotaEntity};
pub use replicas::{Election, Reassignment};
pub use scram::{ScramChange, ScramCredential, ScramMechanism};
pub use share_groups::ShareGroupDescription;
pub use share_offsets::SharePartitionOffset;
pub use topics::{NewTopic, PartitionDescription, TopicDescription};
pub use transactions::{ActiveProducer, TransactionDescription, TransactionListing};

use crate::Client;
use crate::config::bounded;

/// Calls that manage a cluster. Each finds the controller, coordinator or leader that it needs,
/// follows it when it moves, and retries until its timeout.
///
/// A call on several items gives [`Outcomes`], with a result for each. All calls are cancel-safe:
/// dropping one stops its retries, though a request already sent may still take effect.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::admin::NewTopic;
///
/// let admin = kafka.admin();
/// let orders = NewTopic::new("orders").partitions(6).config("retention.ms", "86400000");
/// admin.create_topics([orders]).await.all()?;
///
/// for (partition, lag) in admin.group_lag("billing").await? {
///     println!("{partition:?} is {} behind", lag?.lag());
/// }
/// # Ok(()) }
/// ```
#[doc(alias("AdminClient", "KafkaAdminClient"))]
#[derive(Clone)]
pub struct Admin {
    router: Arc<Router>,
    timeout: Duration,
    operation_timeout: Option<Duration>,
    broker: Option<i32>,
    validate_only: bool,
}

impl Client {
    /// An admin client, with connections of its own that its clones share.
    pub fn admin(&self) -> Admin {
        Admin {
            router: Arc::new(Router::new(self.cluster().clone())),
            timeout: self.cluster().settings().api_timeout,
            operation_timeout: None,
            broker: None,
            validate_only: false,
        }
    }
}

impl Admin {
    /// A clone whose calls give up after `timeout`, in place of the client's API timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: bounded(timeout), ..self.clone() }
    }

    /// A clone whose changes a broker waits for this long before it answers REQUEST_TIMED_OUT. The
    /// change may still be completed. By default the broker has most of the call's time.
    #[must_use]
    #[doc(hidden)]
    pub fn with_operation_timeout(&self, timeout: Duration) -> Self {
        Self { operation_timeout: Some(bounded(timeout)), ..self.clone() }
    }

    /// A clone that sends to this broker what would go to the controller.
    #[must_use]
    #[doc(hidden)]
    pub fn with_broker(&self, id: i32) -> Self {
        Self { broker: Some(id), ..self.clone() }
    }

    /// A clone that changes nothing. Brokers check its new topics, partitions, configs and quotas
    /// without applying them. Other changes, which brokers cannot check that way, are refused.
    #[must_use]
    pub fn validate_only(&self) -> Self {
        Self { validate_only: true, ..self.clone() }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin")
            .field("timeout", &self.timeout)
            .field("validate_only", &self.validate_only)
            .finish_non_exhaustive()
    }
}
