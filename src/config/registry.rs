//! The properties of a schema registry's client, under the names of Confluent's serializers.
//!
//! They are kept as text, and checked only when that client is built. A program that has none must
//! not fail over what its file holds for another.

use std::collections::{BTreeMap, BTreeSet};

use super::{Key, Secret, key, security};

/// Confluent's clients take any of their properties behind this, and those of TLS only so.
const PREFIX: &str = "schema.registry.";

/// The values that are set, by the first name of their row.
#[derive(Debug, Clone, Default)]
pub(crate) struct RegistryProperties {
    values: BTreeMap<&'static str, Secret>,
    /// By their names among the brokers' settings. An empty one has a meaning there, and is kept.
    tls: BTreeMap<&'static str, Secret>,
    /// Those of either kind whose values are placeholders for one of Java's config providers.
    unfilled: BTreeSet<&'static str>,
}

macro_rules! keys {
    ($($name:literal $(| $alias:literal)*, $default:literal, $about:literal;)*) => {
        pub(super) const KEYS: &[Key<RegistryProperties>] = &[$(Key {
            names: &[$name $(, $alias)*],
            default: $default,
            about: $about,
            apply: |properties, value| {
                properties.values.insert($name, Secret::new(value.text()));
                Ok(())
            },
        },)*];
    };
}

keys! {
    "schema.registry.url", "",
        "The registry, or several of its nodes, comma-separated. Each `ssl.` property applies to it \
         with `schema.registry.` in front, and the brokers' own do not.";
    "basic.auth.user.info", "", "`user:password`, for basic authentication.";
    "basic.auth.credentials.source", "",
        "`USER_INFO`, `URL`, or `SASL_INHERIT` for the brokers' user and password. Without it, \
         `basic.auth.user.info` applies, or else what the URL holds.";
    "bearer.auth.credentials.source", "",
        "`STATIC_TOKEN`, `OAUTHBEARER`, or `SASL_OAUTHBEARER_INHERIT` for the brokers' token \
         endpoint and client. Without it, whichever of the first two is set up applies.";
    "bearer.auth.token", "", "A bearer token that does not change.";
    "bearer.auth.issuer.endpoint.url", "",
        "Where tokens are fetched, with OAuth client credentials. `https.ca.location` names its CA.";
    "bearer.auth.client.id", "", "The client's name at that endpoint.";
    "bearer.auth.client.secret", "", "The client's secret at that endpoint.";
    "bearer.auth.scope", "", "The scope that is asked of that endpoint.";
    "bearer.auth.logical.cluster", "", "The registry's id in Confluent Cloud, sent with a token.";
    "bearer.auth.identity.pool.id", "", "The identity pool in Confluent Cloud, sent with a token.";
    "http.connect.timeout.ms", "10000", "The time for connecting to a node of the registry.";
    "http.read.timeout.ms", "30000", "The time for its answer.";
    "max.retries", "3", "How often a request is repeated when no node has answered it.";
    "retries.wait.ms", "1000", "The wait before the first of those. It doubles.";
    "retries.max.wait.ms", "20000", "The longest such wait.";
    "max.schemas.per.subject" | "cache.capacity", "1000", "The most schemas in each cache.";
    "auto.register.schemas", "true",
        "Whether a codec registers its schema. With `false` it must be registered already.";
    "use.latest.version", "false",
        "Whether a codec writes under its subject's latest schema, in place of its own. A stated \
         `auto.register.schemas=true` comes first.";
    "latest.cache.ttl.sec", "-1",
        "The seconds after which the latest schema is asked for again. -1 is never.";
    "normalize.schemas", "false", "Whether the registry normalizes a schema that it is given.";
    "key.subject.name.strategy", "TopicNameStrategy",
        "That, `RecordNameStrategy` or `TopicRecordNameStrategy`, with or without Java's package.";
    "value.subject.name.strategy", "TopicNameStrategy", "The same, for values.";
    "key.schema.id.serializer", "PrefixSchemaIdSerializer",
        "That, or `HeaderSchemaIdSerializer` for a GUID in a header.";
    "value.schema.id.serializer", "PrefixSchemaIdSerializer", "The same, for values.";
    "json.fail.invalid.schema", "",
        "`true` checks JSON against its schema when it is read as well as written, and `false` \
         never does.";
}

/// Where a value is kept, and under which name.
enum Row {
    Own(&'static str),
    Tls(&'static str),
}

fn row(name: &str) -> Option<Row> {
    let bare = name.strip_prefix(PREFIX);
    let own = KEYS.iter().find(|key| key.names.iter().any(|it| *it == name || Some(*it) == bare));
    let tls = || key::names(security::KEYS).find(|it| Some(*it) == bare && it.contains("ssl."));
    own.map(|key| Row::Own(key.names[0])).or_else(|| tls().map(Row::Tls))
}

/// Whether it is one of these properties, in any of its spellings.
pub(super) fn knows(name: &str) -> bool {
    row(name).is_some()
}

/// Other programs have keys that are nearly like the plainer names here, such as `max.retry`.
pub(super) fn is_too_plain_for_typos(name: &str) -> bool {
    knows(name) && !name.starts_with(PREFIX) && !name.starts_with("basic.auth.")
}

impl RegistryProperties {
    /// Says whether the property is one of these.
    pub(super) fn set(&mut self, name: &str, value: &str) -> bool {
        let (values, name, value) = match row(name) {
            Some(Row::Own(name)) => (&mut self.values, name, value.trim()),
            Some(Row::Tls(name)) => (&mut self.tls, name, value),
            None => return false,
        };
        values.insert(name, Secret::new(value));
        self.unfilled.remove(name);
        true
    }

    pub(super) fn note_unfilled(&mut self, name: &str) {
        self.unfilled.extend(row(name).map(|(Row::Own(name) | Row::Tls(name))| name));
    }
}

#[cfg(feature = "registry-transport")]
impl RegistryProperties {
    /// An empty value counts as none.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(Secret::expose).filter(|value| !value.is_empty())
    }

    pub(crate) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(super::Value<'_>) -> Result<T, String>,
    ) -> crate::Result<Option<T>> {
        let parsed = self.get(name).map(|text| parse(super::Value::new(text))).transpose();
        parsed.map_err(|problem| crate::Error::config(format!("{name}: {problem}")))
    }

    pub(crate) fn check_is_filled(&self) -> crate::Result<()> {
        self.unfilled.first().map_or(Ok(()), |name| {
            let prefix = if self.tls.contains_key(name) { PREFIX } else { "" };
            Err(crate::Error::config(format!(
                "{prefix}{name}: its config provider cannot run here"
            ))
            .advise("write the value out, or set it through the environment"))
        })
    }

    /// The settings of TLS, as if they were the brokers'.
    pub(crate) fn tls(&self) -> crate::Result<super::Properties> {
        let mut config = super::Config::new();
        for (name, value) in &self.tls {
            let set = config.set(name, value.expose());
            set.map_err(|error| crate::Error::config(format!("{PREFIX}{error}")))?;
        }
        Ok(config.security)
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn a_file_loads_whatever_it_holds_for_a_registry() {
        let file = "max.retries=many\nmax.retry=1\nbearer.auth.tokens=a\nconfig.providers=env\n\
                    bearer.auth.token=${env:TOKEN}\nschema.registry.ssl.protocol=none";
        Config::new().load_bytes(file.as_bytes(), "file".as_ref()).unwrap();
    }

    #[test]
    fn a_placeholder_stays_unfilled_until_its_own_property_is_set_under_any_name() {
        let file =
            "config.providers=env\nbasic.auth.user.info=${env:A}\nbearer.auth.token=${env:B}";
        let mut config = Config::new();
        config.load_bytes(file.as_bytes(), "file".as_ref()).unwrap();
        config.set("schema.registry.bearer.auth.token", "").unwrap();
        assert!(config.registry.unfilled.iter().eq(&["basic.auth.user.info"]));
    }

    #[test]
    fn variables_set_the_properties_of_tls_too() {
        let mut config = Config::new();
        config.load_variables([("KAFKA_SCHEMA_REGISTRY_SSL_CA_LOCATION", "ca.pem")]).unwrap();
        assert_eq!(config.registry.tls["ssl.ca.location"].expose(), "ca.pem");
        assert!(!config.security.has_any_under("ssl."));
    }
}
