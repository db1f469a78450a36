//! What a broker means by refusing a partition's acknowledgements.

use crate::error::{Error, ErrorCode};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    /// The locks are still held, and another try may work.
    Passing,
    /// Some of several acquisitions have lost their locks, and the broker does not say which.
    OfSome,
    /// The group's config forbids renewing. The locks last their time.
    OfRenewing,
    Final,
}

impl Refusal {
    pub(super) fn of(error: &Error, acquisitions: usize) -> Self {
        match error.code() {
            // Only the text tells this from a lock that has run out.
            Some(ErrorCode::INVALID_RECORD_STATE) if error.to_string().contains("not enabled") => {
                Self::OfRenewing
            }
            Some(ErrorCode::INVALID_RECORD_STATE) if acquisitions > 1 => Self::OfSome,
            // Locks live in the leader's memory, and no other broker knows of them.
            Some(
                ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::FENCED_LEADER_EPOCH
                | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID,
            ) => Self::Final,
            _ if error.is_retriable() => Self::Passing,
            _ => Self::Final,
        }
    }
}
