//! Steps through a message exactly as its decoder will. Measuring one allocates nothing.

use super::{Kind, Shape};
use crate::error::{Error, Result};

/// Unknown tagged fields are kept in a `BTreeMap`. These bound its first node, and each entry's
/// share of the nodes after that.
const TAG_MAP_SIZE: usize = 512;
const TAG_ENTRY_SIZE: usize = 128;

pub(super) struct Measures {
    pub(super) wire_len: usize,
    /// An upper bound on what the decoder will allocate.
    #[cfg(test)]
    pub(super) decoded_size: usize,
}

/// Checks that `bytes` start with a whole message, which decodes into at most `limit` bytes.
pub(super) fn measure(shape: &Shape, bytes: &[u8], version: i16, limit: usize) -> Result<Measures> {
    let mut walker = Walker { rest: bytes, version, budget: limit, patched: None };
    let outcome = walker.structure(shape);
    let wire_len = bytes.len() - walker.rest.len();
    let problem = match outcome {
        Ok(()) => {
            return Ok(Measures {
                wire_len,
                #[cfg(test)]
                decoded_size: limit - walker.budget,
            });
        }
        Err(Fault::CutShort) => "a field runs past the end".to_owned(),
        Err(Fault::NegativeLength(len)) => format!("a length is {len}"),
        Err(Fault::ImpossibleCount(count)) => format!("an array claims {count} elements"),
        Err(Fault::BadTag(tag)) => format!("tagged field {tag} has the wrong size or version"),
        Err(Fault::OverBudget) => format!("decoding would pass the limit of {} MiB", limit >> 20),
    };
    Err(Error::protocol(format!("{problem}, at byte {wire_len} of {}", bytes.len())))
}

/// A copy of a valid message in which every null field of bytes is empty, if it has such a field.
pub(super) fn with_null_bytes_as_empty(
    shape: &Shape,
    bytes: &[u8],
    version: i16,
) -> Option<Vec<u8>> {
    let mut walker =
        Walker { rest: bytes, version, budget: usize::MAX, patched: Some(bytes.to_vec()) };
    walker.structure(shape).ok()?;
    walker.patched.filter(|patched| patched != bytes)
}

enum Fault {
    CutShort,
    NegativeLength(i32),
    ImpossibleCount(usize),
    BadTag(u32),
    OverBudget,
}

struct Walker<'a> {
    rest: &'a [u8],
    version: i16,
    /// How much more the decoder may allocate.
    budget: usize,
    /// A copy of the whole message, in which to write empty bytes over null ones.
    patched: Option<Vec<u8>>,
}

// The recursion follows the table, not the input, so it is only a few levels deep.
impl Walker<'_> {
    fn structure(&mut self, shape: &Shape) -> Result<(), Fault> {
        let flexible = self.version >= shape.flexible_from;
        for field in shape.fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(field.kind, flexible)?;
            }
        }
        if flexible { self.tagged_fields(shape) } else { Ok(()) }
    }

    fn value(&mut self, kind: Kind, compact: bool) -> Result<(), Fault> {
        match kind {
            Kind::Fixed(len) => self.skip(len),
            Kind::Str if !compact => {
                let len = i16::from_be_bytes(self.take()?);
                self.skip(null_as_empty(len.into())?)
            }
            Kind::Str => {
                let len = self.length(compact)?;
                self.skip(len)
            }
            Kind::Blob => self.blob(compact),
            Kind::Array(&element) => self.array(element, compact),
            Kind::Struct(shape) => self.structure(shape),
            Kind::Optional(shape) => match self.take()? {
                [1] => self.structure(shape),
                _ => Ok(()),
            },
        }
    }

    fn blob(&mut self, compact: bool) -> Result<(), Fault> {
        let before = self.rest.len();
        let len = self.length(compact)?;
        if let (0, Some(patched)) = (len, &mut self.patched) {
            // Null and empty take the same room: 0 and 1 as varints, and otherwise -1 and 0.
            let start = patched.len() - before;
            match compact {
                true => patched[start] |= 1,
                false => patched[start..start + 4].fill(0),
            }
        }
        self.skip(len)
    }

    fn array(&mut self, element: Kind, compact: bool) -> Result<(), Fault> {
        let count = self.length(compact)?;
        if count > self.rest.len() {
            return Err(Fault::ImpossibleCount(count));
        }
        self.spend(count.saturating_mul(element.size()))?;
        match element {
            Kind::Fixed(len) => self.skip(count.saturating_mul(len)),
            _ => (0..count).try_for_each(|_| self.value(element, compact)),
        }
    }

    fn tagged_fields(&mut self, shape: &Shape) -> Result<(), Fault> {
        let mut map_size = TAG_MAP_SIZE;
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let len = self.varint()? as usize;
            let Some(field) = shape.fields.iter().find(|field| field.tag == Some(tag)) else {
                self.skip(len)?;
                self.spend(std::mem::take(&mut map_size) + TAG_ENTRY_SIZE)?;
                continue;
            };
            // The decoder ignores the stated length of a field that it knows, so skipping by that
            // length would let it read bytes as counts that were never checked.
            let before = self.rest.len();
            if field.is_in(self.version) {
                self.value(field.kind, true)?;
            }
            if !field.is_in(self.version) || before - self.rest.len() != len {
                return Err(Fault::BadTag(tag));
            }
        }
        Ok(())
    }

    /// Null counts as empty. Where it is not allowed, the decoder refuses it safely.
    fn length(&mut self, compact: bool) -> Result<usize, Fault> {
        if compact {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            null_as_empty(i32::from_be_bytes(self.take()?))
        }
    }

    /// Like the decoder, stops after five bytes whatever the last one says, and drops excess bits.
    fn varint(&mut self) -> Result<u32, Fault> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(value)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Fault::CutShort)?;
        self.rest = rest;
        Ok(*taken)
    }

    fn skip(&mut self, len: usize) -> Result<(), Fault> {
        self.rest = self.rest.get(len..).ok_or(Fault::CutShort)?;
        Ok(())
    }

    fn spend(&mut self, size: usize) -> Result<(), Fault> {
        self.budget = self.budget.checked_sub(size).ok_or(Fault::OverBudget)?;
        Ok(())
    }
}

fn null_as_empty(len: i32) -> Result<usize, Fault> {
    match len {
        -1 => Ok(0),
        _ => usize::try_from(len).map_err(|_| Fault::NegativeLength(len)),
    }
}
