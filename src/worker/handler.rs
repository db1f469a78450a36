//! The application's handler, and the forms in which the engine holds it.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::{Batch, Failure};
use crate::sync::lock;

/// What a handler returns. `Ok` means that the batch is finished, and may be committed.
pub type HandlerResult = Result<(), Failure>;

/// Handles batches, with state of its own.
///
/// Each lane works on its own clone, one call at a time, so that state needs no lock. The clone is
/// dropped when the lane's partitions go to another member, or when a call panics or is cancelled.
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

/// A handler with its type erased, so that the engine is compiled once.
pub(super) trait DynHandler: Send + Sync {
    fn call(&mut self, batch: Batch) -> BoxFuture<'_, HandlerResult>;

    fn duplicate(&self) -> Box<dyn DynHandler>;

    /// Whether dropping a call's future ends the call.
    fn is_interruptible(&self) -> bool {
        true
    }
}

impl<H: Handler> DynHandler for H {
    fn call(&mut self, batch: Batch) -> BoxFuture<'_, HandlerResult> {
        Box::pin(self.handle(batch))
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Box::new(self.clone())
    }
}

/// Runs each call on a thread of its own. On tokio's blocking pool, handlers that hang could use up
/// the threads that DNS needs, and would keep the runtime from shutting down.
pub(super) struct Blocking<F> {
    prototype: Arc<F>,
    /// Absent while a thread has it.
    own: Option<F>,
}

impl<F> Blocking<F> {
    pub(super) fn new(handler: F) -> Self {
        Self { prototype: Arc::new(handler), own: None }
    }
}

impl<F> DynHandler for Blocking<F>
where
    F: FnMut(Batch) -> HandlerResult + Clone + Send + Sync + 'static,
{
    fn call(&mut self, batch: Batch) -> BoxFuture<'_, HandlerResult> {
        Box::pin(async move {
            let mut handler = self.own.take().unwrap_or_else(|| F::clone(&self.prototype));
            let runtime = Handle::current();
            let (finished, on_finish) = oneshot::channel::<()>();
            let thread =
                std::thread::Builder::new().name("milena-handler".into()).spawn(move || {
                    let _finished = finished;
                    let _runtime = runtime.enter();
                    (handler(batch), handler)
                })?;
            let _dropped = on_finish.await;
            let (result, handler) = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
            self.own = Some(handler);
            result
        })
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Box::new(Self { prototype: self.prototype.clone(), own: None })
    }

    fn is_interruptible(&self) -> bool {
        false
    }
}

/// A clone of the handler, with the id that its calls see as `worker_id`. The clone is made when it
/// is first needed.
pub(super) struct HandlerInstance {
    pub(super) id: usize,
    pub(super) handler: Option<Box<dyn DynHandler>>,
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

    pub(super) fn take(&self) -> HandlerInstance {
        let mut pool = lock(&self.0);
        pool.idle.pop().unwrap_or_else(|| {
            pool.next_id += 1;
            HandlerInstance { id: pool.next_id - 1, handler: None }
        })
    }

    pub(super) fn put_back(&self, instance: HandlerInstance) {
        lock(&self.0).idle.push(instance);
    }
}
