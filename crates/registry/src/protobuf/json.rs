//! Messages whose type is known only at run time, in Protobuf's own mapping to JSON.

use milena::{Error, Result};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};

use super::messages::Messages;
use super::{check, files};
use crate::frame::Payload;
use crate::references::Resolved;

/// Fields have the names that the schema gives them, and a zero is shown like any other value.
const OPTIONS: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);

pub(crate) struct JsonReader {
    messages: Messages,
    pool: DescriptorPool,
    has_any: bool,
}

impl JsonReader {
    pub(crate) fn new(schema: &Resolved) -> Result<Self> {
        let (messages, pool) = (Messages::of(schema)?, files::compile(schema)?);
        Ok(Self { messages, has_any: pool.get_message_by_name(check::ANY).is_some(), pool })
    }

    pub(crate) fn record_name(&self, payload: Payload<'_>) -> Result<String> {
        Ok(self.messages.named_by(payload)?.0.to_owned())
    }

    pub(crate) fn read(&self, payload: Payload<'_>) -> Result<Vec<u8>> {
        let (name, bytes) = self.messages.named_by(payload)?;
        let message = DynamicMessage::decode(descriptor(&self.pool, name)?, bytes);
        let message = message.map_err(Error::invalid_data)?;
        if self.has_any {
            check::before_printing(&message)?;
        }
        let mut json = serde_json::Serializer::new(Bounded(Vec::new()));
        message.serialize_with_options(&mut json, &OPTIONS).map_err(Error::invalid_data)?;
        Ok(json.into_inner().0)
    }
}

/// An empty message is two bytes, and is printed with all its fields.
struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() > crate::frame::MAX_GROWN_BYTES {
            return Err(std::io::Error::other(crate::frame::GROWN_TOO_LARGE));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(crate) struct JsonWriter {
    message: MessageDescriptor,
    indexes: Vec<u8>,
}

impl JsonWriter {
    /// Without a name it is for the file's first message.
    pub(crate) fn new(schema: &Resolved, name: Option<&str>) -> Result<Self> {
        let (name, indexes) = Messages::of(schema)?.find(name)?;
        Ok(Self { message: descriptor(&files::compile(schema)?, &name)?, indexes })
    }

    pub(crate) fn record_name(&self) -> &str {
        self.message.full_name()
    }

    pub(crate) fn indexes(&self) -> &[u8] {
        &self.indexes
    }

    pub(crate) fn write(&self, json: &[u8], bytes: &mut Vec<u8>) -> Result<()> {
        let (mut json, mut track) =
            (serde_json::Deserializer::from_slice(json), serde_path_to_error::Track::new());
        let tracked = serde_path_to_error::Deserializer::new(&mut json, &mut track);
        let message =
            DynamicMessage::deserialize(self.message.clone(), tracked).map_err(|error| {
                // The JSON was made from the caller's value, so a place in its text would mean nothing.
                let (text, path) = (error.to_string(), track.path());
                let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
                match path.iter().len() {
                    0 => Error::invalid_data(problem),
                    _ => Error::invalid_data(format_args!("field {path}: {problem}")),
                }
            })?;
        check::before_writing(&message)?;
        message.encode(bytes).map_err(Error::invalid_data)
    }
}

fn descriptor(pool: &DescriptorPool, name: &str) -> Result<MessageDescriptor> {
    pool.get_message_by_name(name).ok_or_else(|| Error::schema(format!("it has no message {name}")))
}
