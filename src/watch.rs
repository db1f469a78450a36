//! A watch channel whose receivers wake in a fixed order.
//!
//! tokio's wakes them in a random one, which would keep a seeded client from repeating exactly.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tokio::sync::watch;

use crate::sync::{Notify, Preemptible};

#[derive(Clone, Default)]
pub(crate) struct Sender<T> {
    value: Preemptible<watch::Sender<T>>,
    changed: Arc<Notify>,
}

/// Its waits do not end when the sender is dropped.
#[derive(Clone)]
pub(crate) struct Receiver<T> {
    value: Preemptible<watch::Receiver<T>>,
    changed: Arc<Notify>,
}

impl<T> Sender<T> {
    pub(crate) fn borrow(&self) -> watch::Ref<'_, T> {
        self.value.borrow()
    }

    pub(crate) fn subscribe(&self) -> Receiver<T> {
        Receiver { value: Preemptible::wrap(self.value.subscribe()), changed: self.changed.clone() }
    }

    pub(crate) fn send_modify(&self, change: impl FnOnce(&mut T)) {
        self.value.send_modify(change);
        self.changed.notify_waiters();
    }

    pub(crate) fn send_if_modified(&self, change: impl FnOnce(&mut T) -> bool) {
        if self.value.send_if_modified(change) {
            self.changed.notify_waiters();
        }
    }

    pub(crate) fn receiver_count(&self) -> usize {
        self.value.receiver_count()
    }

    /// Waits until there is no receiver.
    pub(crate) async fn closed(&self) {
        self.value.closed().await;
    }
}

impl<T> Receiver<T> {
    /// Waits for a value that has not been seen, and marks it as seen. Cancel-safe.
    pub(crate) async fn changed(&mut self) {
        self.wait_until(|value| value.borrow().has_changed()).await;
        self.value.mark_unchanged();
    }

    /// Cancel-safe.
    pub(crate) async fn wait_for(&self, wanted: impl Fn(&T) -> bool) {
        self.wait_until(|value| wanted(&value.borrow())).await;
    }

    async fn wait_until(&self, ready: impl Fn(&watch::Receiver<T>) -> bool) {
        loop {
            let changed = self.changed.notified();
            if ready(&self.value) {
                return;
            }
            changed.await;
        }
    }
}

impl<T> Deref for Receiver<T> {
    type Target = watch::Receiver<T>;

    fn deref(&self) -> &Self::Target {
        &self.value
    }
}

impl<T> DerefMut for Receiver<T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.value
    }
}
