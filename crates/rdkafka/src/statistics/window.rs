//! The spread of a quantity between two reports.

use milena::metrics::Distribution;

use super::Window;

/// The percentiles of [`Samples`] are those of the last this many values.
const KEPT_VALUES: usize = 1024;

/// Values that this crate counts itself.
#[derive(Default)]
pub(super) struct Samples {
    count: usize,
    sum: i64,
    range: Option<(i64, i64)>,
    kept: Vec<i64>,
}

impl Samples {
    pub(super) fn add(&mut self, value: i64) {
        match self.kept.get_mut(self.count % KEPT_VALUES) {
            Some(oldest) => *oldest = value,
            None => self.kept.push(value),
        }
        let (min, max) = self.range.unwrap_or((value, value));
        self.range = Some((min.min(value), max.max(value)));
        (self.count, self.sum) = (self.count + 1, self.sum + value);
    }

    pub(super) fn into_window(mut self) -> Window {
        self.kept.sort_unstable();
        let at = |quantile: f64| {
            let index = (quantile * self.kept.len() as f64) as usize;
            self.kept.get(index).copied().unwrap_or(0)
        };
        window(self.count as i64, self.sum, self.range.unwrap_or_default(), at)
    }
}

/// For values that milena counts.
pub(super) fn between(before: &Distribution, now: &Distribution) -> Window {
    let values = now.since(before);
    let range = (values.min() as i64, values.max() as i64);
    window(values.count() as i64, values.sum() as i64, range, |at| values.quantile(at) as i64)
}

fn window(cnt: i64, sum: i64, (min, max): (i64, i64), at: impl Fn(f64) -> i64) -> Window {
    const STEPS: u32 = 100;
    let avg = sum.checked_div(cnt).unwrap_or(0);
    let deviation = |step| (at((f64::from(step) + 0.5) / f64::from(STEPS)) - avg) as f64;
    let variance = (0..STEPS).map(|step| deviation(step).powi(2)).sum::<f64>() / f64::from(STEPS);
    Window {
        // milena's is an estimate, which may be too high.
        min: min.min(avg),
        max,
        avg,
        sum,
        cnt,
        stddev: variance.sqrt() as i64,
        p50: at(0.5),
        p75: at(0.75),
        p90: at(0.9),
        p95: at(0.95),
        p99: at(0.99),
        p99_99: at(0.9999),
        ..Window::default()
    }
}
