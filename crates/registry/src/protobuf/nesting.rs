//! The parser of an option's value calls itself for each level, with no limit of its own, so a
//! schema is looked at before it gets there.

use std::io;

use prost_reflect::{DynamicMessage, Value};
use protox::Error;

const MAX_DEPTH: usize = 100;

/// Counts the brackets that are in no string or comment.
pub(super) fn check_text(text: &str) -> Result<(), Error> {
    let (mut rest, mut depth) = (text.as_bytes(), 0_usize);
    let past = |rest: &[u8], end: &[u8]| {
        rest.windows(end.len()).position(|it| it == end).map_or(rest.len(), |at| at + end.len())
    };
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest.first()) {
            (b'/', Some(b'/')) | (b'#', _) => rest = &rest[past(rest, b"\n")..],
            (b'/', Some(b'*')) => rest = &rest[1 + past(&rest[1..], b"*/")..],
            (b'"' | b'\'', _) => {
                while let Some(&next) = rest.split_off_first().filter(|&&next| next != byte) {
                    if next == b'\\' {
                        rest.split_off_first();
                    }
                }
            }
            (b'{' | b'<' | b'[', _) if depth == MAX_DEPTH => {
                return Err(refusal(format!("it nests deeper than {MAX_DEPTH} levels")));
            }
            (b'{' | b'<' | b'[', _) => depth += 1,
            (b'}' | b'>' | b']', _) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// A descriptor may hold an option as text too. Prost has bounded the depth of the descriptor itself.
pub(super) fn check_descriptor(message: &DynamicMessage) -> Result<(), Error> {
    for (field, value) in message.fields() {
        if let ("aggregate_value", Some(text)) = (field.name(), value.as_str()) {
            check_text(text)?;
        }
        let values = value.as_list().unwrap_or(std::slice::from_ref(value));
        values.iter().filter_map(Value::as_message).try_for_each(check_descriptor)?;
    }
    Ok(())
}

pub(super) fn refusal(problem: String) -> Error {
    Error::new(io::Error::other(problem))
}
