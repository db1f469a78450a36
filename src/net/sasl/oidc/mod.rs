//! Tokens from an OAuth token endpoint.

mod assertion;
mod endpoint;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod properties;
mod request;

use std::fmt;
use std::sync::Arc;

use endpoint::Endpoint;
use request::{ClientLogin, Grant, TokenRequest};

use super::cache::{Cache, Timing};
use super::{BoxError, Token, TokenProvider};
use crate::config::Secret;
use crate::error::Result;
use crate::net::tls::Tls;

/// A [`TokenProvider`] that fetches tokens with OpenID Connect client credentials. Each is kept
/// for about 80% of its life, and to its end if the endpoint is down. Clones share the token.
///
/// `HTTPS_PROXY` and `NO_PROXY` apply. The other grants are chosen by properties.
///
/// ```
/// # fn main() -> milena::Result<()> {
/// # let secret = "";
/// use milena::security::{Oidc, Sasl};
///
/// let oidc = Oidc::new("https://login.example.com/token", "billing", secret)?.scope("kafka");
/// let sasl = Sasl::oauth_bearer(oidc);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Oidc {
    endpoint: Arc<Endpoint>,
    request: TokenRequest,
    extensions: Vec<(String, String)>,
    cache: Arc<Cache<Secret>>,
}

impl Oidc {
    /// Fetches from `url`, which the system's trust store must vouch for if it is `https`.
    #[doc(alias(
        "sasl.oauthbearer.token.endpoint.url",
        "sasl.oauthbearer.client.credentials.client.id",
        "sasl.oauthbearer.client.id",
        "sasl.oauthbearer.client.credentials.client.secret",
        "sasl.oauthbearer.client.secret"
    ))]
    pub fn new(url: &str, client_id: &str, client_secret: &str) -> Result<Self> {
        Ok(Self::with_secret(Endpoint::new(url, None)?, client_id, client_secret))
    }

    /// Like [`new`](Self::new), with TLS settings for the endpoint. The brokers' do not apply to it.
    #[doc(alias("https.ca.location", "https.ca.pem"))]
    pub fn with_tls(url: &str, client_id: &str, client_secret: &str, tls: Tls) -> Result<Self> {
        Ok(Self::with_secret(Endpoint::new(url, Some(tls))?, client_id, client_secret))
    }

    /// The scope to ask for.
    #[doc(alias = "sasl.oauthbearer.scope")]
    #[must_use]
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.request.scope = Some(scope.into());
        Self { cache: Arc::new(Cache::new(Timing::default())), ..self }
    }

    /// Adds a SASL extension to each token. See [`Token::extension`].
    #[doc(alias = "sasl.oauthbearer.extensions")]
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    fn with_secret(endpoint: Endpoint, client_id: &str, client_secret: &str) -> Self {
        let login =
            ClientLogin::Secret { secret: Secret::new(client_secret), is_url_encoded: false };
        let request =
            TokenRequest::new(Grant::client_credentials(), Some(client_id.to_owned()), login);
        Self::asking(endpoint, request, Timing::default())
    }

    fn asking(endpoint: Endpoint, request: TokenRequest, timing: Timing) -> Self {
        let cache = Arc::new(Cache::new(timing));
        Self { endpoint: Arc::new(endpoint), request, extensions: Vec::new(), cache }
    }
}

impl TokenProvider for Oidc {
    async fn token(&self) -> Result<Token, BoxError> {
        let (endpoint, request) = (self.endpoint.clone(), self.request.clone());
        let token = self.cache.get(async move { endpoint.fetch(&request).await }).await?;
        Ok(Token::new(token.expose()).with_extensions(&self.extensions))
    }

    fn refused(&self, token: &Token) {
        self.cache.forget_if(|kept| *kept == token.value);
    }
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc")
            .field("endpoint", &self.endpoint.to_string())
            .field("client_id", &self.request.client_id)
            .finish_non_exhaustive()
    }
}
