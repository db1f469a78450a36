//! From properties, and what was chosen in code, to the way to a registry.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::HeaderMap;

use super::{Inner, Node, Transport};
use crate::config::{Config, RegistryProperties};
use crate::error::{Error, Result};
use crate::net::http::{Http, is_in_the_clear};
use crate::net::sasl::{RegistryLogin, TokenProvider};
use crate::net::tls::Tls;

/// Room for the list of a hundred thousand subjects.
const MAX_RESPONSE_MIB: usize = 16;
/// Confluent Cloud wants these beside a token.
const HEADERS: [(&str, &str); 2] = [
    ("bearer.auth.logical.cluster", "target-sr-cluster"),
    ("bearer.auth.identity.pool.id", "confluent-identity-pool-id"),
];

/// The settings of a [`Transport`].
#[must_use]
pub struct TransportBuilder {
    config: Config,
    tls: Option<Tls>,
    login: Option<RegistryLogin>,
}

impl TransportBuilder {
    pub(super) fn new(config: Config) -> Self {
        Self { config, tls: None, login: None }
    }

    /// The properties so far, to change.
    pub fn config(&mut self) -> &mut Config {
        &mut self.config
    }

    /// The settings of TLS, to which the `schema.registry.ssl.` properties are added.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Logs in with this user and password, exactly as given and whatever the properties say.
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        Self { login: Some(RegistryLogin::basic(format!("{user}:{password}"))), ..self }
    }

    /// Logs in with this provider's tokens, whatever the properties say.
    pub fn bearer_auth(self, provider: impl TokenProvider) -> Self {
        Self { login: Some(RegistryLogin::bearer(provider)), ..self }
    }

    /// Checks the settings and reads the files that they name. It sends nothing.
    pub fn build(self) -> Result<Transport> {
        let properties = &self.config.registry;
        properties.check_is_filled()?;
        let mut urls = urls(properties)?;
        let in_url = urls.iter_mut().map(take_user_info).fold(None, Option::or);
        let login = match self.login {
            Some(login) => Some(login),
            None => RegistryLogin::from_config(&self.config, in_url)?,
        };
        let tls = tls(self.tls, properties, &urls)?;

        let millis = |name, default| -> Result<Duration> {
            let given = properties.parse(name, |value| value.millis())?;
            // To Java a timeout of 0 is no limit, and here every request has one.
            let is_meant = |time: &Duration| !time.is_zero() || !name.contains("timeout");
            Ok(given.filter(is_meant).unwrap_or(Duration::from_millis(default)))
        };
        let mut nodes = Vec::new();
        for url in urls {
            let mut http = Http::for_url(&url, Some(tls.clone()))?;
            http.connect_timeout = millis("http.connect.timeout.ms", 10_000)?;
            http.read_timeout = millis("http.read.timeout.ms", 30_000)?;
            (http.max_response_mib, http.retries_long_responses) = (MAX_RESPONSE_MIB, false);
            let node = Node { url, http };
            if login.is_some() && is_in_the_clear(&node.url) {
                tracing::warn!(
                    "the registry {node} is not https, so its login travels in the clear"
                );
            }
            nodes.push(node);
        }
        Ok(Transport(Arc::new(Inner {
            nodes,
            first: 0.into(),
            login,
            headers: headers(properties)?,
            retries: properties.parse("max.retries", |it| it.number(0..=u32::MAX))?.unwrap_or(3),
            first_wait: millis("retries.wait.ms", 1000)?,
            longest_wait: millis("retries.max.wait.ms", 20_000)?,
            properties: properties.clone(),
            thread: None.into(),
        })))
    }
}

impl fmt::Debug for TransportBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportBuilder").field("tls", &self.tls).finish_non_exhaustive()
    }
}

/// No error repeats a URL, which may hold a password.
fn urls(properties: &RegistryProperties) -> Result<Vec<Url>> {
    let list = properties.get("schema.registry.url").unwrap_or_default();
    let parse = |text: &str| {
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https");
        // An unescaped `/`, `?` or `#` in a password would make a host of the user's name.
        let is_whole = |url: &Url| {
            url.query().is_none() && url.fragment().is_none() && !url.path().contains('@')
        };
        match Url::parse(text) {
            Ok(url) if is_http(&url) && is_whole(&url) => Ok(url),
            _ => Err(Error::config(
                "schema.registry.url: expected https://host:port or http://host:port",
            )
            .advise("a path may follow, and a password in it must be percent-encoded")),
        }
    };
    let texts = list.split(',').map(str::trim).filter(|text| !text.is_empty());
    let urls: Vec<Url> = texts.map(parse).collect::<Result<_>>()?;
    if urls.is_empty() {
        return Err(Error::config("no schema registry is given").advise("set schema.registry.url"));
    }
    Ok(urls)
}

/// The `user:password` of a URL, which is left without it.
fn take_user_info(url: &mut Url) -> Option<Vec<u8>> {
    let user_info = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok()?;
    (user_info != ":").then(|| percent_decode_str(&user_info).collect())
}

fn tls(chosen: Option<Tls>, properties: &RegistryProperties, urls: &[Url]) -> Result<Tls> {
    let (is_chosen, mut settings) = (chosen.is_some(), properties.tls()?);
    if urls.iter().all(|url| url.scheme() == "http") {
        if is_chosen || settings.left_over().is_some() {
            return Err(Error::config("the registry has TLS settings, but its URL is not https"));
        }
        return Ok(Tls::new());
    }
    let tls = chosen.unwrap_or_default().with_properties(&mut settings);
    let tls = tls.map_err(|error| error.context("among the schema.registry. properties"))?;
    settings.left_over().map_or(Ok(tls), |name| {
        Err(Error::config(format!("schema.registry.{name} is set, but would not be used")))
    })
}

fn headers(properties: &RegistryProperties) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (property, header) in HEADERS {
        let parse = |value: crate::config::Value<'_>| {
            value.text().parse().map_err(|_| "it cannot be sent in a header".to_owned())
        };
        if let Some(value) = properties.parse(property, parse)? {
            headers.insert(header, value);
        }
    }
    Ok(headers)
}
