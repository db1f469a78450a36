//! Bytes, text and numbers, as the serializers of Java's client write them.

use std::future::ready;
use std::marker::PhantomData;

use bytes::Bytes;

use super::{Decode, Encode, Input, Output};
use crate::error::{Error, Result};

/// The key or value of a typed handler that has given that part no codec. It costs nothing, and
/// holds nothing: the bytes are in the record's `raw()`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Undecoded;

impl Decode for Undecoded {
    type Value = Self;

    async fn decode(&self, _: Input<'_>) -> Result<Self> {
        Ok(Self)
    }

    #[inline]
    fn decode_now(&self, _: &Input<'_>) -> Option<Self> {
        Some(Self)
    }
}

/// Bytes as they are. A typed producer has it for a part that is given no other codec.
#[derive(Debug, Clone, Copy, Default)]
pub struct Raw;

impl<T: AsRef<[u8]> + ?Sized> Encode<T> for Raw {
    fn encode(&self, value: &T, output: &mut Output<'_>) -> impl Future<Output = Result<()>> {
        output.bytes().extend_from_slice(value.as_ref());
        ready(Ok(()))
    }
}

impl Decode for Raw {
    type Value = Bytes;

    async fn decode(&self, input: Input<'_>) -> Result<Bytes> {
        Ok(input.to_bytes())
    }

    #[inline]
    fn decode_now(&self, input: &Input<'_>) -> Option<Bytes> {
        Some(input.to_bytes())
    }
}

/// UTF-8, as Java's `StringSerializer` writes it. Other bytes are an error, where Java would
/// replace them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Text;

impl<T: AsRef<str> + ?Sized> Encode<T> for Text {
    fn encode(&self, value: &T, output: &mut Output<'_>) -> impl Future<Output = Result<()>> {
        output.bytes().extend_from_slice(value.as_ref().as_bytes());
        ready(Ok(()))
    }
}

impl Decode for Text {
    type Value = String;

    async fn decode(&self, input: Input<'_>) -> Result<String> {
        str::from_utf8(input.bytes()).map(str::to_owned).map_err(Error::invalid_data)
    }

    #[inline]
    fn decode_now(&self, input: &Input<'_>) -> Option<String> {
        str::from_utf8(input.bytes()).ok().map(str::to_owned)
    }
}

/// A big-endian `i16`, `i32`, `i64`, `f32` or `f64`, as Java's `ShortSerializer`,
/// `IntegerSerializer`, `LongSerializer`, `FloatSerializer` and `DoubleSerializer` write them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Number<T>(PhantomData<T>);

impl<T> Number<T> {
    /// The codec.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Encode<$number> for Number<$number> {
            #[inline]
            async fn encode(&self, value: &$number, output: &mut Output<'_>) -> Result<()> {
                output.bytes().extend_from_slice(&value.to_be_bytes());
                Ok(())
            }
        }

        impl Decode for Number<$number> {
            type Value = $number;

            async fn decode(&self, input: Input<'_>) -> Result<$number> {
                let bytes = input.bytes();
                bytes.try_into().map(<$number>::from_be_bytes).map_err(|_| {
                    let (name, size) = (stringify!($number), size_of::<$number>());
                    Error::invalid_data(format!("an {name} has {size} bytes, not {}", bytes.len()))
                })
            }

            #[inline]
            fn decode_now(&self, input: &Input<'_>) -> Option<$number> {
                input.bytes().try_into().ok().map(<$number>::from_be_bytes)
            }
        }
    )*};
}

numbers!(i16, i32, i64, f32, f64);
