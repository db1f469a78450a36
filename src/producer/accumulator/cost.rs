//! What a batch takes of the budget.
//!
//! A batch is charged for the memory that it holds, whether or not records fill it. Otherwise many
//! partitions with half-empty buffers, or many tiny batches, would take several times the budget.

use crate::record::PAGE_SIZE;

/// A batch's own structures, its outcome's, and the allocator's headers for them.
const BOOKKEEPING: usize = 640;
/// A page, the pointers to it in its batch and in a request, and the allocator's header.
const PAGE: usize = PAGE_SIZE + 128;

/// The lengths of the lists that a batch keeps beside its records. In most batches all are empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchExtras {
    pub(crate) tokens: usize,
    /// Explicit partitions, while the batch has no partition itself.
    pub(crate) partitions: usize,
    /// Records that come from another handle than the one before.
    pub(crate) owner_changes: usize,
    pub(crate) deadlines: usize,
}

impl BatchExtras {
    /// A change of owner costs more than its entry, because its weak pointer can keep a dropped
    /// handle's allocation alive. The lists grow by doubling.
    #[inline]
    fn bytes(self) -> usize {
        (8 * (self.tokens + self.partitions + 3 * self.deadlines) + 96 * self.owner_changes)
            .next_power_of_two()
    }
}

/// `capacity` is that of the batch's first buffer.
#[inline]
pub(crate) fn of_batch((capacity, pages): (usize, usize), extras: BatchExtras) -> usize {
    BOOKKEEPING + capacity + pages * PAGE + extras.bytes()
}

#[test]
fn the_bookkeeping_covers_a_batchs_own_structure_twice() {
    assert!(2 * size_of::<super::OpenBatch>() <= BOOKKEEPING);
}
