//! Which broker a partition is fetched from: its leader, or a follower that the leader named
//! (KIP-392).

use std::time::Duration;

use tokio::time::Instant;

/// How long a partition stays with its leader after a follower has failed.
const FOLLOWER_PENALTY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Route {
    leader: Option<i32>,
    leader_epoch: Option<i32>,
    /// The follower, and when to ask the leader for its choice again.
    follower: Option<(i32, Instant)>,
    leader_only_until: Option<Instant>,
}

impl Route {
    pub(crate) fn broker(&self) -> Option<i32> {
        self.follower.map(|(follower, _)| follower).or(self.leader)
    }

    pub(crate) fn leader(&self) -> Option<i32> {
        self.leader
    }

    pub(crate) fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// Until when fetches should name no rack, so that the leader names no follower.
    pub(crate) fn leader_only_until(&self) -> Option<Instant> {
        self.leader_only_until
    }

    /// Says whether anything changed. A new leader has its own choice of follower.
    pub(super) fn set_leader(&mut self, leader: Option<i32>, leader_epoch: Option<i32>) -> bool {
        let has_changed = (leader, leader_epoch) != (self.leader, self.leader_epoch);
        if has_changed {
            *self = Self { leader, leader_epoch, ..Self::default() };
        }
        has_changed
    }

    /// Goes to the follower for `lifetime`, and says whether it did. It is `None` if the metadata
    /// does not list it. A follower that names yet another leads back to the leader.
    pub(crate) fn try_follower(
        &mut self,
        follower: Option<i32>,
        lifetime: Duration,
        now: Instant,
    ) -> bool {
        let is_allowed = self.leader_only_until.is_none_or(|until| now >= until);
        let follower = follower.filter(|_| is_allowed && self.follower.is_none());
        self.follower = follower.map(|id| (id, now + lifetime.max(FOLLOWER_PENALTY)));
        if follower.is_none() {
            self.leader_only_until = Some(now + FOLLOWER_PENALTY);
        }
        follower.is_some()
    }

    /// Goes back to the leader after a failure, and says whether it was at a follower.
    pub(crate) fn leave_follower(&mut self, now: Instant) -> bool {
        let was_at_follower = self.follower.take().is_some();
        if was_at_follower {
            self.leader_only_until = Some(now + FOLLOWER_PENALTY);
        }
        was_at_follower
    }

    pub(crate) fn expire_follower(&mut self, now: Instant) {
        self.follower.take_if(|(_, expires)| now >= *expires);
    }
}
