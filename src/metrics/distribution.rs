//! A summary of many measurements, in fixed space.

/// Each power of two is cut into this many buckets.
const STEPS: u64 = 8;

/// A histogram of a quantity since the client was built, or [`since`](Self::since) a snapshot.
#[derive(Debug, Clone, Default)]
pub struct Distribution {
    count: u64,
    sum: u64,
    min: u64,
    max: u64,
    buckets: Vec<u64>,
}

impl Distribution {
    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their total.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The least, or 0 if there were none.
    pub fn min(&self) -> u64 {
        self.min
    }

    /// The greatest, or 0 if there were none.
    pub fn max(&self) -> u64 {
        self.max
    }

    /// The quantile at `share`, from 0 to 1: 0.99 is the 99th percentile. It may be 12.5% too high.
    pub fn quantile(&self, share: f64) -> u64 {
        let rank = ((self.count as f64 * share).ceil() as u64).max(1);
        let mut seen = 0;
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        bucket.map_or(self.max, |bucket| upper_bound(bucket as u64).min(self.max))
    }

    /// The values that were added after an earlier snapshot of the same quantity. Its least and
    /// greatest are estimates, like the quantiles.
    pub fn since(&self, earlier: &Self) -> Self {
        let before = earlier.buckets.iter().chain(std::iter::repeat(&0));
        let buckets = self.buckets.iter().zip(before).map(|(now, then)| now.saturating_sub(*then));
        let buckets = Vec::from_iter(buckets);
        let bound =
            |bucket: Option<usize>| bucket.map_or(0, |it| upper_bound(it as u64).min(self.max));
        Self {
            count: buckets.iter().sum(),
            sum: self.sum.saturating_sub(earlier.sum),
            min: bound(buckets.iter().position(|&count| count > 0)),
            max: bound(buckets.iter().rposition(|&count| count > 0)),
            buckets,
        }
    }

    pub(crate) fn record(&mut self, value: u64) {
        self.record_times(value, 1);
    }

    /// `times` must not be zero.
    pub(crate) fn record_times(&mut self, value: u64, times: u64) {
        self.min = if self.count == 0 { value } else { self.min.min(value) };
        self.max = self.max.max(value);
        self.count += times;
        self.sum = self.sum.saturating_add(value.saturating_mul(times));
        let bucket = bucket_of(value) as usize;
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += times;
    }
}

fn bucket_of(value: u64) -> u64 {
    let shift = (value / STEPS).checked_ilog2().unwrap_or(0);
    u64::from(shift) * STEPS + (value >> shift)
}

fn upper_bound(bucket: u64) -> u64 {
    let shift = (bucket / STEPS).saturating_sub(1);
    ((bucket - shift * STEPS) << shift) | ((1 << shift) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_came_before_a_snapshot_can_be_left_out() {
        let mut distribution = Distribution::default();
        [1, 5, 9000].into_iter().for_each(|value| distribution.record(value));
        let earlier = distribution.clone();
        [5, 6, 7].into_iter().for_each(|value| distribution.record(value));

        let summary = |it: Distribution| [it.count, it.sum, it.min, it.quantile(0.5), it.max];
        assert_eq!(summary(distribution.since(&earlier)), [3, 18, 5, 6, 7]);
        assert_eq!(summary(earlier.since(&distribution)), [0; 5]);
    }

    proptest::proptest! {
        #[test]
        fn a_quantile_is_at_most_an_eighth_too_high(mut values: Vec<u64>, shift in 0..64u32, percent in 1..=100usize) {
            values.push(0);
            values.iter_mut().for_each(|value| *value >>= shift);
            let mut distribution = Distribution::default();
            values.iter().for_each(|&value| distribution.record(value));
            values.sort_unstable();

            let share = percent as f64 / 100.0;
            let exact = values[(values.len() as f64 * share).ceil() as usize - 1];
            let estimate = distribution.quantile(share);
            assert!(estimate >= exact && estimate - exact <= exact / 8, "{estimate} for {exact}");
        }
    }
}
