//! How a record is printed.

use std::str::FromStr;

use anyhow::Result;

use super::Shown;
use crate::{escape, json};

#[derive(Debug, Clone)]
pub(super) enum Format {
    Template(Template),
    Json,
}

impl Format {
    /// Appends every record. For a terminal, the records' control characters are escaped.
    pub(super) fn render<'a>(
        &self,
        output: &mut Vec<u8>,
        mut records: impl Iterator<Item = Shown<'a>>,
        terminal: bool,
    ) -> Result<()> {
        match self {
            Self::Template(template) if terminal => {
                records.for_each(|r| template.render(output, &r, escape::for_terminal));
            }
            Self::Template(template) => {
                records.for_each(|r| template.render(output, &r, Vec::extend_from_slice));
            }
            Self::Json => {
                records.try_for_each(|record| json::write(output, &record))?;
                if terminal {
                    *output = json::for_terminal(output);
                }
            }
        }
        Ok(())
    }
}

/// Text with kcat's `%` tokens.
#[derive(Debug, Clone)]
pub(super) struct Template(Vec<Piece>);

#[derive(Debug, Clone)]
enum Piece {
    Text(Vec<u8>),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    KeySize,
    Value,
    ValueSize,
    BinaryValueSize,
    Headers,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some((text, after)) = rest.split_once('%') {
            pieces.push(Piece::Text(escape::parse(text)));
            let mut after = after.chars();
            pieces.push(match after.next() {
                Some('t') => Piece::Topic,
                Some('p') => Piece::Partition,
                Some('o') => Piece::Offset,
                Some('T') => Piece::Timestamp,
                Some('k') => Piece::Key,
                Some('K') => Piece::KeySize,
                Some('s') => Piece::Value,
                Some('S') => Piece::ValueSize,
                Some('R') => Piece::BinaryValueSize,
                Some('h') => Piece::Headers,
                Some('%') => Piece::Text(b"%".into()),
                _ => return Err("the tokens are %t %p %o %T %k %K %s %S %R %h and %%".into()),
            });
            rest = after.as_str();
        }
        pieces.push(Piece::Text(escape::parse(rest)));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        Ok(Self(pieces))
    }
}

impl Template {
    /// The key, the separator and the value, on a line.
    pub(super) fn with_key(separator: &str) -> Self {
        let (separator, newline) = (escape::parse(separator), b"\n".into());
        Self(vec![Piece::Key, Piece::Text(separator), Piece::Value, Piece::Text(newline)])
    }

    /// Whatever a record's writer chose goes through `data`.
    fn render(&self, output: &mut Vec<u8>, shown: &Shown<'_>, data: impl Fn(&mut Vec<u8>, &[u8])) {
        let record = &shown.record;
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => output.extend_from_slice(text),
                Piece::Topic => data(output, record.topic().as_bytes()),
                Piece::Partition => number(output, record.partition()),
                Piece::Offset => number(output, record.offset()),
                Piece::Timestamp => number(output, record.timestamp().unwrap_or(-1)),
                Piece::Key => data(output, shown.key().unwrap_or_default()),
                Piece::KeySize => number(output, size(shown.key())),
                Piece::Value => data(output, shown.value().unwrap_or_default()),
                Piece::ValueSize => number(output, size(shown.value())),
                Piece::BinaryValueSize => data(output, &size(shown.value()).to_be_bytes()),
                Piece::Headers => {
                    for (index, header) in record.headers().enumerate() {
                        output.extend((index > 0).then_some(b','));
                        data(output, header.key_bytes());
                        output.push(b'=');
                        data(output, header.value().unwrap_or(b"NULL"));
                    }
                }
            }
        }
    }
}

fn number(output: &mut Vec<u8>, number: impl itoa::Integer) {
    output.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// The protocol's sizes fit 32 bits.
fn size(bytes: Option<&[u8]>) -> i32 {
    bytes.map_or(-1, |bytes| bytes.len() as i32)
}
