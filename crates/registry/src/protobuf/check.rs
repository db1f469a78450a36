//! What prost-reflect does not check in a message that becomes JSON, or is made of it.

use prost::bytes::Bytes;
use prost_reflect::prost_types::Any;
use prost_reflect::{DynamicMessage, ReflectMessage, Value};

use crate::frame::{GROWN_TOO_LARGE, MAX_GROWN_BYTES};
use crate::problem::{Problem, Walked, check_depth};

pub(super) const ANY: &str = "google.protobuf.Any";

/// Before it is printed. The printer unpacks each `Any` with a copy of its bytes and a fresh limit on
/// nesting, so one inside another, over and over, would use up the stack or the memory.
pub(super) fn before_printing(message: &DynamicMessage) -> Walked {
    Checker { wants_required_fields: false, unpacked_bytes: 0 }.message(message, 0)
}

/// Before it is written. Other readers refuse a message that lacks a required field.
pub(super) fn before_writing(message: &DynamicMessage) -> Walked {
    Checker { wants_required_fields: true, unpacked_bytes: 0 }.message(message, 0)
}

struct Checker {
    wants_required_fields: bool,
    unpacked_bytes: usize,
}

impl Checker {
    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Walked {
        check_depth(depth)?;
        let kind = message.descriptor();
        if kind.full_name() == ANY {
            let inner = self.unpack(message)?;
            return self.message(&inner, depth + 1);
        }
        if self.wants_required_fields
            && let Some(field) = kind.fields().find(|it| it.is_required() && !message.has_field(it))
        {
            return Err(Problem::new("it is required").within(field.name()));
        }
        for (field, value) in message.fields() {
            self.value(value, depth + 1).map_err(|problem| problem.within(field.name()))?;
        }
        message.extensions().try_for_each(|(field, value)| {
            self.value(value, depth + 1).map_err(|problem| problem.within(field.json_name()))
        })
    }

    fn value(&mut self, value: &Value, depth: usize) -> Walked {
        match value {
            Value::Message(message) => self.message(message, depth),
            Value::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
                self.value(item, depth).map_err(|problem| problem.within(format_args!("[{index}]")))
            }),
            Value::Map(entries) => entries.values().try_for_each(|item| self.value(item, depth)),
            _ => Ok(()),
        }
    }

    fn unpack(&mut self, any: &DynamicMessage) -> Walked<DynamicMessage> {
        // As the printer does it, since a schema may declare an `Any` of its own with other fields.
        let Any { type_url, value } = any.transcode_to().map_err(Problem::new)?;
        self.unpacked_bytes += value.len();
        if self.unpacked_bytes > MAX_GROWN_BYTES {
            return Err(Problem::limit(GROWN_TOO_LARGE));
        }
        let name = type_url.rsplit('/').next().unwrap_or_default();
        let kind = any.descriptor().parent_pool().get_message_by_name(name).ok_or_else(|| {
            Problem::new(format_args!("its Any holds a {name:?}, which the schema does not import"))
        })?;
        DynamicMessage::decode(kind, Bytes::from(value)).map_err(Problem::new)
    }
}
