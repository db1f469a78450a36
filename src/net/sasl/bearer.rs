//! OAUTHBEARER (RFC 7628).

use super::{BoxError, Exchange, Mechanism};
use crate::config::Secret;
use crate::error::{Error, ErrorKind, Result};

/// An OAUTHBEARER token. `Debug` does not show it.
#[derive(Debug, Clone)]
pub struct Token {
    pub(super) value: Secret,
    extensions: Vec<(String, Secret)>,
}

impl Token {
    /// A token, without the word `Bearer`. The broker reads its expiry and tells the client when to
    /// come back with another.
    pub fn new(value: impl AsRef<str>) -> Self {
        Self { value: Secret::new(value.as_ref().trim()), extensions: Vec::new() }
    }

    /// Adds a SASL extension, such as Confluent Cloud's `logicalCluster`. Its name is of letters.
    #[doc(alias = "sasl.oauthbearer.extensions")]
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl AsRef<str>) -> Self {
        self.extensions.push((name.into(), Secret::new(value)));
        self
    }

    pub(super) fn with_extensions(self, extensions: &[(String, String)]) -> Self {
        extensions.iter().fold(self, |token, (name, value)| token.extension(name, value))
    }

    pub(super) fn message(&self) -> Result<String> {
        let token = self.value.expose();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid(
                "the token is empty, or holds spaces or control characters".into(),
            ));
        }
        let mut message = format!("n,,\x01auth=Bearer {token}\x01");
        for (name, value) in &self.extensions {
            let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            if !is_name || name == "auth" || value.expose().contains('\x01') {
                return Err(invalid(format!("the extension {name:?} cannot be sent")));
            }
            message += &format!("{name}={}\x01", value.expose());
        }
        Ok(message + "\x01")
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// A source of OAUTHBEARER tokens. A closure that returns a future is one:
///
/// ```
/// use milena::security::{Sasl, Token};
///
/// # async fn ask_the_vault() -> std::io::Result<String> { Ok(String::new()) }
/// let sasl = Sasl::oauth_bearer(|| async { ask_the_vault().await.map(Token::new) });
/// ```
pub trait TokenProvider: Send + Sync + 'static {
    /// Called for every new connection and every renewal, and from several at once, so a costly
    /// token should be kept for most of its life. The connection waits meanwhile, and drops the
    /// future at the connect timeout. After an error the client tries again, with backoff.
    fn token(&self) -> impl Future<Output = Result<Token, BoxError>> + Send;

    /// A broker refused the token, so a provider that keeps it should get another.
    fn refused(&self, _token: &Token) {}
}

impl<F, Fut, E> TokenProvider for F
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Token, E>> + Send,
    E: Into<BoxError>,
{
    async fn token(&self) -> Result<Token, BoxError> {
        self().await.map_err(Into::into)
    }
}

pub(super) struct Bearer<P>(pub(super) P);

impl<P: TokenProvider> Mechanism for Bearer<P> {
    fn name(&self) -> &str {
        "OAUTHBEARER"
    }

    async fn authenticate(&self, broker: &mut Exchange<'_>) -> Result<(), BoxError> {
        let token = self.0.token().await?;
        let outcome = present(&token, broker).await;
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Authentication) {
            self.0.refused(&token);
        }
        Ok(outcome?)
    }
}

async fn present(token: &Token, broker: &mut Exchange<'_>) -> Result<()> {
    let error_challenge = broker.send(token.message()?).await?;
    if error_challenge.is_empty() {
        return Ok(());
    }
    // A non-empty reply is an error challenge. The broker sends its error code only after the
    // client has acknowledged that with 0x01.
    match broker.send("\x01").await {
        Err(error) if error.code().is_some() => Err(error.context("the token was refused")),
        _ => {
            let reason: String =
                String::from_utf8_lossy(&error_challenge).chars().take(300).collect();
            Err(Error::new(ErrorKind::Authentication, format!("the token was refused: {reason}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_carries_the_token_and_its_extensions() {
        let token = Token::new("abc\n").extension("logicalCluster", "lkc-1");
        assert_eq!(
            token.message().unwrap(),
            "n,,\x01auth=Bearer abc\x01logicalCluster=lkc-1\x01\x01"
        );
        assert!(!format!("{token:?}").contains("abc"));
    }

    #[test]
    fn nothing_can_add_a_field_to_the_message() {
        let good = || Token::new("abc");
        for token in [
            Token::new(""),
            Token::new("abc\x01x=y"),
            good().extension("auth", "x"),
            good().extension("a=b", "x"),
            good().extension("a", "x\x01b=y"),
        ] {
            assert!(!token.message().unwrap_err().to_string().contains("abc"));
        }
    }
}
