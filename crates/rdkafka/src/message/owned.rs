//! A message that owns its data.

use super::{Message, OwnedHeaders, Timestamp};

/// A message that is tied to no client.
#[derive(Debug, Clone)]
pub struct OwnedMessage {
    payload: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    topic: String,
    timestamp: Timestamp,
    partition: i32,
    offset: i64,
    headers: Option<OwnedHeaders>,
}

impl OwnedMessage {
    /// A message from its parts.
    pub fn new(
        payload: Option<Vec<u8>>,
        key: Option<Vec<u8>>,
        topic: String,
        timestamp: Timestamp,
        partition: i32,
        offset: i64,
        headers: Option<OwnedHeaders>,
    ) -> Self {
        Self { payload, key, topic, timestamp, partition, offset, headers }
    }

    /// Takes the headers out.
    pub fn detach_headers(&mut self) -> Option<OwnedHeaders> {
        self.headers.take()
    }

    /// The message with other headers.
    pub fn replace_headers(self, headers: Option<OwnedHeaders>) -> Self {
        Self { headers, ..self }
    }

    /// The message with another value.
    pub fn set_payload(self, payload: Option<Vec<u8>>) -> Self {
        Self { payload, ..self }
    }

    /// The message with another key.
    pub fn set_key(self, key: Option<Vec<u8>>) -> Self {
        Self { key, ..self }
    }

    /// The message with another topic.
    pub fn set_topic(self, topic: String) -> Self {
        Self { topic, ..self }
    }

    /// The message with another time.
    pub fn set_timestamp(self, timestamp: Timestamp) -> Self {
        Self { timestamp, ..self }
    }

    /// The message with another partition.
    pub fn set_partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    /// The message with another offset.
    pub fn set_offset(self, offset: i64) -> Self {
        Self { offset, ..self }
    }
}

impl Message for OwnedMessage {
    type Headers = OwnedHeaders;

    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    fn payload(&self) -> Option<&[u8]> {
        self.payload.as_deref()
    }

    #[allow(unsafe_code, reason = "the trait's method is unsafe")]
    unsafe fn payload_mut(&mut self) -> Option<&mut [u8]> {
        self.payload.as_deref_mut()
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn partition(&self) -> i32 {
        self.partition
    }

    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Timestamp {
        self.timestamp
    }

    fn headers(&self) -> Option<&OwnedHeaders> {
        self.headers.as_ref()
    }
}
