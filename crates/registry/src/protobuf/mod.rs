//! Protocol Buffers.

mod built_in;
mod check;
mod files;
mod json;
mod messages;
mod nesting;

use std::marker::PhantomData;
use std::sync::Arc;

use milena::typed::{Encode, Output};
use milena::{Error, Result};
use prost::Message;

pub(crate) use self::json::{JsonReader, JsonWriter};
use self::messages::Messages;
use crate::codec::{Codec, Compiler, shared_methods};
use crate::frame::Payload;
use crate::references::Resolved;
use crate::{Format, Registry};

/// A prost message as Protobuf. It needs the `protobuf` feature. Clones share their caches.
///
/// A record of another message does not decode. Protobuf itself would take its fields for this
/// one's, wherever their numbers agree.
pub struct Protobuf<T> {
    codec: Arc<Codec<ProtobufCompiler>>,
    value: PhantomData<fn() -> T>,
}

impl<T> Protobuf<T> {
    /// `message` is the full name of `T` in its schema, such as `shop.Order` or `shop.Order.Line`.
    pub fn new(registry: &Registry, message: impl AsRef<str>) -> Self {
        let compiler =
            ProtobufCompiler { message: message.as_ref().trim_start_matches('.').into() };
        Self { codec: Codec::new(registry, compiler), value: PhantomData }
    }
}

shared_methods!(Protobuf, decoded by Reader::read where T: Message + Default);

impl<T: Message> Encode<T> for Protobuf<T> {
    async fn encode(&self, value: &T, output: &mut Output<'_>) -> Result<()> {
        self.codec.encode(output, |_, bytes| value.encode(bytes).map_err(Error::invalid_data)).await
    }
}

#[derive(Clone)]
struct ProtobufCompiler {
    message: Arc<str>,
}

struct Reader {
    messages: Messages,
    wanted: Arc<str>,
    /// Whether that is the file's first message, as it is in most topics.
    wants_first: bool,
}

impl Reader {
    #[inline]
    fn read<T: Message + Default>(&self, payload: Payload<'_>) -> Result<T> {
        let bytes = match (payload.bytes, payload.rest_of_header) {
            ([0, bytes @ ..], None) if self.wants_first => bytes,
            _ => self.bytes_of_wanted(payload)?,
        };
        T::decode(bytes).map_err(Error::invalid_data)
    }

    fn bytes_of_wanted<'a>(&self, payload: Payload<'a>) -> Result<&'a [u8]> {
        let (message, bytes) = self.messages.named_by(payload)?;
        if message != &*self.wanted {
            return Err(Error::invalid_data(format_args!(
                "it is a {message}, not a {}",
                self.wanted
            )));
        }
        Ok(bytes)
    }
}

/// Both need only the names of the file's own messages, so its imports are not compiled.
impl Compiler for ProtobufCompiler {
    const FORMAT: Option<Format> = Some(Format::Protobuf);

    type Reader = Reader;
    /// The message's indexes.
    type Writer = Vec<u8>;

    fn reader(&self, written: &Resolved, _: Option<&Resolved>) -> Result<Reader> {
        let messages = Messages::of(written)?;
        let wants_first = messages.find(None).is_ok_and(|(first, _)| first == *self.message);
        Ok(Reader { messages, wanted: self.message.clone(), wants_first })
    }

    fn writer(&self, schema: &Resolved) -> Result<Vec<u8>> {
        Ok(Messages::of(schema)?.find(Some(&self.message))?.1)
    }

    fn record_name(&self, _: Option<&Vec<u8>>) -> Option<String> {
        Some(self.message.to_string())
    }

    fn message_indexes(indexes: &Vec<u8>) -> &[u8] {
        indexes
    }
}
