//! JSON, through serde.

use std::fmt;
use std::future::ready;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Decode, Encode, Input, Output};
use crate::error::{Error, Result};

/// A `T` as plain JSON, with no schema. It needs the `json` feature.
///
/// A record that nests deeper than 128 levels does not decode.
///
/// ```no_run
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// use milena::typed::Json;
///
/// // Any type that implements serde's traits will do.
/// let baskets = kafka.producer().build()?.typed("baskets").values(Json::<Vec<u32>>::new());
/// baskets.send("u1", &vec![17_u32, 4]).await?;
/// # Ok(()) }
/// ```
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T> Json<T> {
    /// The codec.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Serialize> Encode<T> for Json<T> {
    fn encode(&self, value: &T, output: &mut Output<'_>) -> impl Future<Output = Result<()>> {
        ready(serde_json::to_writer(output.bytes(), value).map_err(Error::invalid_data))
    }
}

impl<T: DeserializeOwned + Send + 'static> Decode for Json<T> {
    type Value = T;

    #[inline]
    fn decode_now(&self, input: &Input<'_>) -> Option<T> {
        serde_json::from_slice(input.bytes()).ok()
    }

    async fn decode(&self, input: Input<'_>) -> Result<T> {
        serde_json::from_slice(input.bytes()).map_err(|error| match input.bytes() {
            [0, _, _, _, _, ..] => {
                Error::invalid_data("it is not JSON, and begins as a schema registry's prefix does")
                    .advise("read it with a codec of milena-registry")
            }
            _ => Error::invalid_data(error),
        })
    }
}

// Deriving these would ask the same of `T`.
impl<T> Clone for Json<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Json<T> {}

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json<{}>", std::any::type_name::<T>())
    }
}
