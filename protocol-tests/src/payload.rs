//! Records that say which they are, and differ in every part.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use milena::consumer::RecordRef;
use milena::producer::Record;
use milena::{TimestampType, TopicPartition};

use crate::history::{Content, Entry, Id, Partition, Stamp};

/// The topic that the writers fill and the groups read.
pub const INPUT: &str = "input";
/// The topic that exactly-once groups write to.
pub const OUTPUT: &str = "output";
/// Where records that have failed wait for another try.
pub const RETRY: &str = "retry";
/// Where they go after the last.
pub const DEAD: &str = "dead";
/// What the logs call an input topic that another has replaced.
pub const FORMER: &str = "former input";

/// The parts of a record.
pub struct Payload {
    /// The value starts with this.
    pub id: Id,
    /// Null, empty or one of a few.
    pub key: Option<Vec<u8>>,
    /// Now and then several hundred bytes.
    pub value: Vec<u8>,
    /// Up to two of one name, null or not.
    pub headers: Vec<(&'static str, Option<Vec<u8>>)>,
}

impl Payload {
    /// The record with this id.
    pub fn new(id: Id) -> Self {
        let mut rng = Rng::with_seed(id.into());
        let padding = if rng.u8(..10) == 0 { rng.usize(..400) } else { rng.usize(..20) };
        let value = id.to_be_bytes().into_iter().chain((0..padding).map(|_| rng.u8(..4))).collect();
        let key = rng.usize(..8).checked_sub(1).map(|length| vec![b'k'; length]);
        let headers = (0..rng.u8(..3)).map(|n| ("h", rng.bool().then(|| vec![n]))).collect();
        Self { id, key, value, headers }
    }

    /// What a reader must find.
    pub fn content(&self) -> Content {
        let headers = self.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        content(self.key.as_deref(), Some(&self.value), headers)
    }

    /// The record to send.
    pub fn into_record(self, topic: &'static str) -> Record<'static> {
        let record = Record::to(topic).maybe_key(self.key).value(self.value);
        let record = record.timestamp(timestamp(self.id)).token(self.id.into());
        self.headers.into_iter().fold(record, |it, (name, value)| it.nullable_header(name, value))
    }
}

/// The time that a record is sent with. It does not always rise, and no broker's clock shows it.
pub fn timestamp(id: Id) -> i64 {
    1_600_000_000_000 + i64::from(id ^ 5)
}

/// The identity and the digest of a record with these parts. One that is not ours has id 0.
/// The headers that milena adds to a failed record do not count.
pub fn content<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> Content {
    let id = value.and_then(<[u8]>::first_chunk).map_or(0, |id| Id::from_be_bytes(*id));
    let headers: Vec<_> = headers.filter(|(name, _)| !name.starts_with(b"milena-")).collect();
    Content { id, digest: digest((key, value, headers)) }
}

/// The same in every run.
pub fn digest(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// A consumed record, as a log would list it.
pub fn entry(record: &RecordRef<'_>) -> Entry {
    let headers = record.headers().map(|header| (header.key_bytes(), header.value()));
    Entry {
        offset: record.offset(),
        content: content(record.key(), record.value(), headers),
        key: record.key().map(digest),
        stamp: stamp(record.timestamp_type(), record.timestamp().unwrap_or(-1)),
        visible: true,
    }
}

pub(crate) fn stamp(kind: TimestampType, time: i64) -> Stamp {
    if kind == TimestampType::LogAppendTime { Stamp::Appended } else { Stamp::Created(time) }
}

/// A partition of one of the topics above.
pub fn place(topic: &str, number: i32) -> Partition {
    let known = [INPUT, OUTPUT, RETRY, DEAD].into_iter().find(|known| *known == topic);
    (known.unwrap_or("another topic"), number)
}

/// [`place`], for milena's own type.
pub fn place_of(partition: &TopicPartition) -> Partition {
    place(partition.topic(), partition.partition())
}
