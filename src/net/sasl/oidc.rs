//! Tokens from an OpenID Connect provider, by the client credentials grant.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;
use tokio::time::Instant;

use super::http::{Endpoint, Response, malformed_response};
use super::properties::Sources;
use super::{BoxError, Token, TokenProvider, url_encode};
use crate::config::{Secret, bounded};
use crate::error::{Error, ErrorKind, Result};
use crate::net::tls::Tls;
use crate::sync::lock;

/// A session is renewed at 85% of its life or later, and should find a new token by then.
const CACHED_FRACTION: f64 = 0.8;
/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
/// Spares the endpoint a request per dial while it fails, or while brokers refuse its tokens.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
/// How long a new token is waited for while the old one would still do.
const MAX_REFRESH_WAIT: Duration = Duration::from_secs(3);

/// A [`TokenProvider`] that fetches tokens with OpenID Connect client credentials. Each is kept
/// for 80% of its life, and to its end if the endpoint is down. Clones share the token.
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
    client_id: String,
    client_secret: Secret,
    encodes_credentials: bool,
    scope: Option<String>,
    extensions: Vec<(String, String)>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    cached: Mutex<Option<CachedToken>>,
    /// Held during a fetch, so that connections share one.
    last_fetch: tokio::sync::Mutex<Option<(Instant, Result<Secret>)>>,
}

#[derive(Clone)]
struct CachedToken {
    token: Secret,
    stale_at: Instant,
    expires_at: Instant,
}

impl Oidc {
    /// Fetches from `url`, which the system's trust store must vouch for if it is `https`.
    pub fn new(url: &str, client_id: &str, client_secret: &str) -> Result<Self> {
        Ok(Self::at(Endpoint::new(url, None)?, client_id, client_secret))
    }

    /// Like [`new`](Self::new), with TLS settings for the endpoint. The brokers' do not apply to it.
    pub fn with_tls(url: &str, client_id: &str, client_secret: &str, tls: Tls) -> Result<Self> {
        Ok(Self::at(Endpoint::new(url, Some(tls))?, client_id, client_secret))
    }

    /// The scope to ask for.
    #[must_use]
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), state: Arc::default(), ..self }
    }

    /// Adds a SASL extension to each token. See [`Token::extension`].
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    fn at(endpoint: Endpoint, client_id: &str, client_secret: &str) -> Self {
        Self {
            endpoint: Arc::new(endpoint),
            client_id: client_id.to_owned(),
            client_secret: Secret::new(client_secret),
            encodes_credentials: false,
            scope: None,
            extensions: Vec::new(),
            state: Arc::default(),
        }
    }

    pub(super) fn from_sources(url: &str, sources: &mut Sources<'_>) -> Result<Self> {
        const CLIENT: &str = "sasl.oauthbearer.client.credentials.client";
        let id = sources.require(&format!("{CLIENT}.id"), "clientId")?;
        let secret = sources.require(&format!("{CLIENT}.secret"), "clientSecret")?;
        let endpoint = Endpoint::new(url, endpoint_tls(sources))?;
        let mut oidc = Self::at(endpoint, id.expose(), secret.expose());
        oidc.scope = sources.either("sasl.oauthbearer.scope", "scope")?.map(|s| s.expose().into());

        let Sources { properties, jaas } = sources;
        properties.take("sasl.oauthbearer.grant.type");
        oidc.encodes_credentials =
            properties.take_text("sasl.oauthbearer.header.urlencode").is_some_and(|f| f == "true");
        let pairs = properties.take_text("sasl.oauthbearer.extensions").unwrap_or_default();
        for pair in pairs.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| {
                Error::config("sasl.oauthbearer.extensions: expected name=value pairs")
            })?;
            oidc = oidc.extension(name.trim(), value.trim());
        }
        jaas.options.retain(|option, value| {
            let name = option.strip_prefix("extension_");
            oidc.extensions.extend(name.map(|name| (name.into(), value.expose().into())));
            name.is_none()
        });
        Ok(oidc)
    }

    async fn current(&self) -> Result<Secret> {
        let cached =
            lock(&self.state.cached).clone().filter(|cached| Instant::now() < cached.expires_at);
        let Some(cached) = cached else { return self.shared_fetch().await };
        if Instant::now() < cached.stale_at {
            return Ok(cached.token);
        }
        let max_wait = MAX_REFRESH_WAIT.min((cached.expires_at - Instant::now()) / 2);
        match tokio::time::timeout(max_wait, self.shared_fetch()).await {
            Ok(Ok(token)) => return Ok(token),
            Ok(Err(error)) => tracing::warn!(%error, "using the old token while it lasts"),
            Err(_) => tracing::warn!("the token endpoint is slow; using the old token"),
        }
        Ok(cached.token)
    }

    async fn shared_fetch(&self) -> Result<Secret> {
        let mut last = self.state.last_fetch.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(at, _)| at.elapsed() < BETWEEN_FETCHES) {
            return outcome.clone();
        }
        let outcome = self.fetch().await.map_err(|error| {
            error.context(format_args!("token endpoint {}", self.endpoint.address()))
        });
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn fetch(&self) -> Result<Secret> {
        let encode = if self.encodes_credentials { url_encode } else { str::to_owned };
        let login = format!("{}:{}", encode(&self.client_id), encode(self.client_secret.expose()));
        let mut form = "grant_type=client_credentials".to_owned();
        form.extend(self.scope.iter().map(|scope| format!("&scope={}", url_encode(scope))));

        let asked = Instant::now();
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(login));
        let (token, lifetime) = read(&self.endpoint.post_form(&authorization, &form).await?)?;
        *lock(&self.state.cached) = Some(CachedToken {
            token: token.clone(),
            stale_at: asked + lifetime.mul_f64(CACHED_FRACTION),
            expires_at: asked + lifetime,
        });
        Ok(token)
    }
}

impl TokenProvider for Oidc {
    async fn token(&self) -> Result<Token, BoxError> {
        let token = Token::new(self.current().await?.expose());
        Ok(self.extensions.iter().fold(token, |token, (name, value)| token.extension(name, value)))
    }

    fn refused(&self, token: &Token) {
        lock(&self.state.cached).take_if(|cached| cached.token == token.value);
    }
}

impl fmt::Debug for Oidc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Oidc")
            .field("endpoint", self.endpoint.address())
            .field("client_id", &self.client_id)
            .finish_non_exhaustive()
    }
}

fn endpoint_tls(Sources { properties, jaas }: &mut Sources<'_>) -> Option<Tls> {
    let mut tls = Tls::new();
    let options = &mut jaas.options;
    tls.trust_location(properties.take_text("https.ca.location"));
    tls.trust_text(properties.take("https.ca.pem"));
    tls.trust_text(options.remove("ssl.truststore.certificates"));
    if let Some(path) = options.remove("ssl.truststore.location") {
        tls.trust_store(path.expose().into(), options.remove("ssl.truststore.password"));
    }
    options.remove("ssl.truststore.type");
    tls.names_its_trust().then_some(tls)
}

/// The token and its lifetime. Of a refusal only OAuth's own short code is shown: the rest of the
/// body may repeat the request.
fn read(response: &Response) -> Result<(Secret, Duration)> {
    let json: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    if response.status != 200 {
        let is_code =
            |c: &&str| c.len() < 40 && c.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        let code = json["error"].as_str().filter(is_code).map(|code| format!(" ({code})"));
        let kind = match response.status {
            408 | 429 | 500.. => ErrorKind::Connection,
            _ => ErrorKind::Authentication,
        };
        let (status, code) = (response.status, code.unwrap_or_default());
        return Err(Error::new(kind, format!("it answered HTTP {status}{code}")));
    }
    let token = json["access_token"].as_str().or(json["id_token"].as_str());
    let token = token.ok_or_else(|| malformed_response("the answer has no access_token"))?.trim();
    let stated = &json["expires_in"];
    let stated = stated.as_u64().or_else(|| stated.as_str()?.parse().ok());
    let lifetime = stated.map(Duration::from_secs).or_else(|| claimed_lifetime(token));
    Ok((Secret::new(token), bounded(lifetime.unwrap_or(ASSUMED_LIFETIME))))
}

/// What is left of a JSON web token's life.
fn claimed_lifetime(token: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
    Some(Duration::from_secs(expiry).saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}
