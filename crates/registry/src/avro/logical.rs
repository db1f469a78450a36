//! Decimals and UUIDs as text, and which numbers a float keeps.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};
use uuid::Uuid;

use super::types::{Logical, Shape, Type};
use crate::problem::{Problem, Walked};

/// A decimal of more digits than this is left as bytes, since the time to convert one grows with the
/// square of its length.
const MAX_DIGITS: usize = 1000;

/// Whether it is kept as bytes, and shown as text.
pub(super) fn has_text(it: &Type) -> bool {
    match it.logical {
        Some(Logical::Decimal { precision, .. }) => precision <= MAX_DIGITS,
        Some(Logical::Uuid) => !matches!(it.shape, Shape::String),
        _ => false,
    }
}

/// For a type that [has text](has_text).
pub(super) fn to_text(it: &Type, bytes: &[u8]) -> Walked<String> {
    match it.logical {
        Some(Logical::Decimal { .. }) if bytes.len() > MAX_DIGITS => {
            Err(Problem::new("a decimal has more digits than its precision"))
        }
        Some(Logical::Decimal { scale, .. }) => {
            Ok(BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale as i64).to_plain_string())
        }
        _ => Ok(Uuid::from_slice(bytes).map_err(Problem::new)?.to_string()),
    }
}

/// For a type that [has text](has_text).
pub(super) fn from_text(it: &Type, text: &str) -> Walked<Vec<u8>> {
    let size = if let Shape::Fixed(size) = it.shape { size.min(MAX_DIGITS) } else { 0 };
    match it.logical {
        Some(Logical::Decimal { precision, scale }) => decimal(text, precision, scale, size)
            .ok_or_else(|| {
                Problem::new(format_args!(
                    "expected a decimal of up to {precision} digits, {scale} after its point"
                ))
            }),
        _ => Ok(uuid(text)?.as_bytes().into()),
    }
}

/// Other readers fail on a string that is declared a UUID and is none.
pub(super) fn checked_string<'a>(it: &Type, text: &'a str) -> Walked<&'a str> {
    if it.logical == Some(Logical::Uuid) {
        uuid(text)?;
    }
    Ok(text)
}

/// Whether it has the same digits once it is a float.
pub(super) fn float_keeps(number: f64) -> bool {
    number.is_nan()
        || f64::from(number as f32) == number
        || (number as f32).to_string().parse() == Ok(number)
}

/// The nearest float, unless that would be an infinity that the number is not.
pub(super) fn to_float(number: f64) -> Walked<f32> {
    if number.is_finite() && (number as f32).is_infinite() {
        return Err(Problem::new(format_args!("{number:e} does not fit float")));
    }
    Ok(number as f32)
}

fn uuid(text: &str) -> Walked<Uuid> {
    Uuid::try_parse(text).map_err(|_| Problem::new("expected a UUID"))
}

/// The unscaled value in two's complement, of at least `size` bytes. Nothing is ever rounded.
fn decimal(text: &str, precision: usize, scale: usize, size: usize) -> Option<Vec<u8>> {
    let number: BigDecimal =
        Some(text).filter(|text| text.len() <= 3 * MAX_DIGITS)?.parse().ok()?;
    if number.fractional_digit_count().unsigned_abs() > 3 * MAX_DIGITS as u64 {
        return None;
    }
    let scaled = number.with_scale(scale as i64);
    if scaled != number || scaled.digits() > precision as u64 {
        return None;
    }
    let (unscaled, _) = scaled.into_bigint_and_exponent();
    let bytes = unscaled.to_signed_bytes_be();
    let filler = if unscaled.sign() == Sign::Minus { 0xFF } else { 0 };
    Some([vec![filler; size.saturating_sub(bytes.len())], bytes].concat())
}
