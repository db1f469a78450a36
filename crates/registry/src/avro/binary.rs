//! Avro's binary encoding, and the limits on walking it.

use milena::Result;

use super::types::{Shape, TypeId, Types};
use crate::frame::{GROWN_TOO_LARGE, MAX_GROWN_BYTES};
use crate::problem::{Problem, Walked, check_depth};

/// Nulls and empty records take no bytes, so a few bytes could stand for any number of them. A walk
/// may visit this many values, and this many more for each byte.
const FREE_VALUES: usize = 1 << 16;
const VALUES_FOR_EACH_BYTE: usize = 16;

/// How many more values a walk may visit.
pub(super) struct Budget(usize);

impl Budget {
    #[inline]
    pub(super) fn for_bytes(size: usize) -> Self {
        Self(size.saturating_mul(VALUES_FOR_EACH_BYTE).saturating_add(FREE_VALUES))
    }

    #[inline]
    pub(super) fn visit(&mut self, depth: usize) -> Walked {
        check_depth(depth)?;
        let too_many = || Problem::limit("it has too many values for its size");
        self.0 = self.0.checked_sub(1).ok_or_else(too_many)?;
        Ok(())
    }
}

/// The part of a record that has not been read yet.
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
    pub(super) budget: Budget,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, budget: Budget::for_bytes(bytes.len()) }
    }

    /// Java passes over what is left, but it is the surest sign of the wrong schema.
    #[inline]
    pub(super) fn finish(self) -> Walked {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(Problem::new(format_args!("{left} bytes are left after its last field"))),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, size: usize) -> Walked<&'a [u8]> {
        self.rest.split_off(..size).ok_or_else(|| Problem::new("it ends too soon"))
    }

    pub(super) fn array<const N: usize>(&mut self) -> Walked<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    #[inline]
    pub(super) fn long(&mut self) -> Walked<i64> {
        let mut zigzag = 0_u64;
        for (index, &byte) in self.rest.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7F) << (7 * index);
            if byte < 0x80 {
                self.rest = &self.rest[index + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(Problem::new(if self.rest.len() < 10 {
            "it ends too soon"
        } else {
            "a number has no end"
        }))
    }

    #[inline]
    pub(super) fn int(&mut self) -> Walked<i32> {
        self.long()?.try_into().map_err(|_| Problem::new("an int is out of range"))
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> Walked<&'a [u8]> {
        let size = self.long()?.try_into().map_err(|_| Problem::new("a length is out of range"))?;
        self.take(size)
    }

    #[inline]
    pub(super) fn string(&mut self) -> Walked<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Problem::new("a string is not UTF-8"))
    }

    pub(super) fn boolean(&mut self) -> Walked<bool> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(Problem::new("a boolean is neither 0 nor 1")),
        }
    }

    /// The index of a union's branch, or of an enum's symbol, of which there are `count`.
    #[inline]
    pub(super) fn index(&mut self, count: usize) -> Walked<usize> {
        let index = self.long()?;
        let unknown = || Problem::new(format_args!("its union or enum has no index {index}"));
        usize::try_from(index).ok().filter(|&index| index < count).ok_or_else(unknown)
    }

    #[inline]
    pub(super) fn choose<'c, T>(&mut self, choices: &'c [T]) -> Walked<&'c T> {
        Ok(&choices[self.index(choices.len())?])
    }

    /// The number of items in the next block of an array or map, which is 0 at their end.
    #[inline]
    pub(super) fn block(&mut self) -> Walked<u64> {
        let count = self.long()?;
        if count < 0 {
            let _size_in_bytes = self.long()?;
        }
        Ok(count.unsigned_abs())
    }

    /// Gives the bytes of one value.
    pub(super) fn value(&mut self, types: &Types, id: TypeId, depth: usize) -> Walked<&'a [u8]> {
        let before = self.rest;
        self.skip(types, id, depth)?;
        Ok(&before[..before.len() - self.rest.len()])
    }

    /// Most values are plain, and passing over those here saves a call for each.
    #[inline(always)]
    fn skip(&mut self, types: &Types, id: TypeId, depth: usize) -> Walked {
        self.budget.visit(depth)?;
        match &types[id].shape {
            Shape::Null => Ok(()),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Int | Shape::Long | Shape::Enum { .. } => self.long().map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::Bytes | Shape::String => self.bytes().map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            shape => self.skip_nested(types, shape, depth + 1),
        }
    }

    fn skip_nested(&mut self, types: &Types, shape: &Shape, depth: usize) -> Walked {
        match shape {
            Shape::Record(fields) => {
                for field in fields {
                    self.skip(types, field.id, depth).map_err(|it| it.within(&field.name))?;
                }
            }
            Shape::Union(branches) => {
                let branch = *self.choose(branches)?;
                self.skip(types, branch, depth)?;
            }
            Shape::Array(item) | Shape::Map(item) => {
                while let count @ 1.. = self.block()? {
                    for _ in 0..count {
                        if matches!(shape, Shape::Map(_)) {
                            self.bytes()?;
                        }
                        self.skip(types, *item, depth)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether `bytes` is one value within the limits, whose lengths and counts are all there.
#[inline]
pub(super) fn check(types: &Types, bytes: &[u8]) -> Result<()> {
    let mut cursor = Cursor::new(bytes);
    cursor.value(types, types.root(), 0)?;
    Ok(cursor.finish()?)
}

pub(super) fn write_long(output: &mut Vec<u8>, long: i64) {
    let mut zigzag = ((long << 1) ^ (long >> 63)) as u64;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

pub(super) fn write_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    write_long(output, bytes.len() as i64);
    output.extend_from_slice(bytes);
}

/// For `bytes` or a fixed.
pub(super) fn write_bytes_of(output: &mut Vec<u8>, shape: &Shape, bytes: &[u8]) -> Walked {
    match shape {
        Shape::Fixed(size) if *size == bytes.len() => output.extend_from_slice(bytes),
        Shape::Fixed(size) => {
            return Err(Problem::new(format_args!("expected {size} bytes, not {}", bytes.len())));
        }
        _ => write_bytes(output, bytes),
    }
    Ok(())
}

pub(super) fn check_growth(output: &[u8]) -> Walked {
    if output.len() > MAX_GROWN_BYTES {
        return Err(Problem::limit(GROWN_TOO_LARGE));
    }
    Ok(())
}
