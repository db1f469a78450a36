//! Shared values at whose every use a [model](super::model) may switch threads.
//!
//! Outside the unit tests each is the plain value, at no cost.

use std::ops::{Deref, DerefMut};
use std::sync::atomic;

/// A value that threads share without one of our locks, such as an atomic or an end of a channel.
#[derive(Debug, Default, Clone)]
pub(crate) struct Preemptible<T>(T);

impl<T> Preemptible<T> {
    pub(crate) const fn wrap(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Preemptible<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        #[cfg(test)]
        super::model::preempt();
        &self.0
    }
}

impl<T> DerefMut for Preemptible<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        #[cfg(test)]
        super::model::preempt();
        &mut self.0
    }
}

macro_rules! atomics {
    ($($name:ident($value:ty)),*) => {$(
        pub(crate) type $name = Preemptible<atomic::$name>;

        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                Self(value.into())
            }
        }

        #[cfg(test)]
        impl $name {
            /// What was read can be out of date by the next step, even if that is not preemptible.
            pub(crate) fn load(&self, order: atomic::Ordering) -> $value {
                let value = (**self).load(order);
                super::model::preempt();
                value
            }
        }
    )*};
}

atomics!(AtomicBool(bool), AtomicI64(i64), AtomicU64(u64), AtomicUsize(usize));

pub(crate) type Notify = Preemptible<tokio::sync::Notify>;

pub(crate) type Semaphore = Preemptible<tokio::sync::Semaphore>;

impl Semaphore {
    pub(crate) const MAX_PERMITS: usize = tokio::sync::Semaphore::MAX_PERMITS;

    pub(crate) fn new(permits: usize) -> Self {
        Self(tokio::sync::Semaphore::new(permits))
    }
}
