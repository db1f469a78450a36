//! The options that every subcommand needs to reach a cluster, and how their sources combine.

mod environment;
mod reach;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::builder::TypedValueParser;
use milena::{ClientBuilder, Config};

use self::environment::{Environment, REGISTRY_LOGIN};
pub(crate) use self::reach::{Connection, Unreachable};
use crate::contexts::{self, ConfigFile};

const REGISTRY_URL: &str = "schema.registry.url";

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

/// Whether a file, a context or the environment may set this property.
pub(crate) fn is_inherited(key: &str) -> bool {
    NOT_INHERITED.iter().all(|(name, _)| *name != key)
}

pub(crate) fn has_broker_variable() -> bool {
    Environment::read().brokers().is_some()
}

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

    /// Use this context of `milena contexts` [default: $MILENA_CONTEXT, or the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Give up when no broker, or no registry, has answered for this long; 0 waits for ever
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    timeout: u32,

    #[arg(skip)]
    has_registry_option: bool,
}

pub(crate) fn property(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Unlike a plain function, it keeps clap from repeating a value, which may be a password.
#[derive(Clone)]
pub(crate) struct PropertyParser;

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

    /// Takes the subcommand's own `--registry`, which must not get the login of another registry.
    pub(crate) fn note_registry(&mut self, url: Option<&str>) {
        self.has_registry_option = url.is_some();
    }

    /// Does no I/O on the network.
    pub(crate) fn build(&self, defaults: &[(&str, &str)]) -> Result<Connection> {
        self.connect(self.cluster_config(defaults)?)
    }

    /// A share consumer ignores `auto.offset.reset`, and warns of any value, even one put in place
    /// of a file's.
    pub(crate) fn build_for_share_group(&self) -> Result<Connection> {
        let others = NOT_INHERITED.into_iter().filter(|(key, _)| *key != "auto.offset.reset");
        self.connect(self.config_without(&[], &Vec::from_iter(others), Peer::Cluster)?)
    }

    fn connect(&self, config: Config) -> Result<Connection> {
        let client = ClientBuilder::from(config.clone()).build().map_err(|error| {
            match self.file.is_some() && error.to_string().contains("no brokers are given") {
                true => anyhow!("{error}, or pass -b; with -F, a context needs --context NAME"),
                false => error.into(),
            }
        })?;
        Ok(Connection { client, config, patience: self.patience() })
    }

    pub(crate) fn patience(&self) -> Duration {
        match self.timeout {
            0 => Duration::MAX,
            seconds => Duration::from_secs(seconds.into()),
        }
    }

    /// For a subcommand that needs only a registry.
    pub(crate) fn registry_config(&self) -> Result<Config> {
        self.config_without(&[], &NOT_INHERITED, Peer::Registry)
    }

    /// For a subcommand that needs brokers.
    pub(crate) fn cluster_config(&self, defaults: &[(&str, &str)]) -> Result<Config> {
        self.config_without(defaults, &NOT_INHERITED, Peer::Cluster)
    }

    /// From weakest to strongest, the sources are the subcommand's `defaults`, the environment, the
    /// context, the file, `-X` and `-b`.
    fn config_without(
        &self,
        defaults: &[(&str, &str)],
        not_from_file: &[(&str, &str)],
        peer: Peer,
    ) -> Result<Config> {
        let mut environment = Environment::read();
        let names_brokers = self.names_brokers() || environment.brokers().is_some();
        let names_registry = self.names_registry() || environment.names_registry();
        let name = self.context.clone().or_else(contexts::named_by_variable);
        // Whoever names a cluster or a registry must not depend on the config file, or get its logins.
        let is_named_otherwise = names_brokers || peer == Peer::Registry && names_registry;
        let context = match name.is_none() && is_named_otherwise {
            true => None,
            false => ConfigFile::choose(name.as_deref())?,
        };
        ensure!(
            names_brokers || context.is_some() || peer == Peer::Registry,
            "no brokers are given; pass -b HOST:PORT, set KAFKA_BROKERS, or choose a context with \
             `milena contexts use`"
        );

        let mut config = Config::new();
        for (key, value) in defaults {
            config.set(key, value)?;
        }
        NOT_INHERITED.iter().for_each(|(key, _)| environment.leave_out(key));
        let own_registry = environment.of_registry();
        context.iter().for_each(|context| environment.leave_out_strangers_to(context));
        self.properties.iter().for_each(|(key, _)| environment.leave_out(key));
        if self.brokers.is_some() {
            environment.leave_out_brokers();
        }
        environment.apply_to(&mut config)?;
        if let Some(context) = &context {
            tracing::info!("using context {}", context.name());
            context.apply_to(&mut config)?;
            // The current context then gives only the brokers, and its registry's login stays out.
            if name.is_none() && names_registry {
                REGISTRY_LOGIN.iter().try_for_each(|key| config.set(key, ""))?;
                own_registry.apply_to(&mut config)?;
            }
        }
        self.file.iter().try_for_each(|file| config.load_file(file))?;
        if self.file.is_some() || context.is_some() {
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

    fn names_brokers(&self) -> bool {
        let by_property = self.get("bootstrap.servers").or(self.get("metadata.broker.list"));
        self.brokers.is_some() || by_property.is_some() || self.file.is_some()
    }

    fn names_registry(&self) -> bool {
        self.has_registry_option || self.get(REGISTRY_URL).is_some()
    }
}

/// What a subcommand cannot do without.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Peer {
    Cluster,
    Registry,
}
