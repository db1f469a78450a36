//! The options of `milena produce`.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};

use super::encoder::EncodeArgs;
use crate::connection::ConnectionArgs;
use crate::escape;
use crate::header::Header;

/// Send each line of files or standard input as a record
///
/// It exits with 0 only if every record was acknowledged. With -X transactional.id=ID the whole
/// input is one transaction, which an error or a signal aborts.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  milena produce -b localhost:9092 logs -z lz4 app.log app.log.1
  echo 'u1:paid' | milena produce orders -K : -H source=shell
  milena produce settings -k billing --whole billing.yaml
  milena produce orders --registry http://localhost:8081 --encode value in.jsonl
  milena consume orders -e --json | milena produce orders-copy --json")]
pub(crate) struct Args {
    /// The topic to write to
    #[arg(required_unless_present = "topic_option")]
    topic: Option<OsString>,

    /// The files to read, in order; - is standard input [default: -]
    #[arg(value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    files: Vec<OsString>,

    /// The topic, as kcat takes it; every other argument is then a file
    #[arg(short = 't', long = "topic", value_name = "TOPIC")]
    topic_option: Option<String>,

    /// What comes before the first SEP of a line is its key; \t and \xHH are understood
    #[arg(short = 'K', long, value_name = "SEP", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// The key of every record; with -K, of those whose line has none
    #[arg(short, long, allow_hyphen_values = true)]
    pub(super) key: Option<OsString>,

    /// End each record at SEP, and not at a newline; \0 and \xHH are understood
    #[arg(short = 'D', long, value_name = "SEP", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    delimiter: Option<String>,

    /// Send each file, or standard input, as one record
    #[arg(long, conflicts_with = "delimiter")]
    pub(super) whole: bool,

    /// kcat needs this to cut a file into lines, which is the default here
    #[arg(short = 'l', hide = true, conflicts_with = "whole")]
    _lines: bool,

    /// Read text, not bytes: drop a byte order mark, decode UTF-16, take CRLF as LF
    #[arg(long)]
    text: bool,

    /// Send empty values as null, which deletes their keys from a compacted topic
    #[arg(short = 'Z', long)]
    pub(super) tombstones: bool,

    /// Add this header to every record; without `=` its value is null; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    pub(super) headers: Vec<Header>,

    /// Write to this partition, whatever the key
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    pub(super) partition: Option<i32>,

    /// Compress batches
    #[arg(short = 'z', long, value_name = "CODEC")]
    #[arg(value_parser = PossibleValuesParser::new(["none", "gzip", "snappy", "lz4", "zstd"]))]
    pub(super) compression: Option<String>,

    /// Read each line as a record in JSON, as `consume --json` prints them
    #[arg(short = 'J', long, conflicts_with_all = ["key", "key_separator", "tombstones"])]
    pub(super) json: bool,

    /// Place records by their keys, and not by the partition that their JSON gives
    #[arg(long, requires = "json", conflicts_with = "partition")]
    pub(super) repartition: bool,

    #[command(flatten)]
    pub(super) schemas: EncodeArgs,

    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
}

impl Args {
    pub(super) fn topic(&self) -> Cow<'_, str> {
        match &self.topic_option {
            Some(topic) => topic.into(),
            None => self.topic.as_deref().unwrap_or_default().to_string_lossy(),
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &OsStr> {
        let first = self.topic.iter().filter(|_| self.topic_option.is_some());
        first.chain(&self.files).map(OsString::as_os_str)
    }

    #[inline]
    pub(super) fn has_json(&self) -> bool {
        self.json || self.schemas.encode.is_some()
    }

    #[inline]
    pub(super) fn reads_text(&self) -> bool {
        self.text || self.has_json()
    }

    /// What ends a line, unless each source is sent whole.
    pub(super) fn delimiter(&self) -> Option<Vec<u8>> {
        (!self.whole).then(|| self.separator(self.delimiter.as_deref().unwrap_or("\n")))
    }

    pub(super) fn key_separator(&self) -> Option<Vec<u8>> {
        self.key_separator.as_deref().map(|text| self.separator(text))
    }

    /// Text has LF in place of CRLF by the time that it is searched, so a separator must too.
    fn separator(&self, text: &str) -> Vec<u8> {
        let bytes = escape::parse(text);
        let is_kept = |&at: &usize| !(self.reads_text() && bytes[at..].starts_with(b"\r\n"));
        (0..bytes.len()).filter(is_kept).map(|at| bytes[at]).collect()
    }
}
