//! A producer of one topic, with a codec for its keys and one for its values.

use std::cell::Cell;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use super::{Encode, Output, Part, Raw};
use crate::error::{Error, Result};
use crate::producer::{Delivery, Producer, Receipt, Record};

/// Between two tries of a codec whose registry is down. The codec spaces its own requests.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A thread keeps no larger buffers than this for its next record.
const MAX_SPARE_BYTES: usize = 64 << 10;

thread_local! {
    /// The buffers for a key and a value, so that a record costs no allocation.
    static SPARE_BUFFERS: Cell<[Vec<u8>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) };
}

type AddedHeaders = Vec<(&'static str, Vec<u8>)>;

/// Sends keys and values of the application's types to one topic. `K` and `V` are their codecs.
///
/// While a codec's schema registry is down or silent, a call keeps trying for `max.block.ms`, and then fails
/// with a retriable error. Nothing is sent for a record that does not encode.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::typed::{Number, Text};
///
/// let producer = kafka.producer().build()?;
/// let counts = producer.typed("counts").keys(Text).values(Number::<i64>::new());
/// counts.send("clicks", &7_i64).await?;
///
/// // To add a header, encode the record first.
/// let record = counts.record("views", &9_i64).await?;
/// producer.send(record.header("source", "web")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TypedProducer<K = Raw, V = Raw> {
    producer: Producer,
    topic: Arc<str>,
    keys: K,
    values: V,
}

impl Producer {
    /// A typed producer of `topic`. It is the same handle as this one, so [`flush`](Self::flush) and
    /// [`close`](Self::close) report on its records, and they join an open transaction.
    pub fn typed(&self, topic: impl AsRef<str>) -> TypedProducer {
        let topic = topic.as_ref().into();
        TypedProducer { producer: self.same_handle(), topic, keys: Raw, values: Raw }
    }
}

impl<K, V> TypedProducer<K, V> {
    /// Encodes keys with this codec.
    #[must_use]
    pub fn keys<C>(self, codec: C) -> TypedProducer<C, V> {
        let Self { producer, topic, values, .. } = self;
        TypedProducer { producer, topic, keys: codec, values }
    }

    /// Encodes values with this codec.
    #[must_use]
    pub fn values<C>(self, codec: C) -> TypedProducer<K, C> {
        let Self { producer, topic, keys, .. } = self;
        TypedProducer { producer, topic, keys, values: codec }
    }

    /// The producer underneath, to flush or close, or to send what [`record`](Self::record) made.
    pub fn producer(&self) -> &Producer {
        &self.producer
    }

    /// Encodes a record, and waits until it is written. See [`Producer::send`].
    pub async fn send<A: ?Sized, B: ?Sized>(&self, key: &A, value: &B) -> Result<Receipt>
    where
        K: Encode<A>,
        V: Encode<B>,
    {
        self.enqueue(key, value).await?.await
    }

    /// Encodes a record, and puts it in its partition's batch. See [`Producer::enqueue`].
    pub async fn enqueue<A: ?Sized, B: ?Sized>(&self, key: &A, value: &B) -> Result<Delivery>
    where
        K: Encode<A>,
        V: Encode<B>,
    {
        let mut buffers = SPARE_BUFFERS.try_with(Cell::take).unwrap_or_default();
        let [key_bytes, value_bytes] = &mut buffers;
        let mut headers = self.encode(&self.keys, Part::Key, key, key_bytes).await?;
        headers.extend(self.encode(&self.values, Part::Value, value, value_bytes).await?);
        let record = self.with_headers(headers).key(&*key_bytes).value(&*value_bytes);
        let delivery = self.producer.enqueue(record).await;
        if buffers.iter().all(|buffer| buffer.capacity() <= MAX_SPARE_BYTES) {
            // It fails only on a thread that is ending, which needs no buffers.
            let _ = SPARE_BUFFERS.try_with(|spare| spare.set(buffers));
        }
        delivery
    }

    /// The encoded record, to give headers, a partition or a timestamp before it is sent.
    pub async fn record<A: ?Sized, B: ?Sized>(&self, key: &A, value: &B) -> Result<Record<'_>>
    where
        K: Encode<A>,
        V: Encode<B>,
    {
        self.with_value(self.tombstone(key).await?, value).await
    }

    /// Like [`record`](Self::record), with a null key.
    pub async fn unkeyed<B: ?Sized>(&self, value: &B) -> Result<Record<'_>>
    where
        V: Encode<B>,
    {
        self.with_value(Record::to(&*self.topic), value).await
    }

    /// Like [`record`](Self::record), with a null value, which deletes the key from a compacted
    /// topic.
    pub async fn tombstone<A: ?Sized>(&self, key: &A) -> Result<Record<'_>>
    where
        K: Encode<A>,
    {
        let mut bytes = Vec::new();
        let headers = self.encode(&self.keys, Part::Key, key, &mut bytes).await?;
        Ok(self.with_headers(headers).key(bytes))
    }

    async fn with_value<'a, B: ?Sized>(&self, record: Record<'a>, value: &B) -> Result<Record<'a>>
    where
        V: Encode<B>,
    {
        let mut bytes = Vec::new();
        let headers = self.encode(&self.values, Part::Value, value, &mut bytes).await?;
        Ok(headers.into_iter().fold(record.value(bytes), add_header))
    }

    fn with_headers(&self, headers: AddedHeaders) -> Record<'_> {
        headers.into_iter().fold(Record::to(&*self.topic), add_header)
    }

    async fn encode<T: ?Sized>(
        &self,
        codec: &impl Encode<T>,
        part: Part,
        value: &T,
        bytes: &mut Vec<u8>,
    ) -> Result<AddedHeaders> {
        let mut last_outage = None;
        let attempts = async {
            loop {
                let mut output = Output::new(&self.topic, part, bytes);
                match codec.encode(value, &mut output).await {
                    Err(error) if error.is_retriable() => last_outage = Some(error),
                    outcome => return outcome.map(|()| output.into_headers()),
                }
                self.producer.within(RETRY_DELAY, pending::<()>()).await?;
            }
        };
        let outcome = self.producer.within(self.producer.max_block(), attempts).await?;
        let silence = || Error::registry_outage("no answer within max.block.ms");
        outcome.unwrap_or_else(|| Err(last_outage.unwrap_or_else(silence))).map_err(|error| {
            error.context(format_args!("cannot encode the {part}")).in_topic(self.topic.clone())
        })
    }
}

fn add_header<'a>(record: Record<'a>, (name, value): (&'static str, Vec<u8>)) -> Record<'a> {
    record.header(name, value)
}

impl<K, V> fmt::Debug for TypedProducer<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TypedProducer").field("topic", &self.topic).finish_non_exhaustive()
    }
}
