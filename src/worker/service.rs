//! A `tower::Service` as a handler.

use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{self, Poll};

use futures_util::FutureExt;
use futures_util::future::{Either, Fuse, Map};
use tower_service::Service;

use super::assignment::RecordSlice;
use super::handler::{CallFuture, DynHandler, input};
use super::{Builder, Context, Failure, HandlerResult, Input, Plain, Summary, run};
use crate::error::Result;
use crate::sync::lock;

impl<M: Plain> Builder<M> {
    /// Like [`run`](Self::run), for a service whose request is a [`Batch`](super::Batch) or one
    /// [`Record`](super::Record). Each lane has its own clone, and waits for it to be ready before
    /// each call, which the [`call_timeout`](Self::call_timeout) leaves out. Its response is
    /// dropped, and its error follows the failure policy.
    pub async fn run_service<I, S>(self, service: S) -> Result<Summary>
    where
        I: Input,
        S: Service<I, Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
    {
        run::start::<I>(self.settings, |_| Ok(ServiceHandler::<I, S>::erased(service))).await
    }
}

type Response<I, S> = Result<<S as Service<I>>::Response, <S as Service<I>>::Error>;
type Call<I, S> = Fuse<Map<<S as Service<I>>::Future, fn(Response<I, S>) -> HandlerResult>>;

/// The mutexes make this `Sync`, which a service and its future need not be.
struct ServiceHandler<I, S: Service<I>> {
    service: Mutex<S>,
    /// One box serves all the calls.
    future: Mutex<Pin<Box<Call<I, S>>>>,
}

impl<I, S> ServiceHandler<I, S>
where
    I: Input,
    S: Service<I, Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
{
    fn erased(service: S) -> Box<dyn DynHandler> {
        let future = Mutex::new(Box::pin(Fuse::terminated()));
        Box::new(Self { service: Mutex::new(service), future })
    }
}

impl<I, S> DynHandler for ServiceHandler<I, S>
where
    I: Input,
    S: Service<I, Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
{
    fn poll_ready(
        &mut self,
        cx: &mut task::Context<'_>,
        _: &[RecordSlice],
        _: &Context,
    ) -> Poll<HandlerResult> {
        lock(&self.service).poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, slices: &[RecordSlice], context: &Context) -> CallFuture<'_> {
        let to_result: fn(Response<I, S>) -> _ = |response| response.map(drop).map_err(Into::into);
        let call = lock(&self.service).call(input(slices, context));
        let future = self.future.get_mut().unwrap_or_else(PoisonError::into_inner);
        future.set(call.map(to_result).fuse());
        Either::Right(future.as_mut())
    }

    fn duplicate(&self) -> Box<dyn DynHandler> {
        Self::erased(lock(&self.service).clone())
    }
}
