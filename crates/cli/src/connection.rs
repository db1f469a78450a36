//! The options that every subcommand needs to reach a cluster, and the watch on whether it still can.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::TypedValueParser;
use milena::{Client, ClientBuilder, Config};
use tokio::time::sleep;

use crate::retry::{self, GaveUp};

const PING_INTERVAL: Duration = Duration::from_secs(3);

/// A file or an environment is often an application's own. With these the command would fence its
/// instances, change a group's config, or acquire, print and commit other records than it says.
/// Each has the value that applies instead.
const NOT_INHERITED: [(&str, &str); 8] = [
    ("group.id", ""),
    ("group.instance.id", ""),
    ("transactional.id", ""),
    ("auto.offset.reset", "earliest"),
    ("enable.auto.commit", "true"),
    ("commit.guarantee", "at_least_once"),
    ("share.auto.offset.reset", ""),
    ("share.acquire.mode", "record_limit"),
];

const BROKER_VARIABLES: [&str; 3] =
    ["KAFKA_BROKERS", "KAFKA_BOOTSTRAP_SERVERS", "KAFKA_METADATA_BROKER_LIST"];

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct ConnectionArgs {
    /// Brokers as host:port, comma-separated [default: $KAFKA_BROKERS]
    #[arg(short, long)]
    brokers: Option<String>,

    /// Read properties from this file
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    file: Option<PathBuf>,

    /// Set a property, by its Java or librdkafka name; may be repeated
    #[arg(short = 'X', long = "property", value_name = "KEY=VALUE", value_parser = PropertyParser)]
    properties: Vec<(String, String)>,

    /// Give up when no broker, or no registry, has answered for this long; 0 waits for ever
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    timeout: u32,
}

pub(crate) fn property(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Unlike a plain function, it keeps clap from repeating a value, which may be a password.
#[derive(Clone)]
struct PropertyParser;

impl TypedValueParser for PropertyParser {
    type Value = (String, String);

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let parsed = value.to_str().ok_or("expected UTF-8").and_then(property);
        parsed.map_err(|why| {
            command.clone().error(clap::error::ErrorKind::ValueValidation, format!("-X: {why}"))
        })
    }
}

impl ConnectionArgs {
    pub(crate) fn waits_for_ever(&self) -> bool {
        self.timeout == 0
    }

    /// The value that `-X` gives a property.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.properties.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.trim())
    }

    /// Such a variable is not even checked, since an application may give it a form of its own.
    fn overrides(&self, variable: &OsStr) -> bool {
        let names =
            |key: &str| *variable == *format!("KAFKA_{}", key.replace('.', "_").to_uppercase());
        NOT_INHERITED.iter().any(|(key, _)| names(key))
            || self.properties.iter().any(|(key, _)| names(key))
            || self.brokers.is_some() && BROKER_VARIABLES.iter().any(|name| variable == *name)
    }

    /// Does no I/O on the network.
    pub(crate) fn build(&self, defaults: &[(&str, &str)]) -> Result<Connection> {
        self.build_without(defaults, &NOT_INHERITED)
    }

    /// A share consumer ignores `auto.offset.reset`, and warns of any value, even one put in place
    /// of a file's.
    pub(crate) fn build_for_share_group(&self) -> Result<Connection> {
        let others = NOT_INHERITED.into_iter().filter(|(key, _)| *key != "auto.offset.reset");
        self.build_without(&[], &Vec::from_iter(others))
    }

    fn build_without(
        &self,
        defaults: &[(&str, &str)],
        not_from_file: &[(&str, &str)],
    ) -> Result<Connection> {
        let is_inherited = |name| std::env::var(name).is_ok_and(|list| !list.trim().is_empty());
        let by_property = self.get("bootstrap.servers").or(self.get("metadata.broker.list"));
        ensure!(
            self.brokers.is_some()
                || BROKER_VARIABLES.into_iter().any(is_inherited)
                || by_property.is_some()
                || self.file.is_some(),
            "no brokers are given; pass -b HOST:PORT or set KAFKA_BROKERS"
        );
        let config = self.config_without(defaults, not_from_file)?;
        let client = ClientBuilder::from(config.clone()).build()?;
        Ok(Connection { client, config, patience: self.patience() })
    }

    pub(crate) fn patience(&self) -> Duration {
        match self.timeout {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        }
    }

    /// From weakest to strongest, the sources are the subcommand's `defaults`, the environment, the
    /// file, `-X` and `-b`.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> Result<Config> {
        self.config_without(defaults, &NOT_INHERITED)
    }

    fn config_without(
        &self,
        defaults: &[(&str, &str)],
        not_from_file: &[(&str, &str)],
    ) -> Result<Config> {
        let mut config = Config::new();
        for (key, value) in defaults {
            config.set(key, value)?;
        }
        config.load_variables(std::env::vars_os().filter(|(name, _)| !self.overrides(name)))?;
        if let Some(file) = &self.file {
            config.load_file(file)?;
            for &(key, usual) in not_from_file {
                let default = defaults.iter().find(|(name, _)| *name == key);
                config.set(key, default.map_or(usual, |(_, value)| value))?;
            }
        }
        for (key, value) in &self.properties {
            config.set(key, value).context("-X")?;
        }
        if let Some(brokers) = &self.brokers {
            config.set("bootstrap.servers", brokers).context("-b")?;
        }
        Ok(config)
    }
}

/// The library waits out an outage, as a service should. A command in a script must end instead.
pub(crate) struct Connection {
    pub(crate) client: Client,
    /// It is kept for a registry's client. Its file may be a pipe, which cannot be read twice.
    pub(crate) config: Config,
    pub(crate) patience: Duration,
}

impl Connection {
    /// Waits until a broker answers.
    pub(crate) async fn reach(&self) -> Result<()> {
        match retry::within(self.patience, || self.client.ping()).await {
            Ok(outcome) => Ok(outcome?),
            Err(GaveUp { last_error }) => {
                let silence =
                    || anyhow!("they are silent, or a login still awaits its credentials");
                let cause = last_error.map_or_else(silence, Into::into);
                Err(cause.context(format!("no broker answered in {} s", self.patience.as_secs())))
            }
        }
    }

    /// Runs `work`, unless the brokers go out of reach first.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.lost() => Err(error.context(Unreachable)),
        }
    }

    async fn lost(&self) -> anyhow::Error {
        loop {
            sleep(PING_INTERVAL).await;
            if let Err(error) = self.reach().await {
                return error;
            }
        }
    }
}

/// Marks an error after which it is no use waiting for the brokers to finish anything.
#[derive(Debug)]
pub(crate) struct Unreachable;

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("lost the cluster")
    }
}
