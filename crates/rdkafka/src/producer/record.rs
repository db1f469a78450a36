//! Messages to send. Applications write both types as literals, so neither can gain a field.

use crate::message::{OwnedHeaders, ToBytes};
use crate::util::IntoOpaque;

/// A message for a [`BaseProducer`](super::BaseProducer) or a
/// [`ThreadedProducer`](super::ThreadedProducer).
#[derive(Debug)]
pub struct BaseRecord<'a, K: ToBytes + ?Sized = (), P: ToBytes + ?Sized = (), D: IntoOpaque = ()> {
    /// The topic.
    pub topic: &'a str,
    /// The partition, unless the partitioner is to choose.
    pub partition: Option<i32>,
    /// The value. Without one the message is a tombstone.
    pub payload: Option<&'a P>,
    /// The key.
    pub key: Option<&'a K>,
    /// Milliseconds since the Unix epoch. `None` and 0 are the time of sending.
    pub timestamp: Option<i64>,
    /// The headers.
    pub headers: Option<OwnedHeaders>,
    /// What comes back with the delivery report.
    pub delivery_opaque: D,
}

/// A message for a [`FutureProducer`](super::FutureProducer).
#[derive(Debug)]
pub struct FutureRecord<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> {
    /// The topic.
    pub topic: &'a str,
    /// The partition, unless the partitioner is to choose.
    pub partition: Option<i32>,
    /// The value. Without one the message is a tombstone.
    pub payload: Option<&'a P>,
    /// The key.
    pub key: Option<&'a K>,
    /// Milliseconds since the Unix epoch. `None` and 0 are the time of sending.
    pub timestamp: Option<i64>,
    /// The headers.
    pub headers: Option<OwnedHeaders>,
}

/// Either kind of message, without its type parameters.
pub(super) struct RawMessage<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) payload: Option<&'a [u8]>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) timestamp: Option<i64>,
    pub(super) headers: Option<&'a OwnedHeaders>,
}

macro_rules! shared_methods {
    () => {
        /// Sets the partition.
        pub fn partition(self, partition: i32) -> Self {
            Self { partition: Some(partition), ..self }
        }

        /// Sets the value.
        pub fn payload(self, payload: &'a P) -> Self {
            Self { payload: Some(payload), ..self }
        }

        /// Sets the key.
        pub fn key(self, key: &'a K) -> Self {
            Self { key: Some(key), ..self }
        }

        /// Sets the time.
        pub fn timestamp(self, timestamp: i64) -> Self {
            Self { timestamp: Some(timestamp), ..self }
        }

        /// Sets the headers.
        pub fn headers(self, headers: OwnedHeaders) -> Self {
            Self { headers: Some(headers), ..self }
        }
    };
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> BaseRecord<'a, K, P, ()> {
    /// An empty message for a topic.
    pub fn to(topic: &'a str) -> Self {
        Self::with_opaque_to(topic, ())
    }
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized, D: IntoOpaque> BaseRecord<'a, K, P, D> {
    /// An empty message for a topic, with a value for its delivery report.
    pub fn with_opaque_to(topic: &'a str, delivery_opaque: D) -> Self {
        Self::joined(FutureRecord::to(topic), delivery_opaque)
    }

    shared_methods!();

    /// Sets the topic.
    pub fn topic(self, topic: &'a str) -> Self {
        Self { topic, ..self }
    }

    /// Sets the value for the delivery report.
    pub fn delivery_opaque(self, delivery_opaque: D) -> Self {
        Self { delivery_opaque, ..self }
    }

    pub(super) fn split(self) -> (FutureRecord<'a, K, P>, D) {
        let Self { topic, partition, payload, key, timestamp, headers, delivery_opaque } = self;
        (FutureRecord { topic, partition, payload, key, timestamp, headers }, delivery_opaque)
    }

    pub(super) fn joined(message: FutureRecord<'a, K, P>, delivery_opaque: D) -> Self {
        let FutureRecord { topic, partition, payload, key, timestamp, headers } = message;
        Self { topic, partition, payload, key, timestamp, headers, delivery_opaque }
    }
}

impl<'a, K: ToBytes + ?Sized, P: ToBytes + ?Sized> FutureRecord<'a, K, P> {
    /// An empty message for a topic.
    pub fn to(topic: &'a str) -> Self {
        Self { topic, partition: None, payload: None, key: None, timestamp: None, headers: None }
    }

    shared_methods!();

    pub(super) fn raw(&self) -> RawMessage<'_> {
        RawMessage {
            topic: self.topic,
            partition: self.partition,
            payload: self.payload.map(P::to_bytes),
            key: self.key.map(K::to_bytes),
            timestamp: self.timestamp,
            headers: self.headers.as_ref(),
        }
    }
}
