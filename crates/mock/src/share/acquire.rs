//! Which records a fetch acquires.

use std::ops::Range;

use bytes::Bytes;
use tokio::time::Instant;

use super::config::OffsetReset;
use super::partition::{Lock, SharePartition, Span, isolate};
use super::{GroupConfig, ShareRecordState as RecordState};
use crate::log::{Batch, Log};
use crate::state::millis;

/// What a fetch asks of one partition.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) max_records: i64,
    /// Whether `max_records` holds even inside a batch (KIP-1206).
    pub(crate) record_limit: bool,
    pub(crate) batch_size: i64,
    pub(crate) max_bytes: usize,
    /// Whether a first batch over `max_bytes` is taken.
    pub(crate) oversized: bool,
}

#[derive(Default)]
pub(crate) struct Acquired {
    /// Offsets with their delivery count, in order.
    pub(crate) ranges: Vec<(Range<i64>, i16)>,
    /// Whole batches, which may hold other offsets too.
    pub(crate) batches: Vec<Bytes>,
}

impl Acquired {
    pub(crate) fn count(&self) -> i64 {
        self.ranges.iter().map(|(offsets, _)| offsets.end - offsets.start).sum()
    }
}

impl SharePartition {
    /// Readies it for a fetch at this time of the cluster's clock.
    pub(super) fn load(&mut self, log: &Log, config: &GroupConfig, timestamp: i64) {
        self.loaded = true;
        self.start.get_or_insert_with(|| match config.offset_reset() {
            OffsetReset::Earliest => log.start(),
            OffsetReset::Latest => log.end(),
            OffsetReset::ByDuration(age) => {
                log.find_time(timestamp.saturating_sub(age)).map_or(log.end(), |it| it.offset())
            }
        });
        if self.next_fetch_offset() < log.start() {
            self.skip_to(log.start());
        }
    }

    /// The batches from the first available record on, or `None` if the locks are used up.
    pub(super) fn readable<'a>(
        &self,
        log: &'a Log,
        config: &GroupConfig,
    ) -> Option<impl Iterator<Item = &'a Batch> + use<'a>> {
        let (next, window) = (self.next_fetch_offset(), self.window());
        let until = log.visible_end(config.read_committed());
        let has_room = next < window.end || window.end - window.start < config.max_locks();
        has_room.then(|| log.batches_from(next).take_while(move |it| it.base_offset() < until))
    }

    pub(super) fn acquire(
        &mut self,
        log: &Log,
        config: &GroupConfig,
        demand: Demand<'_>,
        now: Instant,
    ) -> Acquired {
        let mut bytes = 0;
        let read = self.readable(log, config).into_iter().flatten().take_while(|batch| {
            let exempt = bytes == 0 && demand.oversized;
            bytes += batch.bytes().len();
            exempt || bytes <= demand.max_bytes
        });
        let read: Vec<&Batch> = read.collect();
        let Some(mut end) = read.last().map(|it| it.next_offset()) else {
            return Acquired::default();
        };
        let (next, window) = (self.next_fetch_offset(), self.window());
        let mut room = config.max_locks() - (window.end - window.start);
        if room <= 0 {
            (room, end) = (window.end - next, end.min(window.end));
        }
        let demand = Demand { max_records: demand.max_records.min(room), ..demand };

        let mut chosen = Vec::new();
        let left = self.choose_in_flight(next..end, config, demand, &mut chosen);
        if left > 0 && end > window.end {
            self.choose_new(&read, Demand { max_records: left, ..demand }, &mut chosen);
        }
        let expiry = now + millis(config.lock_duration_ms());
        let lock = Lock { member_id: demand.member_id.into(), expiry };
        let aborted = read.iter().filter(|it| config.read_committed() && log.is_aborted(it));
        let ranges = self.lock(&chosen, &lock, aborted.copied());

        let first = ranges.first().map_or(i64::MAX, |it| it.0.start);
        let end = ranges.last().map_or(0, |it| it.0.end);
        let needed = read.iter().filter(|it| it.next_offset() > first && it.base_offset() < end);
        Acquired { batches: needed.map(|it| it.bytes().clone()).collect(), ranges }
    }

    fn next_fetch_offset(&self) -> i64 {
        let available = self.in_flight.iter().find(|span| span.state == RecordState::Available);
        available.map_or(self.window().end, |span| span.offsets.start)
    }

    /// Chooses among the records in flight, and gives how many more the fetch may take.
    ///
    /// Records that keep coming back are delivered in ever smaller numbers, and alone on their last
    /// attempt, so that one bad record does not take its neighbours to the limit with it.
    fn choose_in_flight(
        &self,
        read: Range<i64>,
        config: &GroupConfig,
        demand: Demand<'_>,
        chosen: &mut Vec<Range<i64>>,
    ) -> i64 {
        let limit = config.delivery_limit();
        let suspect_from = ((limit + 1) / 2).max(2);
        let mut left = demand.max_records;
        for batch in self.in_flight.chunk_by(|a, b| a.batch == b.batch) {
            let available = || {
                let spans = batch.iter().filter(|span| span.state == RecordState::Available);
                spans.filter(|span| span.offsets.start < read.end)
            };
            let suspect = available().any(|span| span.delivery_count >= suspect_from);
            if left <= 0 || (suspect && !chosen.is_empty()) {
                return 0;
            }
            let mut quota = if demand.record_limit { left } else { i64::MAX };
            let mut taken = 0;
            for span in available() {
                if limit > 2 && span.delivery_count == limit - 1 {
                    quota = quota.min(1);
                } else if span.delivery_count >= suspect_from {
                    let halvings = span.delivery_count - suspect_from + 1;
                    quota = quota.min(((span.batch.end - span.batch.start) >> halvings).max(1));
                }
                let first = span.offsets.start;
                let count = (span.offsets.end.min(read.end) - first).min(quota - taken);
                if count <= 0 {
                    break;
                }
                chosen.push(first..first + count);
                taken += count;
            }
            left = if suspect { 0 } else { left - taken };
        }
        left
    }

    /// Puts records in flight, up to the end of the batch in which the fetch has enough.
    fn choose_new(&mut self, read: &[&Batch], demand: Demand<'_>, chosen: &mut Vec<Range<i64>>) {
        let mut first = self.window().end;
        let enough = first.saturating_add(demand.max_records);
        let needed = read.iter().filter(|it| it.next_offset() > first && it.base_offset() < enough);
        let ends: Vec<i64> = needed.map(|it| it.next_offset()).collect();
        for &end in &ends {
            let full = !demand.record_limit && end - first >= demand.batch_size;
            if full || Some(&end) == ends.last() {
                self.in_flight.push(Span {
                    offsets: first..end,
                    batch: first..end,
                    state: RecordState::Available,
                    delivery_count: 0,
                    lock: None,
                });
                chosen.push(first..if demand.record_limit { end.min(enough) } else { end });
                first = end;
            }
        }
    }

    /// Acquires what was chosen, except that the records of aborted batches are archived.
    fn lock<'a>(
        &mut self,
        chosen: &[Range<i64>],
        lock: &Lock,
        aborted: impl Iterator<Item = &'a Batch>,
    ) -> Vec<(Range<i64>, i16)> {
        for batch in aborted {
            let spans = isolate(&mut self.in_flight, batch.base_offset()..batch.next_offset());
            for span in spans.iter_mut().filter(|span| span.state == RecordState::Available) {
                span.finish(RecordState::Skipped);
            }
        }
        let mut ranges = Vec::new();
        for offsets in chosen {
            let spans = isolate(&mut self.in_flight, offsets.clone());
            for span in spans.iter_mut().filter(|span| span.state == RecordState::Available) {
                (span.state, span.lock) = (RecordState::Acquired, Some(lock.clone()));
                span.delivery_count += 1;
                ranges.push((span.offsets.clone(), span.delivery_count));
            }
        }
        self.tidy();
        ranges
    }
}
