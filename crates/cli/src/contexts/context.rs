//! One named context, and how it is written in TOML.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use milena::Config;
use toml_edit::{Item, Table, TableLike, Value, value};

/// How to reach one cluster.
#[derive(Clone, Default)]
pub(crate) struct Context {
    pub(super) name: String,
    pub(super) brokers: Option<String>,
    pub(super) file: Option<PathBuf>,
    pub(super) properties: Vec<(String, String)>,
}

/// What is wrong with the config file, and at which bytes. It never quotes a value, which may be a
/// password.
pub(super) struct Fault {
    pub(super) at: Option<Range<usize>>,
    pub(super) problem: String,
}

impl Fault {
    pub(super) fn at(table: &dyn TableLike, key: &str, problem: impl Into<String>) -> Self {
        Self { at: table.key(key).and_then(|key| key.span()), problem: problem.into() }
    }
}

impl Context {
    /// Reads the entry `name` of `contexts`. A relative path starts at `folder`.
    pub(super) fn read(contexts: &dyn TableLike, name: &str, folder: &Path) -> Result<Self, Fault> {
        let fault = |problem| Fault::at(contexts, name, problem);
        let table = contexts.get(name).and_then(Item::as_table_like);
        let table = table.ok_or_else(|| fault("a context is a table, as in [contexts.NAME]"))?;
        let mut context = Self { name: name.to_owned(), ..Self::default() };
        for (key, item) in table.iter() {
            let fault = |problem| Fault::at(table, key, problem);
            match key {
                "brokers" => {
                    let brokers = item.as_value().filter(|it| it.is_str() || it.is_array());
                    let problem = "expected brokers = \"host:port,host:port\"";
                    context.brokers = Some(brokers.and_then(text).ok_or_else(|| fault(problem))?);
                }
                "file" => {
                    let path = item.as_str().ok_or_else(|| fault("expected file = 'PATH'"))?;
                    context.file = Some(folder.join(path));
                }
                "properties" => {
                    let problem = "properties is a table, as in [contexts.NAME.properties]";
                    context
                        .add_properties("", item.as_table_like().ok_or_else(|| fault(problem))?)?;
                }
                _ => {
                    return Err(fault(
                        "a context has only brokers, file and properties; put a property under \
                         [contexts.NAME.properties], and a name with a dot in quotes",
                    ));
                }
            }
        }
        // Its password would otherwise go to whichever brokers the environment names.
        match context.brokers().is_some() || context.file.is_some() {
            true => Ok(context),
            false => Err(fault("a context needs brokers, or a file that names them")),
        }
    }

    /// To TOML, a dotted key without quotes is a table within a table.
    fn add_properties(&mut self, prefix: &str, table: &dyn TableLike) -> Result<(), Fault> {
        for (key, item) in table.iter() {
            let name = format!("{prefix}{key}");
            if let Some(inner) = item.as_table_like() {
                self.add_properties(&format!("{name}."), inner)?;
            } else if self.property(&name).is_some() {
                return Err(Fault::at(table, key, "this property is set twice"));
            } else {
                let fault = || Fault::at(table, key, "put this property's value in quotes");
                self.properties.push((name, item.as_value().and_then(text).ok_or_else(fault)?));
            }
        }
        Ok(())
    }

    pub(super) fn to_table(&self) -> Result<Table> {
        let mut table = Table::new();
        if let Some(brokers) = &self.brokers {
            table.insert("brokers", value(brokers));
        }
        if let Some(file) = &self.file {
            table.insert("file", value(file.to_str().context("the file's path is not UTF-8")?));
        }
        if !self.properties.is_empty() {
            let properties = self.properties.iter().map(|(key, text)| (key, value(text)));
            table.insert("properties", Item::Table(properties.collect()));
        }
        Ok(table)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// `None` if they are left to its file.
    pub(crate) fn brokers(&self) -> Option<&str> {
        let by_property = || self.property("bootstrap.servers");
        self.brokers.as_deref().or_else(by_property).or(self.property("metadata.broker.list"))
    }

    /// Its file is read only once, since it may be a pipe, so that is not looked into.
    pub(crate) fn may_set(&self, key: &str) -> bool {
        self.file.is_some() || self.property(key).is_some()
    }

    fn property(&self, key: &str) -> Option<&str> {
        self.properties.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// From weakest to strongest, it sets those of the file, its own, and the brokers.
    pub(crate) fn apply_to(&self, config: &mut Config) -> Result<()> {
        let mut apply = || {
            self.file.iter().try_for_each(|file| config.load_file(file))?;
            self.properties.iter().try_for_each(|(key, value)| config.set(key, value))?;
            self.brokers.iter().try_for_each(|brokers| config.set("bootstrap.servers", brokers))
        };
        apply().with_context(|| format!("context {}", self.name))
    }
}

/// A value as a property has it. A list is comma-separated.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(it) => Some(it.value().clone()),
        Value::Integer(it) => Some(it.value().to_string()),
        Value::Float(it) => Some(it.value().to_string()),
        Value::Boolean(it) => Some(it.value().to_string()),
        Value::Array(items) => Some(items.iter().map(text).collect::<Option<Vec<_>>>()?.join(",")),
        Value::Datetime(_) | Value::InlineTable(_) => None,
    }
}
