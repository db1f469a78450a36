//! What is sent to a token endpoint (RFC 6749 and RFC 7523).

use reqwest::Url;
use reqwest::header::ACCEPT;

use super::assertion::Assertion;
use crate::config::Secret;
use crate::error::Result;
use crate::net::http::{Http, Response};
use crate::net::sasl::token_source::TokenSource;
use crate::net::sasl::url_encode;

#[derive(Clone)]
pub(super) struct TokenRequest {
    pub(super) grant: Grant,
    pub(super) client_id: Option<String>,
    login: ClientLogin,
    pub(super) scope: Option<String>,
    pub(super) audience: Option<String>,
}

/// What is traded for the token.
#[derive(Clone)]
pub(super) enum Grant {
    /// Some providers have a name of their own for it.
    ClientCredentials {
        name: String,
    },
    JwtBearer(Assertion),
    RefreshToken(TokenSource),
    Password {
        username: Secret,
        password: Secret,
    },
    /// Being on the machine is enough.
    AzureManagedIdentity,
}

/// How the client proves who it is.
#[derive(Clone)]
pub(super) enum ClientLogin {
    None,
    Secret { secret: Secret, is_url_encoded: bool },
    Assertion { assertion: Assertion, kind: Option<String> },
}

impl Grant {
    pub(super) fn client_credentials() -> Self {
        Self::ClientCredentials { name: "client_credentials".to_owned() }
    }
}

impl TokenRequest {
    pub(super) fn new(grant: Grant, client_id: Option<String>, login: ClientLogin) -> Self {
        Self { grant, client_id, login, scope: None, audience: None }
    }

    pub(super) async fn send(&self, http: &Http, url: &Url) -> Result<Response> {
        let mut form = Vec::new();
        let mut add = |name: &'static str, value: &str| form.push((name, value.to_owned()));
        match &self.grant {
            Grant::AzureManagedIdentity => {
                return http
                    .send(|client| client.get(url.clone()).header("Metadata", "true"))
                    .await;
            }
            Grant::ClientCredentials { name } => add("grant_type", name),
            Grant::JwtBearer(assertion) => {
                add("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
                add("assertion", assertion.current().await?.expose());
            }
            Grant::RefreshToken(token) => {
                add("grant_type", "refresh_token");
                add("refresh_token", token.read().await?.expose());
            }
            Grant::Password { username, password } => {
                add("grant_type", "password");
                add("username", username.expose());
                add("password", password.expose());
            }
        }
        if let ClientLogin::Assertion { assertion, kind } = &self.login {
            let usual = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
            add("client_assertion_type", kind.as_deref().unwrap_or(usual));
            add("client_assertion", assertion.current().await?.expose());
        }
        let basic = self.basic_login();
        let client_id = self.client_id.as_ref().filter(|_| basic.is_none());
        let optional = [
            ("client_id", client_id),
            ("scope", self.scope.as_ref()),
            ("audience", self.audience.as_ref()),
        ];
        form.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?.clone()))));

        http.send(|client| {
            let request = client.post(url.clone()).header(ACCEPT, "application/json").form(&form);
            basic
                .into_iter()
                .fold(request, |request, (id, secret)| request.basic_auth(id, Some(secret)))
        })
        .await
    }

    fn basic_login(&self) -> Option<(String, String)> {
        let ClientLogin::Secret { secret, is_url_encoded } = &self.login else { return None };
        let encode = if *is_url_encoded { url_encode } else { str::to_owned };
        Some((encode(self.client_id.as_ref()?), encode(secret.expose())))
    }
}
