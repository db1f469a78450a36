//! Enough stack for a check against a schema.
//!
//! The validator calls itself for each `$ref`, `allOf` and the like that it follows, and may follow
//! each of them once at every level of a value. So neither a schema's nesting nor a value's bounds it.

use std::collections::BTreeSet;

use milena::{Error, Result};
use serde_json::Value;

const APPLICATORS: [&str; 10] = [
    "$dynamicRef",
    "$id",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "dependencies",
    "dependentSchemas",
    "if",
    "not",
    "oneOf",
];
/// This many calls fit a thread of 2 MiB in a debug build. Nearly every check is below it.
const CALLS_ON_ANY_THREAD: usize = 2000;
const MAX_CALLS: usize = 250_000;
/// Only the pages that are touched take memory.
const BYTES_FOR_EACH_CALL: usize = 4096;

/// The most calls deep that one document can take the validator without its going into the value.
pub(super) fn calls_for_each_level(schema: &Value) -> usize {
    let (mut targets, mut applicators, mut left) = (BTreeSet::new(), 0, vec![schema]);
    while let Some(value) = left.pop() {
        if let Value::Object(object) = value {
            targets.extend(object.get("$ref").and_then(Value::as_str));
            applicators += usize::from(APPLICATORS.iter().any(|key| object.contains_key(*key)));
            left.extend(object.values());
        }
        left.extend(value.as_array().into_iter().flatten());
    }
    targets.len() + applicators + 1
}

pub(super) fn with_room_for(
    calls_for_each_level: usize,
    value: &Value,
    check: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    match calls_for_each_level.saturating_mul(levels(value)) {
        ..=CALLS_ON_ANY_THREAD => check(),
        calls @ ..=MAX_CALLS => std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(calls * BYTES_FOR_EACH_CALL);
            // The record is not to blame, so it is tried again.
            let no_thread =
                |error| Error::registry_outage(format!("no thread for a check: {error}"));
            let checked = thread.spawn_scoped(scope, check).map_err(no_thread)?.join();
            checked.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }),
        _ => Err(Error::invalid_data("it nests too deep to be checked against so large a schema")),
    }
}

/// The parser has kept a value to 128 levels.
fn levels(value: &Value) -> usize {
    let inner = match value {
        Value::Array(items) => items.iter().map(levels).max(),
        Value::Object(members) => members.values().map(levels).max(),
        _ => None,
    };
    1 + inner.unwrap_or(0)
}
