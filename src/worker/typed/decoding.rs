//! A handler that decodes its records before it calls the application's.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};

use super::{TypedBatch, TypedRecord};
use crate::typed::Decode;
use crate::worker::assignment::RecordSlice;
use crate::worker::handler::{CallFuture, Callee, DynHandler, input};
use crate::worker::{Context, HandlerResult, Input};

/// How long a codec that waits, as for a silent registry, may hold up a rebalance or a shutdown.
const DRAINING_GRACE: Duration = Duration::from_secs(1);

/// The application's input, or the result of a call that it has no part in.
type Decoded<T> = Result<T, HandlerResult>;

/// What a typed handler can take.
pub(super) trait TypedInput<K, V>: Sized + Send + 'static {
    type Raw: Input;

    /// Without a future, if the codecs can do that.
    fn decode_now(_: &[RecordSlice], _: &Context, _: &(K, V)) -> Option<Self> {
        None
    }

    fn decode(raw: Self::Raw, codecs: &(K, V)) -> impl Future<Output = Decoded<Self>> + Send;
}

impl<K: Decode, V: Decode> TypedInput<K, V> for TypedRecord<K::Value, V::Value> {
    type Raw = crate::worker::Record;

    #[inline(always)]
    fn decode_now(
        slices: &[RecordSlice],
        context: &Context,
        (keys, values): &(K, V),
    ) -> Option<Self> {
        Self::decode_now(&slices.first()?.records.first()?, context, keys, values)
    }

    async fn decode(record: Self::Raw, (keys, values): &(K, V)) -> Decoded<Self> {
        Self::decode(record, keys, values).await.map_err(Err)
    }
}

impl<K: Decode, V: Decode> TypedInput<K, V> for TypedBatch<K::Value, V::Value> {
    type Raw = crate::worker::Batch;

    async fn decode(batch: Self::Raw, (keys, values): &(K, V)) -> Decoded<Self> {
        let batch = Self::decode(batch, keys, values).await.map_err(Err)?;
        if batch.is_empty() { Err(Ok(())) } else { Ok(batch) }
    }
}

/// Decoding happens in [`poll_ready`](DynHandler::poll_ready), so that a slow registry cannot use up
/// the call's timeout and make a dead letter that way.
pub(super) struct Decoding<K, V, T, C> {
    codecs: Arc<(K, V)>,
    callee: C,
    /// The mutex is never locked. It only makes this `Sync`.
    state: Mutex<State<T>>,
}

enum State<T> {
    Idle,
    Decoding(BoxFuture<'static, Decoded<T>>),
    Decoded(Decoded<T>),
}

impl<K: Decode, V: Decode, T: TypedInput<K, V>, C: Callee<T>> Decoding<K, V, T, C> {
    pub(super) fn erased(codecs: Arc<(K, V)>, callee: C) -> Box<dyn DynHandler> {
        Box::new(Self { codecs, callee, state: Mutex::new(State::Idle) })
    }
}

impl<K: Decode, V: Decode, T: TypedInput<K, V>, C: Callee<T>> DynHandler for Decoding<K, V, T, C> {
    fn poll_ready(
        &mut self,
        cx: &mut task::Context<'_>,
        slices: &[RecordSlice],
        context: &Context,
    ) -> Poll<HandlerResult> {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let State::Idle = state {
            *state = match T::decode_now(slices, context, &self.codecs) {
                Some(decoded) => State::Decoded(Ok(decoded)),
                None => {
                    let raw = input(slices, context);
                    State::Decoding(
                        decode_or_give_up(raw, self.codecs.clone(), context.clone()).boxed(),
                    )
                }
            };
        }
        if let State::Decoding(future) = state {
            *state = State::Decoded(ready!(future.as_mut().poll(cx)));
        }
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: &[RecordSlice], _: &Context) -> CallFuture<'_> {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        match std::mem::replace(state, State::Idle) {
            State::Decoded(Ok(input)) => self.callee.call_with(input),
            State::Decoded(Err(result)) => Either::Left(Box::pin(std::future::ready(result))),
            State::Idle | State::Decoding(_) => unreachable!("a call follows `poll_ready`"),
        }
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Self::erased(self.codecs.clone(), self.callee.copy())
    }

    fn gives_way_to_rebalances(&self) -> bool {
        true
    }

    fn is_interruptible(&self) -> bool {
        C::IS_INTERRUPTIBLE
    }
}

async fn decode_or_give_up<K, V, T: TypedInput<K, V>>(
    raw: T::Raw,
    codecs: Arc<(K, V)>,
    context: Context,
) -> Decoded<T> {
    let grace_ends = pin!(context.draining().then(|()| tokio::time::sleep(DRAINING_GRACE)));
    tokio::select! {
        biased;
        decoded = T::decode(raw, &codecs) => return decoded,
        () = grace_ends => {}
        // The engine waits for a blocking call even after it has cancelled it.
        () = context.cancelled() => {}
    }
    context.note_kept(0);
    Err(Ok(()))
}
