//! What waits for the application's next poll, besides messages and delivery reports.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};

use crate::TopicPartitionList;
use crate::config::RDKafkaLogLevel;
use crate::error::{KafkaResult, RDKafkaErrorCode};
use crate::wait::{QueueNotifier, lock};

pub(crate) enum Event {
    Log(RDKafkaLogLevel, &'static str, String),
    Statistics(Vec<u8>),
    Error(RDKafkaErrorCode, String),
    Fatal(RDKafkaErrorCode, String),
    TokenDue,
    Committed {
        outcome: KafkaResult<()>,
        offsets: TopicPartitionList,
        is_automatic: bool,
    },
    /// A member without partitions has left its group.
    Unsubscribed,
}

impl Event {
    /// How many events of this kind are kept if the application does not poll. The oldest is
    /// dropped first.
    fn max_queued(&self) -> usize {
        match self {
            Self::Statistics(_) => 16,
            _ => 1024,
        }
    }
}

pub(crate) struct Events {
    queue: Mutex<VecDeque<Event>>,
    /// So that a poll which finds nothing takes no lock.
    len: AtomicUsize,
    fatal: OnceLock<(RDKafkaErrorCode, String)>,
    log_level: RDKafkaLogLevel,
    /// Shared with a consumer's main queue, and with a producer's delivery reports.
    pub(crate) notifier: Arc<QueueNotifier>,
}

impl Events {
    pub(super) fn new(log_level: RDKafkaLogLevel) -> Self {
        let (queue, len, fatal, notifier) = Default::default();
        Self { queue, len, fatal, log_level, notifier }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    pub(crate) fn push(&self, event: Event) {
        let mut queue = lock(&self.queue);
        let is_alike = |other: &Event| discriminant(other) == discriminant(&event);
        if queue.len() >= event.max_queued()
            && queue.iter().filter(|other| is_alike(other)).count() >= event.max_queued()
            && let Some(oldest) = queue.iter().position(is_alike)
        {
            queue.remove(oldest);
        }
        match event {
            // Applications poll once at startup to supply the first token, so this goes ahead of
            // any other event.
            Event::TokenDue => queue.push_front(event),
            _ => queue.push_back(event),
        }
        let was_empty = self.len.swap(queue.len(), SeqCst) == 0;
        drop(queue);
        if was_empty { self.notifier.notify() } else { self.notifier.wake_listeners() }
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Event> {
        if self.len() == 0 { None } else { self.take(|_| true) }
    }

    /// Takes out the oldest event that is wanted.
    pub(crate) fn take(&self, is_wanted: impl Fn(&Event) -> bool) -> Option<Event> {
        let mut queue = lock(&self.queue);
        let index = queue.iter().position(is_wanted)?;
        self.len.store(queue.len() - 1, SeqCst);
        queue.remove(index)
    }

    pub(crate) fn log(&self, level: RDKafkaLogLevel, facility: &'static str, text: String) {
        if level as u8 <= self.log_level as u8 {
            self.push(Event::Log(level, facility, text));
        }
    }

    /// Records a fatal error. Only the first is kept, and only that call returns true.
    pub(crate) fn fail(&self, code: RDKafkaErrorCode, reason: String) -> bool {
        let is_first = self.fatal.set((code, reason.clone())).is_ok();
        if is_first {
            self.push(Event::Fatal(code, reason));
        }
        is_first
    }

    #[inline]
    pub(crate) fn fatal(&self) -> Option<&(RDKafkaErrorCode, String)> {
        self.fatal.get()
    }
}
