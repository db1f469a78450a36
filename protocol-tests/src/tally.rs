//! A check in constant memory, for traffic that is too fast to keep a history of.
//!
//! One idempotent producer numbers each partition's records from 0, and gives none up. So a record
//! must lie at the offset of its number, and any loss, repeat or swap in the log shows as one that
//! does not. Of a group's work it is then enough to know which offset comes next.

const VALUE_BYTES: usize = 16;
/// One fault can spoil millions of records, and the first few tell the story.
const MAX_VIOLATIONS: usize = 10;

/// The value of a partition's record with this number.
pub fn value(partition: i32, number: i64) -> [u8; VALUE_BYTES] {
    (i128::from(partition) << 64 | i128::from(number)).to_be_bytes()
}

/// What one group has handled of one topic.
pub struct Tally {
    /// For each partition and key, the first offset that has not been handled.
    next: Vec<Vec<i64>>,
    may_repeat: bool,
    repeats: u64,
    violations: Vec<String>,
}

impl Tally {
    /// Records take turns at `keys` keys, each of which must be handled in order. With one key,
    /// that is the order of the partition.
    pub fn new(partitions: i32, keys: i64) -> Self {
        let next = vec![(0..keys).collect(); partitions as usize];
        Self { next, may_repeat: false, repeats: 0, violations: Vec::new() }
    }

    /// Says that there has been a fault that can drop a member, whose work then comes again.
    pub fn allow_repeats(&mut self) {
        self.may_repeat = true;
    }

    /// Notes that a handler was given this record.
    pub fn handled(&mut self, partition: i32, offset: i64, found: &[u8]) {
        if found != value(partition, offset) {
            self.report(|| format!("{partition}@{offset} holds another record: {found:?}"));
        }
        let keys = &mut self.next[partition as usize];
        let step = keys.len() as i64;
        let next = &mut keys[(offset % step) as usize];
        let expected = std::mem::replace(next, (offset + step).max(*next));
        if offset > expected {
            self.report(|| format!("{partition}@{offset} was handled before {expected}"));
        } else if offset < expected {
            self.repeats += 1;
            if !self.may_repeat {
                self.report(|| format!("{partition}@{offset} was repeated without a cause"));
            }
        }
    }

    /// Notes an offset that the coordinator holds.
    pub fn committed(&mut self, partition: i32, offset: i64) {
        let unhandled = self.first_unhandled(partition);
        if offset > unhandled {
            self.report(|| format!("the commit {partition}@{offset} passes {unhandled}"));
        }
    }

    /// The offset below which every partition is handled.
    pub fn reached(&self) -> i64 {
        self.next.iter().flatten().copied().min().unwrap_or(0)
    }

    /// How many records were handled again.
    pub fn repeats(&self) -> u64 {
        self.repeats
    }

    /// All that went wrong, if `count` records were written to each partition.
    pub fn finish(&mut self, count: i64) -> Vec<String> {
        for partition in 0..self.next.len() as i32 {
            let end = self.first_unhandled(partition);
            if end != count {
                self.report(|| format!("partition {partition} is handled to {end} of {count}"));
            }
        }
        std::mem::take(&mut self.violations)
    }

    fn first_unhandled(&self, partition: i32) -> i64 {
        self.next[partition as usize].iter().copied().min().unwrap_or(0)
    }

    fn report(&mut self, text: impl FnOnce() -> String) {
        if self.violations.len() < MAX_VIOLATIONS {
            self.violations.push(text());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(keys: i64, offsets: &[i64]) -> Tally {
        let mut tally = Tally::new(1, keys);
        offsets.iter().for_each(|&offset| tally.handled(0, offset, &value(0, offset)));
        tally
    }

    #[test]
    fn keys_may_overtake_each_other() {
        let mut tally = after(2, &[1, 3, 0]);
        assert_eq!(tally.reached(), 2);
        tally.committed(0, 2);
        tally.handled(0, 2, &value(0, 2));
        assert_eq!(tally.finish(4), [""; 0]);
    }

    #[test]
    fn a_skipped_record_is_found() {
        assert_eq!(after(1, &[0, 2]).finish(3), ["0@2 was handled before 1"]);
    }

    #[test]
    fn records_that_are_missing_at_the_end_are_found() {
        assert_eq!(after(2, &[0, 2]).finish(3), ["partition 0 is handled to 1 of 3"]);
    }

    #[test]
    fn a_swap_within_a_key_is_found() {
        assert_eq!(after(2, &[1, 2, 0]).finish(3)[0], "0@2 was handled before 0");
    }

    #[test]
    fn a_repeat_needs_a_cause() {
        assert_eq!(after(1, &[0, 1, 1]).finish(2), ["0@1 was repeated without a cause"]);

        let mut tally = after(1, &[0, 1]);
        tally.allow_repeats();
        tally.handled(0, 0, &value(0, 0));
        assert_eq!((tally.repeats(), tally.finish(2)), (1, Vec::new()));
    }

    #[test]
    fn a_log_that_lost_repeated_or_misplaced_a_record_is_found() {
        for found in [value(0, 2), value(0, 0), value(1, 1)] {
            let mut tally = after(1, &[0]);
            tally.handled(0, 1, &found);
            assert!(tally.finish(2)[0].starts_with("0@1 holds another record"));
        }
    }

    #[test]
    fn a_commit_past_unhandled_work_is_found() {
        let mut tally = after(2, &[1]);
        tally.committed(0, 2);
        assert_eq!(tally.finish(0), ["the commit 0@2 passes 0"]);
    }

    #[test]
    fn endless_violations_take_bounded_memory() {
        assert_eq!(after(1, &[0; 1000]).finish(1).len(), MAX_VIOLATIONS);
    }
}
