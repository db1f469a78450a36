//! The options that reach a schema registry, and how long it is waited for.

mod schema_file;

use std::time::Duration;

use anyhow::{Result, bail};
use milena::Config;
use milena::typed::Part;
use milena_registry::{Dynamic, Registry, RegistryBuilder};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use self::schema_file::SchemaArgs;
use crate::retry::{self, GaveUp};

/// JSON as text, so that fields keep their order and numbers their digits.
pub(crate) type JsonCodec = Dynamic<Box<RawValue>>;

/// The type, in a JSON line, of a null that is under a schema and so is no tombstone.
pub(crate) const NULL_TYPE: &str = "null";

/// The parts of a record that are under a schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Parts {
    Value,
    Key,
    Both,
}

impl Parts {
    pub(crate) fn has(self, part: Part) -> bool {
        self != if part == Part::Key { Self::Value } else { Self::Key }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Key => "key",
            Self::Both => "both",
        }
    }
}

#[derive(Clone)]
pub(crate) struct RegistryConnection {
    pub(crate) registry: Registry,
    patience: Duration,
}

impl RegistryConnection {
    /// Does no I/O on the network. `url` comes before the one in `config`.
    pub(crate) fn new(config: Config, url: Option<&str>, patience: Duration) -> Result<Self> {
        // `--timeout` decides how long to go on, and the first failure should be told at once.
        let builder = RegistryBuilder::from(config).set("max.retries", "0");
        let registry = url.into_iter().fold(builder, RegistryBuilder::url).build();
        Ok(Self { registry: registry?, patience })
    }

    pub(crate) fn codec(&self) -> JsonCodec {
        Dynamic::new(&self.registry).of()
    }

    /// Makes the call until the registry has answered it, or has been down for `--timeout`.
    pub(crate) async fn patiently<T, F>(&self, call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = milena::Result<T>>,
    {
        match retry::within(self.patience, call).await {
            Ok(outcome) => Ok(outcome?),
            // Only the text is passed on. Given the error itself, `--exec` would wait for ever.
            Err(GaveUp { last_error }) => {
                let cause = last_error.map_or("it is silent".to_owned(), |error| error.to_string());
                bail!("no registry answered in {} s: {cause}", self.patience.as_secs())
            }
        }
    }
}
