//! OAUTHBEARER tokens that the application's polls supply, and unsecured ones for tests.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use milena::security::{BoxError, Token, TokenProvider};
use serde_json::{Map, Value};
use tokio::sync::watch;

use super::{ClientInner, Event, OAuthToken};
use crate::error::RDKafkaErrorCode;
use crate::util::current_time_millis;

const RETRY: Duration = Duration::from_secs(10);

/// The latest token and its expiry. A connection waits until there is a live one.
#[derive(Clone)]
pub(super) struct Tokens(watch::Sender<Option<(Token, i64)>>);

impl Tokens {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    pub(super) fn live(&self) -> Option<Token> {
        let (token, expiry) = self.0.borrow().clone()?;
        (expiry > current_time_millis()).then_some(token)
    }
}

impl TokenProvider for Tokens {
    async fn token(&self) -> Result<Token, BoxError> {
        let mut changes = self.0.subscribe();
        loop {
            match self.live() {
                Some(token) => return Ok(token),
                None => changes.changed().await?,
            }
        }
    }
}

/// Schedules the next token refresh when dropped, so that a callback which panics is called again.
struct RefreshTimer<'a>(&'a ClientInner, Duration);

impl Drop for RefreshTimer<'_> {
    fn drop(&mut self) {
        let (events, delay) = (self.0.events.clone(), self.1);
        self.0.runtime().spawn(async move {
            tokio::time::sleep(delay).await;
            events.push(Event::TokenDue);
        });
    }
}

impl ClientInner {
    pub(super) fn renew_token(&self, generate: impl FnOnce() -> Result<OAuthToken, String>) {
        let Some(tokens) = &self.tokens else { return };
        let mut timer = RefreshTimer(self, RETRY);
        let stored = generate().and_then(|OAuthToken { token, lifetime_ms: expiry, .. }| {
            let life = expiry.saturating_sub(current_time_millis());
            if life <= 0 {
                return Err(format!("Must supply an unexpired token: exp={expiry}ms"));
            }
            tokens.0.send_replace(Some((Token::new(token), expiry)));
            timer.1 = Duration::from_millis(life.unsigned_abs()) / 5 * 4;
            Ok(())
        });
        if let Err(cause) = stored {
            let reason = format!("Failed to acquire SASL OAUTHBEARER token: {cause}");
            self.events.push(Event::Error(RDKafkaErrorCode::Authentication, reason));
        }
    }
}

/// Makes unsigned JSON web tokens from settings such as `principal=ann scope=a,b lifeSeconds=60`.
pub(super) fn unsecured(settings: &str) -> Result<impl TokenProvider + use<>, String> {
    let invalid = |problem| format!("Invalid sasl.oauthbearer.config: {problem}");
    let (mut principal_claim, mut scope_claim) = ("sub", "scope");
    let (mut principal, mut scope, mut life, mut extensions) = (None, None, 3600, Vec::new());
    for setting in settings.split_whitespace() {
        let (name, value) =
            setting.split_once('=').ok_or_else(|| invalid("expected name=value"))?;
        match (name, name.strip_prefix("extension_")) {
            ("principalClaimName", _) => principal_claim = value,
            ("principal", _) => principal = Some(value),
            ("scopeClaimName", _) => scope_claim = value,
            ("scope", _) => scope = Some(Value::from_iter(value.split(','))),
            ("lifeSeconds", _) => {
                life = value.parse::<u32>().map_err(|_| invalid("lifeSeconds is not a number"))?;
            }
            (_, Some(name)) => extensions.push((name.to_owned(), value.to_owned())),
            (_, None) => return Err(invalid("a setting is unknown")),
        }
    }
    let principal = principal.ok_or_else(|| invalid("no principal=<value>"))?;
    let mut claims = Map::from_iter([(principal_claim.to_owned(), principal.into())]);
    claims.extend(scope.map(|scope| (scope_claim.to_owned(), scope)));

    Ok(move || {
        let (mut claims, now) = (claims.clone(), current_time_millis() / 1000);
        claims.extend([("iat".into(), now.into()), ("exp".into(), (now + i64::from(life)).into())]);
        let parts = [r#"{"alg":"none"}"#.to_owned(), Value::from(claims).to_string()];
        let [header, claims] = parts.map(|part| URL_SAFE_NO_PAD.encode(part));
        let token = Token::new(format!("{header}.{claims}."));
        let token = extensions.iter().fold(token, |token, (name, it)| token.extension(name, it));
        async { Ok::<_, Infallible>(token) }
    })
}
