//! What a partition remembers of its producers: sequence numbers and transactions.

use std::collections::{BTreeMap, VecDeque};

use super::Batch;
use crate::Code;

const REMEMBERED_BATCHES: usize = 5;

#[derive(Default)]
pub(crate) struct Producers {
    known: BTreeMap<i64, Producer>,
    /// The first offset of each open transaction, by producer id.
    open: BTreeMap<i64, i64>,
    /// In the order of their markers.
    aborted: Vec<Aborted>,
}

#[derive(Default)]
struct Producer {
    epoch: i16,
    recent: VecDeque<Written>,
}

struct Written {
    sequences: (i32, i32),
    base_offset: i64,
    max_timestamp: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct Aborted {
    pub(crate) producer_id: i64,
    pub(crate) first_offset: i64,
    pub(crate) marker_offset: i64,
}

impl Producers {
    /// Where a batch with the same sequence numbers went, and its latest timestamp. Like Kafka, this
    /// ignores the contents.
    pub(crate) fn duplicate_of(&self, batch: &Batch) -> Option<(i64, i64)> {
        let producer = self.known.get(&batch.producer_id())?;
        let sequences = (batch.base_sequence(), batch.last_sequence());
        let written = producer.recent.iter().find(|written| written.sequences == sequences)?;
        (producer.epoch == batch.producer_epoch())
            .then_some((written.base_offset, written.max_timestamp))
    }

    /// A producer that the partition does not know may start anywhere, unless `must_start_at_zero`.
    pub(crate) fn check(&self, batch: &Batch, must_start_at_zero: bool) -> Result<(), Code> {
        let Some(producer) = self.known.get(&batch.producer_id()) else {
            let in_order = !must_start_at_zero || batch.base_sequence() == 0;
            return in_order.then_some(()).ok_or(Code::OutOfOrderSequenceNumber);
        };
        if batch.producer_epoch() < producer.epoch {
            return Err(Code::InvalidProducerEpoch);
        }
        let same_epoch = batch.producer_epoch() == producer.epoch;
        let expected = if same_epoch { self.next_sequence(batch.producer_id()) } else { 0 };
        if batch.base_sequence() != expected {
            return Err(Code::OutOfOrderSequenceNumber);
        }
        if !batch.is_transactional() && self.open.contains_key(&batch.producer_id()) {
            return Err(Code::InvalidTxnState);
        }
        Ok(())
    }

    pub(crate) fn next_sequence(&self, producer_id: i64) -> i32 {
        let last = self.known.get(&producer_id).and_then(|producer| producer.recent.back());
        last.map_or(0, |written| written.sequences.1.wrapping_add(1) & i32::MAX)
    }

    /// As on a broker, a producer with an open transaction does not expire.
    pub(crate) fn expire(&mut self) {
        self.known.retain(|id, _| self.open.contains_key(id));
    }

    /// The aborted transactions that overlap these offsets.
    pub(crate) fn aborted(&self, from: i64, until: i64) -> impl Iterator<Item = Aborted> {
        let first = self.aborted.partition_point(|aborted| aborted.marker_offset < from);
        self.aborted[first..].iter().copied().filter(move |aborted| aborted.first_offset < until)
    }

    pub(super) fn first_open_offset(&self) -> Option<i64> {
        self.open.values().copied().min()
    }

    pub(super) fn forget_before(&mut self, offset: i64) {
        self.aborted
            .drain(..self.aborted.partition_point(|aborted| aborted.marker_offset < offset));
    }

    pub(super) fn observe(&mut self, batch: &Batch) {
        let producer_id = batch.producer_id();
        if producer_id < 0 {
            return;
        }
        let producer = self.known.entry(producer_id).or_default();
        if producer.epoch != batch.producer_epoch() {
            *producer = Producer { epoch: batch.producer_epoch(), recent: VecDeque::new() };
        }
        if batch.is_control() {
            if let Some(first_offset) = self.open.remove(&producer_id)
                && batch.is_abort_marker()
            {
                let marker_offset = batch.base_offset;
                self.aborted.push(Aborted { producer_id, first_offset, marker_offset });
            }
            return;
        }
        if producer.recent.len() == REMEMBERED_BATCHES {
            producer.recent.pop_front();
        }
        let sequences = (batch.base_sequence(), batch.last_sequence());
        producer.recent.push_back(Written {
            sequences,
            base_offset: batch.base_offset,
            max_timestamp: batch.max_timestamp(),
        });
        if batch.is_transactional() {
            self.open.entry(producer_id).or_insert(batch.base_offset);
        }
    }
}
