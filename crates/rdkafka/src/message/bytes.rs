//! Viewing values as bytes, and bytes as values.

/// A type that bytes can be viewed as, without a copy.
pub trait FromBytes {
    /// Why some bytes cannot be.
    type Error;

    /// Views the bytes.
    fn from_bytes(_: &[u8]) -> Result<&Self, Self::Error>;
}

impl FromBytes for [u8] {
    type Error = ();

    fn from_bytes(bytes: &[u8]) -> Result<&Self, ()> {
        Ok(bytes)
    }
}

impl FromBytes for str {
    type Error = std::str::Utf8Error;

    fn from_bytes(bytes: &[u8]) -> Result<&Self, Self::Error> {
        std::str::from_utf8(bytes)
    }
}

/// A type that can be sent as a key, a value or a header's value.
pub trait ToBytes {
    /// The bytes to send.
    fn to_bytes(&self) -> &[u8];
}

macro_rules! by_reference {
    ($($type:ty),*) => {$(
        impl ToBytes for $type {
            #[inline]
            fn to_bytes(&self) -> &[u8] {
                self.as_ref()
            }
        }
    )*};
}

by_reference!([u8], str, Vec<u8>, String);

impl<const N: usize> ToBytes for [u8; N] {
    fn to_bytes(&self) -> &[u8] {
        self
    }
}

impl<T: ToBytes> ToBytes for &T {
    fn to_bytes(&self) -> &[u8] {
        T::to_bytes(self)
    }
}

impl ToBytes for () {
    fn to_bytes(&self) -> &[u8] {
        &[]
    }
}
