//! A token endpoint: its URL, and the reading of its answer.

use std::fmt;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::Url;
use serde_json::Value;

use super::request::{Grant, TokenRequest};
use crate::config::Secret;
use crate::error::{Error, ErrorKind, Result};
use crate::net::http::{Http, Response, host_and_port, is_in_the_clear};
use crate::net::tls::Tls;

/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Endpoint {
    pub(super) url: Url,
    pub(super) http: Http,
}

impl Endpoint {
    pub(super) fn new(url: &str, tls: Option<Tls>) -> Result<Self> {
        let url = parse(url, tls.is_some())
            .map_err(|why| Error::config(format!("the token endpoint's URL {why}")))?;
        let endpoint = Self { http: Http::for_url(&url, tls)?, url };
        if is_in_the_clear(&endpoint.url) {
            tracing::warn!(%endpoint, "the token endpoint is not https, so the secret travels in \
                the clear");
        }
        Ok(endpoint)
    }

    /// The token and its lifetime.
    pub(super) async fn fetch(&self, request: &TokenRequest) -> Result<(Secret, Duration)> {
        // Azure's service answers with these while it is being updated.
        let is_azure = matches!(request.grant, Grant::AzureManagedIdentity);
        let is_outage =
            |status| matches!(status, 408 | 429 | 500..) || is_azure && matches!(status, 404 | 410);
        let outcome = request.send(&self.http, &self.url).await;
        (outcome.and_then(|response| read(&response, is_outage(response.status))))
            .map_err(|error| match error.kind() {
                ErrorKind::Tls => error.advise("an endpoint's CA is set with https.ca.location"),
                _ => error,
            })
            .map_err(|error| error.context(format_args!("token endpoint {self}")))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&host_and_port(&self.url))
    }
}

/// librdkafka's curl takes a URL with no scheme for `http`, so that is what such URLs mean, unless
/// their port or their TLS settings say otherwise.
pub(super) fn parse(text: &str, has_tls_settings: bool) -> Result<Url, String> {
    let with_scheme = |scheme: &str| {
        Url::parse(&format!("{scheme}{text}")).map_err(|why| format!("is invalid: {why}"))
    };
    let url = match text.split(['?', '#']).next().is_some_and(|start| start.contains("://")) {
        true => with_scheme("")?,
        false if has_tls_settings || with_scheme("http://")?.port() == Some(443) => {
            with_scheme("https://")?
        }
        false => with_scheme("http://")?,
    };
    let problem = match url.scheme() {
        _ if text.starts_with(['/', '.']) => "is a path; put file: in front of it",
        _ if text.contains(char::is_control) => "holds a control character",
        _ if !url.username().is_empty() || url.password().is_some() => "cannot hold a user name",
        "http" if has_tls_settings => "is not https, yet it has TLS settings",
        "http" | "https" => return Ok(url),
        _ => "must begin with https:// or http://",
    };
    Err(problem.to_owned())
}

/// Of a refusal only OAuth's own short code is shown: the rest of the body may repeat the request.
pub(super) fn read(response: &Response, is_outage: bool) -> Result<(Secret, Duration)> {
    let json: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    let token = json["access_token"].as_str().or(json["id_token"].as_str());
    if !matches!(response.status, 200 | 201) || token.is_none() && json["error"].is_string() {
        let is_code =
            |c: &&str| c.len() < 40 && c.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
        let code = json["error"].as_str().filter(is_code).map(|code| format!(" ({code})"));
        let kind = if is_outage { ErrorKind::Connection } else { ErrorKind::Authentication };
        let (status, code) = (response.status, code.unwrap_or_default());
        return Err(Error::new(kind, format!("it answered HTTP {status}{code}")));
    }
    // Retriable, since a proxy may answer with a page of its own while the endpoint is down.
    let no_token = || Error::new(ErrorKind::Connection, "the answer has no access_token");
    let token = token.ok_or_else(no_token)?.trim();
    let stated = &json["expires_in"];
    let stated = stated.as_u64().or_else(|| stated.as_str()?.parse().ok());
    let lifetime = stated.map(Duration::from_secs).or_else(|| claimed_lifetime(token));
    Ok((Secret::new(token), lifetime.unwrap_or(ASSUMED_LIFETIME)))
}

/// What is left of a JSON web token's life.
fn claimed_lifetime(token: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
    Some(Duration::from_secs(expiry).saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_completed_or_refused() {
        for (text, has_tls_settings, url) in [
            ("HTTP://idp:8080/a?b=c", false, "http://idp:8080/a?b=c"),
            ("idp:8080/token?for=https://a", false, "http://idp:8080/token?for=https://a"),
            ("idp:443/token", false, "https://idp/token"),
            ("idp/token", true, "https://idp/token"),
        ] {
            assert_eq!(parse(text, has_tls_settings).unwrap().as_str(), url);
        }
        for text in
            ["ftp://idp/x", "http://", "/run/token", "http://a:hunter2@idp/", "http://idp/\r\nX: y"]
        {
            assert!(!parse(text, false).unwrap_err().contains("hunter2"));
        }
    }
}
