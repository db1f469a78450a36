//! From librdkafka's properties to milena's.

use super::NativeClientConfig;
use super::keys::{SECTIONS, Scope, Support};
use crate::error::{KafkaError, KafkaResult};
use crate::types::{RDKafkaConfRes, RDKafkaType};

/// librdkafka checks for expired messages once a second, so a shorter timeout seldom fires there.
const SHORTEST_MESSAGE_TIMEOUT_MS: i64 = 500;
/// Each response costs milena a look at its partitions' other batches in flight. This many fill any
/// link with batches of a usual size.
const MOST_IN_FLIGHT: i64 = 1000;
/// milena's limit counts the request around a record, and librdkafka's does not.
const REQUEST_FRAMING: i64 = 1024;
/// milena's budget counts keys, headers and framing, and librdkafka's only values.
const BUFFER_MARGIN: i64 = 64 << 20;
/// It also counts each batch's bookkeeping and spare capacity, and a batch may hold only one message.
const BUFFER_PER_MESSAGE: i64 = 4096;
/// milena gives one fetch at most this part of a consumer's buffer.
const BUFFER_PER_FETCH: i64 = 6;
/// An application that sets one of these higher wants larger fetches.
const USUAL_FETCH_SIZES: [(&str, i64); 3] = [
    ("fetch.max.bytes", 50 << 20),
    ("max.partition.fetch.bytes", 1 << 20),
    ("fetch.min.bytes", 1 << 20),
];

/// Who makes OAUTHBEARER tokens, where milena does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenSource {
    Context,
    Unsecured,
}

/// All that a client is made from.
pub(crate) struct Setup {
    pub(crate) config: NativeClientConfig,
    pub(crate) properties: milena::Config,
    pub(crate) bootstrap_count: usize,
    pub(crate) tokens: Option<TokenSource>,
    /// About properties that have no effect, for the log.
    pub(crate) warnings: Vec<String>,
}

impl Setup {
    pub(crate) fn new(mut config: NativeClientConfig, role: RDKafkaType) -> KafkaResult<Self> {
        config.finalize(role).map_err(KafkaError::ClientCreation)?;
        let properties = milena::Config::new();
        let mut setup =
            Self { config, properties, bootstrap_count: 0, tokens: None, warnings: Vec::new() };
        let mut scopes = setup.translate_security()?;
        scopes.push(Scope::All);
        scopes.push(match role {
            RDKafkaType::RD_KAFKA_PRODUCER => Scope::Producer,
            RDKafkaType::RD_KAFKA_CONSUMER => Scope::Consumer,
        });
        setup.pass_on(&scopes)?;
        setup.translate_cluster()?;
        match role {
            RDKafkaType::RD_KAFKA_PRODUCER => setup.translate_producer()?,
            RDKafkaType::RD_KAFKA_CONSUMER => setup.translate_consumer()?,
        }
        Ok(setup)
    }

    fn set(&mut self, name: &str, value: impl ToString) -> KafkaResult<()> {
        let outcome = self.properties.set(name, &value.to_string());
        outcome.map_err(|error| KafkaError::ClientCreation(error.to_string()))
    }

    fn copy(&mut self, name: &str) -> KafkaResult<()> {
        self.set(name, self.config.text(name).to_owned())
    }

    /// Chooses the mechanism, and says which groups of security properties are in use.
    fn translate_security(&mut self) -> KafkaResult<Vec<Scope>> {
        let protocol = self.config.text("security.protocol").to_owned();
        let mechanism = self.config.text("sasl.mechanism").to_ascii_uppercase();
        let mut scopes = Vec::new();
        if protocol.ends_with("ssl") {
            scopes.push(Scope::Tls);
            self.keep_one_identity();
            self.pass_key_passwords()?;
            self.translate_ciphers()?;
        }
        if !protocol.starts_with("sasl") {
            if self.config.is_set("sasl.mechanism") {
                self.warn_of("sasl.mechanism");
            }
            return Ok(scopes);
        }
        match mechanism.as_str() {
            "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => scopes.push(Scope::Password),
            "OAUTHBEARER" if self.config.text("sasl.oauthbearer.method") == "oidc" => {
                scopes.extend([Scope::Bearer, Scope::Oidc]);
                self.copy("sasl.oauthbearer.method")?;
                if self.config.text("sasl.oauthbearer.metadata.authentication.type") != "none" {
                    self.copy("sasl.oauthbearer.config")?;
                    self.leave_out(&[
                        "sasl.oauthbearer.client.id",
                        "sasl.oauthbearer.client.secret",
                    ]);
                }
            }
            "OAUTHBEARER" => {
                scopes.push(Scope::Bearer);
                self.tokens =
                    Some(match self.config.flag("enable.sasl.oauthbearer.unsecure.jwt") {
                        true => TokenSource::Unsecured,
                        false => TokenSource::Context,
                    });
            }
            "GSSAPI" if cfg!(feature = "gssapi") => scopes.push(Scope::Kerberos),
            "GSSAPI" => {
                return Err(KafkaError::ClientCreation(
                    "No provider for SASL mechanism GSSAPI: turn on the `gssapi` feature, or set \
                     sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER"
                        .to_owned(),
                ));
            }
            "AWS_MSK_IAM" => {
                scopes.push(Scope::Bearer);
                let options = self.config.text("sasl.oauthbearer.config");
                self.set("sasl.jaas.config", format!("IAMLoginModule required {options}"))?;
            }
            _ => {
                let text = format!("Unsupported SASL mechanism: {mechanism}");
                return Err(KafkaError::ClientCreation(text));
            }
        }
        self.set("sasl.mechanism", mechanism)?;
        Ok(scopes)
    }

    /// milena refuses two client certificates. In librdkafka a store wins, and then PEM text.
    fn keep_one_identity(&mut self) {
        let (files, texts) = (
            ["ssl.certificate.location", "ssl.key.location"],
            ["ssl.certificate.pem", "ssl.key.pem"],
        );
        if !self.config.text("ssl.keystore.location").is_empty() {
            self.leave_out(&[files, texts].concat());
        }
        for (file, text) in files.into_iter().zip(texts) {
            if !self.config.text(text).is_empty() {
                self.leave_out(&[file]);
            }
        }
    }

    fn leave_out(&mut self, names: &[&str]) {
        for name in names {
            if !self.config.text(name).is_empty() {
                self.warn_of(name);
                self.config.put(name, "");
            }
        }
    }

    /// A password without its key or key store gets a warning in the context's log.
    fn pass_key_passwords(&mut self) -> KafkaResult<()> {
        let keys = ["ssl.keystore.location", "ssl.key.location", "ssl.key.pem"];
        for (password, key_sources) in
            [("ssl.keystore.password", &keys[..1]), ("ssl.key.password", &keys)]
        {
            if key_sources.iter().any(|name| !self.config.text(name).is_empty()) {
                self.copy(password)?;
            } else if !self.config.text(password).is_empty() {
                self.warn_of(password);
            }
        }
        Ok(())
    }

    fn translate_ciphers(&mut self) -> KafkaResult<()> {
        let list = self.config.text("ssl.cipher.suites");
        if list.is_empty() {
            return Ok(());
        }
        // milena would read standard names alone as Java does, and turn TLS 1.3 off with them. This
        // word bans nothing that rustls has, and makes any list one of OpenSSL's.
        self.set("ssl.cipher.suites", format!("{list}:!aNULL"))
    }

    fn pass_on(&mut self, scopes: &[Scope]) -> KafkaResult<()> {
        for (scope, keys) in SECTIONS {
            let is_security = !matches!(scope, Scope::All | Scope::Producer | Scope::Consumer);
            let applies = scopes.contains(&scope);
            for key in keys {
                let (name, value) = (key.names[0], self.config.value_of(key).to_owned());
                let is_changed = value != key.default && !value.is_empty();
                match key.support {
                    _ if !applies && is_security && is_changed => self.warn_of(name),
                    _ if !applies => {}
                    Support::Passed if is_changed || !is_security => self.set(name, value)?,
                    Support::Refused(reason) if is_changed => {
                        return Err(refusal(name, value, reason));
                    }
                    Support::Harmless(reason) if is_changed && is_security => {
                        self.warnings.push(format!("`{name}` has no effect. {reason}"));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn warn_of(&mut self, name: &str) {
        self.warnings.push(format!(
            "Configuration property `{name}` has no effect with this `security.protocol` and the \
             other security properties"
        ));
    }

    fn translate_cluster(&mut self) -> KafkaResult<()> {
        let list = self.config.text("bootstrap.servers").to_owned();
        let protocol = self.config.text("security.protocol").to_owned();
        let mut brokers = Vec::new();
        // As in librdkafka, a bad entry is skipped, and a client may have no brokers at all.
        for entry in list.split([',', ' ']).filter(|entry| !entry.trim().is_empty()) {
            let (scheme, address) = entry.split_once("://").unwrap_or((&protocol, entry));
            if !scheme.eq_ignore_ascii_case(&protocol) {
                self.warnings.push(format!(
                    "A bootstrap address with the prefix {scheme}:// is left out, since \
                     `security.protocol` is {protocol}"
                ));
                continue;
            }
            let address = address.split('/').next().unwrap_or_default().to_ascii_lowercase();
            let address = match address.rsplit_once(':') {
                Some(("", port)) => format!("localhost:{port}"),
                None => format!("{address}:9092"),
                Some(_) => address,
            };
            match self.properties.set("bootstrap.servers", &address) {
                Ok(()) if brokers.contains(&address) => {}
                Ok(()) => brokers.push(address),
                Err(error) => self.warnings.push(error.to_string()),
            }
        }
        self.bootstrap_count = brokers.len();
        self.set("bootstrap.servers", brokers.join(","))?;

        let refresh = self.config.number("topic.metadata.refresh.interval.ms");
        self.set("metadata.max.age.ms", if refresh > 0 { refresh } else { i32::MAX.into() })?;
        self.copy("allow.auto.create.topics")
    }

    fn translate_producer(&mut self) -> KafkaResult<()> {
        let config = &self.config;
        let acks = Some(config.number("acks")).filter(|acks| *acks <= 1).unwrap_or(-1);
        let timeout = match config.number("message.timeout.ms") {
            0 => 0,
            timeout => timeout.max(SHORTEST_MESSAGE_TIMEOUT_MS),
        };
        let level = match (config.text("compression.codec"), config.number("compression.level")) {
            ("gzip", level @ 0..) => level.min(9),
            ("zstd", level @ 1..) => level.min(4),
            _ => -1,
        };
        let names = config.text("client.id").len() + config.text("transactional.id").len();
        let request = config.number("message.max.bytes") + REQUEST_FRAMING + names as i64;
        // `DeliveryTracker` enforces librdkafka's queue limits, so milena's own limit must not be
        // reached first. The bytes are doubled because milena's buffers may be half empty.
        let buffer = config.number("queue.buffering.max.kbytes") * 1024 * 2
            + config.number("queue.buffering.max.messages") * BUFFER_PER_MESSAGE
            + BUFFER_MARGIN;
        let in_flight = config.number("max.in.flight").min(MOST_IN_FLIGHT);
        self.set("allow.reordering", !config.flag("enable.idempotence") && in_flight > 1)?;
        self.set("max.in.flight.requests.per.connection", in_flight)?;
        self.set("acks", acks)?;
        self.set("delivery.timeout.ms", timeout)?;
        self.set("compression.level", level)?;
        self.set("max.request.size", request.min(1_000_000_000))?;
        self.set("buffer.memory", buffer)
    }

    fn translate_consumer(&mut self) -> KafkaResult<()> {
        // The offset store is this crate's, so milena only tracks what was handed over.
        self.set("enable.auto.commit", false)?;
        self.set("commit.guarantee", "handed_over")?;
        let largest = self.config.number("receive.message.max.bytes").max(128 << 20);
        self.set("max.decompressed.batch.bytes", largest)?;
        self.make_room_for_raised_fetches()?;
        if self.config.text("group.protocol") == "consumer" {
            return self.copy("group.remote.assignor");
        }
        let session = self.config.number("session.timeout.ms");
        let heartbeat =
            Some(self.config.number("heartbeat.interval.ms")).filter(|&it| it < session);
        self.set("heartbeat.interval.ms", heartbeat.unwrap_or((session / 3).max(1)))?;
        self.copy("session.timeout.ms")?;
        self.copy("partition.assignment.strategy")
    }

    /// librdkafka lets a fetch overshoot its queue. milena's buffer holds the fetches too, so it
    /// grows with their sizes, unless the application has chosen its size.
    fn make_room_for_raised_fetches(&mut self) -> KafkaResult<()> {
        let max_fetch = self.config.number("fetch.max.bytes");
        let raised =
            USUAL_FETCH_SIZES.iter().filter(|(name, usual)| self.config.number(name) > *usual);
        let sizes = raised.map(|(name, _)| (self.config.number(name).min(max_fetch), name));
        let Some((wanted, name)) = sizes.max() else { return Ok(()) };

        // milena keeps an eighth of a response free, and librdkafka only 512 bytes.
        let response = self.config.number("receive.message.max.bytes").max(wanted + wanted / 7);
        self.set("receive.message.max.bytes", response.min(i32::MAX.into()))?;
        let (queue, needed) = ("queued.max.messages.kbytes", wanted * BUFFER_PER_FETCH);
        if self.config.number(queue) * 1024 >= needed {
            return Ok(());
        }
        if !self.config.is_set(queue) {
            return self
                .set("consumer.buffer.bytes", usize::try_from(needed).unwrap_or(usize::MAX));
        }
        // Given the sizes that fit, milena has no cause to warn too, in terms of its own properties.
        let fitting = (self.config.number(queue) * 1024 / BUFFER_PER_FETCH).max(1);
        for (name, usual) in USUAL_FETCH_SIZES {
            if self.config.number(name) > usual {
                self.set(name, self.config.number(name).min(fitting))?;
            }
        }
        self.warnings.push(format!(
            "`{name}` allows fetches of {wanted} bytes, but `{queue}` keeps them smaller: raise it \
             to {}, or leave it unset",
            (needed + 1023) / 1024
        ));
        Ok(())
    }
}

fn refusal(name: &str, value: String, reason: &str) -> KafkaError {
    let text = format!("Configuration property \"{name}\" not supported in this build: {reason}");
    super::refused(RDKafkaConfRes::RD_KAFKA_CONF_INVALID, text, name, &value)
}
