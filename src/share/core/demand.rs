//! Who wants records, and how long those that are acquired may wait for them.

use std::time::Duration;

use tokio::time::Instant;

use super::context::Settings;
use super::locks::Acquisition;

/// A handler's lanes are kept busy with no more than they finish in about this time.
const LANES_LOOK_AHEAD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(super) enum Demand {
    /// So many calls of `recv` are waiting. Nothing is fetched until the application asks.
    Readers { waiting: usize, last_asked_at: Instant },
    /// A handler can work on so many records at once, and knows the group's delivery limit.
    Lanes { count: usize, delivery_limit: u32 },
}

impl Demand {
    /// How soon after its acquisition a record must be finished for the window to grow. At this pace
    /// the last of a full window is finished within half of its lock.
    pub(super) fn in_time(self, lock: Duration) -> Duration {
        match self {
            Self::Readers { .. } => lock / 6,
            Self::Lanes { .. } => LANES_LOOK_AHEAD.min(lock / 6),
        }
    }

    /// When to release those of an acquisition's records that are still buffered, if ever.
    ///
    /// That uses up one of their deliveries. So an application that keeps asking loses none, and a
    /// handler whose jobs have turned slow passes its surplus to other members only if it is new.
    pub(super) fn give_back_at(
        self,
        acquisition: &Acquisition,
        lock: Duration,
        can_limit_records: bool,
        settings: &Settings,
    ) -> Option<Instant> {
        match self {
            Self::Readers { last_asked_at, .. } => {
                Some(acquisition.at.max(last_asked_at) + settings.max_poll_interval)
            }
            // Without a strict limit the same records would only come back together.
            Self::Lanes { delivery_limit, .. } => {
                let can_spare_a_delivery = acquisition.delivery_count == 1 && delivery_limit > 2;
                (can_spare_a_delivery && can_limit_records && settings.limits_records)
                    .then(|| acquisition.at + lock / 3)
            }
        }
    }

    /// Whether releasing the acquisition's records would make the broker drop some.
    pub(super) fn is_last_delivery(self, acquisition: &Acquisition) -> bool {
        matches!(self, Self::Lanes { delivery_limit, .. } if acquisition.delivery_count >= delivery_limit)
    }
}
