//! The options that choose records, for `consume` and `replay`.

use std::str::FromStr;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use milena::consumer::RecordRef;
use regex::bytes::{Regex, RegexBuilder};

use crate::header::Header;
use crate::time;

/// A record must meet every option that is given.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Filters", group = clap::ArgGroup::new("any_key").multiple(true))]
pub(crate) struct Filter {
    /// Only records with this key; may be repeated for any of several
    #[arg(short, long = "key", value_name = "KEY", allow_hyphen_values = true, group = "any_key")]
    keys: Vec<String>,

    /// The same for a key that is not text
    #[arg(long = "key-base64", value_name = "KEY", group = "any_key")]
    #[arg(value_parser = |text: &str| BASE64.decode(text).map(Vec::into_boxed_slice))]
    binary_keys: Vec<Box<[u8]>>,

    /// Only records with this header, or without `=` with one of this name; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    headers: Vec<Header>,

    /// Only records whose value has a match for this regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    grep: Option<Pattern>,

    /// Only records from this time on: -1h, 2026-01-31, RFC 3339, or milliseconds since 1970
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time::parse)]
    pub(crate) since: Option<i64>,

    /// Only records before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time::parse)]
    pub(crate) until: Option<i64>,
}

/// A header without a value matches every value.
fn has_header(record: &RecordRef<'_>, Header { name, value }: &Header) -> bool {
    record.headers().any(|header| {
        header.key_bytes() == name.as_bytes()
            && value.as_ref().is_none_or(|value| header.value() == Some(value.as_bytes()))
    })
}

/// A regular expression for any bytes.
#[derive(Clone)]
pub(crate) struct Pattern {
    text: Regex,
    /// In `text`, `.` stops at a byte that is not UTF-8. Some patterns make sense only for text.
    bytes: Option<Regex>,
}

impl FromStr for Pattern {
    type Err = regex::Error;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        let mut builder = RegexBuilder::new(pattern);
        let text = builder.dot_matches_new_line(true).multi_line(true).build()?;
        Ok(Self { text, bytes: builder.unicode(false).build().ok() })
    }
}

impl Pattern {
    pub(crate) fn is_match(&self, value: &[u8]) -> bool {
        let as_bytes = |bytes: &Regex| str::from_utf8(value).is_err() && bytes.is_match(value);
        self.text.is_match(value) || self.bytes.as_ref().is_some_and(as_bytes)
    }
}

impl Filter {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.since.zip(self.until).is_none_or(|(since, until)| since < until),
            "no record can match, because the time to end at is not after the time to start at"
        );
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys().next().is_none()
            && self.headers.is_empty()
            && self.grep.is_none()
            && self.since.or(self.until).is_none()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.keys.iter().map(String::as_bytes).chain(self.binary_keys.iter().map(|key| &**key))
    }

    pub(crate) fn matches(&self, record: &RecordRef<'_>) -> bool {
        self.matches_time_and_headers(record)
            && self.matches_key(record.key())
            && self.matches_value(record.value())
    }

    #[inline]
    pub(crate) fn matches_time_and_headers(&self, record: &RecordRef<'_>) -> bool {
        self.since.is_none_or(|since| record.timestamp().is_some_and(|time| time >= since))
            && self.until.is_none_or(|until| record.timestamp().is_some_and(|time| time < until))
            && self.headers.iter().all(|header| has_header(record, header))
    }

    #[inline]
    pub(crate) fn matches_key(&self, key: Option<&[u8]>) -> bool {
        self.keys().next().is_none() || self.keys().any(|wanted| Some(wanted) == key)
    }

    #[inline]
    pub(crate) fn matches_value(&self, value: Option<&[u8]>) -> bool {
        self.grep.as_ref().is_none_or(|pattern| value.is_some_and(|it| pattern.is_match(it)))
    }
}
