//! SASL: the mechanisms, and the session that they open and renew.

mod bearer;
#[cfg(any(feature = "oidc", feature = "aws-credentials", feature = "kerberos"))]
mod cache;
mod jaas;
#[cfg(feature = "kerberos")]
pub(crate) mod kerberos;
mod login;
mod mechanism;
#[cfg(feature = "aws-msk-iam")]
mod msk;
mod oauth_properties;
#[cfg(feature = "oidc")]
pub(crate) mod oidc;
mod properties;
#[cfg(feature = "registry-transport")]
mod registry_login;
pub(crate) mod scram;
mod session;
mod token_source;

use std::fmt;
use std::sync::Arc;

use bearer::Bearer;
pub use bearer::{Token, TokenProvider};
#[cfg(feature = "registry-transport")]
pub(super) use cache::BETWEEN_FETCHES;
use login::{Login, Password, PasswordScheme};
use mechanism::DynMechanism;
pub use mechanism::{BoxError, Exchange, Mechanism};
#[cfg(feature = "aws-msk-iam")]
pub use msk::{AwsCredentials, MskIam};
#[cfg(feature = "oidc")]
pub use oidc::Oidc;
#[cfg(feature = "registry-transport")]
pub(super) use registry_login::RegistryLogin;
pub(super) use session::{SaslSession, handshake_request, offered};

/// A SASL mechanism and its credentials. Give it to
/// [`ClientBuilder::sasl`](crate::ClientBuilder::sasl).
///
/// ```no_run
/// # #[cfg(feature = "tls")]
/// # async fn example(password: &str) -> milena::Result<()> {
/// use milena::security::{Sasl, Tls};
///
/// let kafka = milena::Client::builder()
///     .brokers("kafka.example.com:9093")
///     .tls(Tls::new())
///     .sasl(Sasl::scram_sha_512("billing", password))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Sasl(Method);

#[derive(Clone)]
enum Method {
    Password(Password),
    Other(Arc<dyn DynMechanism>),
}

impl Sasl {
    /// PLAIN, which sends the password itself.
    #[doc(alias("sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"))]
    pub fn plain(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        Self::password(PasswordScheme::Plain, username.as_ref(), password.as_ref())
    }

    /// SCRAM-SHA-256.
    #[doc(alias("sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"))]
    pub fn scram_sha_256(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        Self::password(PasswordScheme::Scram256, username.as_ref(), password.as_ref())
    }

    /// SCRAM-SHA-512.
    #[doc(alias("sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"))]
    pub fn scram_sha_512(username: impl AsRef<str>, password: impl AsRef<str>) -> Self {
        Self::password(PasswordScheme::Scram512, username.as_ref(), password.as_ref())
    }

    /// OAUTHBEARER, with tokens from `provider`.
    #[doc(alias("sasl.mechanism", "sasl.mechanisms"))]
    pub fn oauth_bearer(provider: impl TokenProvider) -> Self {
        Self::custom(Bearer(provider))
    }

    /// A mechanism of the application's own.
    pub fn custom(mechanism: impl Mechanism) -> Self {
        Self(Method::Other(Arc::new(mechanism)))
    }

    fn password(scheme: PasswordScheme, username: &str, password: &str) -> Self {
        let login = Login::new(username, password);
        Self(Method::Password(Password { scheme, login, is_delegation_token: false }))
    }

    pub(crate) fn name(&self) -> &str {
        self.mechanism().name()
    }

    pub(crate) fn login(&self) -> Option<&Login> {
        match &self.0 {
            Method::Password(password) => Some(&password.login),
            Method::Other(_) => None,
        }
    }

    fn mechanism(&self) -> &dyn DynMechanism {
        match &self.0 {
            Method::Password(password) => password,
            Method::Other(mechanism) => &**mechanism,
        }
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.name()).finish_non_exhaustive()
    }
}

/// Percent-encodes all but the characters that URLs leave unreserved.
#[cfg(any(feature = "oidc", feature = "aws-msk-iam"))]
fn url_encode(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
