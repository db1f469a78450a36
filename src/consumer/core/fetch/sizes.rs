//! How much to ask for, of one partition and in one fetch.

use super::memory::EIGHTHS_FOR_WAITING_READERS;
use crate::config::ConsumerSettings;
use crate::consumer::batch::Scan;
use crate::consumer::core::actions::Log;
use crate::consumer::core::context::Settings;

/// What a response may hold besides the records that it was asked for, as a fraction of its limit.
const RESPONSE_MARGIN: usize = 8;
/// A fetch may take a quarter of the responses' budget, which is two thirds of the buffer.
const BUFFER_PER_FETCH: usize = 6;

/// What a partition's last records were like.
#[derive(Clone, Copy)]
pub(super) struct RecordSizes {
    largest_batch: usize,
    bytes_per_offset: usize,
}

impl RecordSizes {
    pub(super) fn of(scan: &Scan, from: i64) -> Option<Self> {
        let offsets = usize::try_from(scan.segments.last()?.1.offset.saturating_sub(from)).ok()?;
        let bytes: usize = scan.segments.iter().map(|(range, _)| range.len()).sum();
        let bytes_per_offset = bytes.max(scan.largest_batch).div_ceil(offsets.max(1));
        Some(Self { largest_batch: scan.largest_batch, bytes_per_offset })
    }
}

/// A broker cuts a partition's data off at the size that was asked for, and the batch at the cut is
/// wasted. A batch that is larger than that size comes only as the first of a response, one to a
/// round trip. So a size is never below one batch, however many partitions there are.
pub(super) struct Sizes {
    budget: usize,
    max_fetch: usize,
    max_partition: usize,
    /// The application has set `max_partition`, so it holds on a long link too.
    has_own_max_partition: bool,
    max_poll_records: usize,
    /// What is worth asking of a partition even when its share of the budget is less.
    min_turn: usize,
    is_raised: bool,
    /// That of the last records from any partition, as a guess for those that have had none.
    latest: Option<RecordSizes>,
}

impl Sizes {
    pub(super) fn new(budget: usize, settings: &Settings) -> Self {
        let consumer = &settings.consumer;
        let max_partition = consumer.partition_fetch_bytes;
        let is_partition_raised = max_partition > ConsumerSettings::default().partition_fetch_bytes;
        Self {
            budget,
            max_fetch: consumer.fetch_max_bytes.min(largest_response(settings)),
            max_partition,
            has_own_max_partition: consumer.has_own_partition_fetch_bytes,
            max_poll_records: consumer.max_poll_records,
            min_turn: if is_partition_raised { max_partition } else { budget / 128 },
            is_raised: has_raised_sizes(consumer),
            latest: None,
        }
    }

    pub(super) fn note(&mut self, record_sizes: RecordSizes) {
        self.latest = Some(record_sizes);
    }

    /// The most for one fetch. A broker with nothing to send holds its part of the budget for a
    /// whole long poll, so the parts shrink with the number of brokers. A fetch that expects
    /// records is answered at once, so it may have a raised size however many there are.
    pub(super) fn fetch(&self, brokers: usize, expects_records: bool) -> usize {
        let parts = if self.is_raised && expects_records { 4 } else { (2 * brokers).max(4) };
        (self.budget / parts).min(self.max_fetch).max(1)
    }

    /// The most for one fetch of a backlog, however long the link: the broker's part of what
    /// waiting readers may be given.
    pub(super) fn largest_fetch(&self, brokers: usize) -> usize {
        (self.budget / 8 * EIGHTHS_FOR_WAITING_READERS / brokers.max(1)).min(self.max_fetch)
    }

    /// A size at which this many partitions can each hold two fetches, with a quarter of the budget
    /// still free.
    pub(super) fn share(&self, partitions: usize) -> usize {
        (self.budget / 8 * 3 / partitions.max(1)).clamp(1, self.max_partition)
    }

    /// For a partition that is not known to have a backlog.
    pub(super) fn when_caught_up(
        &self,
        assigned: usize,
        record_sizes: Option<RecordSizes>,
    ) -> usize {
        self.share(assigned)
            .max(self.min_turn)
            .max(self.one_batch(record_sizes))
            .min(self.max_partition)
    }

    /// For a partition with a backlog. It may also have the shares of those that are not `busy`.
    pub(super) fn when_behind(&self, assigned: usize, busy: usize) -> usize {
        let borrowed = self.share(busy).min(self.budget / 8);
        self.share(assigned).max(borrowed).max(self.min_turn)
    }

    /// What a reader that waits can take at once. A handler that has to gather its batch over
    /// several turns keeps all their responses in memory meanwhile.
    pub(super) fn one_poll(&self, record_sizes: Option<RecordSizes>) -> usize {
        let per_offset = record_sizes.or(self.latest).map_or(0, |it| it.bytes_per_offset);
        per_offset.saturating_mul(self.max_poll_records).min(self.budget / 32)
    }

    /// Rounds down to whole batches, but at least one, with a margin for their differences.
    pub(super) fn in_batches(&self, size: usize, record_sizes: Option<RecordSizes>) -> usize {
        let rounded = match record_sizes.or(self.latest) {
            Some(RecordSizes { largest_batch: batch @ 1.., .. }) if size < self.max_partition => {
                whole_batches(size, batch)
            }
            _ => size.max(self.one_batch(record_sizes)),
        };
        rounded.clamp(1, self.max_partition)
    }

    /// A partition's part of a fetch that is to fill a link, or nothing if that is under a batch.
    pub(super) fn on_long_link(&self, size: usize, record_sizes: Option<RecordSizes>) -> usize {
        match record_sizes.or(self.latest) {
            _ if self.has_own_max_partition && size >= self.max_partition => self.max_partition,
            Some(RecordSizes { largest_batch: batch @ 1.., .. }) if size < batch => 0,
            Some(RecordSizes { largest_batch: batch @ 1.., .. }) if !self.has_own_max_partition => {
                whole_batches(size, batch)
            }
            _ => size,
        }
    }

    /// How much of `size` a partition that is `lag` offsets behind is likely to send.
    pub(super) fn expected(
        &self,
        size: usize,
        lag: u64,
        record_sizes: Option<RecordSizes>,
    ) -> usize {
        let lag = usize::try_from(lag).unwrap_or(usize::MAX);
        record_sizes
            .or(self.latest)
            .map_or(size, |it| lag.saturating_mul(it.bytes_per_offset).min(size))
    }

    /// The next guess for a partition whose first batch did not fit in `size`, if it may have more.
    pub(super) fn doubled(
        &self,
        size: usize,
        record_sizes: Option<RecordSizes>,
    ) -> Option<RecordSizes> {
        let known = record_sizes.or(self.latest).filter(|_| size < self.max_partition)?;
        Some(RecordSizes { largest_batch: size.saturating_mul(2).min(self.max_partition), ..known })
    }

    fn one_batch(&self, record_sizes: Option<RecordSizes>) -> usize {
        record_sizes.or(self.latest).map_or(0, |it| it.largest_batch + it.largest_batch / 8)
    }
}

fn whole_batches(size: usize, batch: usize) -> usize {
    (size / batch).max(1) * batch + batch / 8
}

/// A warning for each limit that keeps fetches below a size that the application has raised.
pub(super) fn warnings(settings: &Settings) -> Vec<Log> {
    let Some((setting, wanted)) = raised_setting(&settings.consumer) else { return Vec::new() };
    let response = wanted.saturating_add(wanted / (RESPONSE_MARGIN - 1));
    let limits = [
        (
            "consumer.buffer.bytes",
            settings.consumer.buffer_bytes,
            wanted.saturating_mul(BUFFER_PER_FETCH),
        ),
        ("receive.message.max.bytes", settings.max_response_bytes, response),
    ];
    let too_low = limits.into_iter().filter(|(_, value, needed)| value < needed);
    too_low
        .map(|(limit, _, needed)| Log::FetchesCapped { setting, wanted, limit, needed })
        .collect()
}

pub(crate) fn has_raised_sizes(settings: &ConsumerSettings) -> bool {
    raised_setting(settings).is_some()
}

/// The setting above its default that calls for the largest fetch, and the size of that fetch.
fn raised_setting(settings: &ConsumerSettings) -> Option<(&'static str, usize)> {
    let default = ConsumerSettings::default();
    let sizes = [
        ("fetch.min.bytes", settings.fetch_min_bytes, default.partition_fetch_bytes),
        (
            "max.partition.fetch.bytes",
            settings.partition_fetch_bytes,
            default.partition_fetch_bytes,
        ),
        ("fetch.max.bytes", settings.fetch_max_bytes, default.fetch_max_bytes),
    ];
    let raised = sizes.into_iter().filter(|(_, size, usual)| size > usual);
    raised.map(|(name, size, _)| (name, size.min(settings.fetch_max_bytes))).max_by_key(|it| it.1)
}

fn largest_response(settings: &Settings) -> usize {
    settings.max_response_bytes - settings.max_response_bytes / RESPONSE_MARGIN
}
