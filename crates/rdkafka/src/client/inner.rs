//! Setting up a milena client from librdkafka's properties.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use milena::admin::Admin;
use milena::security::Sasl;
use milena_rdkafka_sys::internal::Backend;
use tokio::runtime::Handle;

use super::io::IoThread;
use super::oauth::{self, Tokens};
use super::{Event, Events, dial};
use crate::config::{ClientConfig, NativeClientConfig, RDKafkaLogLevel, Setup, TokenSource};
use crate::consumer::ConsumerInner;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use crate::mocking::Mock;
use crate::types::RDKafkaType;

/// The part of a [`Client`](super::Client) that does not depend on its context.
pub(crate) struct ClientInner {
    pub(crate) kafka: milena::Client,
    pub(crate) admin: Admin,
    pub(crate) config: NativeClientConfig,
    pub(crate) events: Arc<Events>,
    pub(crate) consumer: OnceLock<Weak<ConsumerInner>>,
    /// As in `rdkafka#producer-1`.
    pub(crate) name: String,
    pub(crate) role: &'static str,
    /// How many different addresses the client starts from.
    pub(super) bootstrap_count: usize,
    pub(super) mock: Option<Arc<Mock>>,
    pub(super) tokens: Option<Tokens>,
    io: IoThread,
}

impl ClientInner {
    pub(super) fn new(
        options: &ClientConfig,
        config: NativeClientConfig,
        role: RDKafkaType,
        context_makes_tokens: bool,
    ) -> KafkaResult<Self> {
        static CLIENTS: AtomicUsize = AtomicUsize::new(1);

        let Setup { config, properties, mut bootstrap_count, tokens, warnings } =
            Setup::new(config, role)?;
        let events = Arc::new(Events::new(options.log_level));
        let warn = |text| events.log(RDKafkaLogLevel::Warning, "CONFWARN", text);
        warnings.into_iter().for_each(warn);

        let io = IoThread::start().map_err(creation)?;
        let mut builder = milena::ClientBuilder::from(properties).runtime(io.runtime.clone());
        if let Some(rewriter) = &options.rewriter {
            builder = dial::rewriting(builder, rewriter.clone());
        }
        let mock = Mock::configured(&config)?;
        if let Some(mock) = &mock {
            builder = builder.brokers(mock.bootstrap());
            bootstrap_count = mock.bootstrap().split(',').count();
        } else if bootstrap_count == 0 {
            builder = dial::without_brokers(builder);
            let text = "No `bootstrap.servers` configured: client will not be able to connect to \
                        Kafka cluster";
            events.log(RDKafkaLogLevel::Notice, "CONFWARN", text.to_owned());
        }

        let mut store = None;
        match tokens {
            Some(TokenSource::Unsecured) if !context_makes_tokens => {
                let provider = oauth::unsecured(config.text("sasl.oauthbearer.config"));
                builder = builder.sasl(Sasl::oauth_bearer(provider.map_err(creation)?));
            }
            Some(_) => {
                builder = builder.sasl(Sasl::oauth_bearer(store.insert(Tokens::new()).clone()));
                match context_makes_tokens {
                    true => events.push(Event::TokenDue),
                    false => warn("OAUTHBEARER has no source of tokens".to_owned()),
                }
            }
            None => {}
        }

        let kafka = builder.build().map_err(creation)?;
        let role = match role {
            RDKafkaType::RD_KAFKA_PRODUCER => "producer",
            RDKafkaType::RD_KAFKA_CONSUMER => "consumer",
        };
        Ok(Self {
            admin: kafka.admin(),
            name: format!("{}#{role}-{}", config.text("client.id"), CLIENTS.fetch_add(1, Relaxed)),
            bootstrap_count,
            consumer: OnceLock::new(),
            tokens: store,
            kafka,
            config,
            events,
            role,
            mock,
            io,
        })
    }

    /// Its tasks end when the client is dropped.
    pub(crate) fn runtime(&self) -> &Handle {
        &self.io.runtime
    }

    pub(crate) fn consumer(&self) -> Option<Arc<ConsumerInner>> {
        self.consumer.get()?.upgrade()
    }

    pub(crate) fn debug(&self, facility: &'static str, text: impl FnOnce() -> String) {
        if !self.config.text("debug").is_empty() {
            self.events.log(RDKafkaLogLevel::Debug, facility, text());
        }
    }

    pub(super) fn uses_password(&self) -> bool {
        self.config.text("security.protocol").starts_with("sasl")
            && !self.config.text("sasl.mechanism").eq_ignore_ascii_case("OAUTHBEARER")
    }
}

impl Backend for ClientInner {
    fn member_id(&self) -> String {
        self.consumer().map(|consumer| consumer.member_id()).unwrap_or_default()
    }

    fn fail(&self, code: RDKafkaErrorCode, reason: String) -> bool {
        self.events.fail(code, reason)
    }
}

pub(crate) fn creation(error: impl ToString) -> KafkaError {
    KafkaError::ClientCreation(error.to_string())
}
