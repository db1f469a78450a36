//! A handler's error.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::iter::successors;
use std::sync::Arc;

use crate::error::RegistryFault;
use crate::sync::panic_text;

/// Bounds the walk along `source()`, since a chain of causes may be cyclic.
const MAX_CAUSES: usize = 16;

fn causes(error: &dyn StdError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    successors(error.source(), |&cause| cause.source()).take(MAX_CAUSES)
}

/// Why a handler failed. Any error or text converts to it, so `?` works on all of them.
#[derive(Clone)]
pub struct Failure {
    error: Arc<dyn StdError + Send + Sync>,
    is_permanent: bool,
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error: Arc<dyn StdError + Send + Sync> = error.into().into();
        let wrapped = causes(&*error).find_map(|cause| cause.downcast_ref::<Wrapped>());
        Self { is_permanent: wrapped.is_some_and(|it| it.0.is_permanent), error }
    }
}

/// A failure as an ordinary error. Boxing it through `anyhow` hides its own type but not that of
/// its source, so the source is what [`Failure::from`] looks for.
#[derive(Debug)]
struct AsError(Wrapped);

#[derive(Debug)]
struct Wrapped(Failure);

impl fmt::Display for AsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Wrapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.error.fmt(f)
    }
}

impl StdError for AsError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl StdError for Wrapped {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.error.source()
    }
}

impl Failure {
    /// A failure that no retry can fix, such as a record that cannot be parsed. Its records go
    /// straight to the [policy](super::OnFailure)'s last step.
    ///
    /// ```
    /// use milena::worker::{Batch, Failure, HandlerResult};
    ///
    /// async fn check(batch: Batch) -> HandlerResult {
    ///     for record in &batch {
    ///         if let Err(error) = str::from_utf8(record.value().unwrap_or_default()) {
    ///             batch.fail(&record, Failure::permanent(error));
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self { is_permanent: true, ..error.into() }
    }

    /// Whether it was made by [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// The failure as an ordinary error, for a handler that returns `anyhow::Result` or a boxed
    /// error. A permanent one is still permanent when it comes back that way.
    pub fn into_error(self) -> impl StdError + Send + Sync + 'static {
        AsError(Wrapped(self))
    }

    pub(super) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        Self::from(format!("it panicked: {}", panic_text(payload)))
    }

    pub(super) fn as_client_error(&self) -> Option<&crate::Error> {
        self.error.downcast_ref()
    }

    pub(super) fn registry_fault(&self) -> Option<&RegistryFault> {
        causes(&*self.error).find_map(|cause| cause.downcast_ref())
    }

    pub(super) fn into_source(self) -> Arc<dyn StdError + Send + Sync> {
        self.error
    }
}

/// The error and its causes.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.error.to_string();
        for cause in causes(&*self.error) {
            // Some errors end with their cause already.
            let cause = cause.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
