//! Following a schema's references: to fetch their texts, or to register them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;
use milena::{Error, Result};

use crate::api::Api;
use crate::{Format, Schema};

/// A schema's text, together with those of all that it refers to.
const MAX_BYTES: usize = 4 << 20;
const MAX_REFERENCES: usize = 1000;
const MAX_DEPTH: usize = 32;

/// A schema with the texts of all that it refers to, directly or not.
pub(crate) struct Resolved {
    pub(crate) format: Format,
    pub(crate) text: String,
    /// By name, each after those that it refers to itself.
    pub(crate) imports: Vec<(String, String)>,
    /// The bytes of all the texts.
    pub(crate) size: usize,
}

pub(crate) async fn resolve(api: &Api, schema: &Schema) -> Result<Resolved> {
    let (format, text) = (schema.format(), schema.text().to_owned());
    let mut resolved = Resolved { format, text, imports: Vec::new(), size: 0 };
    add_imports(api, schema, 0, &mut BTreeSet::new(), &mut resolved).await?;
    Ok(resolved)
}

/// As in Java, the first schema of a name is the one that counts. That also ends a cycle.
fn add_imports<'a>(
    api: &'a Api,
    schema: &'a Schema,
    depth: usize,
    seen: &'a mut BTreeSet<String>,
    resolved: &'a mut Resolved,
) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        resolved.size += schema.text().len();
        if resolved.size > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(Error::schema(format!("with its references it is over {limit} MiB")));
        }
        check_limits(depth, seen.len())?;
        for reference in schema.references() {
            let (name, subject, version) =
                (reference.name(), reference.subject(), reference.version());
            if seen.insert(name.to_owned()) {
                let referred = api.version(subject, version).await?.ok_or_else(|| {
                    Error::schema(format!(
                        "it refers to version {version} of {subject}, which the registry lacks"
                    ))
                })?;
                add_imports(api, referred.schema(), depth + 1, seen, resolved).await?;
                resolved.imports.push((name.to_owned(), referred.schema().text().to_owned()));
            }
        }
        for (name, import) in schema.imports() {
            if seen.insert(name.clone()) {
                add_imports(api, import, depth + 1, seen, resolved).await?;
                resolved.imports.push((name.clone(), import.text().to_owned()));
            }
        }
        Ok(())
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MissingImports {
    Register,
    Refuse,
}

/// The schema as a registry takes it, with a reference in place of each import.
pub(crate) async fn with_references(
    api: &Api,
    schema: &Schema,
    missing: MissingImports,
) -> Result<Schema> {
    refer(api, schema, missing, 0, &mut BTreeMap::new()).await
}

fn refer<'a>(
    api: &'a Api,
    schema: &'a Schema,
    missing: MissingImports,
    depth: usize,
    versions: &'a mut BTreeMap<String, i32>,
) -> BoxFuture<'a, Result<Schema>> {
    Box::pin(async move {
        check_limits(depth, versions.len())?;
        let mut referring = (schema.references().iter())
            .fold(Schema::new(schema.format(), schema.text()), |schema, it| {
                schema.reference(it.name(), it.subject(), it.version())
            });
        for (name, import) in schema.imports() {
            if !versions.contains_key(name) {
                let import = refer(api, import, missing, depth + 1, versions).await?;
                if missing == MissingImports::Register {
                    let registered = api.register(name, &import).await;
                    registered.map_err(|error| about(format_args!("its import {name}"), error))?;
                }
                let found = api.look_up(name, &import).await?;
                let lacking = || Error::schema(format!("its import {name} is not registered"));
                versions.insert(name.clone(), found.ok_or_else(lacking)?.version());
            }
            referring = referring.reference(name, name, versions[name]);
        }
        Ok(referring)
    })
}

fn check_limits(depth: usize, count: usize) -> Result<()> {
    if depth > MAX_DEPTH || count > MAX_REFERENCES {
        return Err(Error::schema(format!(
            "its references are more than {MAX_REFERENCES}, or go deeper than {MAX_DEPTH}"
        )));
    }
    Ok(())
}

/// Says which schema an error of a schema is about. Other errors are left as they are.
pub(crate) fn about(which: impl std::fmt::Display, error: Error) -> Error {
    match error.kind() {
        milena::ErrorKind::Schema => Error::schema(format!("{which}: {error}")),
        _ => error,
    }
}
