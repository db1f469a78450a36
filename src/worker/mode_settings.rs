//! The settings that only some kinds of handler consumer have.

use std::time::Duration;

use super::{Batched, Builder, ExactlyOnce, KeyOrdered, Plain, Queued, Throttled, Typed};
use crate::config::{SHARE_RESET, bounded};
use crate::consumer::{Guarantee, ResetPolicy};
use crate::share::reset_value;

/// Gives methods to the builders of these kinds, before and after they are given codecs.
macro_rules! settings_of {
    ($($kind:ty),+ => $methods:tt) => {$(
        impl Builder<$kind> $methods
        impl<K, V> Builder<Typed<$kind, K, V>> $methods
    )+};
    (every plain kind => $methods:tt) => {
        impl<M: Plain> Builder<M> $methods
        impl<M: Plain, K, V> Builder<Typed<M, K, V>> $methods
    };
}

settings_of!(every plain kind => {
    /// Commits records before they are handled, so that a crash loses some and repeats none. Records
    /// are also lost with a cancelled call, or when a key-ordered consumer lets go of a partition in
    /// which they wait behind a busy key.
    ///
    /// A handler of single records waits for a commit before each one. Once you set any of the limits
    /// of a batch, up to [`batch_records`](Self::batch_records) records share one.
    #[doc(alias = "commit.guarantee")]
    pub fn at_most_once(self) -> Self {
        self.guarantee(Guarantee::AtMostOnce)
    }
});

settings_of!(Batched, Throttled, ExactlyOnce => {
    /// How long a batch that is not full waits for more records. The default is 100 ms.
    pub fn max_wait(self, wait: Duration) -> Self {
        let wait = bounded(wait);
        self.with(|options| (options.max_wait, options.has_own_batching) = (wait, true))
    }
});

settings_of!(Throttled, KeyOrdered, Queued => {
    /// Limits all calls together to this many records a second. A batch then holds at most one
    /// second's worth.
    pub fn records_per_second(self, rate: usize) -> Self {
        self.with_limits(|limits| limits.records_per_second = Some(rate))
    }

    /// Like [`records_per_second`](Self::records_per_second), for bytes after decompression.
    pub fn bytes_per_second(self, rate: usize) -> Self {
        self.with_limits(|limits| limits.bytes_per_second = Some(rate))
    }
});

settings_of!(Batched => {
    /// Runs this many group members, each with its own clone of the handler. Those beyond the
    /// number of partitions idle. A `group.instance.id` gets `-0`, `-1` and so on appended.
    pub fn members(self, count: usize) -> Self {
        self.with(|options| options.members = count)
    }

    /// Another name for [`members`](Self::members).
    pub fn workers(self, count: usize) -> Self {
        self.members(count)
    }
});

settings_of!(Throttled => {
    /// The most calls that run at once. By default there is one for each partition.
    pub fn concurrency(self, calls: usize) -> Self {
        self.with_limits(|limits| limits.calls = Some(calls))
    }

    /// Another name for [`concurrency`](Self::concurrency).
    pub fn lanes(self, count: usize) -> Self {
        self.concurrency(count)
    }
});

settings_of!(KeyOrdered => {
    /// The most calls that run at once. The default is 64.
    pub fn concurrency(self, calls: usize) -> Self {
        self.with_limits(|limits| limits.calls = Some(calls))
    }

    /// Another name for [`concurrency`](Self::concurrency).
    pub fn lanes(self, count: usize) -> Self {
        self.concurrency(count)
    }
});

settings_of!(Queued => {
    /// The most calls that run at once. The default is 16.
    pub fn concurrency(self, calls: usize) -> Self {
        self.with_limits(|limits| limits.calls = Some(calls))
    }

    /// Another name for [`concurrency`](Self::concurrency).
    pub fn lanes(self, count: usize) -> Self {
        self.concurrency(count)
    }

    /// Where the group starts in a partition that it has not read before. **Without this a new
    /// group starts at the end**: see [`ShareConsumerBuilder::reset`](crate::share::ShareConsumerBuilder::reset).
    #[doc(alias = "share.auto.offset.reset")]
    pub fn reset(self, policy: ResetPolicy) -> Self {
        self.set(SHARE_RESET, reset_value(policy))
    }
});
