//! One contender's figure as a multiple of another's.
//!
//! A machine's speed drifts, and two runs in one round see nearly the same machine. So a ratio is
//! taken in each round, and not between two medians.

use super::catalog::PEERS;
use super::programs::Program;
use super::results::{Results, Series, Spread, is_rate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ratio {
    /// There is one for each round.
    Paired(Spread),
    /// Of two medians that come from different rounds, so the drift is in it.
    Unpaired(f64),
}

impl Ratio {
    pub(super) fn of(ours: Series<'_>, theirs: Series<'_>) -> Option<Self> {
        if ours.trial != theirs.trial {
            return Some(Self::Unpaired(ours.spread()?.median / theirs.spread()?.median));
        }
        let rounds = ours.values.iter().zip(theirs.values).map(|(ours, theirs)| ours / theirs);
        Spread::of(&Vec::from_iter(rounds)).map(Self::Paired)
    }

    pub(super) fn value(self) -> f64 {
        match self {
            Self::Paired(spread) => spread.median,
            Self::Unpaired(value) => value,
        }
    }
}

/// The one with the best median. Taking the best in each round would favour whichever is noisiest.
pub(super) fn best_peer(results: &Results, workload: &str, figure: &str) -> Option<Program> {
    let sign = if is_rate(figure) { -1.0 } else { 1.0 };
    let cost = |&peer| Some((peer, sign * results.spread(workload, peer, figure)?.median));
    PEERS.iter().filter_map(cost).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(peer, _)| peer)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::{CPU, Figures, THROUGHPUT};

    const OURS: &[f64] = &[1.0, 8.0, 3.0];
    const THEIRS: &[f64] = &[2.0, 4.0, 12.0];

    #[test]
    fn runs_of_one_trial_are_compared_round_by_round() {
        let ratio =
            Ratio::of(Series { trial: 1, values: OURS }, Series { trial: 1, values: THEIRS });
        assert_eq!(ratio, Some(Ratio::Paired(Spread { least: 0.25, median: 0.5, most: 2.0 })));
    }

    #[test]
    fn runs_of_two_trials_give_only_the_ratio_of_their_medians() {
        let ratio =
            Ratio::of(Series { trial: 1, values: OURS }, Series { trial: 2, values: THEIRS });
        assert_eq!(ratio, Some(Ratio::Unpaired(0.75)));
    }

    #[test]
    fn the_best_peer_has_the_best_median_and_did_not_fail() {
        let mut results = Results::default();
        for (program, values) in [
            (Program::Milena, [0.5, 0.5, 0.5]),
            (Program::Krafka, [1.0, 5.0, 6.0]),
            (Program::Java, [4.0, 4.0, 9.0]),
        ] {
            let figures = [CPU, THROUGHPUT].map(|name| (name.to_owned(), values.to_vec()));
            results.insert("idle", program, 1, Figures::from(figures));
        }
        results.insert("idle", Program::Rdkafka, 1, Figures::new());
        assert_eq!(best_peer(&results, "idle", CPU), Some(Program::Java));
        assert_eq!(best_peer(&results, "idle", THROUGHPUT), Some(Program::Krafka));
        assert_eq!(best_peer(&results, "rebalance", CPU), None);
    }
}
