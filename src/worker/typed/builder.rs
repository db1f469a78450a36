//! Giving a handler consumer its codecs, and running it with them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::TryFutureExt;

use super::decoding::Decoding;
use super::{TypedBatch, TypedRecord};
use crate::error::Result;
use crate::producer::Producer;
use crate::typed::{Decode, Undecoded};
use crate::worker::blocking::Blocking;
use crate::worker::handler::{Callee, Function};
use crate::worker::{
    Batch, Batched, Builder, ExactlyOnce, Failure, HandlerResult, KeyOrdered, Plain, Queued,
    Record, Summary, Throttled, run,
};

/// The kind `M`, with the codecs `K` and `V` for its keys and values.
pub struct Typed<M, K, V> {
    keys: K,
    values: V,
    kind: PhantomData<M>,
}

impl<M, K, V> fmt::Debug for Typed<M, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Typed").finish_non_exhaustive()
    }
}

impl<M> Builder<M> {
    fn with_codecs<N, K, V>(self, keys: K, values: V) -> Builder<Typed<N, K, V>> {
        Builder { settings: self.settings, kind: Some(Typed { keys, values, kind: PhantomData }) }
    }
}

macro_rules! first_codec {
    ($($kind:ty),*) => {$(
        impl Builder<$kind> {
            /// Decodes values with this codec, so that the handler gets a [`TypedRecord`] or a
            /// [`TypedBatch`].
            ///
            /// A record that does not decode never reaches the handler. It fails alone, as
            /// [permanent](Failure::permanent). While a schema registry is down, records wait for
            /// it whatever the failure policy. The [`call_timeout`](Self::call_timeout) leaves
            /// decoding out.
            pub fn values<V: Decode>(self, codec: V) -> Builder<Typed<$kind, Undecoded, V>> {
                self.with_codecs(Undecoded, codec)
            }

            /// Like [`values`](Self::values), for keys. Order by key is still by their bytes.
            pub fn keys<K: Decode>(self, codec: K) -> Builder<Typed<$kind, K, Undecoded>> {
                self.with_codecs(codec, Undecoded)
            }
        }
    )*};
}

first_codec!(Batched, Throttled, KeyOrdered, ExactlyOnce, Queued);

impl<M, K: Decode, V: Decode> Builder<Typed<M, K, V>> {
    /// Decodes values with this codec.
    pub fn values<C: Decode>(mut self, codec: C) -> Builder<Typed<M, K, C>> {
        let (keys, _) = self.take_codecs();
        self.with_codecs(keys, codec)
    }

    /// Decodes keys with this codec.
    pub fn keys<C: Decode>(mut self, codec: C) -> Builder<Typed<M, C, V>> {
        let (_, values) = self.take_codecs();
        self.with_codecs(codec, values)
    }

    fn take_codecs(&mut self) -> (K, V) {
        let Typed { keys, values, .. } = self.kind.take().expect("a typed builder has its codecs");
        (keys, values)
    }

    async fn run_batches<C: Callee<TypedBatch<K::Value, V::Value>>>(
        mut self,
        make_callee: impl FnOnce(Option<&Producer>) -> Result<C> + Send,
    ) -> Result<Summary> {
        let codecs = Arc::new(self.take_codecs());
        run::start::<Batch>(self.settings, |producer| {
            Ok(Decoding::erased(codecs, make_callee(producer)?))
        })
        .await
    }
}

impl<M: Plain, K: Decode, V: Decode> Builder<Typed<M, K, V>> {
    /// Calls `handler` for each batch until a shutdown or an error. Each lane has its own clone.
    ///
    /// Dropping the future cancels the running calls, and commits and leaves in the background.
    pub async fn run<F, Fut>(self, handler: F) -> Result<Summary>
    where
        F: FnMut(TypedBatch<K::Value, V::Value>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        self.run_batches(|_| Ok(Function::new(handler))).await
    }

    /// Like [`run`](Self::run), for a handler that blocks. Calls run on threads outside the runtime.
    pub async fn run_blocking<F>(self, handler: F) -> Result<Summary>
    where
        F: FnMut(TypedBatch<K::Value, V::Value>) -> HandlerResult + Clone + Send + Sync + 'static,
    {
        self.run_batches(|_| Blocking::new(handler)).await
    }

    /// Calls a clone of `handler` for one record at a time, in the order that the kind of consumer
    /// keeps. An error fails only that record.
    pub async fn run_each<F, Fut>(self, handler: F) -> Result<Summary>
    where
        F: FnOnce(TypedRecord<K::Value, V::Value>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        self.run_fn(handler).await
    }

    /// Like [`run_each`](Self::run_each), for any async function or closure, whatever its error
    /// type, such as `anyhow::Error`.
    pub async fn run_fn<F, Fut, E>(mut self, handler: F) -> Result<Summary>
    where
        F: FnOnce(TypedRecord<K::Value, V::Value>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Failure> + 'static,
    {
        let codecs = Arc::new(self.take_codecs());
        let callee = Function::new(move |record| handler.clone()(record).err_into());
        run::start::<Record>(self.settings, |_| Ok(Decoding::erased(codecs, callee))).await
    }
}

impl<K: Decode, V: Decode> Builder<Typed<ExactlyOnce, K, V>> {
    /// Calls `handler` for each batch, with the producer whose records join that batch's
    /// transaction. Dead letters of records that did not decode join it too.
    ///
    /// Dropping the future aborts the open transaction, and leaves in the background.
    pub async fn run<F, Fut>(self, mut handler: F) -> Result<Summary>
    where
        F: FnMut(TypedBatch<K::Value, V::Value>, Producer) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        self.run_batches(|producer| {
            let producer = producer.expect("a transactional run has a producer").clone();
            Ok(Function::new(move |batch| handler(batch, producer.clone())))
        })
        .await
    }
}
