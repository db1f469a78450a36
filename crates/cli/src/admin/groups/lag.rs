//! How far a group is behind, and how much of that is known.

use std::collections::BTreeMap;

use milena::TopicPartition;
use serde_json::{Value, json};

use super::logs::Log;

/// Where a group is in one partition.
#[derive(Debug, Clone, Copy)]
pub(super) enum Progress {
    /// It has no commit, or no start offset.
    None,
    Committed(i64),
    /// Records after a share group's start may be done already, so only the broker can count.
    Shared {
        start: i64,
        lag: Option<u64>,
    },
    Unread,
}

/// Why a lag is not exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Caveat {
    /// The lag is the whole log, though the group may start later.
    NoCommit,
    /// Where the group goes on depends on its reset policy, which only its members know.
    BeforeBeginning,
    PastEnd,
    NotReported,
}

impl Caveat {
    fn name(self) -> &'static str {
        match self {
            Self::NoCommit => "no_commit",
            Self::BeforeBeginning => "commit_before_beginning",
            Self::PastEnd => "commit_past_end",
            Self::NotReported => "not_reported",
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::NoCommit => "no commit",
            Self::BeforeBeginning => "commit before the log's beginning",
            Self::PastEnd => "commit past the log's end",
            Self::NotReported => "not reported",
        }
    }
}

/// A group's lag in one partition.
pub(super) struct PartitionLag {
    pub(super) partition: TopicPartition,
    pub(super) progress: Progress,
    pub(super) log: Log,
}

impl PartitionLag {
    /// The commit, or the start offset.
    pub(super) fn offset(&self) -> Option<i64> {
        match self.progress {
            Progress::Committed(offset) | Progress::Shared { start: offset, .. } => Some(offset),
            Progress::None | Progress::Unread => None,
        }
    }

    pub(super) fn lag(&self) -> Lag {
        Lag::of([self])
    }

    fn count(&self) -> (Option<u64>, Option<Caveat>) {
        let unknown = |caveat| (None, Some(caveat));
        match (self.progress, self.log.beginning.zip(self.log.end)) {
            (Progress::Shared { lag: Some(lag), .. }, _) => (Some(lag), None),
            (Progress::Shared { .. } | Progress::Unread, _) | (_, None) => {
                unknown(Caveat::NotReported)
            }
            // Wherever a group starts in an empty log, it has nothing to read.
            (Progress::None, Some((beginning, end))) if end <= beginning => (Some(0), None),
            (Progress::None, Some((beginning, end))) => {
                (Some(end.abs_diff(beginning)), Some(Caveat::NoCommit))
            }
            (Progress::Committed(offset), Some((beginning, end))) => match offset {
                _ if offset < beginning => unknown(Caveat::BeforeBeginning),
                _ if offset > end => unknown(Caveat::PastEnd),
                _ => (Some(end.abs_diff(offset)), None),
            },
        }
    }
}

/// The lag in any number of partitions.
#[derive(Default)]
pub(super) struct Lag {
    /// Known only if it is for every partition, since a part of the sum would look like less lag.
    total: Option<u64>,
    /// How many partitions have each.
    caveats: BTreeMap<Caveat, usize>,
    partitions: usize,
}

impl Lag {
    pub(super) fn of<'a>(partitions: impl IntoIterator<Item = &'a PartitionLag>) -> Self {
        let mut lag = Self { total: Some(0), ..Self::default() };
        for (count, caveat) in partitions.into_iter().map(PartitionLag::count) {
            lag.total = lag.total.zip(count).map(|(total, count)| total.saturating_add(count));
            lag.partitions += 1;
            caveat.into_iter().for_each(|caveat| *lag.caveats.entry(caveat).or_default() += 1);
        }
        Self { total: lag.total.filter(|_| lag.partitions > 0), ..lag }
    }

    /// For partitions that could not even be listed.
    pub(super) fn or_unknown(mut self, is_incomplete: bool) -> Self {
        if is_incomplete {
            self.total = None;
            self.caveats.entry(Caveat::NotReported).or_default();
        }
        self
    }

    pub(super) fn is_exact(&self) -> bool {
        self.total.is_some() && self.caveats.is_empty()
    }

    fn is_upper_bound(&self) -> bool {
        self.total.is_some() && !self.caveats.is_empty()
    }

    /// Sets the fields that tell the lag.
    pub(super) fn add_to(&self, mut object: Value) -> Value {
        object["lag"] = json!(self.total);
        object["lag_is_upper_bound"] = self.is_upper_bound().into();
        object["caveats"] = self.caveats.keys().map(|caveat| caveat.name()).collect();
        object
    }

    /// The row of a table for an object, with the lag as one word.
    pub(super) fn row(&self, object: &Value) -> Value {
        let mut row = object.clone();
        row["lag"] = match self.total {
            Some(total) if self.is_upper_bound() => format!("<={total}").into(),
            total => json!(total),
        };
        row["note"] = self.note().into();
        row
    }

    /// As in `lag at most 7 (no commit in 2 partitions)`.
    pub(super) fn phrase(&self) -> String {
        match self.total {
            Some(total) if self.is_exact() => format!("lag {total}"),
            Some(total) => format!("lag at most {total} ({})", self.note()),
            None => format!("lag unknown ({})", self.note()),
        }
    }

    fn note(&self) -> String {
        if self.partitions == 0 && self.caveats.is_empty() {
            return "no offsets, or none that you may see".to_owned();
        }
        let notes = self.caveats.iter().map(|(caveat, &count)| match count {
            _ if count == 0 || self.partitions == 1 => caveat.text().to_owned(),
            _ => format!("{} in {count} of {} partitions", caveat.text(), self.partitions),
        });
        Vec::from_iter(notes).join("; ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_claims_no_more_than_is_known_of_each_partition() {
        let phrase = |all: &[Progress]| {
            let log = Log { beginning: Some(2), end: Some(10) };
            let one = |&progress| PartitionLag { partition: ("t", 0).into(), progress, log };
            Lag::of(&Vec::from_iter(all.iter().map(one))).phrase()
        };
        let shared = |lag| Progress::Shared { start: 2, lag };
        assert_eq!(phrase(&[Progress::Committed(2), Progress::Committed(10)]), "lag 8");
        assert_eq!(phrase(&[shared(Some(2)), shared(Some(3))]), "lag 5");
        assert_eq!(phrase(&[Progress::None]), "lag at most 8 (no commit)");
        assert_eq!(phrase(&[]), "lag unknown (no offsets, or none that you may see)");
        for unknown in [Progress::Committed(1), Progress::Committed(11), shared(None)] {
            assert!(phrase(&[Progress::None, unknown]).starts_with("lag unknown"), "{unknown:?}");
        }
    }
}
