//! The choices of a codec that writes, and their defaults from properties.

use std::time::Duration;

use milena::Result;
use milena::registry::Transport;
use milena::typed::Part;

/// Which subject a codec writes under.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SubjectStrategy {
    /// `orders-value` or `orders-key`. This is the default.
    Topic,
    /// `shop.Order`: the full name of the Avro record or Protobuf message, or a JSON Schema's `title`.
    Record,
    /// `orders-shop.Order`.
    TopicRecord,
    /// This subject, whatever the topic and the record.
    Fixed(String),
}

/// How a codec comes by the id that it writes under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Registration {
    /// It registers its schema, which changes nothing if that is registered already. This is the
    /// default for a codec that has a schema.
    Register,
    /// It looks its schema up, and fails if that is not registered.
    LookUp,
    /// It writes under the subject's latest schema. A codec that has no schema always does.
    Latest,
}

/// What the properties say.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) capacity: usize,
    pub(crate) normalizes: bool,
    pub(crate) registration: Registration,
    pub(crate) latest_lifetime: Option<Duration>,
    #[cfg_attr(not(feature = "json-schema"), allow(dead_code))]
    pub(crate) checks_json: Option<bool>,
    key: PartSettings,
    value: PartSettings,
}

#[derive(Debug)]
pub(crate) struct PartSettings {
    pub(crate) strategy: SubjectStrategy,
    pub(crate) has_id_in_header: bool,
}

impl Settings {
    pub(crate) fn of(transport: &Transport) -> Result<Self> {
        let properties = Properties(transport);
        let registration = match (
            properties.flag("auto.register.schemas")?,
            properties.flag("use.latest.version")?,
        ) {
            // As in Java, a wish to register comes first.
            (Some(true), _) => Registration::Register,
            (_, Some(true)) => Registration::Latest,
            (Some(false), _) => Registration::LookUp,
            _ => Registration::Register,
        };
        let capacity =
            transport.property("max.schemas.per.subject", "a number above 0", |text| {
                text.parse().ok().filter(|&capacity| capacity > 0)
            })?;
        let seconds =
            transport.property("latest.cache.ttl.sec", "a number", |it| it.parse::<i64>().ok())?;
        Ok(Self {
            capacity: capacity.unwrap_or(1000),
            normalizes: properties.flag("normalize.schemas")? == Some(true),
            registration,
            latest_lifetime: seconds.and_then(|it| it.try_into().ok()).map(Duration::from_secs),
            checks_json: properties.flag("json.fail.invalid.schema")?,
            key: properties.of_part(Part::Key)?,
            value: properties.of_part(Part::Value)?,
        })
    }

    pub(crate) fn of_part(&self, part: Part) -> &PartSettings {
        if part == Part::Key { &self.key } else { &self.value }
    }
}

struct Properties<'a>(&'a Transport);

impl Properties<'_> {
    /// With the short spellings of librdkafka, as for the brokers' properties.
    fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.0.property(name, "true or false", |text| match &*text.to_ascii_lowercase() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        })
    }

    /// One of Java's classes, with or without its package.
    fn class<T: Clone>(&self, name: &str, classes: &[(&str, T)]) -> Result<Option<T>> {
        let names = Vec::from_iter(classes.iter().map(|(name, _)| *name)).join(", ");
        self.0.property(name, &format!("one of {names}"), |text| {
            let class = text.rsplit('.').next()?;
            classes.iter().find(|(name, _)| name.eq_ignore_ascii_case(class)).map(|it| it.1.clone())
        })
    }

    fn of_part(&self, part: Part) -> Result<PartSettings> {
        let strategies = [
            ("TopicNameStrategy", SubjectStrategy::Topic),
            ("RecordNameStrategy", SubjectStrategy::Record),
            ("TopicRecordNameStrategy", SubjectStrategy::TopicRecord),
        ];
        let places = [("PrefixSchemaIdSerializer", false), ("HeaderSchemaIdSerializer", true)];
        let strategy = self.class(&format!("{part}.subject.name.strategy"), &strategies)?;
        let in_header = self.class(&format!("{part}.schema.id.serializer"), &places)?;
        Ok(PartSettings {
            strategy: strategy.unwrap_or(SubjectStrategy::Topic),
            has_id_in_header: in_header == Some(true),
        })
    }
}
