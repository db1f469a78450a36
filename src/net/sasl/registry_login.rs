//! How a client logs in to a schema registry. It is here because it may share the brokers' login.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::BoxFuture;

use super::oauth_properties::Flow;
use super::properties::Sources;
use super::token_source::TokenSource;
use super::{BoxError, Oidc, Token, TokenProvider};
use crate::config::{Config, Secret};
use crate::error::{Error, Result};

const ENDPOINT: &str = "bearer.auth.issuer.endpoint.url";
const USER_INFO: &str = "basic.auth.user.info";
const TOKEN: &str = "bearer.auth.token";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Url,
    UserInfo,
    SaslPassword,
    StaticToken,
    Endpoint,
    SaslEndpoint,
}

#[derive(Clone)]
pub(in crate::net) struct RegistryLogin(Method);

#[derive(Clone)]
enum Method {
    /// `user:password`, in base64.
    Basic(Secret),
    Bearer(Arc<dyn DynTokenProvider>),
}

/// What one request logs in with.
pub(in crate::net) struct Credentials {
    header: Secret,
    token: Option<Token>,
}

impl Credentials {
    /// The value of the `Authorization` header.
    pub(in crate::net) fn header(&self) -> &str {
        self.header.expose()
    }
}

trait DynTokenProvider: Send + Sync {
    fn token(&self) -> BoxFuture<'_, Result<Token, BoxError>>;

    fn refused(&self, token: &Token);
}

impl<P: TokenProvider> DynTokenProvider for P {
    fn token(&self) -> BoxFuture<'_, Result<Token, BoxError>> {
        Box::pin(TokenProvider::token(self))
    }

    fn refused(&self, token: &Token) {
        TokenProvider::refused(self, token);
    }
}

impl RegistryLogin {
    pub(in crate::net) fn bearer(provider: impl TokenProvider) -> Self {
        Self(Method::Bearer(Arc::new(provider)))
    }

    pub(in crate::net) fn basic(user_info: impl AsRef<[u8]>) -> Self {
        Self(Method::Basic(Secret::new(BASE64_STANDARD.encode(user_info))))
    }

    /// `in_url` is the `user:password` that the registry's URL holds.
    pub(in crate::net) fn from_config(
        config: &Config,
        in_url: Option<Vec<u8>>,
    ) -> Result<Option<Self>> {
        let require = |name| {
            let missing = || Error::config(format!("the registry's login needs {name}"));
            config.registry.get(name).ok_or_else(missing)
        };
        let mut inherited = config.security.clone();
        Ok(Some(match source(config)? {
            Source::Url => return Ok(in_url.map(Self::basic)),
            Source::UserInfo if !require(USER_INFO)?.contains(':') => {
                return Err(Error::config(format!("{USER_INFO}: expected user:password")));
            }
            Source::UserInfo => Self::basic(require(USER_INFO)?),
            Source::SaslPassword => {
                let mut sources = Sources::new(&mut inherited, &[])?;
                let user = sources.require("sasl.username", "username")?;
                let password = sources.require("sasl.password", "password")?;
                Self::basic(format!("{}:{}", user.expose(), password.expose()))
            }
            Source::StaticToken => Self::bearer(TokenSource::Given(Secret::new(require(TOKEN)?))),
            Source::Endpoint => {
                // The brokers' settings for tokens are reused under the registry's values.
                let mut own = Config::new();
                own.set("sasl.oauthbearer.client.id", require("bearer.auth.client.id")?)?;
                own.set("sasl.oauthbearer.client.secret", require("bearer.auth.client.secret")?)?;
                let scope = config.registry.get("bearer.auth.scope");
                own.set("sasl.oauthbearer.scope", scope.unwrap_or_default())?;
                for name in ["https.ca.location", "https.ca.pem"] {
                    own.set(name, inherited.take(name).unwrap_or_default().expose())?;
                }
                let (url, sources) = (require(ENDPOINT)?, Sources::new(&mut own.security, &[]));
                let flow = Flow::ClientCredentials;
                Self::bearer(Oidc::from_sources(flow, Some(url.to_owned()), &mut sources?)?)
            }
            Source::SaslEndpoint => {
                let url = inherited.take_text("sasl.oauthbearer.token.endpoint.url");
                let url = url.ok_or_else(|| {
                    Error::config("the registry's login needs sasl.oauthbearer.token.endpoint.url")
                })?;
                let mut sources = Sources::new(&mut inherited, &[])?;
                match TokenSource::from_file_url(&url) {
                    Some(file) => Self::bearer(file),
                    None => {
                        let flow = sources.flow(false)?;
                        Self::bearer(Oidc::from_sources(flow, Some(url), &mut sources)?)
                    }
                }
            }
        }))
    }

    /// An application's provider is expected to recover, as it is for a broker.
    pub(in crate::net) async fn credentials(&self) -> Result<Credentials> {
        let (scheme, secret, token) = match &self.0 {
            Method::Basic(encoded) => ("Basic", encoded.clone(), None),
            Method::Bearer(provider) => {
                let token = provider.token().await.map_err(|error| match error.downcast() {
                    Ok(error) => *error,
                    Err(other) => {
                        Error::new(crate::ErrorKind::Connection, "no token").caused_by(other)
                    }
                })?;
                ("Bearer", token.value.clone(), Some(token))
            }
        };
        Ok(Credentials { header: Secret::new(format!("{scheme} {}", secret.expose())), token })
    }

    /// Says whether the next credentials may be others.
    pub(in crate::net) fn refused(&self, credentials: &Credentials) -> bool {
        let (Method::Bearer(provider), Some(token)) = (&self.0, &credentials.token) else {
            return false;
        };
        provider.refused(token);
        true
    }
}

fn source(config: &Config) -> Result<Source> {
    let properties = &config.registry;
    let is_set = |name, source| properties.get(name).map(|_| source);
    let basic = properties.parse("basic.auth.credentials.source", |value| {
        value.choice(&[
            ("URL", Source::Url),
            ("USER_INFO", Source::UserInfo),
            ("SASL_INHERIT", Source::SaslPassword),
        ])
    })?;
    let bearer = properties.parse("bearer.auth.credentials.source", |value| {
        value.choice(&[
            ("STATIC_TOKEN", Source::StaticToken),
            ("OAUTHBEARER", Source::Endpoint),
            ("SASL_OAUTHBEARER_INHERIT", Source::SaslEndpoint),
        ])
    })?;
    // `URL` is Java's default, so a file may state it beside the settings for a token.
    let basic = basic.filter(|it| *it != Source::Url).or(is_set(USER_INFO, Source::UserInfo));
    match (
        basic,
        bearer.or(is_set(TOKEN, Source::StaticToken)).or(is_set(ENDPOINT, Source::Endpoint)),
    ) {
        (Some(_), Some(_)) => {
            Err(Error::config("basic.auth and bearer.auth are both set for the registry; keep one"))
        }
        (basic, bearer) => Ok(basic.or(bearer).unwrap_or(Source::Url)),
    }
}
