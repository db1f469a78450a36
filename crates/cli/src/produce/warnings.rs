//! Input that is sent as it is, but is unlikely to be what was meant. Each kind is told once.

use memchr::memmem::Finder;
use milena::producer::Record;

use super::sources::{Place, Sources};
use super::{Args, text};
use crate::header::ORIGIN_TOPIC;
use crate::time::TEN_DIGITS;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    SavedAsText,
    Blank,
    LoneReturn,
    Damage,
    Seconds,
    DeadLetter,
}

pub(super) struct Warnings<'a> {
    args: &'a Args,
    sources: &'a Sources,
    replacement: Finder<'static>,
    /// From this line on, a blank one is a surprise.
    no_blanks_from: u64,
    told: Vec<Kind>,
}

impl<'a> Warnings<'a> {
    pub(super) fn new(args: &'a Args, sources: &'a Sources) -> Self {
        let no_blanks_from = if args.has_json() || args.whole {
            u64::MAX
        } else if args.key_separator().is_some() {
            1
        } else if args.key.is_some() && args.tombstones {
            // One blank line is the usual way to delete a key, but a later one is likely a stray.
            2
        } else {
            u64::MAX
        };
        let replacement = Finder::new(text::REPLACEMENT);
        Self { args, sources, replacement, no_blanks_from, told: Vec::new() }
    }

    #[inline]
    pub(super) fn check_line(&mut self, line: &[u8], place: Place) {
        if place.line() >= self.no_blanks_from && line.trim_ascii_start().is_empty() {
            self.tell(Kind::Blank, place, || "it is blank, and is sent as a record too".into());
        }
        if self.args.reads_text() {
            return self.check_text(line, place);
        }
        let finding = match line {
            [0xEF, 0xBB, 0xBF, ..] => "starts with a byte order mark",
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] if place.line() == 1 => {
                "starts with the byte order mark of UTF-16"
            }
            [.., b'\r'] | [.., b'\r', b'\n'] if !self.args.whole => "ends in a carriage return",
            _ => return,
        };
        self.tell(Kind::SavedAsText, place, || {
            format!("it {finding}, and is sent byte for byte; pass --text to read it as text")
        });
    }

    fn check_text(&mut self, line: &[u8], place: Place) {
        if self.replacement.find(line).is_some() {
            self.tell(Kind::Damage, place, || text::DAMAGE.into());
        }
        // To JSON it is white space.
        if !self.args.has_json() && !self.args.whole && memchr::memchr(b'\r', line).is_some() {
            self.tell(Kind::LoneReturn, place, || {
                r"it has a carriage return alone, which is kept; if that ends a line, pass -D '\r'"
                    .into()
            });
        }
    }

    /// For a record that was a JSON line.
    pub(super) fn check_record(&mut self, record: &Record<'_>, place: Place) {
        if let Some(timestamp) = record.get_timestamp().filter(|it| TEN_DIGITS.contains(it)) {
            self.tell(Kind::Seconds, place, || {
                format!(
                    "the timestamp {timestamp} looks like seconds, but is sent as milliseconds: a \
                     time in 1970, which retention may delete at once; multiply it by 1000"
                )
            });
        }
        let topic = record.get_topic();
        let goes_by_own_partition =
            self.args.partition.is_none() && record.get_partition().is_some();
        let mut origins =
            record.get_headers().filter(|it| it.key_bytes() == ORIGIN_TOPIC.as_bytes());
        if goes_by_own_partition && origins.any(|it| it.value() == Some(topic.as_bytes())) {
            self.tell(Kind::DeadLetter, place, || {
                format!(
                    "it is a dead letter from {topic}, but goes to the partition that it had in \
                     the dead-letter topic; `milena replay TOPIC` returns each to its origin"
                )
            });
        }
    }

    #[cold]
    fn tell(&mut self, kind: Kind, place: Place, message: impl FnOnce() -> String) {
        if !self.told.contains(&kind) {
            self.told.push(kind);
            crate::report(format!("warning: {}: {}", self.sources.describe(place), message()));
        }
    }
}
