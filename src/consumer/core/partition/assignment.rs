//! How the consumer has come to own a partition, and whether it may deliver from it.

use crate::consumer::offset::AssignmentEpoch;

pub(crate) struct AssignmentState {
    epoch: AssignmentEpoch,
    stage: Stage,
    is_paused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The group has assigned it, and the application may still choose where to start.
    Offered,
    Active,
    /// The group wants it back. It can still be committed.
    Revoking,
}

impl AssignmentState {
    pub(super) fn new(epoch: AssignmentEpoch) -> Self {
        let stage = if epoch.is_from_group() { Stage::Offered } else { Stage::Active };
        Self { epoch, stage, is_paused: false }
    }

    pub(crate) fn epoch(&self) -> AssignmentEpoch {
        self.epoch
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(crate) fn is_revoking(&self) -> bool {
        self.stage == Stage::Revoking
    }

    pub(crate) fn may_deliver(&self) -> bool {
        self.stage == Stage::Active && !self.is_paused
    }

    /// The application has answered the `Assigned` event of this epoch.
    pub(crate) fn accept(&mut self, epoch: AssignmentEpoch) {
        if self.epoch == epoch && self.is_offered() {
            self.stage = Stage::Active;
        }
    }

    pub(super) fn is_offered(&self) -> bool {
        self.stage == Stage::Offered
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub(super) fn start_revoking(&mut self) {
        self.stage = Stage::Revoking;
    }
}
