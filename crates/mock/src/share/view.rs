//! What a test sees of a share-partition.

/// What has become of one offset in a share group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareRecord {
    pub(super) offset: i64,
    pub(super) state: ShareRecordState,
    pub(super) delivery_count: i16,
}

impl ShareRecord {
    /// Its offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Its state.
    pub fn state(&self) -> ShareRecordState {
        self.state
    }

    /// How often it has been acquired. A delivery that was under way when its partition changed
    /// leader does not count.
    pub fn delivery_count(&self) -> i16 {
        self.delivery_count
    }
}

/// The state of a [`ShareRecord`]. Kafka calls the last four archived, and forgets the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShareRecordState {
    /// A member may acquire it.
    Available,
    /// A member holds its lock.
    Acquired,
    /// A member accepted it.
    Accepted,
    /// A member rejected it.
    Rejected,
    /// A member said that there is no record at this offset.
    Gap,
    /// It was released, or its lock ran out, at `share.delivery.count.limit`.
    DeliveryLimitReached,
    /// The broker passed over it, because its transaction was aborted or the log now starts later.
    Skipped,
}

impl ShareRecordState {
    pub(super) fn is_final(self) -> bool {
        !matches!(self, Self::Available | Self::Acquired)
    }
}
