//! From serde types to Avro's bytes.
//!
//! `apache-avro` writes an enum's variant into the union's branch at the same place. Once a schema has
//! gained a branch, that writes one kind of event as another. Here a name or a type chooses the branch.

use std::fmt;

use milena::Result;
use serde::ser::{self, Serialize, Serializer};

use super::binary::{self, write_bytes, write_long};
use super::compound::Compound;
use super::logical;
use super::types::{Shape, Type, TypeId, Types};
use crate::problem::{Problem, Walked, check_depth};

/// The names of a variant that stands for null.
pub(super) const NULL_VARIANTS: [&str; 2] = ["None", "Null"];

pub(super) fn write(types: &Types, value: &impl Serialize, output: &mut Vec<u8>) -> Result<()> {
    let start = output.len();
    Slot::write(types, types.root(), 0, output, value)?;
    // What is past the limits could not be read back, and so must not be written.
    binary::check(types, &output[start..])
}

impl ser::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

/// Where one value is about to be written.
pub(super) struct Slot<'a> {
    types: &'a Types,
    id: TypeId,
    depth: usize,
    output: &'a mut Vec<u8>,
    /// Whether only a struct's name can tell which record it is.
    needs_name: bool,
}

impl<'a> Slot<'a> {
    pub(super) fn write(
        types: &'a Types,
        id: TypeId,
        depth: usize,
        output: &'a mut Vec<u8>,
        value: &(impl Serialize + ?Sized),
    ) -> Walked {
        check_depth(depth)?;
        value.serialize(Self { types, id, depth, output, needs_name: false })
    }

    fn branches(&self) -> &[TypeId] {
        match &self.types[self.id].shape {
            Shape::Union(branches) => branches,
            _ => std::slice::from_ref(&self.id),
        }
    }

    /// Chooses the type that `rank` gives the lowest number, and in a union writes its index.
    fn try_choose(&mut self, rank: impl Fn(&Type) -> Option<u8>) -> Option<&'a Type> {
        let ranked = self.branches().iter().enumerate();
        let (_, index, id) =
            ranked.filter_map(|(at, &id)| Some((rank(&self.types[id])?, at, id))).min()?;
        if id != self.id {
            write_long(self.output, index as i64);
        }
        self.id = id;
        Some(&self.types[id])
    }

    fn choose(
        &mut self,
        what: impl fmt::Display,
        rank: impl Fn(&Type) -> Option<u8>,
    ) -> Walked<&'a Type> {
        self.try_choose(rank).ok_or_else(|| {
            let names =
                Vec::from_iter(self.branches().iter().map(|&id| match &self.types[id].shape {
                    Shape::Enum { symbols, .. } => format!("one of {}", symbols.join(", ")),
                    _ => self.types[id].describe(),
                }));
            Problem::new(format_args!(
                "the schema has {}, and the value is {what}",
                names.join(" or ")
            ))
        })
    }

    fn integer(mut self, number: i128, rust_type: &str) -> Walked {
        let is_narrow = matches!(rust_type, "i8" | "i16" | "i32" | "u8" | "u16");
        let it = self.choose(format_args!("the {rust_type} {number}"), |it| match it.shape {
            Shape::Fixed(8) if it.is_wide_integer("u64") && rust_type == "u64" => Some(0),
            Shape::Fixed(16) if it.is_wide_integer(rust_type) => Some(0),
            Shape::Int if i32::try_from(number).is_ok() => Some(if is_narrow { 1 } else { 3 }),
            Shape::Long if i64::try_from(number).is_ok() => Some(2),
            Shape::Double if number as f64 as i128 == number => Some(4),
            Shape::Float if number as f32 as i128 == number => Some(5),
            _ => None,
        })?;
        match it.shape {
            Shape::Fixed(size) => self.output.extend(&number.to_le_bytes()[..size]),
            Shape::Double => self.output.extend((number as f64).to_le_bytes()),
            Shape::Float => self.output.extend((number as f32).to_le_bytes()),
            _ => write_long(self.output, number as i64),
        }
        Ok(())
    }

    fn float(mut self, number: f64, is_wide: bool) -> Walked {
        let it = self.choose(if is_wide { "an f64" } else { "an f32" }, |it| match it.shape {
            Shape::Double => Some(1),
            Shape::Float if !is_wide => Some(0),
            Shape::Float if logical::float_keeps(number) => Some(2),
            _ => None,
        })?;
        match it.shape {
            Shape::Float => self.output.extend((number as f32).to_le_bytes()),
            _ => self.output.extend(number.to_le_bytes()),
        }
        Ok(())
    }

    fn symbol(self, symbols: &[String], symbol: &str) {
        write_long(self.output, symbols.iter().take_while(|it| *it != symbol).count() as i64);
    }

    fn begin(self, it: &'a Type) -> Compound<'a> {
        Compound::new(self.types, it, self.depth + 1, self.output)
    }

    fn sequence(mut self, len: Option<usize>) -> Walked<Compound<'a>> {
        let it = self.choose("a sequence", |it| match &it.shape {
            Shape::Array(_) => Some(0),
            Shape::Bytes | Shape::Fixed(_) => Some(1),
            Shape::Record(fields) if Some(fields.len()) == len => Some(2),
            _ => None,
        })?;
        Ok(self.begin(it))
    }

    fn named_record(mut self, name: &str) -> Walked<Compound<'a>> {
        let it = self.choose(name, |it| is_record_named(it, name).then_some(0))?;
        Ok(self.begin(it))
    }

    /// Whether a struct may be written whatever its name, since there is only one record to choose.
    fn has_one_record(&self) -> bool {
        let is_record = |id: &&TypeId| matches!(self.types[**id].shape, Shape::Record(_));
        !self.needs_name && self.branches().iter().filter(is_record).count() == 1
    }
}

fn is_record_named(it: &Type, name: &str) -> bool {
    matches!(it.shape, Shape::Record(_)) && it.is_called(name)
}

fn has_fields(it: &Type, count: usize) -> bool {
    matches!(&it.shape, Shape::Record(fields) if fields.len() == count)
}

macro_rules! integers {
    ($($method:ident $integer:ty),*) => {$(
        fn $method(self, number: $integer) -> Walked {
            self.integer(number.into(), stringify!($integer))
        }
    )*};
}

impl<'a> Serializer for Slot<'a> {
    type Ok = ();
    type Error = Problem;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);
    integers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);

    fn serialize_u128(mut self, number: u128) -> Walked {
        if self.try_choose(|it| it.is_wide_integer("u128").then_some(0)).is_some() {
            return self.serialize_bytes(&number.to_le_bytes());
        }
        self.integer(number.try_into().map_err(Problem::new)?, "u128")
    }

    fn serialize_bool(mut self, flag: bool) -> Walked {
        self.choose("a bool", |it| matches!(it.shape, Shape::Boolean).then_some(0))?;
        self.output.push(flag.into());
        Ok(())
    }

    fn serialize_f32(self, number: f32) -> Walked {
        self.float(number.into(), false)
    }

    fn serialize_f64(self, number: f64) -> Walked {
        self.float(number, true)
    }

    fn serialize_char(self, character: char) -> Walked {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(mut self, text: &str) -> Walked {
        let it = self.choose("a string", |it| match &it.shape {
            Shape::String => Some(0),
            Shape::Enum { symbols, .. } if symbols.iter().any(|it| it == text) => Some(1),
            _ if logical::has_text(it) => Some(2),
            _ => None,
        })?;
        match &it.shape {
            Shape::String => {
                write_bytes(self.output, logical::checked_string(it, text)?.as_bytes())
            }
            Shape::Enum { symbols, .. } => self.symbol(symbols, text),
            _ => return self.serialize_bytes(&logical::from_text(it, text)?),
        }
        Ok(())
    }

    fn serialize_bytes(mut self, bytes: &[u8]) -> Walked {
        let it = self.choose(format_args!("{} bytes", bytes.len()), |it| match it.shape {
            Shape::Bytes => Some(0),
            Shape::Fixed(size) if size == bytes.len() => Some(1),
            _ => None,
        })?;
        binary::write_bytes_of(self.output, &it.shape, bytes)
    }

    fn serialize_unit(mut self) -> Walked {
        self.choose("null", |it| matches!(it.shape, Shape::Null).then_some(0)).map(drop)
    }

    fn serialize_none(self) -> Walked {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        value.serialize(self)
    }

    fn serialize_unit_struct(self, name: &'static str) -> Walked {
        ser::SerializeStruct::end(self.serialize_struct(name, 0)?)
    }

    fn serialize_unit_variant(mut self, _: &'static str, _: u32, variant: &'static str) -> Walked {
        let it = self.choose(variant, |it| match &it.shape {
            Shape::Enum { symbols, .. } if symbols.iter().any(|it| it == variant) => Some(0),
            Shape::Record(fields) if fields.is_empty() && it.is_called(variant) => Some(0),
            Shape::Null if NULL_VARIANTS.contains(&variant) => Some(1),
            Shape::String if it.logical.is_none() => Some(2),
            _ => None,
        })?;
        match &it.shape {
            Shape::Enum { symbols, .. } => self.symbol(symbols, variant),
            Shape::String => write_bytes(self.output, variant.as_bytes()),
            _ => {}
        }
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        mut self,
        name: &'static str,
        value: &T,
    ) -> Walked {
        match self.try_choose(|it| (has_fields(it, 1) && it.is_called(name)).then_some(0)) {
            Some(record) => self.begin(record).only(value),
            None => value.serialize(self),
        }
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        mut self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Walked {
        match self.try_choose(|it| it.is_variant(variant).then_some(0)) {
            Some(it) if it.wraps_a_variant && has_fields(it, 1) => self.begin(it).only(value),
            Some(_) => value.serialize(self),
            None => value.serialize(Self { needs_name: true, ..self }),
        }
    }

    fn serialize_seq(self, _: Option<usize>) -> Walked<Compound<'a>> {
        self.sequence(None)
    }

    fn serialize_tuple(self, len: usize) -> Walked<Compound<'a>> {
        self.sequence(Some(len))
    }

    fn serialize_tuple_struct(self, name: &'static str, len: usize) -> Walked<Compound<'a>> {
        self.serialize_struct(name, len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Walked<Compound<'a>> {
        self.named_record(variant)
    }

    fn serialize_map(mut self, _: Option<usize>) -> Walked<Compound<'a>> {
        let has_one_record = self.has_one_record();
        let it = self.choose("a map", |it| match it.shape {
            Shape::Map(_) => Some(0),
            Shape::Record(_) if has_one_record => Some(1),
            _ => None,
        })?;
        Ok(self.begin(it))
    }

    fn serialize_struct(mut self, name: &'static str, _: usize) -> Walked<Compound<'a>> {
        let has_one_record = self.has_one_record();
        let it = self.choose(format_args!("the struct {name}"), |it| match it.shape {
            Shape::Record(_) if it.is_called(name) => Some(0),
            Shape::Record(_) if has_one_record => Some(1),
            _ => None,
        })?;
        Ok(self.begin(it))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Walked<Compound<'a>> {
        self.named_record(variant)
    }
}
