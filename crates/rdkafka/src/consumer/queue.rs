//! A consumer's queues, each shared by all who read it.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use milena::consumer::{Event, Record, RecordStream};
use milena::{ErrorKind, TopicPartition};
use tokio::runtime::Handle;
use tokio::sync::futures::Notified;

use super::inner::ConsumerInner;
use crate::wait::{Callback, QueueNotifier, lock};

pub(super) enum Item {
    Record(Record),
    Event(milena::Result<Event>),
}

pub(super) struct Queues {
    pub(super) main: MessageQueue,
    /// As in librdkafka, a partition never goes back to the main queue.
    split: Mutex<BTreeMap<TopicPartition, Arc<MessageQueue>>>,
}

impl Queues {
    pub(super) fn new(inner: &Arc<ConsumerInner>) -> Self {
        let (native, notifier) = (inner.native.clone(), inner.events.notifier.clone());
        let main = MessageQueue::new(inner.clone(), notifier, move || native.records());
        Self { main, split: Mutex::default() }
    }

    pub(super) fn split(
        &self,
        inner: &Arc<ConsumerInner>,
        name: TopicPartition,
    ) -> Arc<MessageQueue> {
        let open = |name: &TopicPartition| {
            let native = inner.native.queue([name]);
            Arc::new(MessageQueue::new(inner.clone(), Arc::default(), move || native.records()))
        };
        lock(&self.split).entry(name).or_insert_with_key(open).clone()
    }

    /// Discards the ends and the errors of partitions that a queue has read ahead, since a seek or
    /// a new assignment makes them stale.
    pub(super) fn discard_events(&self, is_moved: impl Fn(&TopicPartition) -> bool) {
        self.main.discard_event(&is_moved);
        lock(&self.split).values().for_each(|queue| queue.discard_event(&is_moved));
    }
}

/// The main queue, or a partition queue split from it. Any number of threads and streams may read
/// it.
///
/// Invariants:
///
/// - Records and events leave in milena's order. At most one event is read ahead.
/// - Only one rebalance event is out at a time. The next, and everything behind it, waits for
///   [`end_rebalance`](Self::end_rebalance).
/// - A waker stays registered with milena only while a caller is waiting or a non-empty callback is
///   set, so that `max.poll.interval.ms` can expire.
pub(super) struct MessageQueue {
    state: Mutex<QueueState>,
    open: Box<dyn Fn() -> RecordStream + Send + Sync>,
    notifier: Arc<QueueNotifier>,
    /// Calls [`QueueNotifier::notify`].
    waker: Waker,
}

struct QueueState {
    inner: Arc<ConsumerInner>,
    stream: RecordStream,
    /// An event or error that was read ahead, and goes out before any further record.
    next_event: Option<milena::Result<Event>>,
    /// A rebalance event that was given back, and goes out before anything else.
    put_off: Option<Event>,
    /// The callers that are waiting. While there are any, or there is a callback, the waker must be
    /// registered with milena.
    waiters: usize,
    has_callback: bool,
    is_registered: bool,
    /// Set until a rebalance's callback has returned and it is answered. The next waits for that.
    is_rebalancing: bool,
    has_ended: bool,
}

impl MessageQueue {
    fn new(
        inner: Arc<ConsumerInner>,
        notifier: Arc<QueueNotifier>,
        open: impl Fn() -> RecordStream + Send + Sync + 'static,
    ) -> Self {
        let state = QueueState {
            inner,
            stream: open(),
            next_event: None,
            put_off: None,
            waiters: 0,
            has_callback: false,
            is_registered: false,
            is_rebalancing: false,
            has_ended: false,
        };
        Self {
            state: Mutex::new(state),
            open: Box::new(open),
            waker: notifier.clone().into(),
            notifier,
        }
    }

    /// After a rebalance is taken, no other is until [`end_rebalance`](Self::end_rebalance).
    #[inline]
    pub(super) fn take(&self) -> Option<Item> {
        let mut state = lock(&self.state);
        let item = state.take();
        if (state.waiters > 0 || state.has_callback)
            && state.ready_or_register(&self.waker)
            && item.is_none()
        {
            self.notifier.notify();
        }
        item
    }

    fn discard_event(&self, is_moved: impl Fn(&TopicPartition) -> bool) {
        lock(&self.state).next_event.take_if(|event| match event {
            Ok(Event::EndOfPartition { partition, .. }) => is_moved(partition),
            Ok(_) => false,
            Err(error) => {
                let name = error.topic().zip(error.partition()).filter(|_| !error.is_fatal());
                name.is_some_and(|name| is_moved(&name.into()))
            }
        });
    }

    /// Gives back the rebalance event that was just taken, to be taken again after this rebalance.
    pub(super) fn put_back(&self, event: Event) {
        lock(&self.state).put_off = Some(event);
    }

    /// Starts a rebalance that has no event, unless another is under way.
    pub(super) fn begin_rebalance(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).is_rebalancing, true)
    }

    pub(super) fn end_rebalance(&self) {
        let mut state = lock(&self.state);
        state.is_rebalancing = false;
        if state.next_event.is_some() || state.put_off.is_some() {
            self.notifier.notify();
        }
    }

    /// The future ends when something may have arrived. Call [`take`](Self::take) before awaiting
    /// it, which registers the waker.
    pub(super) fn wait(&self) -> Wait<'_> {
        lock(&self.state).waiters += 1;
        Wait { queue: self, notified: Box::pin(self.notifier.listen()) }
    }

    pub(super) fn set_callback(&self, callback: Option<(Callback, Handle)>) {
        let has_callback = callback.is_some();
        self.notifier.set_callback(callback);
        let mut state = lock(&self.state);
        state.has_callback = has_callback;
        if has_callback {
            state.ready_or_register(&self.waker);
        }
        self.unregister_if_idle(&mut state);
    }

    /// Unregisters the waker by reopening the stream. milena counts a registered waker as an
    /// application that is polling, so `max.poll.interval.ms` would never expire.
    fn unregister_if_idle(&self, state: &mut QueueState) {
        if state.is_registered && state.waiters == 0 && !state.has_callback {
            (state.stream, state.is_registered) = ((self.open)(), false);
        }
    }
}

impl QueueState {
    #[inline]
    fn take(&mut self) -> Option<Item> {
        if self.put_off.is_some() && !std::mem::replace(&mut self.is_rebalancing, true) {
            return self.put_off.take().map(|event| Item::Event(Ok(event)));
        }
        loop {
            if self.next_event.is_some() {
                return self.take_event();
            }
            if let Some(record) = self.stream.take_ready() {
                return Some(Item::Record(record));
            }
            if !self.read_ahead(None) {
                return None;
            }
        }
    }

    fn take_event(&mut self) -> Option<Item> {
        if self.is_held_back() {
            return None;
        }
        let event = self.next_event.take()?;
        self.is_rebalancing |= is_rebalance(&event);
        Some(Item::Event(event))
    }

    fn is_held_back(&self) -> bool {
        self.is_rebalancing && self.next_event.as_ref().is_some_and(is_rebalance)
    }

    /// Returns whether there is something to take. If not, `waker` is woken when there is.
    fn ready_or_register(&mut self, waker: &Waker) -> bool {
        // Try without a waker first. With one, milena may make a busy reader yield, which would
        // cause a needless notification.
        self.read_ahead(None) || self.read_ahead(Some(waker))
    }

    fn read_ahead(&mut self, waker: Option<&Waker>) -> bool {
        while self.next_event.is_none() && !self.has_ended {
            let polled = self.stream.poll_event(waker);
            self.is_registered = polled.is_pending() && waker.is_some();
            let Poll::Ready(found) = polled else { return false };
            let Some(event) = found.transpose() else { return true };
            // Handle resets now rather than at the application's next poll, because auto-commit
            // could meanwhile commit an offset stored for the old log.
            match &event {
                Ok(Event::Reset(reset)) => self.inner.on_reset(reset),
                Err(error) if self.inner.recover_from_cluster_change(error) => continue,
                _ => {}
            }
            // milena repeats a fatal error at every read.
            self.has_ended = event.as_ref().is_err_and(milena::Error::is_fatal);
            self.next_event = Some(event).filter(is_for_the_application);
        }
        self.next_event.is_some() && !self.is_held_back()
    }
}

fn is_rebalance(event: &milena::Result<Event>) -> bool {
    matches!(event, Ok(Event::Assigned(_) | Event::Revoked(_) | Event::Lost(_)))
}

/// Many applications stop at any error, so those that librdkafka retries silently are left out.
/// Unreachable brokers are reported by the client's monitor instead.
fn is_for_the_application(event: &milena::Result<Event>) -> bool {
    match event {
        Ok(found) => is_rebalance(event) || matches!(found, Event::EndOfPartition { .. }),
        Err(error) => match error.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition | ErrorKind::Stalled => true,
            ErrorKind::Closed => false,
            _ => !error.is_retriable(),
        },
    }
}

pub(super) struct Wait<'a> {
    queue: &'a MessageQueue,
    notified: Pin<Box<Notified<'a>>>,
}

impl Future for Wait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.notified.as_mut().poll(cx)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.queue.state);
        state.waiters -= 1;
        self.queue.unregister_if_idle(&mut state);
    }
}
