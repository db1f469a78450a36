//! One of a consumer's queues, shared by all who read it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use milena::consumer::{Event, Record, RecordStream};
use milena::{ErrorKind, TopicPartition};
use tokio::runtime::Handle;
use tokio::sync::futures::Notified;

use super::session::Session;
use crate::wait::{Bell, Callback, lock};

pub(super) enum Item {
    Record(Record),
    News(milena::Result<Event>),
}

pub(super) struct Lane {
    state: Mutex<State>,
    open: Box<dyn Fn() -> RecordStream + Send + Sync>,
    bell: Arc<Bell>,
    /// Rings the bell.
    waker: Waker,
}

struct State {
    session: Arc<Session>,
    stream: RecordStream,
    /// Found while looking ahead.
    news: Option<milena::Result<Event>>,
    /// Callers that wait. While there are any, or a callback, milena must know to ring the bell.
    waiters: usize,
    has_callback: bool,
    is_registered: bool,
    /// The next rebalance waits while a thread is in the callback of the last.
    is_rebalancing: bool,
    has_ended: bool,
}

impl Lane {
    pub(super) fn new(
        session: Arc<Session>,
        bell: Arc<Bell>,
        open: impl Fn() -> RecordStream + Send + Sync + 'static,
    ) -> Self {
        let state = State {
            session,
            stream: open(),
            news: None,
            waiters: 0,
            has_callback: false,
            is_registered: false,
            is_rebalancing: false,
            has_ended: false,
        };
        Self { state: Mutex::new(state), open: Box::new(open), waker: bell.clone().into(), bell }
    }

    /// After a rebalance is taken, no other is until [`end_rebalance`](Self::end_rebalance).
    #[inline]
    pub(super) fn take(&self) -> Option<Item> {
        let mut state = lock(&self.state);
        let item = state.take();
        if (state.waiters > 0 || state.has_callback) && state.watch(&self.waker) && item.is_none() {
            self.bell.ring();
        }
        item
    }

    pub(super) fn forget_end(&self, is_moved: impl Fn(&TopicPartition) -> bool) {
        lock(&self.state).news.take_if(|news| {
            matches!(news, Ok(Event::EndOfPartition { partition, .. }) if is_moved(partition))
        });
    }

    pub(super) fn end_rebalance(&self) {
        let mut state = lock(&self.state);
        state.is_rebalancing = false;
        if state.news.is_some() {
            self.bell.ring();
        }
    }

    /// Ends when there may be something new since the next call of [`take`](Self::take).
    pub(super) fn wait(&self) -> Wait<'_> {
        lock(&self.state).waiters += 1;
        Wait { lane: self, rung: Box::pin(self.bell.listen()) }
    }

    pub(super) fn set_callback(&self, callback: Option<(Callback, Handle)>) {
        let has_callback = callback.is_some();
        self.bell.set_callback(callback);
        let mut state = lock(&self.state);
        state.has_callback = has_callback;
        if has_callback {
            state.watch(&self.waker);
        }
        self.stop_watching(&mut state);
    }

    /// To milena, a reader that waits is alive, and `max.poll.interval.ms` would never run out.
    fn stop_watching(&self, state: &mut State) {
        if state.is_registered && state.waiters == 0 && !state.has_callback {
            (state.stream, state.is_registered) = ((self.open)(), false);
        }
    }
}

impl State {
    #[inline]
    fn take(&mut self) -> Option<Item> {
        loop {
            if self.news.is_some() {
                return self.take_news();
            }
            if let Some(record) = self.stream.take_ready() {
                return Some(Item::Record(record));
            }
            if !self.look(None) {
                return None;
            }
        }
    }

    fn take_news(&mut self) -> Option<Item> {
        if self.is_held_back() {
            return None;
        }
        let news = self.news.take()?;
        self.is_rebalancing |= is_rebalance(&news);
        Some(Item::News(news))
    }

    fn is_held_back(&self) -> bool {
        self.is_rebalancing && self.news.as_ref().is_some_and(is_rebalance)
    }

    /// Says whether there is something to take, and otherwise has `waker` woken when there is.
    fn watch(&mut self, waker: &Waker) -> bool {
        // With a waker, milena may make a busy reader yield, which would ring the bell for nothing.
        self.look(None) || self.look(Some(waker))
    }

    fn look(&mut self, waker: Option<&Waker>) -> bool {
        while self.news.is_none() && !self.has_ended {
            let polled = self.stream.poll_event(waker);
            self.is_registered = polled.is_pending() && waker.is_some();
            let Poll::Ready(found) = polled else { return false };
            let Some(news) = found.transpose() else { return true };
            // This cannot wait for the application's next poll, since commits go on meanwhile.
            match &news {
                Ok(Event::Reset(reset)) => self.session.note_reset(reset),
                Err(error) if self.session.absorb(error) => continue,
                _ => {}
            }
            self.has_ended = news.as_ref().is_err_and(is_final);
            self.news = Some(news).filter(is_for_the_application);
        }
        self.news.is_some() && !self.is_held_back()
    }
}

fn is_rebalance(news: &milena::Result<Event>) -> bool {
    matches!(news, Ok(Event::Assigned(_) | Event::Revoked(_) | Event::Lost(_)))
}

/// milena repeats such an error at every read.
fn is_final(error: &milena::Error) -> bool {
    error.is_fatal() || error.kind() == ErrorKind::Closed
}

/// Many applications stop at any error, so whatever librdkafka would retry in silence is left out.
/// Brokers that cannot be reached are reported by the client, as there.
fn is_for_the_application(news: &milena::Result<Event>) -> bool {
    match news {
        Ok(event) => is_rebalance(news) || matches!(event, Event::EndOfPartition { .. }),
        Err(error) => match error.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition | ErrorKind::Stalled => true,
            ErrorKind::Closed => false,
            _ => !error.is_retriable(),
        },
    }
}

pub(super) struct Wait<'a> {
    lane: &'a Lane,
    rung: Pin<Box<Notified<'a>>>,
}

impl Future for Wait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.rung.as_mut().poll(cx)
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.lane.state);
        state.waiters -= 1;
        self.lane.stop_watching(&mut state);
    }
}
