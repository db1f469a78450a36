//! From the builder's choices and the properties to what connections do.

use std::sync::Arc;

use super::sasl::Sasl;
#[cfg(feature = "tls")]
use super::tls::{Tls, TlsConnector};
use crate::config::Config;
use crate::error::{Error, Result};

/// What was chosen in code.
#[derive(Default)]
pub(crate) struct SecurityChoices {
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
    pub(crate) sasl: Option<Sasl>,
}

#[derive(Clone)]
pub(crate) struct Security {
    #[cfg(feature = "tls")]
    pub(super) tls: Option<TlsConnector>,
    pub(super) sasl: Option<Arc<Sasl>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Protocol {
    tls: bool,
    sasl: bool,
}

impl Protocol {
    /// What a protocol's name, or a listener's, says about it.
    fn named(name: &str) -> Self {
        let tls = ["SSL", "TLS", "HTTPS"].iter().any(|word| name.contains(word));
        Self { tls, sasl: name.contains("SASL") }
    }

    fn name(self) -> &'static str {
        match (self.sasl, self.tls) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }

    fn covers(self, other: Self) -> bool {
        self.tls >= other.tls && self.sasl >= other.sasl
    }

    /// A prefix may be any listener's name. One that is a protocol's must be this one.
    fn check_prefix(self, prefix: &str) -> Result<()> {
        let named = Self::named(prefix);
        if self.covers(named) && (named == self || named.name() != prefix) {
            return Ok(());
        }
        Err(Error::config(format!(
            "a broker is given as {prefix}://, but security.protocol is {}",
            self.name()
        ))
        .advise(format_args!("set security.protocol to {}, or drop the prefix", named.name())))
    }
}

impl SecurityChoices {
    pub(crate) fn resolve(self, config: &Config) -> Result<Security> {
        let mut properties = config.security.clone();
        let stated = properties.take_text("security.protocol");
        let (is_stated, protocol) = (stated.is_some(), self.protocol(stated)?);
        for prefix in &config.client.bootstrap.schemes {
            protocol.check_prefix(prefix)?;
        }
        if let Some((setting, protection)) = properties.unmet(protocol.tls, protocol.sasl) {
            let conflict = format!(
                "{setting} asks for {protection}, but security.protocol is {}",
                protocol.name()
            );
            if !is_stated {
                return Err(Error::config(conflict)
                    .advise("set that, since no Kafka client reads the other"));
            }
            tracing::warn!("{conflict}");
        }

        #[cfg(not(feature = "tls"))]
        if protocol.tls {
            return Err(Error::new(crate::ErrorKind::Unsupported, "this build has no TLS")
                .advise("turn on milena's `tls` feature"));
        }
        #[cfg(feature = "tls")]
        let tls = (protocol.tls)
            .then(|| self.tls.unwrap_or_default().with_properties(&mut properties))
            .transpose()?;
        let brokers = &config.client.bootstrap.addresses;
        let sasl = protocol.sasl.then(|| Sasl::resolve(self.sasl, &mut properties, brokers));
        let sasl = sasl.transpose()?;

        if let Some(name) = properties.left_over() {
            return Err(unused(name, protocol, sasl.as_ref()));
        }
        Ok(Security {
            #[cfg(feature = "tls")]
            tls: tls.map(TlsConnector::new).transpose()?,
            sasl: sasl.map(Arc::new),
        })
    }

    fn protocol(&self, property: Option<String>) -> Result<Protocol> {
        #[cfg(feature = "tls")]
        let tls = self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        let tls = false;
        let chosen = Protocol { tls, sasl: self.sasl.is_some() };
        match property.as_deref().map(Protocol::named) {
            None => Ok(chosen),
            Some(named) if named.covers(chosen) => Ok(named),
            Some(named) => Err(Error::config(format!(
                "security.protocol is {}, but the builder was given settings for {}",
                named.name(),
                chosen.name()
            ))),
        }
    }
}

fn unused(name: &str, protocol: Protocol, sasl: Option<&Sasl>) -> Error {
    let is_for_tls = name.starts_with("ssl.") || name.starts_with("enable.ssl.");
    let needed = Protocol { tls: protocol.tls || is_for_tls, sasl: protocol.sasl || !is_for_tls };
    let reason = match sasl {
        _ if needed != protocol => format!(
            "security.protocol is {}; set that to {}, or remove it",
            protocol.name(),
            // The choice that sends a password in the clear does not come first.
            if needed.tls { needed.name() } else { "SASL_SSL or SASL_PLAINTEXT" }
        ),
        Some(sasl) if !is_for_tls => format!("{} as it is set up would not use it", sasl.name()),
        _ => "the file or key that it belongs to is not".to_owned(),
    };
    Error::config(format!("{name} is set, but {reason}"))
}
