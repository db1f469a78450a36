//! From a line to a record.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use memchr::memmem::Finder;
use milena::producer::{self, Record};
use serde::Deserialize;

use super::{Args, text};
use crate::header::Header;
use crate::json::{self, Data, Json};
use crate::registry::Parts;

/// Nothing takes more than this many times its size in JSON. The worst is a header with an empty key
/// and a null value.
const JSON_GROWTH: usize = 12;

/// What a JSON line says that its key and its value are.
pub(super) type TypeNames = [Option<String>; 2];

pub(super) struct Parser<'a> {
    args: &'a Args,
    topic: Cow<'a, str>,
    key: Option<&'a [u8]>,
    separator: Option<Finder<'static>>,
}

impl<'a> Parser<'a> {
    pub(super) fn new(args: &'a Args) -> Self {
        Self {
            args,
            topic: args.topic(),
            key: args.key.as_deref().map(|key| key.as_encoded_bytes()),
            separator: args.key_separator().map(|it| Finder::new(&it).into_owned()),
        }
    }

    /// The longest line that could make a record of `max_record_size`.
    pub(super) fn max_line_size(&self, max_record_size: usize) -> usize {
        max_record_size.saturating_mul(if self.args.has_json() { JSON_GROWTH } else { 1 })
    }

    /// A JSON line also sets `types`.
    #[inline]
    pub(super) fn record<'l>(
        &'l self,
        line: &'l [u8],
        types: &mut TypeNames,
    ) -> Result<Option<Record<'l>>> {
        let mut record = match self.args.reads_text() {
            false => self.plain_record(line),
            true => match self.record_of_text(line, types)? {
                Some(record) => record,
                None => return Ok(None),
            },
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
    fn plain_record<'l>(&'l self, line: &'l [u8]) -> Record<'l> {
        let split = self.separator.as_ref().and_then(|separator| {
            let at = separator.find(line)?;
            Some((Some(&line[..at]), &line[at + separator.needle().len()..]))
        });
        let (key, value) = split.unwrap_or((self.key, line));
        let is_null = self.args.tombstones && value.is_empty();
        Record::to(&*self.topic).maybe_key(key).maybe_value((!is_null).then_some(value))
    }

    /// The parts that are to be encoded are still JSON in it.
    fn record_of_text<'l>(
        &'l self,
        line: &'l [u8],
        types: &mut TypeNames,
    ) -> Result<Option<Record<'l>>> {
        // The decoder drops the first mark. Files that were joined have more.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if !self.args.has_json() {
            let record = self.plain_record(line);
            // The separator between them need not be text.
            text::check(record.get_key().unwrap_or_default()).context("the key")?;
            text::check(record.get_value().unwrap_or_default()).context("the value")?;
            return Ok(Some(record));
        }
        Ok(Some(match self.args.schemas.encode {
            _ if line.trim_ascii().is_empty() && !self.args.whole => return Ok(None),
            _ if !self.args.json => self.plain_record(line),
            None => self.json_record::<Data<'_>, Data<'_>>(line, types)?,
            Some(Parts::Value) => self.json_record::<Data<'_>, Json<'_>>(line, types)?,
            Some(Parts::Key) => self.json_record::<Json<'_>, Data<'_>>(line, types)?,
            Some(Parts::Both) => self.json_record::<Json<'_>, Json<'_>>(line, types)?,
        }))
    }

    fn json_record<'l, K, V>(&'l self, line: &'l [u8], types: &mut TypeNames) -> Result<Record<'l>>
    where
        K: Deserialize<'l> + Into<producer::Data<'l>>,
        V: Deserialize<'l> + Into<producer::Data<'l>>,
    {
        let input = json::Input::<K, V>::parse(line)?;
        // A decoded string would otherwise be written as plain text.
        if let Some(parts) = input.decoded.filter(|&it| Some(it) != self.args.schemas.encode) {
            bail!("it was printed with --decode {0}, so it needs --encode {0}", parts.name());
        }
        *types = [input.key_type, input.value_type];
        if self.args.schemas.encode.is_none() && types.iter().any(Option::is_some) {
            bail!("it names a type, so it needs --encode");
        }
        let mut record = Record::to(&*self.topic).maybe_key(input.key).maybe_value(input.value);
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
