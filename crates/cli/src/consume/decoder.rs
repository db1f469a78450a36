//! `consume --decode`: from records under a schema to JSON.

use anyhow::Result;
use futures_util::FutureExt;
use milena::consumer::RecordRef;
use milena::typed::{Input, Part};
use milena::{ErrorKind, Result as ClientResult};
use serde_json::value::RawValue;

use super::Args;
use crate::connection::Connection;
use crate::filter::Filter;
use crate::registry::{JsonCodec, NULL_TYPE, Parts, RegistryConnection};

/// JSON may be far larger than its records, so no more of it than this is made at a time.
const MAX_JSON_BYTES: usize = 16 << 20;

/// A record to print, with what was decoded of it.
pub(crate) struct Shown<'a> {
    pub(crate) record: RecordRef<'a>,
    pub(crate) decoded: Option<&'a Decoded>,
}

/// A key or value is `None` if it is null, or not among `parts`.
pub(crate) struct Decoded {
    pub(crate) parts: Parts,
    pub(crate) key: Option<DecodedPart>,
    pub(crate) value: Option<DecodedPart>,
}

pub(crate) struct DecodedPart {
    pub(crate) json: Box<RawValue>,
    /// With `--json`: its record's name, or [`NULL_TYPE`] for a null that is no tombstone.
    pub(crate) type_name: Option<String>,
}

/// One for each record, and `None` for one that is skipped.
pub(super) type DecodedRecords = Vec<Option<Decoded>>;

impl<'a> Shown<'a> {
    /// Without `decoded`, each record is shown as it is.
    #[inline]
    pub(super) fn all(
        records: impl Iterator<Item = RecordRef<'a>>,
        decoded: Option<&'a [Option<Decoded>]>,
    ) -> impl Iterator<Item = Self> {
        records.enumerate().filter_map(move |(index, record)| match decoded {
            None => Some(Self { record, decoded: None }),
            Some(all) => Some(Self { record, decoded: Some(all[index].as_ref()?) }),
        })
    }

    #[inline]
    pub(super) fn key(&self) -> Option<&[u8]> {
        let json = self.decoded.and_then(|decoded| decoded.key.as_ref());
        json.map(|it| it.json.get().as_bytes()).or(self.record.key())
    }

    #[inline]
    pub(super) fn value(&self) -> Option<&[u8]> {
        let json = self.decoded.and_then(|decoded| decoded.value.as_ref());
        json.map(|it| it.json.get().as_bytes()).or(self.record.value())
    }
}

#[derive(Clone)]
pub(super) struct Decoder {
    connection: RegistryConnection,
    codec: JsonCodec,
    parts: Parts,
    filter: Filter,
    skips: bool,
    names_types: bool,
}

impl Decoder {
    pub(super) fn new(args: &Args, kafka: &Connection) -> Result<Option<Self>> {
        let Some(parts) = args.decode else { return Ok(None) };
        let url = args.registry.as_deref();
        let connection = RegistryConnection::new(kafka.config.clone(), url, kafka.patience)?;
        Ok(Some(Self {
            codec: connection.codec(),
            connection,
            parts,
            filter: args.filter.clone(),
            skips: args.skip_undecodable,
            names_types: args.json,
        }))
    }

    /// Decodes the first records, and at least one. The next call reports a record that does not
    /// decode, so that those before it are printed and committed first.
    pub(super) async fn decode<'a>(
        &self,
        records: impl Iterator<Item = RecordRef<'a>>,
    ) -> Result<DecodedRecords> {
        let (mut all, mut size) = (Vec::new(), 0);
        for record in records {
            let decoded = match all.is_empty() {
                true => self.connection.patiently(|| self.decode_or_skip(&record)).await?,
                // One that must wait for the registry is left to the next call too.
                false => match self.decode_or_skip(&record).now_or_never() {
                    Some(Ok(decoded)) => decoded,
                    _ => break,
                },
            };
            let texts = decoded.iter().flat_map(|it| it.key.iter().chain(&it.value));
            size += texts.map(|it| it.json.get().len()).sum::<usize>();
            all.push(decoded);
            if size > MAX_JSON_BYTES {
                break;
            }
        }
        Ok(all)
    }

    async fn decode_or_skip(&self, record: &RecordRef<'_>) -> ClientResult<Option<Decoded>> {
        // A search need not decode, or stop at, a record that it can rule out as it is.
        if !self.filter.matches_time_and_headers(record)
            || !self.parts.has(Part::Key) && !self.filter.matches_key(record.key())
        {
            return Ok(None);
        }
        match self.decode_one(record).await {
            Err(error) if self.skips && error.kind() != ErrorKind::Registry => {
                crate::report(format!("skipping {error}"));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    async fn decode_one(&self, record: &RecordRef<'_>) -> ClientResult<Decoded> {
        let key = self.decode_part(record, Part::Key).await?;
        Ok(Decoded { parts: self.parts, key, value: self.decode_part(record, Part::Value).await? })
    }

    async fn decode_part(
        &self,
        record: &RecordRef<'_>,
        part: Part,
    ) -> ClientResult<Option<DecodedPart>> {
        let json = match part {
            _ if !self.parts.has(part) => None,
            Part::Key => record.decode_key(&self.codec).await?,
            _ => record.decode_value(&self.codec).await?,
        };
        let Some((json, input)) = json.zip(Input::of(record, part)) else { return Ok(None) };
        let type_name = match json.get() {
            _ if !self.names_types => None,
            "null" => Some(NULL_TYPE.to_owned()),
            _ => self.codec.record_name_of(input).await?,
        };
        Ok(Some(DecodedPart { json: on_one_line(json), type_name }))
    }
}

/// A writer of JSON may have indented it. A line break can only be between its tokens.
fn on_one_line(json: Box<RawValue>) -> Box<RawValue> {
    if memchr::memchr2(b'\n', b'\r', json.get().as_bytes()).is_none() {
        return json;
    }
    let joined = json.get().split(['\n', '\r']).map(str::trim_ascii).collect();
    RawValue::from_string(joined).unwrap_or(json)
}
