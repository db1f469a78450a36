//! A `tower::Service` as a handler.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};

use tower_service::Service;

use super::handler::Function;
use super::{Builder, Failure, Input, Plain, Summary, run};
use crate::error::Result;
use crate::sync::lock;

impl<M: Plain> Builder<M> {
    /// Like [`run`](Self::run), for a service whose request is a [`Batch`](super::Batch) or one
    /// [`Record`](super::Record). Each lane has its own clone, and waits for it to be ready before
    /// each call. Its response is dropped, and its error follows the failure policy.
    pub async fn run_service<I, S>(self, service: S) -> Result<Summary>
    where
        I: Input,
        S: Service<I, Error: Into<Failure>, Future: Send> + Clone + Send + 'static,
    {
        let of_lane = LaneService(Arc::new(Mutex::new(service)));
        let handler = move |input: I| {
            let service = of_lane.for_call();
            async move {
                poll_fn(|cx| lock(&service).poll_ready(cx)).await.map_err(Into::into)?;
                let response = lock(&service).call(input);
                response.await.map(drop).map_err(Into::into)
            }
        };
        run::start::<I>(self.settings, |_| Ok(Function::erased(handler))).await
    }
}

/// A lane shares its service with its one running call. Another lane gets another service.
struct LaneService<S>(Arc<Mutex<S>>);

impl<S> LaneService<S> {
    fn for_call(&self) -> Arc<Mutex<S>> {
        self.0.clone()
    }
}

impl<S: Clone> Clone for LaneService<S> {
    fn clone(&self) -> Self {
        Self(Arc::new(Mutex::new(lock(&self.0).clone())))
    }
}
