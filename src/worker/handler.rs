//! The application's handler, and the forms in which the engine holds it.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{self, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Fuse};

use super::assignment::RecordSlice;
use super::health::{CallTimer, RunningCalls};
use super::{Batch, Context, Failure, Record};
use crate::consumer;
use crate::sync::lock;

/// What a handler returns. `Ok` means that the batch is finished, and may be committed.
pub type HandlerResult = Result<(), Failure>;

/// Handles batches, with state of its own.
///
/// Calls that run at once each have their own clone, so that state needs no lock. A clone is
/// dropped when its partitions go to another member, or when a call panics or is cancelled.
///
/// ```
/// use milena::worker::{Batch, Handler, HandlerResult};
///
/// #[derive(Clone, Default)]
/// struct Count(usize);
///
/// impl Handler for Count {
///     async fn handle(&mut self, batch: Batch) -> HandlerResult {
///         self.0 += batch.len();
///         Ok(())
///     }
/// }
/// ```
pub trait Handler: Clone + Send + Sync + 'static {
    /// Handles one batch. The future is dropped if the call is cancelled.
    fn handle(&mut self, batch: Batch) -> impl Future<Output = HandlerResult> + Send;
}

impl<F, Fut> Handler for F
where
    F: FnMut(Batch) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = HandlerResult> + Send,
{
    fn handle(&mut self, batch: Batch) -> impl Future<Output = HandlerResult> + Send {
        self(batch)
    }
}

/// What a handler can take: a [`Batch`], or one [`Record`] at a time.
pub trait Input: sealed::Sealed + Send + 'static {}

impl Input for Batch {}
impl Input for Record {}

pub(super) mod sealed {
    use super::{Batch, Context, Record, consumer};

    pub trait Sealed {
        const IS_ONE_RECORD: bool;

        fn of<'a>(slices: impl Iterator<Item = &'a consumer::Batch>, context: Context) -> Self;
    }

    impl Sealed for Batch {
        const IS_ONE_RECORD: bool = false;

        fn of<'a>(slices: impl Iterator<Item = &'a consumer::Batch>, context: Context) -> Self {
            Self::new(slices.cloned().collect(), context)
        }
    }

    impl Sealed for Record {
        const IS_ONE_RECORD: bool = true;

        fn of<'a>(mut slices: impl Iterator<Item = &'a consumer::Batch>, context: Context) -> Self {
            let record = slices.next().and_then(consumer::Batch::first);
            Self::new(record.expect("a call has a record").to_record(), context)
        }
    }
}

pub(super) fn input<I: Input>(slices: &[RecordSlice], context: &Context) -> I {
    I::of(slices.iter().map(|slice| &slice.records), context.clone())
}

/// A call's future: in a box of its own, or in one that its handler reuses.
pub(super) type CallFuture<'a> =
    Either<BoxFuture<'a, HandlerResult>, Pin<&'a mut (dyn Future<Output = HandlerResult> + Send)>>;

/// A handler with its type erased, so that the engine is compiled once.
pub(super) trait DynHandler: Send + Sync {
    /// Comes before each call, with its records. The wait does not count towards the call's timeout.
    fn poll_ready(
        &mut self,
        _: &mut task::Context<'_>,
        _: &[RecordSlice],
        _: &Context,
    ) -> Poll<HandlerResult> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, slices: &[RecordSlice], context: &Context) -> CallFuture<'_>;

    fn duplicate(&self) -> Box<dyn DynHandler>;

    /// Whether its wait in `poll_ready` ends by itself soon after a rebalance has begun, and so needs
    /// no limit from `max.poll.interval.ms`.
    fn gives_way_to_rebalances(&self) -> bool {
        false
    }

    /// Whether dropping a call's future ends the call.
    fn is_interruptible(&self) -> bool {
        true
    }
}

impl<H: Handler> DynHandler for H {
    fn call(&mut self, slices: &[RecordSlice], context: &Context) -> CallFuture<'_> {
        Either::Left(Box::pin(self.handle(input(slices, context))))
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Box::new(self.clone())
    }
}

/// An application's function that takes an `I`, which may be a batch or a record, or either one
/// decoded.
pub(super) trait Callee<I>: Send + Sync + 'static {
    /// See [`DynHandler::is_interruptible`].
    const IS_INTERRUPTIBLE: bool;

    fn call_with(&mut self, input: I) -> CallFuture<'_>;

    fn copy(&self) -> Self;
}

/// A function whose future borrows nothing from it. So one box serves all its calls, and a call
/// allocates nothing.
pub(super) struct Function<I, F, Fut> {
    function: F,
    /// The mutex is never locked. It only makes this `Sync`, which the future need not be.
    future: Mutex<Pin<Box<Fuse<Fut>>>>,
    input: PhantomData<fn(I)>,
}

impl<I, F: FnMut(I) -> Fut, Fut: Future> Function<I, F, Fut> {
    pub(super) fn new(function: F) -> Self {
        let future = Mutex::new(Box::pin(Fuse::<Fut>::terminated()));
        Self { function, future, input: PhantomData }
    }
}

impl<I: 'static, F, Fut> Callee<I> for Function<I, F, Fut>
where
    F: FnMut(I) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = HandlerResult> + Send + 'static,
{
    const IS_INTERRUPTIBLE: bool = true;

    #[inline]
    fn call_with(&mut self, input: I) -> CallFuture<'_> {
        let future = self.future.get_mut().unwrap_or_else(PoisonError::into_inner);
        future.set((self.function)(input).fuse());
        Either::Right(future.as_mut())
    }

    fn copy(&self) -> Self {
        Self::new(self.function.clone())
    }
}

impl<I, F, Fut> DynHandler for Function<I, F, Fut>
where
    I: Input,
    F: FnMut(I) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = HandlerResult> + Send + 'static,
{
    fn call(&mut self, slices: &[RecordSlice], context: &Context) -> CallFuture<'_> {
        self.call_with(input(slices, context))
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Box::new(self.copy())
    }
}

/// A clone of the handler, with the id that its calls see as `worker_id`. The clone is made when it
/// is first needed.
pub(super) struct HandlerInstance {
    pub(super) id: usize,
    pub(super) handler: Option<Box<dyn DynHandler>>,
    pub(super) timer: CallTimer,
}

/// The handler instances of one lane, or of all of a member's key-ordered lanes. It grows to the
/// largest number of concurrent calls.
pub(super) struct HandlerPool(Mutex<PoolState>);

struct PoolState {
    idle: Vec<HandlerInstance>,
    next_id: usize,
}

impl HandlerPool {
    pub(super) fn numbered_from(next_id: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(PoolState { idle: Vec::new(), next_id })))
    }

    pub(super) fn take(&self, running_calls: &RunningCalls) -> HandlerInstance {
        let mut pool = lock(&self.0);
        pool.idle.pop().unwrap_or_else(|| {
            pool.next_id += 1;
            HandlerInstance { id: pool.next_id - 1, handler: None, timer: running_calls.timer() }
        })
    }

    pub(super) fn put_back(&self, instance: HandlerInstance) {
        instance.timer.stop();
        lock(&self.0).idle.push(instance);
    }
}
