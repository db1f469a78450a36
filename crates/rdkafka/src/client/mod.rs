//! What producers, consumers and admin clients have in common.

mod context;
mod dial;
mod events;
mod inner;
mod io;
mod lookup;
mod monitor;
mod oauth;

use std::sync::Arc;

pub use context::{ClientContext, DefaultClientContext, OAuthToken};
pub(crate) use events::{Event, Events};
pub(crate) use inner::{ClientInner, creation};
pub(crate) use lookup::retry_until;
pub use milena_rdkafka_sys::NativeClient;
use milena_rdkafka_sys::internal::native_client;

use crate::config::{ClientConfig, NativeClientConfig};
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::groups::GroupList;
use crate::metadata::Metadata;
use crate::mocking::MockCluster;
use crate::types::{RDKafka, RDKafkaConfRes, RDKafkaType};
use crate::util::Timeout;
use crate::wait::Deadline;

/// A connection to a cluster, with the application's callbacks. Its calls block the thread.
pub struct Client<C: ClientContext = DefaultClientContext> {
    pub(crate) inner: Arc<ClientInner>,
    /// Boxed, so that a pointer to it outlasts a move of the client.
    native: Box<NativeClient>,
    context: Arc<C>,
}

impl<C: ClientContext> Client<C> {
    /// Makes a bare client. [`ClientConfig::create`] makes one as part of a producer, consumer or
    /// admin client.
    pub fn new(
        config: &ClientConfig,
        native_config: NativeClientConfig,
        rd_kafka_type: RDKafkaType,
        context: C,
    ) -> KafkaResult<Self> {
        let makes_tokens = C::ENABLE_REFRESH_OAUTH_TOKEN;
        let inner = Arc::new(ClientInner::new(config, native_config, rd_kafka_type, makes_tokens)?);
        let native = Box::new(native_client(&inner.name, inner.clone()));
        Ok(Self { inner, native, context: Arc::new(context) })
    }

    /// The part of the client that does not depend on its context.
    pub fn native_client(&self) -> &NativeClient {
        &self.native
    }

    /// A handle for the functions in [`bindings`](crate::bindings), and for nothing else.
    pub fn native_ptr(&self) -> *mut RDKafka {
        self.native.ptr()
    }

    /// The application's callbacks.
    pub fn context(&self) -> &Arc<C> {
        &self.context
    }

    /// Describes the brokers, and one topic or all. A missing topic is an entry with an error.
    pub fn fetch_metadata<T: Into<Timeout>>(
        &self,
        topic: Option<&str>,
        timeout: T,
    ) -> KafkaResult<Metadata> {
        self.inner.metadata(topic, Deadline::after(timeout))
    }

    /// A partition's first offset and its end. Under `read_committed`, which is the default, the
    /// end is the start of the oldest open transaction.
    pub fn fetch_watermarks<T: Into<Timeout>>(
        &self,
        topic: &str,
        partition: i32,
        timeout: T,
    ) -> KafkaResult<(i64, i64)> {
        self.inner.watermarks(topic, partition, Deadline::after(timeout))
    }

    /// The cluster's id, if a broker tells it in time.
    pub fn fetch_cluster_id<T: Into<Timeout>>(&self, timeout: T) -> Option<String> {
        self.inner.cluster_id(Deadline::after(timeout))
    }

    /// Describes one group or all. A missing group is left out.
    pub fn fetch_group_list<T: Into<Timeout>>(
        &self,
        group: Option<&str>,
        timeout: T,
    ) -> KafkaResult<GroupList> {
        self.inner.groups(group, Deadline::after(timeout))
    }

    /// The fatal error that has made the client unusable, if there is one.
    pub fn fatal_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.inner.events.fatal().cloned()
    }

    /// The cluster that `test.mock.num.brokers` started.
    pub fn mock_cluster(&self) -> Option<MockCluster<'_, C>> {
        self.inner.mock.clone().map(MockCluster::of)
    }

    /// Replaces the user and password of PLAIN or SCRAM, for the next time that a connection
    /// authenticates. Under another mechanism it does nothing.
    pub fn sasl_set_credentials(&self, username: &str, password: &str) -> KafkaResult<()> {
        std::ffi::CString::new([username, password].concat())?;
        if !self.inner.uses_password() {
            return Ok(());
        }
        self.inner.kafka.set_sasl_credentials(username, password).map_err(|error| {
            let (invalid, key) = (RDKafkaConfRes::RD_KAFKA_CONF_INVALID, "sasl.username".into());
            KafkaError::ClientConfig(invalid, error.to_string(), key, username.into())
        })
    }

    /// Runs the callback for an event that every kind of client has. A consumer handles the others.
    pub(crate) fn serve(&self, event: Event) {
        match event {
            Event::Log(level, facility, text) => self.context.log(level, facility, &text),
            Event::Statistics(json) => self.context.stats_raw(&json),
            Event::Error(code, reason) | Event::Fatal(code, reason) => {
                self.context.error(KafkaError::Global(code), &reason);
            }
            Event::TokenDue => self.refresh_token(),
            Event::Committed { .. } | Event::Unsubscribed => {}
        }
    }

    pub(crate) fn refresh_token(&self) {
        let config = Some(self.inner.config.text("sasl.oauthbearer.config"));
        self.inner.renew_token(|| {
            let token = self.context.generate_oauth_token(config.filter(|text| !text.is_empty()));
            token.map_err(|error| error.to_string())
        });
    }
}
