//! Settings for connections and metadata, shared by everything built from one client.

use std::time::Duration;

use super::address::BrokerList;
use super::{Key, bounded};
use crate::error::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct ClientSettings {
    pub(crate) bootstrap: BrokerList,
    pub(crate) client_id: String,
    pub(crate) rack: Option<String>,
    pub(crate) connect_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) api_timeout: Duration,
    /// `None` keeps idle connections open.
    pub(crate) max_idle: Option<Duration>,
    pub(crate) retry_backoff: Duration,
    pub(crate) retry_backoff_max: Duration,
    pub(crate) reconnect_backoff: Duration,
    pub(crate) reconnect_backoff_max: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) missing_topic_grace: Duration,
    pub(crate) check_identity: bool,
    pub(crate) max_frame_bytes: usize,
    pub(crate) send_buffer_bytes: Option<u32>,
    pub(crate) receive_buffer_bytes: Option<u32>,
    pub(crate) address_family: AddressFamily,
    /// With one, a run must repeat exactly, so nothing may depend on which thread is quicker.
    pub(crate) seed: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AddressFamily {
    Any,
    V4,
    V6,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            bootstrap: BrokerList::default(),
            client_id: "milena".to_owned(),
            rack: None,
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            api_timeout: Duration::from_secs(60),
            max_idle: Some(Duration::from_secs(180)),
            retry_backoff: Duration::from_millis(100),
            retry_backoff_max: Duration::from_secs(1),
            reconnect_backoff: Duration::from_millis(50),
            reconnect_backoff_max: Duration::from_secs(1),
            metadata_max_age: Duration::from_secs(300),
            missing_topic_grace: Duration::from_secs(30),
            check_identity: true,
            max_frame_bytes: 256 << 20,
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
            address_family: AddressFamily::Any,
            seed: None,
        }
    }
}

impl ClientSettings {
    /// Does what `bootstrap.servers` does. A program that sets no property by its name is then
    /// linked without the table of properties.
    pub(crate) fn set_brokers(&mut self, list: &str) -> Result<()> {
        self.bootstrap = BrokerList::parse(list.trim())
            .map_err(|problem| Error::config(format!("bootstrap.servers: {problem}")))?;
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.bootstrap.addresses.is_empty() {
            return Err(Error::config("no brokers are given; set bootstrap.servers to host:port"));
        }
        if self.client_id.len() > i16::MAX as usize {
            return Err(Error::config("client.id is longer than the protocol's 32,767 bytes"));
        }
        let timeouts = [
            ("socket.connection.setup.timeout.ms", self.connect_timeout),
            ("request.timeout.ms", self.request_timeout),
            ("default.api.timeout.ms", self.api_timeout),
        ];
        match timeouts.iter().find(|(_, timeout)| timeout.is_zero()) {
            Some((name, _)) => Err(Error::config(format!("{name} must be above zero"))),
            None => Ok(()),
        }
    }
}

/// Java writes -1 for the system's size, and librdkafka 0.
fn socket_buffer(bytes: i32) -> Option<u32> {
    u32::try_from(bytes).ok().filter(|&bytes| bytes > 0)
}

pub(super) const KEYS: &[Key<ClientSettings>] = &[
    Key {
        names: &["bootstrap.servers", "metadata.broker.list"],
        default: "",
        about: "Brokers to ask for the rest of the cluster, as `host:port`, separated by commas or \
                spaces. The port defaults to 9092.",
        apply: |s, v| BrokerList::parse(v.text()).map(|list| s.bootstrap = list),
    },
    Key {
        names: &["client.id"],
        default: "milena",
        about: "The name that brokers use in logs, metrics and quotas.",
        apply: |s, v| {
            s.client_id = v.text().to_owned();
            Ok(())
        },
    },
    Key {
        names: &["client.rack"],
        default: "",
        about: "Where this client runs, so that a consumer can fetch from the nearest replica.",
        apply: |s, v| {
            s.rack = v.optional();
            Ok(())
        },
    },
    Key {
        names: &["socket.connection.setup.timeout.ms"],
        default: "10000",
        about: "The time for DNS, TCP, TLS and SASL together.",
        apply: |s, v| v.millis().map(|time| s.connect_timeout = time),
    },
    Key {
        names: &["request.timeout.ms", "socket.timeout.ms"],
        default: "30000",
        about: "How long a broker may take over one request before its connection is closed.",
        apply: |s, v| v.millis().map(|time| s.request_timeout = time),
    },
    Key {
        names: &["default.api.timeout.ms"],
        default: "60000",
        about: "The deadline, retries included, of calls that have none of their own.",
        apply: |s, v| v.millis().map(|time| s.api_timeout = time),
    },
    Key {
        names: &["connections.max.idle.ms"],
        default: "180000",
        about: "Closes an idle connection before a load balancer drops it unannounced. 0 or -1 \
                keeps it open.",
        apply: |s, v| {
            s.max_idle = if matches!(v.text(), "0" | "-1") { None } else { Some(v.millis()?) };
            Ok(())
        },
    },
    Key {
        names: &["retry.backoff.ms"],
        default: "100",
        about: "The first wait before a failed request is tried again. It doubles, with jitter.",
        apply: |s, v| v.millis().map(|time| s.retry_backoff = time),
    },
    Key {
        names: &["retry.backoff.max.ms"],
        default: "1000",
        about: "The longest wait between tries.",
        apply: |s, v| v.millis().map(|time| s.retry_backoff_max = time),
    },
    Key {
        names: &["reconnect.backoff.ms"],
        default: "50",
        about: "The first wait before a broker is dialled again. It doubles, with jitter.",
        apply: |s, v| v.millis().map(|time| s.reconnect_backoff = time),
    },
    Key {
        names: &["reconnect.backoff.max.ms"],
        default: "1000",
        about: "The longest wait between dials.",
        apply: |s, v| v.millis().map(|time| s.reconnect_backoff_max = time),
    },
    Key {
        names: &["metadata.max.age.ms", "topic.metadata.refresh.interval.ms"],
        default: "300000",
        about: "How often metadata is read when nothing fails, to find new topics and partitions. \
                -1 is never.",
        apply: |s, v| {
            s.metadata_max_age =
                if v.text() == "-1" { bounded(Duration::MAX) } else { v.millis()? };
            Ok(())
        },
    },
    Key {
        names: &["topic.metadata.propagation.max.ms"],
        default: "30000",
        about: "How long brokers may deny a topic or a leader epoch before they are believed.",
        apply: |s, v| v.millis().map(|time| s.missing_topic_grace = time),
    },
    Key {
        names: &["metadata.cluster.check.enable"],
        default: "true",
        about: "Checks that each new connection leads to the cluster and the broker that it is \
                meant for. Turn it off only for a proxy that sends it to another on purpose.",
        apply: |s, v| v.bool().map(|on| s.check_identity = on),
    },
    Key {
        names: &["receive.message.max.bytes"],
        default: "268435456",
        about: "The largest response that is read. It must hold the largest batch in any topic.",
        apply: |s, v| v.number(1000..=i32::MAX as usize).map(|bytes| s.max_frame_bytes = bytes),
    },
    Key {
        names: &["send.buffer.bytes", "socket.send.buffer.bytes"],
        default: "-1",
        about: "The socket's send buffer. 0 or -1 leaves it to the system.",
        apply: |s, v| v.number(-1..=i32::MAX).map(|n| s.send_buffer_bytes = socket_buffer(n)),
    },
    Key {
        names: &["receive.buffer.bytes", "socket.receive.buffer.bytes"],
        default: "-1",
        about: "The socket's receive buffer. 0 or -1 leaves it to the system.",
        apply: |s, v| v.number(-1..=i32::MAX).map(|n| s.receive_buffer_bytes = socket_buffer(n)),
    },
    Key {
        names: &["broker.address.family"],
        default: "any",
        about: "Which of a host's addresses are dialled: `any`, `v4` or `v6`.",
        apply: |s, v| {
            use AddressFamily::{Any, V4, V6};
            v.choice(&[("any", Any), ("v4", V4), ("v6", V6)]).map(|f| s.address_family = f)
        },
    },
];
