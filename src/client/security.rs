//! Choosing TLS and SASL in code.

use super::{Client, ClientBuilder};
use crate::error::{Error, ErrorKind, Result};
use crate::security::Sasl;

impl ClientBuilder {
    /// Encrypts every connection. The `ssl.*` properties add to these settings.
    #[doc(alias = "security.protocol")]
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::security::Tls) -> Self {
        self.security.tls = Some(tls);
        self
    }

    /// Authenticates every connection. Without TLS, passwords and tokens cross the network in the
    /// clear.
    #[doc(alias("security.protocol", "sasl.mechanism", "sasl.mechanisms", "sasl.jaas.config"))]
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.security.sasl = Some(sasl);
        self
    }
}

impl Client {
    /// Replaces the user and password of PLAIN or SCRAM. Open connections go on, and use the new
    /// ones when they next authenticate. It is an error under any other mechanism.
    #[doc(alias("sasl.username", "sasl.password"))]
    pub fn set_sasl_credentials(
        &self,
        username: impl AsRef<str>,
        password: impl AsRef<str>,
    ) -> Result<()> {
        let login = self.cluster.dialer().sasl().and_then(Sasl::login).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "this client uses neither PLAIN nor SCRAM")
        })?;
        login.replace(username.as_ref(), password.as_ref())
    }
}
