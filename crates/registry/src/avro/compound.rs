//! Writing the parts of a serde value into an Avro record, array, map or run of bytes.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::ser;
use serde_json::Value;

use super::binary::{write_bytes, write_bytes_of, write_long};
use super::from_json;
use super::serialize::Slot;
use super::types::{Field, Shape, Type, Types};
use crate::problem::{Problem, Walked};

pub(super) struct Compound<'a> {
    types: &'a Types,
    shape: &'a Shape,
    depth: usize,
    output: &'a mut Vec<u8>,
    start: usize,
    /// The items, or the record's fields, that are in `output`.
    count: usize,
    /// The fields that came before their turn, by their places.
    early: BTreeMap<usize, Vec<u8>>,
    key: String,
}

impl<'a> Compound<'a> {
    pub(super) fn new(
        types: &'a Types,
        it: &'a Type,
        depth: usize,
        output: &'a mut Vec<u8>,
    ) -> Self {
        let (shape, start) = (&it.shape, output.len());
        Self {
            types,
            shape,
            depth,
            output,
            start,
            count: 0,
            early: BTreeMap::new(),
            key: String::new(),
        }
    }

    pub(super) fn only(mut self, value: &(impl Serialize + ?Sized)) -> Walked {
        self.element(value)?;
        self.finish()
    }

    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Walked {
        match self.shape {
            Shape::Record(fields) => return self.field(fields, self.count, value),
            Shape::Array(item) => Slot::write(self.types, *item, self.depth, self.output, value)
                .map_err(|problem| problem.within(format_args!("[{}]", self.count)))?,
            _ => {
                let byte = serde_json::to_value(value).and_then(serde_json::from_value);
                self.output.push(
                    byte.map_err(|_| Problem::new("the schema has bytes, and an item is no u8"))?,
                );
            }
        }
        self.count += 1;
        Ok(())
    }

    fn member(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Walked {
        match self.shape {
            Shape::Record(fields) => {
                let place = match fields.get(self.count) {
                    Some(next) if next.name == name => Some(self.count),
                    _ => (fields.iter().position(|field| field.name == name)).or_else(|| {
                        fields.iter().position(|it| it.aliases.iter().any(|it| it == name))
                    }),
                };
                let unknown = || Problem::new("the schema has no such field").within(name);
                self.field(fields, place.ok_or_else(unknown)?, value)
            }
            Shape::Map(item) => {
                self.count += 1;
                write_bytes(self.output, name.as_bytes());
                let written = Slot::write(self.types, *item, self.depth, self.output, value);
                written.map_err(|problem| problem.within(name))
            }
            _ => Err(Problem::new("only a record or a map has members")),
        }
    }

    fn field(
        &mut self,
        fields: &[Field],
        place: usize,
        value: &(impl Serialize + ?Sized),
    ) -> Walked {
        let field = fields.get(place).ok_or_else(|| Problem::new("the record has fewer fields"))?;
        if place < self.count || self.early.contains_key(&place) {
            return Err(Problem::new("it is given twice").within(&field.name));
        }
        let is_next = place == self.count;
        let output = if is_next { &mut *self.output } else { self.early.entry(place).or_default() };
        self.count += usize::from(is_next);
        Slot::write(self.types, field.id, self.depth, output, value)
            .map_err(|it| it.within(&field.name))?;
        while let Some(bytes) = self.early.remove(&self.count) {
            self.output.extend(bytes);
            self.count += 1;
        }
        Ok(())
    }

    fn finish(mut self) -> Walked {
        match self.shape {
            Shape::Record(fields) => {
                for (place, field) in fields.iter().enumerate().skip(self.count) {
                    let bytes = self
                        .early
                        .remove(&place)
                        .map_or_else(|| from_json::default(self.types, field), Ok);
                    self.output.extend(bytes?);
                }
            }
            // Serde need not know the count beforehand, so it is put in front now.
            Shape::Array(_) | Shape::Map(_) => {
                if self.count > 0 {
                    let end = self.output.len();
                    write_long(self.output, self.count as i64);
                    let size = self.output.len() - end;
                    self.output[self.start..].rotate_right(size);
                }
                write_long(self.output, 0);
            }
            shape => {
                let bytes = self.output.split_off(self.start);
                write_bytes_of(self.output, shape, &bytes)?;
            }
        }
        Ok(())
    }
}

/// Serde has a trait for each kind of compound value, with nearly the same methods.
macro_rules! compound {
    ($($trait:ident::$method:ident($($name:ident)?) => $write:ident;)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Problem;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Walked {
                self.$write($($name,)? value)
            }

            fn end(self) -> Walked {
                self.finish()
            }
        }
    )*};
}

compound! {
    SerializeSeq::serialize_element() => element;
    SerializeTuple::serialize_element() => element;
    SerializeTupleStruct::serialize_field() => element;
    SerializeTupleVariant::serialize_field() => element;
    SerializeStruct::serialize_field(name) => member;
    SerializeStructVariant::serialize_field(name) => member;
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Problem;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Walked {
        let Ok(Value::String(key)) = serde_json::to_value(key) else {
            return Err(Problem::new("the key of a map must be a string"));
        };
        self.key = key;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        let key = std::mem::take(&mut self.key);
        self.member(&key, value)
    }

    fn end(self) -> Walked {
        self.finish()
    }
}
