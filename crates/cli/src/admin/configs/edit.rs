//! One change to one config, as the arguments give it.

use anyhow::{Context, Result, ensure};
use milena::admin::ConfigChange;

use crate::connection::property;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Set,
    Append,
    Subtract,
    Unset,
}

pub(super) struct Edit {
    pub(super) key: String,
    pub(super) operation: Operation,
    value: String,
}

impl Edit {
    /// This is not left to clap, whose error would repeat a value that may be a password.
    pub(super) fn of_pairs(pairs: &[String], operation: Operation) -> Result<Vec<Self>> {
        let edit = |(number, pair): (usize, &String)| {
            let (key, value) = (property(pair).ok().filter(|(key, _)| !key.is_empty()))
                .with_context(|| format!("config number {number} is not written as KEY=VALUE"))?;
            Ok(Self { key, operation, value })
        };
        (1..).zip(pairs).map(edit).collect()
    }

    pub(super) fn of_keys(keys: Vec<String>) -> Result<Vec<Self>> {
        ensure!(keys.iter().all(|key| !key.contains('=')), "unset takes keys without values");
        let edit = |key| Self { key, operation: Operation::Unset, value: String::new() };
        Ok(keys.into_iter().map(edit).collect())
    }

    pub(super) fn change(&self) -> ConfigChange {
        match self.operation {
            Operation::Set => ConfigChange::set(&self.key, &self.value),
            Operation::Append => ConfigChange::append(&self.key, &self.value),
            Operation::Subtract => ConfigChange::subtract(&self.key, &self.value),
            Operation::Unset => ConfigChange::delete(&self.key),
        }
    }

    /// The value afterwards. Brokers do not tell which one a config will inherit once it is unset.
    pub(super) fn applied_to(&self, present: Option<&str>) -> Option<String> {
        let (mut list, given) = (items(present.unwrap_or_default()), items(&self.value));
        match self.operation {
            Operation::Set => return Some(self.value.clone()),
            Operation::Unset => return None,
            Operation::Subtract => list.retain(|item| !given.contains(item)),
            Operation::Append => {
                for item in given {
                    if !list.contains(&item) {
                        list.push(item);
                    }
                }
            }
        }
        Some(list.join(","))
    }
}

pub(super) fn items(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}
