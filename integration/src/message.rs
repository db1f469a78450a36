//! Records as plain data, so that what any client wrote can be compared with what any other read.

use bytes::Bytes;

/// A record to send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// `None` leaves the choice to the client's partitioner.
    pub partition: Option<i32>,
    /// Milliseconds since the epoch. `None` means now.
    pub timestamp: Option<i64>,
    /// `None` is a null key.
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    /// In order, with repeats.
    pub headers: Vec<(String, Option<Bytes>)>,
}

/// A record that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The topic that holds it.
    pub topic: String,
    /// The partition that holds it.
    pub partition: i32,
    /// Its place in the partition.
    pub offset: i64,
    /// Milliseconds since the epoch, or -1.
    pub timestamp: i64,
    /// Whether the broker set the timestamp.
    pub log_append_time: bool,
    /// `None` is a null key.
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    /// In order, with repeats.
    pub headers: Vec<(String, Option<Bytes>)>,
}

impl Message {
    /// A record with a value and no key.
    pub fn new(value: impl Into<Bytes>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// A record for each number, with it in decimal as the value, dealt in turn to `partitions`.
    pub fn numbered(numbers: impl IntoIterator<Item = u64>, partitions: i32) -> Vec<Self> {
        let message = |n: u64| Self::new(n.to_string()).partition((n % partitions as u64) as i32);
        numbers.into_iter().map(message).collect()
    }

    /// Sets the key.
    pub fn key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the partition.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the timestamp.
    pub fn timestamp(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, key: &str, value: impl Into<Bytes>) -> Self {
        self.headers.push((key.to_owned(), Some(value.into())));
        self
    }
}

impl Stored {
    /// The value, which must be UTF-8.
    pub fn text(&self) -> &str {
        let value = self.value.as_deref().expect("the record is a tombstone");
        str::from_utf8(value).expect("the value is not text")
    }

    /// The number in a record from [`Message::numbered`].
    pub fn number(&self) -> u64 {
        self.text().parse().expect("the value is not a number")
    }

    /// The message that, sent with an explicit partition and timestamp, gives this record.
    pub fn to_message(&self) -> Message {
        Message {
            partition: Some(self.partition),
            timestamp: Some(self.timestamp),
            key: self.key.clone(),
            value: self.value.clone(),
            headers: self.headers.clone(),
        }
    }
}

/// Puts records of one topic in the order of partition and offset.
pub(crate) fn in_log_order(mut records: Vec<Stored>) -> Vec<Stored> {
    records.sort_by_key(|record| (record.partition, record.offset));
    records
}
