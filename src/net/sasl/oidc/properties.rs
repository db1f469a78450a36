//! A token endpoint and its request, from the properties of Java, Strimzi or librdkafka.

use std::time::Duration;

use super::Oidc;
use super::assertion::Assertion;
use super::endpoint::Endpoint;
use super::request::{ClientLogin, Grant, TokenRequest};
use crate::config::{Secret, bounded};
use crate::error::{Error, Result};
use crate::net::sasl::cache::Timing;
use crate::net::sasl::oauth_properties::Flow;
use crate::net::sasl::properties::Sources;
use crate::net::tls::Tls;

const AZURE_METADATA_URL: &str = "http://169.254.169.254/metadata/identity/oauth2/token";
const CLIENT_ID: &str = "sasl.oauthbearer.client.credentials.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.credentials.client.secret";

impl Oidc {
    /// Only Azure's managed identity may come without a URL.
    pub(in crate::net::sasl) fn from_sources(
        flow: Flow,
        url: Option<String>,
        sources: &mut Sources<'_>,
    ) -> Result<Self> {
        let tls = endpoint_tls(flow, sources);
        let mut endpoint = Endpoint::new(url.as_deref().unwrap_or(AZURE_METADATA_URL), tls)?;
        read_timeouts(&mut endpoint, flow, sources)?;
        let request = match flow {
            Flow::ClientCredentials | Flow::JwtBearer => kafkas_request(flow, sources)?,
            Flow::Strimzi => strimzis_request(sources)?,
            Flow::AzureManagedIdentity => {
                add_azure_query(&mut endpoint, url.is_some(), sources)?;
                TokenRequest::new(Grant::AzureManagedIdentity, None, ClientLogin::None)
            }
        };
        Ok(Self::asking(endpoint, request, Timing::from_properties(sources.properties)))
    }
}

fn kafkas_request(flow: Flow, sources: &mut Sources<'_>) -> Result<TokenRequest> {
    let assertion = Assertion::from_properties(sources.properties)?;
    let mut request = if let Some(assertion) = assertion {
        // As in Java, an assertion takes the place of a secret.
        let (id, _secret) = (
            sources.either(CLIENT_ID, "clientId")?,
            sources.either(CLIENT_SECRET, "clientSecret")?,
        );
        match flow {
            Flow::JwtBearer => {
                TokenRequest::new(Grant::JwtBearer(assertion), None, ClientLogin::None)
            }
            _ => TokenRequest::new(
                Grant::client_credentials(),
                id.map(Secret::into_text),
                ClientLogin::Assertion { assertion, kind: None },
            ),
        }
    } else if flow == Flow::JwtBearer {
        return Err(Error::config("the jwt-bearer grant has no assertion").advise(
            "set sasl.oauthbearer.assertion.file or sasl.oauthbearer.assertion.private.key.file",
        ));
    } else {
        let id = sources.require(CLIENT_ID, "clientId")?;
        let secret = sources.require(CLIENT_SECRET, "clientSecret")?;
        let is_url_encoded =
            sources.properties.take_parsed("sasl.oauthbearer.header.urlencode") == Some(true);
        TokenRequest::new(
            Grant::client_credentials(),
            Some(id.into_text()),
            ClientLogin::Secret { secret, is_url_encoded },
        )
    };
    request.scope = sources.either("sasl.oauthbearer.scope", "scope")?.map(Secret::into_text);
    Ok(request)
}

/// Where several kinds of credentials are set, the order is that of Strimzi's handler.
fn strimzis_request(sources: &mut Sources<'_>) -> Result<TokenRequest> {
    let missing = |option| Error::config(format!("set {option} in sasl.jaas.config"));
    let (refresh_token, assertion) = (
        sources.strimzi_token("oauth.refresh.token"),
        sources.strimzi_token("oauth.client.assertion"),
    );
    let mut option = |name| sources.strimzi_option(name);
    let id = option("oauth.client.id")
        .map(Secret::into_text)
        .ok_or_else(|| missing("oauth.client.id"))?;
    let kind = option("oauth.client.assertion.type").map(Secret::into_text);
    let login = match (option("oauth.client.secret"), assertion) {
        (Some(secret), _) => ClientLogin::Secret { secret, is_url_encoded: false },
        (None, Some(source)) => {
            ClientLogin::Assertion { assertion: Assertion::Supplied(source), kind }
        }
        (None, None) => ClientLogin::None,
    };
    let user = (option("oauth.password.grant.username"), option("oauth.password.grant.password"));
    let name = option("oauth.client.credentials.grant.type").map(Secret::into_text);
    let grant = match (refresh_token, user) {
        (Some(token), _) => Grant::RefreshToken(token),
        (None, (Some(username), Some(password))) => Grant::Password { username, password },
        (None, (Some(_), None)) => return Err(missing("oauth.password.grant.password")),
        _ if matches!(login, ClientLogin::None) => return Err(missing("oauth.client.secret")),
        _ => name.map_or_else(Grant::client_credentials, |name| Grant::ClientCredentials { name }),
    };
    let mut request = TokenRequest::new(grant, Some(id), login);
    (request.scope, request.audience) = (
        option("oauth.scope").map(Secret::into_text),
        option("oauth.audience").map(Secret::into_text),
    );
    Ok(request)
}

fn add_azure_query(
    endpoint: &mut Endpoint,
    has_own_url: bool,
    sources: &mut Sources<'_>,
) -> Result<()> {
    let config = sources.properties.take_text("sasl.oauthbearer.config").unwrap_or_default();
    let query = config.split(',').find_map(|pair| pair.trim().strip_prefix("query="));
    if query.is_none() && !has_own_url {
        return Err(Error::config("azure_imds needs the request's parameters").advise(
            "set sasl.oauthbearer.config to query=api-version=2018-02-01&resource=...&client_id=...",
        ));
    }
    let whole = Vec::from_iter(endpoint.url.query().into_iter().chain(query)).join("&");
    endpoint.url.set_query(Some(&*whole).filter(|whole| !whole.is_empty()));
    endpoint.http.uses_proxies = false;
    Ok(())
}

fn read_timeouts(endpoint: &mut Endpoint, flow: Flow, sources: &mut Sources<'_>) -> Result<()> {
    let http = &mut endpoint.http;
    for (name, timeout) in
        [("connect", &mut http.connect_timeout), ("read", &mut http.read_timeout)]
    {
        let millis = sources.properties.take_parsed(&format!("sasl.login.{name}.timeout.ms"));
        let option = format!("oauth.{name}.timeout.seconds");
        let seconds = (flow == Flow::Strimzi).then(|| sources.strimzi_option(&option)).flatten();
        let seconds = seconds.map(|text| text.expose().parse()).transpose();
        let seconds =
            seconds.map_err(|_| Error::config(format!("{option}: expected a whole number")))?;
        // To Java 0 is no limit, and here every request has one.
        let given = seconds.map(Duration::from_secs).or(millis.map(Duration::from_millis));
        *timeout = bounded(given.filter(|time| !time.is_zero()).unwrap_or(*timeout));
    }
    Ok(())
}

/// `None` where the system's store is all that is wanted.
fn endpoint_tls(flow: Flow, sources: &mut Sources<'_>) -> Option<Tls> {
    let mut tls = Tls::new();
    tls.trust_location(sources.properties.take_text("https.ca.location"));
    tls.trust_text(sources.properties.take("https.ca.pem"));
    let mut option = |name: &str| match flow {
        Flow::Strimzi => sources.strimzi_option(&format!("oauth.ssl.{name}")),
        _ => sources.jaas.options.remove(&format!("ssl.{name}")),
    };
    tls.trust_text(option("truststore.certificates"));
    let (password, _kind, _protocol) =
        (option("truststore.password"), option("truststore.type"), option("protocol"));
    if let Some(path) = option("truststore.location") {
        tls.trust_store(path.expose().into(), password);
    }
    let prefix = if flow == Flow::Strimzi { "oauth." } else { "" };
    let host_check =
        sources.jaas.options.remove(&format!("{prefix}ssl.endpoint.identification.algorithm"));
    match host_check {
        Some(check) if check.expose().is_empty() => Some(tls.danger_skip_host_name_check()),
        _ => tls.names_its_trust().then_some(tls),
    }
}
