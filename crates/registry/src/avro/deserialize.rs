//! From Avro's bytes to serde types.
//!
//! `apache-avro`'s own deserializer cannot pass over a field that is an enum, so a writer that added one
//! would break each reader that has no schema of its own. It also wants each struct to have its
//! record's name, and reserves memory for a length before it has seen the bytes.

use std::fmt;

use milena::Result;
use serde::de::value::{SeqDeserializer, StrDeserializer, U64Deserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};

use super::binary::Cursor;
use super::logical;
use super::serialize::NULL_VARIANTS;
use super::types::{Field, Shape, Type, TypeId, Types};
use crate::problem::{Problem, Walked};

/// A count in a record is trusted this far when memory is reserved.
const MAX_SIZE_HINT: u64 = 1024;

#[inline]
pub(super) fn read<T: DeserializeOwned>(types: &Types, bytes: &[u8]) -> Result<T> {
    let mut walk = Walk { types, input: Cursor::new(bytes) };
    let value = T::deserialize(walk.value(types.root(), 0)?)?;
    walk.input.finish()?;
    Ok(value)
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }
}

struct Walk<'de> {
    types: &'de Types,
    input: Cursor<'de>,
}

impl<'de> Walk<'de> {
    /// The next value. If its type is a union, this reads which branch it has.
    #[inline]
    fn value(&mut self, id: TypeId, depth: usize) -> Walked<Next<'_, 'de>> {
        self.input.budget.visit(depth)?;
        let Shape::Union(branches) = &self.types[id].shape else {
            return Ok(Next { id, branch: None, needs_name: false, depth, walk: self });
        };
        let index = self.input.index(branches.len())?;
        Ok(Next {
            id: branches[index],
            branch: Some((branches, index)),
            needs_name: false,
            depth: depth + 1,
            walk: self,
        })
    }
}

/// A value that is about to be read. Its type is never a union.
struct Next<'w, 'de> {
    walk: &'w mut Walk<'de>,
    id: TypeId,
    /// The branches of the union that it is in, and which of them it is.
    branch: Option<(&'de [TypeId], usize)>,
    /// It is a variant that was chosen by its place, so only a struct's name can show that to be right.
    needs_name: bool,
    depth: usize,
}

impl<'w, 'de> Next<'w, 'de> {
    #[inline]
    fn it(&self) -> &'de Type {
        &self.walk.types[self.id]
    }

    #[inline]
    fn fields(self, fields: &'de [Field]) -> Fields<'w, 'de> {
        Fields { walk: self.walk, rest: fields, depth: self.depth + 1 }
    }

    fn wide_integer<const N: usize>(&mut self, rust_type: &str) -> Walked<Option<[u8; N]>> {
        let it = self.it();
        let is_it =
            it.is_wide_integer(rust_type) && matches!(it.shape, Shape::Fixed(size) if size == N);
        is_it.then(|| self.walk.input.array()).transpose()
    }

    /// `None` unless it is `bytes` or a fixed.
    fn bytes(&mut self) -> Walked<Option<&'de [u8]>> {
        match self.it().shape {
            Shape::Bytes => self.walk.input.bytes().map(Some),
            Shape::Fixed(size) => self.walk.input.take(size).map(Some),
            _ => Ok(None),
        }
    }

    #[inline]
    fn check_name(&self) -> Walked {
        if self.needs_name {
            let name = self.it().name();
            return Err(Problem::new(format_args!(
                "no variant, and no struct in its place, is named {name}"
            )));
        }
        Ok(())
    }
}

macro_rules! wide_integers {
    ($($deserialize:ident, $visit:ident, $integer:ty;)*) => {$(
        fn $deserialize<V: Visitor<'de>>(mut self, visitor: V) -> Walked<V::Value> {
            match self.wide_integer(stringify!($integer))? {
                Some(bytes) => visitor.$visit(<$integer>::from_le_bytes(bytes)),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Next<'_, 'de> {
    type Error = Problem;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Walked<V::Value> {
        let it = self.it();
        let shape = &it.shape;
        let input = &mut self.walk.input;
        match shape {
            Shape::Null => visitor.visit_unit(),
            Shape::Boolean => visitor.visit_bool(input.boolean()?),
            Shape::Int => visitor.visit_i32(input.int()?),
            Shape::Long => visitor.visit_i64(input.long()?),
            Shape::Float => visitor.visit_f32(f32::from_le_bytes(input.array()?)),
            Shape::Double => visitor.visit_f64(f64::from_le_bytes(input.array()?)),
            Shape::Bytes | Shape::Fixed(_) => match self.bytes()?.unwrap_or_default() {
                bytes if logical::has_text(it) => {
                    visitor.visit_string(logical::to_text(it, bytes)?)
                }
                bytes => visitor.visit_bytes(bytes),
            },
            Shape::String => visitor.visit_str(input.string()?),
            Shape::Enum { symbols, .. } => visitor.visit_str(input.choose(symbols)?),
            Shape::Array(item) | Shape::Map(item) => {
                let left = input.block()?;
                let mut items =
                    Items { walk: self.walk, id: *item, depth: self.depth + 1, left, read: 0 };
                let value = match shape {
                    Shape::Array(_) => visitor.visit_seq(&mut items)?,
                    _ => visitor.visit_map(&mut items)?,
                };
                if items.left > 0 { Err(too_long()) } else { Ok(value) }
            }
            Shape::Record(fields) => {
                self.check_name()?;
                let mut fields = self.fields(fields);
                let value = visitor.visit_map(&mut fields)?;
                if fields.rest.is_empty() { Ok(value) } else { Err(too_long()) }
            }
            Shape::Union(_) => Err(Problem::new("a union is a branch of a union")),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Walked<V::Value> {
        let is_null = |id: &&TypeId| matches!(self.walk.types[**id].shape, Shape::Null);
        if is_null(&&self.id) {
            return visitor.visit_none();
        }
        // An enum inside the option has variants for the other branches alone, if they are several.
        self.branch =
            self.branch.filter(|(all, _)| all.len() > 2 || !all.iter().any(|it| is_null(&it)));
        self.branch = (self.branch)
            .map(|(all, index)| (all, index - all[..index].iter().filter(is_null).count()));
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Walked<V::Value> {
        let types = self.walk.types;
        let variant_of = |id: TypeId| {
            let is_null =
                |name| matches!(types[id].shape, Shape::Null) && NULL_VARIANTS.contains(name);
            variants.iter().find(|name| types[id].is_variant(name) || is_null(*name)).copied()
        };
        let it = self.it();
        let is_alone = self.branch.is_none_or(|(all, _)| types.only_value_of(all) == Some(self.id));
        match (&it.shape, variant_of(self.id), self.branch) {
            (Shape::Enum { symbols, .. }, name, _) if is_alone || name.is_none() => {
                visitor.visit_enum(StrDeserializer::new(self.walk.input.choose(symbols)?))
            }
            (Shape::String, None, _) if is_alone => {
                visitor.visit_enum(StrDeserializer::new(self.walk.input.string()?))
            }
            // Where variants are named after branches, one that has none must not take another's.
            (_, None, Some((all, index)))
                if variants
                    .get(index)
                    .is_some_and(|it| all.iter().all(|&id| variant_of(id) != Some(it))) =>
            {
                let value = Self { needs_name: true, ..self };
                visitor.visit_enum(Variant { name: None, index, value })
            }
            (_, name, _) => visitor.visit_enum(Variant {
                name: name.or(Some(it.name())),
                index: 0,
                value: self,
            }),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Walked<V::Value> {
        self.needs_name = self.needs_name && !self.it().is_called(name);
        self.deserialize_any(visitor)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Walked<V::Value> {
        let Shape::Double = self.it().shape else { return self.deserialize_any(visitor) };
        visitor.visit_f32(logical::to_float(f64::from_le_bytes(self.walk.input.array()?))?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(mut self, visitor: V) -> Walked<V::Value> {
        match self.bytes()? {
            Some(bytes) => visitor.visit_bytes(bytes),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Walked<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Walked<V::Value> {
        match &self.it().shape {
            Shape::Record(fields) if fields.len() == 1 && self.it().is_called(name) => {
                visitor.visit_newtype_struct(self.walk.value(fields[0].id, self.depth + 1)?)
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    /// Serde takes a `Vec<u8>` and a `[u8; N]` for sequences, and a tuple is a record.
    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Walked<V::Value> {
        if let Some(bytes) = self.bytes()? {
            return SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor);
        }
        let Shape::Record(fields) = &self.it().shape else { return self.deserialize_any(visitor) };
        self.check_name()?;
        let mut fields = self.fields(fields);
        let value = visitor.visit_seq(&mut fields)?;
        if fields.rest.is_empty() { Ok(value) } else { Err(too_long()) }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Walked<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Walked<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Walked<V::Value> {
        self.deserialize_ignored_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Walked<V::Value> {
        self.walk.input.value(self.walk.types, self.id, self.depth)?;
        visitor.visit_unit()
    }

    wide_integers! {
        deserialize_u64, visit_u64, u64;
        deserialize_i128, visit_i128, i128;
        deserialize_u128, visit_u128, u128;
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 f64 char str string unit map identifier
    }
}

fn too_long() -> Problem {
    Problem::new("it has more items than its type takes")
}

/// The items of an array, or the entries of a map.
struct Items<'w, 'de> {
    walk: &'w mut Walk<'de>,
    id: TypeId,
    depth: usize,
    /// In the present block. It is 0 only at the end.
    left: u64,
    read: usize,
}

impl<'de> Items<'_, 'de> {
    #[inline]
    fn item<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<S::Value> {
        let item = seed.deserialize(self.walk.value(self.id, self.depth)?);
        let item = item.map_err(|problem| problem.within(format_args!("[{}]", self.read)))?;
        self.read += 1;
        self.left = if self.left > 1 { self.left - 1 } else { self.walk.input.block()? };
        Ok(item)
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Problem;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<Option<S::Value>> {
        (self.left > 0).then(|| self.item(seed)).transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(MAX_SIZE_HINT) as usize)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<Option<S::Value>> {
        let key = || seed.deserialize(StrDeserializer::new(self.walk.input.string()?));
        (self.left > 0).then(key).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<S::Value> {
        self.item(seed)
    }
}

/// The fields of a record, by name or as a tuple.
struct Fields<'w, 'de> {
    walk: &'w mut Walk<'de>,
    rest: &'de [Field],
    depth: usize,
}

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = Problem;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<Option<S::Value>> {
        self.rest
            .first()
            .map(|field| seed.deserialize(StrDeserializer::new(&field.name)))
            .transpose()
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<S::Value> {
        let field =
            self.rest.split_off_first().ok_or_else(|| Problem::new("it has no more fields"))?;
        let value = self.walk.value(field.id, self.depth).and_then(|value| seed.deserialize(value));
        value.map_err(|problem| problem.within(&field.name))
    }
}

impl<'de> SeqAccess<'de> for Fields<'_, 'de> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Walked<Option<S::Value>> {
        (!self.rest.is_empty()).then(|| self.next_value_seed(seed)).transpose()
    }
}

/// A union's branch as an enum's variant: the one that has its type's name, or else its place.
struct Variant<'w, 'de> {
    name: Option<&'de str>,
    index: usize,
    value: Next<'w, 'de>,
}

impl<'w, 'de> EnumAccess<'de> for Variant<'w, 'de> {
    type Error = Problem;
    type Variant = Next<'w, 'de>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Walked<(S::Value, Self::Variant)> {
        let variant = match self.name {
            Some(name) => seed.deserialize(StrDeserializer::<Problem>::new(name))?,
            None => seed.deserialize(U64Deserializer::<Problem>::new(self.index as u64))?,
        };
        Ok((variant, Next { branch: None, ..self.value }))
    }
}

impl<'de> VariantAccess<'de> for Next<'_, 'de> {
    type Error = Problem;

    fn unit_variant(self) -> Walked {
        self.check_name()?;
        match &self.it().shape {
            Shape::Null => Ok(()),
            Shape::Record(fields) if fields.is_empty() => Ok(()),
            _ => Err(Problem::new(format_args!(
                "{} does not fit a variant without data",
                self.it().name()
            ))),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Walked<S::Value> {
        match &self.it().shape {
            Shape::Record(fields)
                if fields.len() == 1 && self.it().wraps_a_variant && !self.needs_name =>
            {
                seed.deserialize(self.walk.value(fields[0].id, self.depth + 1)?)
            }
            _ => seed.deserialize(self),
        }
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Walked<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Walked<V::Value> {
        self.deserialize_any(visitor)
    }
}
