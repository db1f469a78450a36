//! The pieces of flexible messages, for the responses that `kafka-protocol` cannot decode. Their
//! bytes must have passed the shape check.

use anyhow::Result;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::protocol::buf::ByteBuf;

/// An array, whose count can be trusted because the shape check has found every element.
pub(super) fn structures<B: ByteBuf, T>(
    buf: &mut B,
    fields: impl Fn(&mut B) -> Result<T>,
) -> Result<Vec<T>> {
    let count = length(buf)?;
    let mut elements = Vec::with_capacity(count);
    for _ in 0..count {
        elements.push(fields(buf)?);
        skip_tagged_fields(buf)?;
    }
    Ok(elements)
}

pub(super) fn string(buf: &mut impl ByteBuf) -> Result<StrBytes> {
    let len = length(buf)?;
    Ok(StrBytes::from_utf8(buf.try_get_bytes(len)?)?)
}

pub(super) fn skip_tagged_fields(buf: &mut impl ByteBuf) -> Result<()> {
    for _ in 0..varint(buf)? {
        let (_tag, len) = (varint(buf)?, varint(buf)?);
        buf.try_get_bytes(len as usize)?;
    }
    Ok(())
}

/// Null counts as empty.
pub(super) fn length(buf: &mut impl ByteBuf) -> Result<usize> {
    Ok(varint(buf)?.saturating_sub(1) as usize)
}

/// Like the shape check, stops after five bytes whatever the last one says, and drops excess bits.
fn varint(buf: &mut impl ByteBuf) -> Result<u32> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = buf.try_get_u8()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Ok(value)
}
