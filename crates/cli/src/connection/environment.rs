//! The `KAFKA_` variables, and which of them may be mixed with a context.

use std::ffi::OsString;

use anyhow::Result;
use milena::Config;

use super::REGISTRY_URL;
use crate::contexts::Context;

const BROKERS: [&str; 3] =
    ["KAFKA_BROKERS", "KAFKA_BOOTSTRAP_SERVERS", "KAFKA_METADATA_BROKER_LIST"];

/// The properties with which a client logs in to a registry.
pub(super) const REGISTRY_LOGIN: [&str; 7] = [
    "basic.auth.credentials.source",
    "basic.auth.user.info",
    "bearer.auth.credentials.source",
    "bearer.auth.token",
    "bearer.auth.issuer.endpoint.url",
    "bearer.auth.client.id",
    "bearer.auth.client.secret",
];

#[derive(Clone)]
pub(super) struct Environment(Vec<(String, OsString)>);

impl Environment {
    pub(super) fn read() -> Self {
        Self(std::env::vars_os().map(|(name, it)| (name.to_string_lossy().into(), it)).collect())
    }

    fn get(&self, variable: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(name, _)| name == variable)?;
        value.to_str().map(str::trim).filter(|value| !value.is_empty())
    }

    pub(super) fn brokers(&self) -> Option<&str> {
        BROKERS.into_iter().find_map(|name| self.get(name))
    }

    pub(super) fn names_registry(&self) -> bool {
        self.get(&variable(REGISTRY_URL)).is_some()
    }

    /// Such a variable is not even checked, since an application may give it a form of its own.
    pub(super) fn leave_out(&mut self, key: &str) {
        let unwanted = variable(key);
        self.0.retain(|(name, _)| *name != unwanted);
    }

    pub(super) fn leave_out_brokers(&mut self) {
        self.0.retain(|(name, _)| !BROKERS.contains(&name.as_str()));
    }

    /// Leaves out what was meant for another cluster or registry than the context's, so that a
    /// password that the context lacks is not filled in with theirs.
    pub(super) fn leave_out_strangers_to(&mut self, context: &Context) {
        if self.brokers().is_some_and(|own| context.brokers().map(str::trim) != Some(own)) {
            self.0.clear();
        } else if self.names_registry() && context.may_set(REGISTRY_URL) {
            self.0.retain(|(name, _)| !is_registry_login(name));
        }
    }

    /// Those that say where a registry is, and how to log in to it.
    pub(super) fn of_registry(&self) -> Self {
        let mut own = self.clone();
        own.0.retain(|(name, _)| {
            name.starts_with("KAFKA_SCHEMA_REGISTRY_") || is_registry_login(name)
        });
        own
    }

    pub(super) fn apply_to(self, config: &mut Config) -> Result<()> {
        Ok(config.load_variables(self.0)?)
    }
}

fn variable(key: &str) -> String {
    format!("KAFKA_{}", key.replace('.', "_").to_uppercase())
}

fn is_registry_login(name: &str) -> bool {
    let spellings = |key| [variable(key), variable(&format!("schema.registry.{key}"))];
    REGISTRY_LOGIN.into_iter().flat_map(spellings).any(|it| it == name)
}
