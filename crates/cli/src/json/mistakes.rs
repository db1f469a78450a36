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
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let advice = match problem {
        _ if error.is_eof() && line.trim_ascii_start().starts_with(b"[") => {
            &format!("if it starts an array of records, {SPLIT_ARRAY}")
        }
        _ if error.is_eof() && !line.is_empty() && !line.contains(&b'\n') => {
            "each line must be whole JSON, so convert pretty-printed JSON with jq -c ., or pass \
             --whole if it is one record"
        }
        "trailing characters" if line.contains(&b'\r') => {
            r"if a carriage return alone ends each line, pass -D '\r'"
        }
        "trailing characters" => {
            "each line must be one JSON value with nothing after it, as jq -c . prints them"
        }
        _ if rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") => {
            "JSON has no NaN or Infinity"
        }
        "expected value" if error.column() == 1 => {
            "JSON has no comments or headings, and its text is in double quotes"
        }
        _ => return anyhow!("{problem}, {position}"),
    };
    anyhow!("{problem}, {position}; {advice}")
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
