//! Walks a request before it is decoded.
//!
//! The decoders of `kafka-protocol` reserve memory for whatever count an array claims. This walk
//! takes the steps that they will take, so they see only counts that real elements back up.

#[rustfmt::skip]
mod table;

use crate::Api;

/// Caps what a request can expand to: a few bytes on the wire can be a hundred once decoded.
const MAX_ELEMENTS: usize = 1 << 20;

/// A field's first and last version, its tag if it has one, and its kind.
struct Field(i16, i16, Option<u32>, Kind);

enum Kind {
    Fixed(usize),
    Str,
    Blob,
    Array(&'static Kind),
    Struct(&'static [Field]),
}

/// Checks a request, from the start of its header to its end.
pub(crate) fn is_sound(frame: &[u8], key: i16, version: i16) -> bool {
    let Some(&(_, first_flexible, fields)) = table::REQUESTS.iter().find(|entry| entry.0 == key)
    else {
        return false;
    };
    let mut walk = Walk { rest: frame, version, flexible: false, budget: MAX_ELEMENTS };
    // The client id never has the compact encoding.
    let header = walk.skip(8).and_then(|()| walk.value(&Kind::Str));
    walk.flexible = version >= first_flexible;
    let (place, added_bytes) = added(key, version);
    let (before, after) = fields.split_at(place);
    header
        .and_then(|()| walk.fields(&[]))
        .and_then(|()| before.iter().try_for_each(|field| walk.value(&field.3)))
        .and_then(|()| walk.skip(added_bytes))
        .and_then(|()| walk.fields(after))
        .is_some()
}

/// For a version that is newer than the table: after how many fields it adds how many bytes.
fn added(key: i16, version: i16) -> (usize, usize) {
    match Api::from_key(key) {
        Some(Api::ShareFetch) if version >= 2 => (8, 2),
        Some(Api::ShareAcknowledge) if version >= 2 => (3, 1),
        _ => (0, 0),
    }
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    budget: usize,
}

impl Walk<'_> {
    fn fields(&mut self, fields: &[Field]) -> Option<()> {
        let version = self.version;
        let present = || fields.iter().filter(|field| (field.0..=field.1).contains(&version));
        for Field(.., kind) in present().filter(|field| field.2.is_none()) {
            self.value(kind)?;
        }
        let tagged = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..tagged {
            // An unknown tag costs a map of its own.
            self.budget = self.budget.checked_sub(4)?;
            let (tag, size) = (self.varint()?, self.varint()?);
            match present().find(|field| field.2 == Some(tag)) {
                // The decoders read a known field in place, whatever its stated size.
                Some(Field(.., kind)) => self.value(kind)?,
                None => self.skip(size as usize)?,
            }
        }
        Some(())
    }

    fn value(&mut self, kind: &Kind) -> Option<()> {
        match kind {
            Kind::Fixed(size) => self.skip(*size),
            Kind::Str => {
                let length = self.length(2).filter(|&length| length <= i16::MAX as usize)?;
                self.skip(length)
            }
            Kind::Blob => self.length(4).and_then(|length| self.skip(length)),
            Kind::Struct(fields) => self.fields(fields),
            Kind::Array(element) => {
                let count = self.length(4)?;
                self.budget = self.budget.checked_sub(count)?;
                (0..count).try_for_each(|_| self.value(element))
            }
        }
    }

    /// A length or a count, with null as zero.
    fn length(&mut self, width: usize) -> Option<usize> {
        if self.flexible {
            return Some(self.varint()?.saturating_sub(1) as usize);
        }
        let length = match *self.rest.split_off(..width)? {
            [a, b] => i16::from_be_bytes([a, b]).into(),
            [a, b, c, d] => i32::from_be_bytes([a, b, c, d]),
            _ => return None,
        };
        if length == -1 { Some(0) } else { length.try_into().ok() }
    }

    fn varint(&mut self) -> Option<u32> {
        let mut value = 0_u64;
        for shift in (0..35).step_by(7) {
            let byte = *self.rest.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value.try_into().ok();
            }
        }
        None
    }

    fn skip(&mut self, size: usize) -> Option<()> {
        self.rest.split_off(..size).map(drop)
    }
}
