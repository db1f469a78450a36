//! An unbounded queue to a task, from which every item is either taken or handed back.
//!
//! tokio's channel does not promise that before version 1.55. An item that is sent while the
//! receiver closes can stay in it for as long as a sender lives, and whoever waits for the reply to
//! that item waits for ever. Here one lock decides between the send and the close.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::lock;

struct State<T> {
    items: VecDeque<T>,
    is_closed: bool,
    receiver: Option<Waker>,
}

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = State { items: VecDeque::new(), is_closed: false, receiver: None };
    let state = Arc::new(Mutex::new(state));
    (Sender(state.clone()), Receiver(state))
}

/// Dropping it closes the queue.
pub(crate) struct Sender<T>(Arc<Mutex<State<T>>>);

impl<T> Sender<T> {
    /// Hands the item back if the queue is closed.
    pub(crate) fn send(&self, item: T) -> Result<(), T> {
        let mut state = lock(&self.0);
        if state.is_closed {
            return Err(item);
        }
        state.items.push_back(item);
        let receiver = state.receiver.take();
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
        Ok(())
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.0).is_closed
    }

    /// The receiver still gets what has been sent.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        let receiver = state.receiver.take();
        drop(state);
        receiver.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// Dropping it closes the queue, and drops what is in it.
pub(crate) struct Receiver<T>(Arc<Mutex<State<T>>>);

impl<T> Receiver<T> {
    /// `None` once the queue is closed and empty.
    pub(crate) fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let mut state = lock(&self.0);
        let item = state.items.pop_front();
        if item.is_some() || state.is_closed {
            return Poll::Ready(item);
        }
        if !state.receiver.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            state.receiver = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Cancel-safe.
    pub(crate) async fn recv(&mut self) -> Option<T> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Takes what has been sent so far.
    pub(crate) fn drain(&mut self) -> VecDeque<T> {
        std::mem::take(&mut lock(&self.0).items)
    }

    /// Refuses further items, and gives the last ones.
    pub(crate) fn close(&mut self) -> VecDeque<T> {
        let mut state = lock(&self.0);
        state.is_closed = true;
        std::mem::take(&mut state.items)
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.close();
    }
}

#[cfg(test)]
mod models {
    use tokio::sync::oneshot;

    use super::*;
    use crate::sync::model::{self, block_on, spawn};

    #[test]
    fn an_item_sent_during_the_close_is_taken_or_handed_back() {
        model::check_all(|| {
            let (sender, mut receiver) = channel();
            let closer = spawn(move || (receiver.close(), receiver));
            let refused = [1, 2].map(|item| sender.send(item).err());
            let (taken, _receiver) = closer.join().unwrap();
            assert!(taken.into_iter().chain(refused.into_iter().flatten()).eq([1, 2]));
        });
    }

    #[test]
    fn nobody_waits_for_the_reply_from_a_receiver_that_is_gone() {
        model::check_all(|| {
            let (sender, receiver) = channel::<oneshot::Sender<()>>();
            let ending = spawn(move || drop(receiver));
            let (reply, outcome) = oneshot::channel();
            drop(sender.send(reply));
            block_on(outcome).unwrap_err();
            ending.join().unwrap();
        });
    }

    #[test]
    fn the_receiver_wakes_for_each_item_and_for_the_end() {
        model::check(1000, || {
            let (sender, mut receiver) = channel();
            let sending = spawn(move || (1..=2).for_each(|item| sender.send(item).unwrap()));
            let received = [(); 3].map(|()| block_on(receiver.recv()));
            assert_eq!(received, [Some(1), Some(2), None]);
            sending.join().unwrap();
        });
    }
}
