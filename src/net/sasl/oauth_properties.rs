//! Where OAUTHBEARER tokens come from, by the properties of Java, Strimzi or librdkafka.

use super::properties::Sources;
use super::token_source::TokenSource;
use super::{BoxError, Sasl, Token, TokenProvider};
use crate::config::Secret;
use crate::error::{Error, Result};

const RETRIEVER: &str = "sasl.oauthbearer.jwt.retriever.class";

/// Strimzi's options for what its handler does with a token besides sending it, and for retries,
/// which are the dial's here.
const IDLE_STRIMZI_OPTIONS: [&str; 14] = [
    "oauth.access.token.is.jwt",
    "oauth.config.id",
    "oauth.enable.metrics",
    "oauth.fallback.username.claim",
    "oauth.fallback.username.prefix",
    "oauth.http.retries",
    "oauth.http.retry.pause.millis",
    "oauth.include.accept.header",
    "oauth.max.token.expiry.seconds",
    "oauth.ssl.secure.random.implementation",
    "oauth.ssl.truststore.type",
    "oauth.tokens.not.jwt",
    "oauth.username.claim",
    "oauth.username.prefix",
];

/// What is asked of a token endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    ClientCredentials,
    JwtBearer,
    AzureManagedIdentity,
    Strimzi,
}

impl Sources<'_> {
    pub(super) fn oauth(&mut self) -> Result<Sasl> {
        let extensions = self.extensions("extension_")?;
        let is_off =
            self.properties.take_text("sasl.oauthbearer.method").is_some_and(|m| m == "default");
        let url = self.properties.take_text("sasl.oauthbearer.token.endpoint.url");
        let file = url.as_deref().and_then(TokenSource::from_file_url);
        match (self.flow(file.is_some())?, file) {
            _ if is_off => Err(no_source()),
            (_, Some(file)) => Ok(with_extensions(file, extensions)),
            (flow, None) if url.is_none() && flow != Flow::AzureManagedIdentity => Err(no_source()),
            (flow, None) => self.endpoint(flow, url, extensions),
        }
    }

    pub(super) fn strimzi_oauth(&mut self) -> Result<Sasl> {
        let extensions = self.extensions("oauth.sasl.extension.")?;
        self.jaas.options.retain(|name, _| !IDLE_STRIMZI_OPTIONS.contains(&&**name));
        if let Some(token) = self.strimzi_token("oauth.access.token") {
            // Strimzi's handler, too, passes over the options for an endpoint then.
            self.jaas.options.retain(|name, _| !name.starts_with("oauth."));
            return Ok(with_extensions(token, extensions));
        }
        let url = self.strimzi_option("oauth.token.endpoint.uri").ok_or_else(|| {
            Error::config("set oauth.token.endpoint.uri or oauth.access.token in sasl.jaas.config")
        })?;
        self.endpoint(Flow::Strimzi, Some(url.into_text()), extensions)
    }

    /// Strimzi's handler lets `OAUTH_CLIENT_ID` in the environment override `oauth.client.id`.
    pub(super) fn strimzi_option(&mut self, name: &str) -> Option<Secret> {
        let variable = std::env::var(name.replace('.', "_").to_uppercase()).ok();
        let option = self.jaas.options.remove(name);
        variable.map(Secret::new).into_iter().chain(option).find(|value| !value.expose().is_empty())
    }

    /// The option holds the token, or the one with `.location` names its file.
    pub(super) fn strimzi_token(&mut self, name: &str) -> Option<TokenSource> {
        let path = self.strimzi_option(&format!("{name}.location"));
        let given = self.strimzi_option(name).map(TokenSource::Given);
        path.map(|path| TokenSource::File(path.expose().into())).or(given)
    }

    pub(super) fn flow(&mut self, has_file: bool) -> Result<Flow> {
        let mut has =
            |name, value| self.properties.take_text(name).is_some_and(|it| it.ends_with(value));
        let is_azure = has("sasl.oauthbearer.metadata.authentication.type", "azure_imds");
        let is_jwt_bearer = has("sasl.oauthbearer.grant.type", "jwt-bearer");
        let retriever = self.properties.take_text(RETRIEVER);
        match retriever.as_deref().and_then(|class| class.rsplit('.').next()) {
            Some("JwtBearerJwtRetriever") => Ok(Flow::JwtBearer),
            Some("FileJwtRetriever") if !has_file => {
                Err(Error::config("FileJwtRetriever needs a file: URL as the token endpoint"))
            }
            None
            | Some("DefaultJwtRetriever" | "ClientCredentialsJwtRetriever" | "FileJwtRetriever") => {
                Ok(match (is_azure, is_jwt_bearer) {
                    (true, _) => Flow::AzureManagedIdentity,
                    (false, true) => Flow::JwtBearer,
                    (false, false) => Flow::ClientCredentials,
                })
            }
            Some(_) => Err(super::properties::java_class(RETRIEVER)),
        }
    }

    #[cfg(feature = "oidc")]
    fn endpoint(
        &mut self,
        flow: Flow,
        url: Option<String>,
        extensions: Extensions,
    ) -> Result<Sasl> {
        Ok(with_extensions(super::Oidc::from_sources(flow, url, self)?, extensions))
    }

    #[cfg(not(feature = "oidc"))]
    fn endpoint(&mut self, _: Flow, _: Option<String>, _: Extensions) -> Result<Sasl> {
        Err(super::properties::needs_feature("fetching tokens", "oidc"))
    }

    fn extensions(&mut self, option_prefix: &str) -> Result<Extensions> {
        let list = self.properties.take_text("sasl.oauthbearer.extensions").unwrap_or_default();
        let mut extensions = parse_extensions(&list).ok_or_else(|| {
            Error::config("sasl.oauthbearer.extensions: expected name=value pairs")
        })?;
        self.jaas.options.retain(|option, value| {
            let name = option.strip_prefix(option_prefix);
            extensions.extend(name.map(|name| (name.into(), value.expose().into())));
            name.is_none()
        });
        Ok(extensions)
    }
}

fn no_source() -> Error {
    Error::config("OAUTHBEARER has no source of tokens").advise(
        "set sasl.oauthbearer.token.endpoint.url, with sasl.oauthbearer.method unset or oidc, or \
         give a token provider to Sasl::oauth_bearer",
    )
}

type Extensions = Vec<(String, String)>;

/// As in librdkafka, a backslash keeps a comma in a value, as in a list of Confluent's pools.
pub(super) fn parse_extensions(list: &str) -> Option<Extensions> {
    let (mut pairs, mut chars) = (vec![String::new()], list.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            ',' => pairs.push(String::new()),
            '\\' => {
                pairs.last_mut()?.push(chars.next_if(|next| ",\\".contains(*next)).unwrap_or(c))
            }
            _ => pairs.last_mut()?.push(c),
        }
    }
    let pairs = pairs.iter().filter(|pair| !pair.trim().is_empty());
    pairs
        .map(|pair| pair.split_once('=').map(|(n, v)| (n.trim().into(), v.trim().into())))
        .collect()
}

fn with_extensions(provider: impl TokenProvider, extensions: Extensions) -> Sasl {
    Sasl::oauth_bearer(WithExtensions(provider, extensions))
}

struct WithExtensions<P>(P, Extensions);

impl<P: TokenProvider> TokenProvider for WithExtensions<P> {
    async fn token(&self) -> Result<Token, BoxError> {
        Ok(self.0.token().await?.with_extensions(&self.1))
    }

    fn refused(&self, token: &Token) {
        self.0.refused(token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_comma_stays_in_its_value() {
        let pairs = parse_extensions(r"cluster=lkc-1, pools=a\,b ,path=c\d\\,").unwrap();
        let pairs = Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}:{value}")));
        assert_eq!(pairs, ["cluster:lkc-1", "pools:a,b", r"path:c\d\"]);
        assert_eq!(parse_extensions("pools=a,b"), None);
    }
}
