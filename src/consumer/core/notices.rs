//! The events that the main queue hands over before any records.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::group_requests::Offsets;
use crate::consumer::offset::AssignmentEpoch;
use crate::consumer::reset::Reset;
use crate::error::Error;
use crate::topic::TopicPartition;

/// Errors and commit reports that nobody reads are dropped beyond this many, oldest first.
const MAX_REPORTS: usize = 64;

/// Numbers a consumer's revocations, so that a late answer cannot end the next one.
pub(crate) type RevocationId = u64;

/// An event or an error as plain data. The reader makes the application's `Event` of it.
#[derive(Debug)]
pub(crate) enum Notice {
    Assigned(Vec<TopicPartition>, AssignmentEpoch),
    Revoked { id: RevocationId, partitions: Vec<TopicPartition>, deadline: Instant },
    Lost(Vec<TopicPartition>),
    Committed(Offsets, Option<Error>),
    Failed(Error),
    Reset(Reset),
    EndOfPartition(TopicPartition, i64),
}

#[derive(Default)]
pub(super) struct Notices {
    unread: VecDeque<Notice>,
    has_new: bool,
}

impl Notices {
    pub(super) fn push(&mut self, notice: Notice) {
        let is_report = |it: &Notice| matches!(it, Notice::Failed(_) | Notice::Committed(..));
        if self.unread.iter().filter(|it| is_report(it)).count() >= MAX_REPORTS
            && let Some(oldest) = self.unread.iter().position(is_report)
        {
            self.unread.remove(oldest);
        }
        if matches!(notice, Notice::Assigned(..)) {
            // Unread rebalances that changed nothing need not pile up.
            self.unread.retain(|it| !matches!(it, Notice::Assigned(names, _) if names.is_empty()));
        }
        self.unread.push_back(notice);
        self.has_new = true;
    }

    pub(super) fn pop(&mut self) -> Option<Notice> {
        self.unread.pop_front()
    }

    /// Whether any were pushed since the last call.
    pub(super) fn take_has_new(&mut self) -> bool {
        std::mem::take(&mut self.has_new)
    }

    pub(super) fn clear(&mut self) {
        self.unread.clear();
    }

    /// Takes these partitions, which are sorted, out of the assignments that the application has
    /// not read, and returns those that were there.
    pub(super) fn withdraw_assigned(&mut self, names: &[TopicPartition]) -> Vec<TopicPartition> {
        let mut withdrawn = Vec::new();
        self.unread.retain_mut(|notice| {
            let Notice::Assigned(offered, _) = notice else { return true };
            withdrawn.extend(offered.extract_if(.., |name| names.binary_search(name).is_ok()));
            !offered.is_empty()
        });
        withdrawn
    }

    pub(super) fn withdraw_revoked(&mut self) {
        self.unread.retain(|notice| !matches!(notice, Notice::Revoked { .. }));
    }

    /// An application that comes back too late to answer a revocation has lost the partitions.
    pub(super) fn turn_revoked_into_lost(&mut self) {
        for notice in &mut self.unread {
            if let Notice::Revoked { partitions, .. } = notice {
                *notice = Notice::Lost(std::mem::take(partitions));
            }
        }
    }
}
