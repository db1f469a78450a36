//! Reading with a filter: what is left to read, how far it has come, and what it has found.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use milena::admin::OffsetAt;
use milena::consumer::{Batch, Position};
use milena::{Client, TopicPartition};

use super::{Args, Shown};
use crate::filter::Filter;
use crate::progress::Progress;

/// Producers set timestamps, so a partition is only roughly in their order, and one wrong clock can
/// put a late record anywhere. Only this many late records in a row show that `--until` has passed.
const LATE_IN_A_ROW: u64 = 10_000;

/// It is shared by the reader, the thread that prints, and the line of progress.
pub(super) struct Search {
    filter: Filter,
    /// The matches that `-c` allows.
    limit: u64,
    /// With `--stop-early`, the time after which a partition is given up.
    give_up_after: Option<i64>,
    found: AtomicU64,
    partitions: Mutex<BTreeMap<TopicPartition, Span>>,
}

/// One partition's part in the search.
#[derive(Default)]
struct Span {
    /// The offsets that there were to read at the start. They only serve the line of progress.
    start: i64,
    end: i64,
    position: i64,
    late_in_a_row: u64,
}

impl Search {
    pub(super) fn new(args: &Args) -> Option<Self> {
        (!args.filter.is_empty()).then(|| Self {
            filter: args.filter.clone(),
            limit: args.count.unwrap_or(u64::MAX),
            give_up_after: args.filter.until.filter(|_| args.stop_early),
            found: AtomicU64::new(0),
            partitions: Mutex::default(),
        })
    }

    /// Whether to print the record, which is then counted as found.
    #[inline]
    pub(super) fn takes(&self, shown: &Shown<'_>) -> bool {
        let takes = self.filter.matches_time_and_headers(&shown.record)
            && self.filter.matches_key(shown.key())
            && self.filter.matches_value(shown.value())
            && !self.has_enough();
        if takes {
            self.found.fetch_add(1, Relaxed);
        }
        takes
    }

    pub(super) fn has_enough(&self) -> bool {
        self.found.load(Relaxed) >= self.limit
    }

    /// Finds out how much there is to read, if a terminal is there to show it. A partition that
    /// cannot be measured is left out, and reading it will say why.
    pub(super) async fn measure(&self, client: &Client, starts: &[(TopicPartition, Position)]) {
        if !io::stderr().is_terminal() {
            return;
        }
        let admin = client.admin();
        let firsts = admin.list_offsets(starts.iter().map(|(partition, start)| match *start {
            Position::Time(millis) => (partition, OffsetAt::Time(millis)),
            Position::End | Position::BeforeEnd(_) => (partition, OffsetAt::End),
            _ => (partition, OffsetAt::Beginning),
        }));
        let end = self.give_up_after.map_or(OffsetAt::StableEnd, OffsetAt::Time);
        let ends = admin.list_offsets(starts.iter().map(|(partition, _)| (partition, end)));
        let (firsts, ends) = tokio::join!(firsts, ends);
        for (((partition, start), (_, first)), (_, end)) in starts.iter().zip(firsts).zip(ends) {
            let (Ok(first), Ok(end)) = (first, end) else { continue };
            let start = match *start {
                Position::Offset(offset) => offset,
                Position::BeforeEnd(count) => first.offset().saturating_sub_unsigned(count).max(0),
                _ => first.offset(),
            };
            self.update(partition, |span| (span.start, span.end) = (start, end.offset()));
        }
    }

    /// Notes how far a partition has come, and returns whether it is past `--until`.
    pub(super) fn is_past_after(&self, batch: &Batch) -> bool {
        self.update(batch.topic_partition(), |span| {
            span.position = batch.first().map_or(span.position, |record| record.offset());
            if let Some(until) = self.give_up_after {
                for record in batch {
                    let is_late = record.timestamp().is_some_and(|time| time >= until);
                    span.late_in_a_row = if is_late { span.late_in_a_row + 1 } else { 0 };
                }
            }
            span.late_in_a_row >= LATE_IN_A_ROW
        })
    }

    pub(super) fn reached_end_of(&self, partition: &TopicPartition) {
        self.update(partition, |span| span.position = i64::MAX);
    }

    fn update<T>(&self, partition: &TopicPartition, change: impl FnOnce(&mut Span) -> T) -> T {
        let mut partitions = self.partitions.lock().unwrap_or_else(|lock| lock.into_inner());
        change(partitions.entry(partition.clone()).or_default())
    }

    /// The line of progress, given the counts of what was read.
    pub(super) fn status(&self, counts: &str, follows: bool) -> String {
        let partitions = self.partitions.lock().unwrap_or_else(|lock| lock.into_inner());
        let (mut read, mut total) = (0.0, 0.0);
        for span in partitions.values() {
            read += span.position.min(span.end).saturating_sub(span.start).max(0) as f64;
            total += span.end.saturating_sub(span.start).max(0) as f64;
        }
        let is_at_end = partitions.values().all(|span| span.position == i64::MAX);
        let stage = match total {
            _ if partitions.is_empty() => "starting".to_owned(),
            _ if is_at_end && follows => "waiting for more".to_owned(),
            0.0 => "100%".to_owned(),
            _ => format!("{}%", (100.0 * read / total).floor()),
        };
        format!("{stage}: {} found in {counts}", self.found.load(Relaxed))
    }

    /// Silence would leave open whether the search had looked in the right place.
    pub(super) fn report_if_fruitless(&self, args: &Args, progress: &Progress) {
        if self.found.load(Relaxed) > 0 || self.limit == 0 {
            return;
        }
        let hint = match args.key_partition {
            true => {
                "; the key is in another partition if its producer hashes differently (for kcat \
                 and librdkafka, pass -X partitioner=consistent_random) or the topic has grown, \
                 or is a copy"
            }
            false if args.stop_early => "; without --stop-early, late records are found too",
            false => "",
        };
        crate::report(format!("no match in the {} records read{hint}", progress.records()));
    }
}
