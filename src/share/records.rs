//! Acquired records in the application's hands, and their acknowledgements.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::core::{AckType, Acquisition, Core, Delivered, Offsets};
use super::outcome::Outcome;
use super::shared::Shared;
use crate::consumer::{Batch, Record, RecordRef};
use crate::error::Result;

/// The duty to acknowledge some records. Dropping it releases them.
struct Lock {
    shared: Arc<Shared>,
    records: Delivered,
}

impl Lock {
    fn acknowledge(&mut self, ack: AckType) -> Acknowledgement {
        let acknowledgement = self.send(ack);
        self.records.count = 0;
        acknowledgement
    }

    fn send(&self, ack: AckType) -> Acknowledgement {
        let outcome = self.shared.with_core(|core| core.acknowledge(&self.records, ack));
        Acknowledgement { shared: self.shared.clone(), outcome }
    }

    fn until(&self) -> Option<Instant> {
        self.shared.with_core(|core| core.locked_until(&self.records)).ok().map(Into::into)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.records.count > 0 {
            self.send(AckType::Release);
        }
    }
}

/// The methods that a batch and a record both have.
macro_rules! acknowledgements {
    () => {
        /// Which delivery this is, counted from 1 over all the group's members.
        pub fn delivery_count(&self) -> u32 {
            self.delivery_count
        }

        /// About when the lock runs out. It is `None` once the lock is known to be lost.
        pub fn locked_until(&self) -> Option<Instant> {
            self.lock.until()
        }

        /// Says that the work is done.
        pub fn accept(mut self) -> Acknowledgement {
            self.lock.acknowledge(AckType::Accept)
        }

        /// Asks for another delivery, to any member and at once, unless this was the last that the
        /// group allows.
        pub fn release(mut self) -> Acknowledgement {
            self.lock.acknowledge(AckType::Release)
        }

        /// Says that the work cannot be done, so that there is no further delivery.
        pub fn reject(mut self) -> Acknowledgement {
            self.lock.acknowledge(AckType::Reject)
        }

        /// Starts the lock's time again. The outcome is
        /// [`Unsupported`](crate::ErrorKind::Unsupported) before Kafka 4.2, or if the group's
        /// config forbids it, and the lock then lasts as it would have.
        pub fn renew(&self) -> Acknowledgement {
            self.lock.send(AckType::Renew)
        }
    };
}

/// Acquired records of one partition, in order and with one delivery count. Acknowledge them
/// together, or iterate over the batch to acknowledge each. Dropping it releases them.
#[must_use = "records that are dropped are released, which uses up one of their deliveries"]
pub struct ShareBatch {
    records: Batch,
    delivery_count: u32,
    lock: Lock,
}

impl ShareBatch {
    pub(super) fn new(
        shared: Arc<Shared>,
        acquisition: Arc<Acquisition>,
        offsets: Offsets,
        records: Batch,
        delivery_count: u32,
    ) -> Self {
        let delivered = Delivered { acquisition, offsets, count: records.len() };
        Self { records, delivery_count, lock: Lock { shared, records: delivered } }
    }

    /// The records, of which there is at least one. Marking them `done` has no effect.
    pub fn records(&self) -> &Batch {
        &self.records
    }

    acknowledgements!();

    /// Waits until a lock that was acquired with these is lost.
    pub(crate) fn lost(&self) -> impl Future<Output = ()> + use<> {
        let loss = self.lock.records.acquisition.loss.clone();
        async move { drop(loss.wait().await) }
    }

    /// Keeps the records locked for `delay`, so that their next delivery does not come at once.
    pub(crate) fn release_after(mut self, delay: Duration) {
        self.lock.shared.with_core(|core| core.release_after(&self.lock.records, delay));
        self.lock.records.count = 0;
    }

    /// Moves the records to memory of their own, so that they keep no fetch response alive.
    pub(crate) fn detach(&mut self) {
        self.records.detach();
    }
}

impl IntoIterator for ShareBatch {
    type Item = ShareRecord;
    type IntoIter = IntoIter;

    fn into_iter(self) -> IntoIter {
        IntoIter(self)
    }
}

/// The records of a [`ShareBatch`]. Dropping it releases those that are left.
#[derive(Debug)]
pub struct IntoIter(ShareBatch);

impl Iterator for IntoIter {
    type Item = ShareRecord;

    fn next(&mut self) -> Option<ShareRecord> {
        let ShareBatch { records, delivery_count, lock } = &mut self.0;
        let (record, rest) = (records.pop_front()?, &mut lock.records);
        let offset = record.offset();
        (rest.offsets, rest.count) = (offset + 1..=*rest.offsets.end(), records.len());
        let acquisition = rest.acquisition.clone();
        let records = Delivered { acquisition, offsets: offset..=offset, count: 1 };
        let lock = Lock { shared: lock.shared.clone(), records };
        Some(ShareRecord { record, delivery_count: *delivery_count, lock })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.records.len(), Some(self.0.records.len()))
    }
}

impl ExactSizeIterator for IntoIter {}

/// One acquired record, which can go to a task of its own. It has the methods of a
/// [`consumer::Record`](Record), such as `key` and `value`, though `done` has no effect. Dropping it
/// releases it.
#[must_use = "a record that is dropped is released, which uses up one of its deliveries"]
pub struct ShareRecord {
    record: Record,
    delivery_count: u32,
    lock: Lock,
}

impl ShareRecord {
    acknowledgements!();
}

impl Deref for ShareRecord {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl<'a> From<&'a ShareRecord> for RecordRef<'a> {
    fn from(record: &'a ShareRecord) -> Self {
        record.to_ref()
    }
}

/// An acknowledgement on its way. Await it for the broker's confirmation, or drop it: it is sent
/// either way, with the next fetch or within milliseconds.
///
/// It fails as [`LockLost`](crate::ErrorKind::LockLost) if the lock had run out, the partition has
/// another leader or the connection broke. The record may then be delivered again.
pub struct Acknowledgement {
    shared: Arc<Shared>,
    outcome: Result<Arc<Outcome>>,
}

impl IntoFuture for Acknowledgement {
    type Output = Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let outcome = self.outcome?;
            if outcome.get().is_none() {
                self.shared.with_core(Core::hurry);
            }
            outcome.wait().await
        })
    }
}

impl fmt::Debug for ShareBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.records.fmt(f)
    }
}

impl fmt::Debug for ShareRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record.fmt(f)
    }
}

impl fmt::Debug for Acknowledgement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acknowledgement").finish_non_exhaustive()
    }
}
