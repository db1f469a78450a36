//! Properties whose names and values have been checked.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::time::Duration;

use super::keys::{self, Key};
use crate::error::{KafkaError, KafkaResult};
use crate::types::RDKafkaConfRes::{RD_KAFKA_CONF_INVALID, RD_KAFKA_CONF_UNKNOWN};

/// Every property's value, whether it was set or is the default.
pub struct NativeClientConfig {
    /// By each key's first name.
    values: BTreeMap<&'static str, String>,
}

impl NativeClientConfig {
    /// The value of a property, by any of its names.
    pub fn get(&self, key: &str) -> KafkaResult<String> {
        keys::find(key).map(|key| self.value_of(key).to_owned()).ok_or_else(|| {
            let text = "Unknown configuration name".to_owned();
            KafkaError::ClientConfig(RD_KAFKA_CONF_UNKNOWN, text, key.to_owned(), String::new())
        })
    }

    pub(super) fn parse(properties: &super::Properties) -> KafkaResult<Self> {
        let mut values = BTreeMap::new();
        // In order, so that the same one of two aliases always wins.
        for (name, value) in BTreeMap::from_iter(properties) {
            CString::new(name.as_str()).and(CString::new(value.as_str()))?;
            let refuse = |kind, text| super::refused(kind, text, name, value);
            let key = keys::find(name).ok_or_else(|| {
                refuse(RD_KAFKA_CONF_UNKNOWN, format!("No such configuration property: \"{name}\""))
            })?;
            let value = key.kind.parse(key.names[0], value);
            values.insert(key.names[0], value.map_err(|text| refuse(RD_KAFKA_CONF_INVALID, text))?);
        }
        Ok(Self { values })
    }

    pub(super) fn value_of(&self, key: &Key) -> &str {
        self.values.get(key.names[0]).map_or(key.default, String::as_str)
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        self.value_of(known(name))
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    /// For a property that holds an integer.
    pub(crate) fn number(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or_default()
    }

    pub(crate) fn size(&self, name: &str) -> usize {
        self.number(name).try_into().unwrap_or_default()
    }

    /// `None` stands for 0 and below, which turn a timer off.
    pub(crate) fn interval(&self, name: &str) -> Option<Duration> {
        u64::try_from(self.number(name)).ok().filter(|&ms| ms > 0).map(Duration::from_millis)
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.values.contains_key(known(name).names[0])
    }

    pub(super) fn put(&mut self, name: &str, value: impl ToString) {
        self.values.insert(known(name).names[0], value.to_string());
    }

    /// Changes a default that depends on other properties.
    pub(super) fn default_to(&mut self, name: &str, value: impl ToString) {
        self.values.entry(known(name).names[0]).or_insert_with(|| value.to_string());
    }
}

fn known(name: &str) -> &'static Key {
    keys::find(name).expect("this crate names only properties that are in its table")
}
