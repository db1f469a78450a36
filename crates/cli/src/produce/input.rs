//! From a line to a record.

use anyhow::Result;
use memchr::memmem::Finder;
use milena::producer::Record;

use super::Args;
use crate::{escape, json};

/// Nothing takes more than this many times its size in JSON. The worst is a header with an empty key
/// and a null value.
const JSON_GROWTH: usize = 12;

/// A `-H` option.
#[derive(Debug, Clone)]
pub(super) struct Header {
    name: String,
    value: Option<String>,
}

impl From<&str> for Header {
    fn from(text: &str) -> Self {
        match text.split_once('=') {
            Some((name, value)) => Self { name: name.into(), value: Some(value.into()) },
            None => Self { name: text.into(), value: None },
        }
    }
}

pub(super) struct Parser<'a> {
    args: &'a Args,
    separator: Option<Finder<'static>>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(args: &'a Args) -> Self {
        let finder = |text| Finder::new(&escape::parse(text)).into_owned();
        Self { args, separator: args.key_separator.as_deref().map(finder) }
    }

    /// The longest line that could make a record of `max_record_size`.
    pub(super) fn max_line_size(&self, max_record_size: usize) -> usize {
        max_record_size.saturating_mul(if self.args.json { JSON_GROWTH } else { 1 })
    }

    #[inline]
    pub(super) fn record<'l>(&'l self, line: &'l [u8]) -> Result<Option<Record<'l>>> {
        let mut record = match self.args.json {
            true if line.trim_ascii().is_empty() => return Ok(None),
            true => self.json_record(line)?,
            false => self.text_record(line),
        };
        for Header { name, value } in &self.args.headers {
            record = record.nullable_header(name, value.as_ref());
        }
        Ok(Some(match self.args.partition {
            Some(partition) => record.partition(partition),
            None => record,
        }))
    }

    #[inline]
    fn text_record<'l>(&'l self, line: &'l [u8]) -> Record<'l> {
        let split = self.separator.as_ref().and_then(|separator| {
            let at = separator.find(line)?;
            Some((Some(&line[..at]), &line[at + separator.needle().len()..]))
        });
        let (key, value) = split.unwrap_or((None, line));
        let is_null = self.args.tombstones && value.is_empty();
        Record::to(&self.args.topic).maybe_key(key).maybe_value((!is_null).then_some(value))
    }

    fn json_record<'l>(&'l self, line: &'l [u8]) -> Result<Record<'l>> {
        let input = json::Input::parse(line)?;
        let mut record = Record::to(&self.args.topic).maybe_key(input.key).maybe_value(input.value);
        for header in input.headers {
            record = record.nullable_header(header.key, header.value);
        }
        if let Some(timestamp) = input.timestamp {
            record = record.timestamp(timestamp);
        }
        Ok(match input.partition {
            Some(partition) if !self.args.repartition => record.partition(partition),
            _ => record,
        })
    }
}
