//! A handler that blocks, on threads of the run's own.

use std::panic::resume_unwind;
use std::sync::Arc;

use futures_util::future::Either;
use tokio::runtime::Handle;

use super::assignment::RecordSlice;
use super::handler::{CallFuture, Callee, DynHandler, input};
use super::{Batch, Context, HandlerResult};
use crate::error::{Error, Result};
use crate::sync::Detached;

/// On the application's blocking pool, handlers that hang could use up the threads that DNS needs,
/// and would keep its runtime from shutting down. So each run has a pool for itself.
pub(super) struct Blocking<F> {
    prototype: Arc<F>,
    threads: Arc<Detached>,
    /// Absent while a thread has it.
    own: Option<F>,
}

impl<F> Blocking<F> {
    pub(super) fn new(handler: F) -> Result<Self> {
        let threads = Arc::new(Detached::blocking_pool("milena-handler")?);
        Ok(Self { prototype: Arc::new(handler), threads, own: None })
    }
}

impl<I: Send + 'static, F> Callee<I> for Blocking<F>
where
    F: FnMut(I) -> HandlerResult + Clone + Send + Sync + 'static,
{
    const IS_INTERRUPTIBLE: bool = false;

    fn call_with(&mut self, batch: I) -> CallFuture<'_> {
        Either::Left(Box::pin(async move {
            let mut handler = self.own.take().unwrap_or_else(|| F::clone(&self.prototype));
            let (runtime, span) = (Handle::current(), tracing::Span::current());
            let call = self.threads.spawn_blocking(move || {
                let _runtime = runtime.enter();
                (span.in_scope(|| handler(batch)), handler)
            });
            let (result, handler) = call.await.map_err(|end| match end.try_into_panic() {
                Ok(panic) => resume_unwind(panic),
                Err(end) => Error::from_join(end),
            })?;
            self.own = Some(handler);
            result
        }))
    }

    fn copy(&self) -> Self {
        Self { prototype: self.prototype.clone(), threads: self.threads.clone(), own: None }
    }
}

impl<F> DynHandler for Blocking<F>
where
    F: FnMut(Batch) -> HandlerResult + Clone + Send + Sync + 'static,
{
    fn call(&mut self, slices: &[RecordSlice], context: &Context) -> CallFuture<'_> {
        self.call_with(input(slices, context))
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Box::new(self.copy())
    }

    fn is_interruptible(&self) -> bool {
        Self::IS_INTERRUPTIBLE
    }
}
