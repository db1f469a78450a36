//! The users that log in with SCRAM.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use sha2::{Sha256, Sha512};

use super::dispatch::{Call, ItemResults, Route};
use super::{Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::net::sasl::scram::{random_bytes, salted_password};
use crate::wire::str_bytes;

const MIN_ITERATIONS: u32 = 4096;
const MAX_ITERATIONS: u32 = 16_384;

coded! {
    /// The hash of a SCRAM credential. A user may have one of each.
    pub enum ScramMechanism {
        /// SCRAM-SHA-256.
        Sha256 = 1,
        /// SCRAM-SHA-512.
        Sha512 = 2,
    }
}

description! {
    /// What a broker tells of a credential.
    pub struct ScramCredential {
        /// Its hash.
        mechanism: ScramMechanism,
        /// How often the password was hashed.
        iterations: u32,
    }
}

/// A change to one of a user's credentials.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct ScramChange {
    mechanism: ScramMechanism,
    password: Option<String>,
    iterations: u32,
}

impl ScramChange {
    /// Creates or replaces it. Only a salted hash of the password is sent.
    pub fn set(mechanism: ScramMechanism, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..Self::delete(mechanism) }
    }

    /// Deletes it.
    pub fn delete(mechanism: ScramMechanism) -> Self {
        Self { mechanism, password: None, iterations: MIN_ITERATIONS }
    }

    /// How often the password is hashed: from 4,096, the default, to 16,384.
    pub fn iterations(self, iterations: u32) -> Self {
        Self { iterations, ..self }
    }

    fn upsertion(&self, user: &str, password: &str) -> Result<ScramCredentialUpsertion> {
        let invalid = |problem| Err(Error::new(ErrorKind::InvalidInput, problem));
        let salt = random_bytes()?;
        let hash = match self.mechanism {
            _ if !(MIN_ITERATIONS..=MAX_ITERATIONS).contains(&self.iterations) => {
                return invalid("brokers allow 4,096 to 16,384 iterations");
            }
            ScramMechanism::Sha256 => salted_password::<Sha256>(password, &salt, self.iterations),
            ScramMechanism::Sha512 => salted_password::<Sha512>(password, &salt, self.iterations),
            ScramMechanism::Unknown => return invalid("the mechanism is unknown"),
        };
        Ok(ScramCredentialUpsertion::default()
            .with_name(str_bytes(user))
            .with_mechanism(self.mechanism as i8)
            .with_iterations(self.iterations as i32)
            .with_salt(Bytes::copy_from_slice(&salt))
            .with_salted_password(hash.into()))
    }
}

impl fmt::Debug for ScramChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScramChange").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

impl Admin {
    /// Every user that has a SCRAM credential, by name. It needs Kafka 2.7.
    pub async fn list_scram_users(&self) -> Result<BTreeMap<String, Vec<ScramCredential>>> {
        self.dispatch_one(Route::Controller, list).await
    }

    /// Makes one change for each user. It needs Kafka 2.7.
    pub async fn alter_scram_users(
        &self,
        changes: impl IntoIterator<Item = (impl Into<String>, ScramChange)>,
    ) -> Outcomes<String> {
        let changes: Vec<_> =
            changes.into_iter().map(|(user, change)| (user.into(), change)).collect();
        self.dispatch(changes, |_| Route::Controller, alter).await
    }
}

async fn list(call: Call) -> Result<BTreeMap<String, Vec<ScramCredential>>> {
    // Null means all users too, but a broker then fails to write a denial, and never answers.
    let request = DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()));
    let response = call.read(&request).await?;
    Error::check_with(response.error_code, response.error_message.as_deref())?;
    let users = response.results.iter().map(|user| {
        Error::check_with(user.error_code, user.error_message.as_deref())?;
        let credentials = user.credential_infos.iter().map(|credential| ScramCredential {
            mechanism: ScramMechanism::from_code(credential.mechanism),
            iterations: credential.iterations.try_into().unwrap_or(0),
        });
        Ok((user.user.to_string(), credentials.collect()))
    });
    users.collect()
}

async fn alter(call: Call, changes: Vec<(String, ScramChange)>) -> ItemResults<String, ()> {
    // Hashing takes milliseconds for each user, which other tasks should not wait for.
    let build = tokio::task::spawn_blocking(move || {
        let (mut request, mut refused) = (AlterUserScramCredentialsRequest::default(), Vec::new());
        for (user, change) in changes {
            match change.password.as_ref().map(|password| change.upsertion(&user, password)) {
                Some(Ok(upsertion)) => request.upsertions.push(upsertion),
                Some(Err(error)) => refused.push((user, Err(error))),
                None => request.deletions.push(
                    ScramCredentialDeletion::default()
                        .with_name(str_bytes(&user))
                        .with_mechanism(change.mechanism as i8),
                ),
            }
        }
        (request, refused)
    });
    let (request, mut answers) = build.await.map_err(Error::from_join)?;
    let results = call.change(&request).await?.results.into_iter();
    answers.extend(results.map(|r| {
        (r.user.to_string(), Error::check_with(r.error_code, r.error_message.as_deref()))
    }));
    Ok(answers)
}
