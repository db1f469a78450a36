//! The config file: its contexts, and changes that keep the user's comments.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use toml_edit::{Decor, Document, DocumentMut, Item, Table};

use super::context::{Context, Fault};
use super::storage;

const CURRENT: &str = "current";
const CONTEXTS: &str = "contexts";

pub(crate) struct ConfigFile {
    path: PathBuf,
    document: DocumentMut,
    current: Option<String>,
    contexts: Vec<Context>,
}

impl ConfigFile {
    /// A file that does not exist has no contexts.
    pub(super) fn load(path: &Path) -> Result<Self> {
        Self::parse(path, &storage::read(path)?)
    }

    /// The context of this name, or else the current one if there is any.
    pub(crate) fn choose(name: Option<&str>) -> Result<Option<Context>> {
        // A container may have no home folder, and so no current context.
        let path = match storage::path() {
            Err(_) if name.is_none() => return Ok(None),
            path => path?,
        };
        let file = Self::load(&path)?;
        name.or(file.current()).map(|name| file.get(name).cloned()).transpose()
    }

    /// Writes the file again, unless `change` fails.
    pub(super) fn edit(path: &Path, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        storage::replace(path, || {
            let mut file = Self::load(path)?;
            change(&mut file)?;
            let text = file.document.to_string();
            Self::parse(path, &text).context("the change would spoil the file; edit it by hand")?;
            Ok(text)
        })
    }

    fn parse(path: &Path, text: &str) -> Result<Self> {
        let read = || {
            // The error's own text quotes the line.
            let document = Document::parse(text.to_owned())
                .map_err(|error| Fault { at: error.span(), problem: error.message().to_owned() })?;
            let (current, contexts) = read(&document, path.parent().unwrap_or(path))?;
            Ok(Self { path: path.to_owned(), document: document.into_mut(), current, contexts })
        };
        read().map_err(|Fault { at, problem }| {
            let line = |start| text.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
            let line = at.map(|at| format!(", line {}", line(at.start))).unwrap_or_default();
            anyhow!("{}{line}: {problem}", path.display())
        })
    }

    pub(super) fn contexts(&self) -> &[Context] {
        &self.contexts
    }

    pub(super) fn current(&self) -> Option<&str> {
        self.current.as_deref()
    }

    fn get(&self, name: &str) -> Result<&Context> {
        self.contexts.iter().find(|context| context.name() == name).with_context(|| {
            let known = Vec::from_iter(self.contexts.iter().map(Context::name)).join(", ");
            let known = match known.is_empty() {
                true => "add one with `milena contexts add`".to_owned(),
                false => format!("it has {known}"),
            };
            format!("there is no context {name:?} in {}; {known}", self.path.display())
        })
    }

    pub(super) fn add(&mut self, context: &Context) -> Result<()> {
        let (name, path) = (context.name(), self.path.display());
        ensure!(self.get(name).is_err(), "context {name} exists; delete it first, or edit {path}");
        let contexts = self.document.entry(CONTEXTS).or_insert_with(|| {
            let mut table = Table::new();
            table.set_implicit(true);
            Item::Table(table)
        });
        let contexts = contexts.as_table_like_mut().context("contexts is no table")?;
        contexts.insert(name, Item::Table(context.to_table()?));
        Ok(())
    }

    pub(super) fn make_current(&mut self, name: &str) -> Result<()> {
        self.get(name)?;
        let item = &mut self.document[CURRENT];
        let mut value = toml_edit::Value::from(name);
        *value.decor_mut() = item.as_value().map(|old| old.decor().clone()).unwrap_or_default();
        *item = Item::Value(value);
        Ok(())
    }

    pub(super) fn delete(&mut self, name: &str) -> Result<()> {
        self.get(name)?;
        let mut kept = comments(self.document.decor()).to_owned();
        if self.current() == Some(name)
            && let Some((key, _)) = self.document.remove_entry(CURRENT)
        {
            kept += comments(key.leaf_decor());
        }
        let contexts = self.document.get_mut(CONTEXTS).and_then(Item::as_table_like_mut);
        if let Some(Item::Table(table)) = contexts.and_then(|contexts| contexts.remove(name)) {
            // What stands right above a context is about it. What a blank line parts from it is not.
            let above = comments(table.decor()).replace("\r\n", "\n");
            kept.extend(above.rsplit_once("\n\n").map(|(apart, _)| format!("{apart}\n")));
        }
        self.document.decor_mut().set_prefix(kept);
        Ok(())
    }
}

/// The lines before an entry, which toml_edit removes with it.
fn comments(decor: &Decor) -> &str {
    decor.prefix().and_then(|prefix| prefix.as_str()).unwrap_or_default()
}

fn read(root: &Table, folder: &Path) -> Result<(Option<String>, Vec<Context>), Fault> {
    let (mut current, mut contexts) = (None, Vec::new());
    for (key, item) in root {
        match (key, item.as_str(), item.as_table_like()) {
            (CURRENT, Some(name), _) => current = Some(name.to_owned()).filter(|it| !it.is_empty()),
            (CONTEXTS, _, Some(table)) => {
                let all = table.iter().map(|(name, _)| Context::read(table, name, folder));
                contexts = all.collect::<Result<_, _>>()?;
            }
            _ => {
                return Err(Fault::at(root, key, "expected current = \"NAME\" or [contexts.NAME]"));
            }
        }
    }
    Ok((current, contexts))
}
