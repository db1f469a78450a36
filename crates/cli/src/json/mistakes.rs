//! What to tell someone whose input is not the JSON lines that `produce` reads.

use std::collections::BTreeMap;

use anyhow::{Error, anyhow};
use serde::de::IgnoredAny;

use crate::produce::text;

pub(crate) const SPLIT_ARRAY: &str = "jq -c '.[]' puts each element on a line of its own";

/// Says what serde found, and what kind of input that points to.
pub(super) fn explain(line: &[u8], error: &serde_json::Error) -> Error {
    if let Err(not_text) = text::check(line) {
        return not_text;
    }
    let message = error.to_string();
    let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
    let position = match error.line() {
        // serde_json would call every line the first.
        0 | 1 => format!("at column {}", error.column()),
        number => format!("at its line {number}, column {}", error.column()),
    };
    let advice = if error.is_eof() && line.trim_ascii_start().starts_with(b"[") {
        format!("; if it starts an array of records, {SPLIT_ARRAY}")
    } else if error.is_eof() && !line.contains(&b'\n') {
        "; each line must be whole JSON, so convert pretty-printed JSON with jq -c ., or pass \
         --whole if it is one record"
            .into()
    } else if problem == "trailing characters" {
        "; each line must be one JSON value with nothing after it, as jq -c . prints them".into()
    } else {
        String::new()
    };
    anyhow!("{problem}, {position}{advice}")
}

/// Recognises an object that is sound JSON, but was never meant as a record in this format.
pub(super) fn in_record(line: &[u8], error: &Error) -> Option<Error> {
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_slice(line).ok()?;
    let has = |name: &str| fields.contains_key(name);
    if has("payload") && has("offset") && has("partition") {
        return Some(anyhow!(
            "it is what kcat -J prints, which is another format; read the topic with `milena \
             consume --json`, or convert all but the headers with jq -c '{{partition, timestamp: \
             .ts, key, value: .payload}}'"
        ));
    }
    (!has("value") && !has("key")).then(|| {
        anyhow!(
            "{error}; to send each line as a value, leave out --json; to take records out of an \
             array in a field, use jq -c '.FIELD[]'"
        )
    })
}
