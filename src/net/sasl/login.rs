//! The mechanisms that take a user name and a password.

use std::sync::Mutex;

use sha2::{Sha256, Sha512};

use super::{BoxError, Exchange, Mechanism, scram};
use crate::config::Secret;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) username: String,
    pub(super) password: Secret,
}

impl Credentials {
    fn new(username: &str, password: &str) -> Self {
        Self { username: username.to_owned(), password: Secret::new(password) }
    }

    /// PLAIN separates its fields with NUL, so they cannot contain one.
    fn check(&self) -> Result<()> {
        for (what, text) in [("user name", &*self.username), ("password", self.password.expose())] {
            if text.is_empty() || text.contains('\0') {
                return Err(Error::config(format!("the SASL {what} is empty or holds a NUL")));
            }
        }
        Ok(())
    }
}

/// Credentials that the application can replace while connections read them.
pub(crate) struct Login(Mutex<Credentials>);

impl Login {
    pub(super) fn new(username: &str, password: &str) -> Self {
        Self(Mutex::new(Credentials::new(username, password)))
    }

    pub(crate) fn replace(&self, username: &str, password: &str) -> Result<()> {
        let credentials = Credentials::new(username, password);
        credentials.check().map_err(|error| error.of_kind(ErrorKind::InvalidInput))?;
        *lock(&self.0) = credentials;
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        self.current().check()
    }

    fn current(&self) -> Credentials {
        lock(&self.0).clone()
    }
}

/// A copy is on its own: clients built from one `Sasl` do not change each other's credentials.
impl Clone for Login {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.current()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PasswordScheme {
    Plain,
    Scram256,
    Scram512,
}

#[derive(Clone)]
pub(super) struct Password {
    pub(super) scheme: PasswordScheme,
    pub(super) login: Login,
    /// The credentials are the id and HMAC of a delegation token.
    pub(super) is_delegation_token: bool,
}

impl Mechanism for Password {
    fn name(&self) -> &str {
        match self.scheme {
            PasswordScheme::Plain => "PLAIN",
            PasswordScheme::Scram256 => "SCRAM-SHA-256",
            PasswordScheme::Scram512 => "SCRAM-SHA-512",
        }
    }

    async fn authenticate(&self, broker: &mut Exchange<'_>) -> Result<(), BoxError> {
        let (user, is_token) = (self.login.current(), self.is_delegation_token);
        match self.scheme {
            PasswordScheme::Plain => {
                broker.send(format!("\0{}\0{}", user.username, user.password.expose())).await?;
            }
            PasswordScheme::Scram256 => scram::run::<Sha256>(broker, user, is_token).await?,
            PasswordScheme::Scram512 => scram::run::<Sha512>(broker, user, is_token).await?,
        }
        Ok(())
    }
}
