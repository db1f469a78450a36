//! A row of the table of targets: what meets a bound, what misses it, and how surely.

use super::programs::Program;
use super::ratio::Ratio;
use super::results::Spread;

pub(super) const HEADING: &str = "| measure | target | met by | missed by |\n|---|---|---|---|\n";
pub(super) const LEGEND: &str = "A figure is the median of the ratios within each round, with the \
    least and the most in brackets. † marks one whose\nrounds fell on both sides of the target. \
    *Unpaired* marks a ratio of medians that come from different rounds.\n";

#[derive(Clone, Copy)]
pub(super) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// One case of a target.
pub(super) struct Reading {
    pub(super) name: String,
    /// It is missing if either side was not measured.
    pub(super) ratio: Option<Ratio>,
    /// The other side, where it had to be chosen.
    pub(super) peer: Option<Program>,
}

impl Bound {
    /// How far a value is on the wrong side.
    fn excess(self, value: f64) -> f64 {
        match self {
            Self::AtMost(limit) => value - limit,
            Self::AtLeast(limit) => limit - value,
        }
    }

    fn allows(self, value: f64) -> bool {
        self.excess(value) <= 0.0
    }

    fn splits(self, ratio: Ratio) -> bool {
        matches!(ratio, Ratio::Paired(it) if self.allows(it.least) != self.allows(it.most))
    }
}

pub(super) fn row(label: &str, bound: Bound, readings: &[Reading]) -> String {
    let (words, limit) = match bound {
        Bound::AtMost(limit) => ("at most", limit),
        Bound::AtLeast(limit) => ("at least", limit),
    };
    let decimals = match limit {
        ..0.1 => 4,
        ..0.5 => 3,
        _ => 2,
    };
    let show = |&(reading, ratio): &(&Reading, Ratio)| {
        let spread = match ratio {
            Ratio::Unpaired(_) => " (unpaired)".to_owned(),
            Ratio::Paired(Spread { least, most, .. }) if least == most => String::new(),
            Ratio::Paired(it) => format!(" ({:.decimals$}–{:.decimals$})", it.least, it.most),
        };
        let doubt = if bound.splits(ratio) { "†" } else { "" };
        let peer = reading.peer.map_or_else(String::new, |it| format!(" of {}'s", it.name()));
        format!("{} {:.decimals$}{spread}{doubt}{peer}", reading.name, ratio.value())
    };

    let measured = Vec::from_iter(readings.iter().filter_map(|each| Some((each, each.ratio?))));
    let unmeasured = readings.len() - measured.len();
    let (met, missed): (Vec<_>, Vec<_>) =
        measured.into_iter().partition(|(_, ratio)| bound.allows(ratio.value()));
    // Only what is met in every round may go unnamed.
    let (sure, unsure): (Vec<_>, Vec<_>) = met
        .into_iter()
        .partition(|&(_, ratio)| matches!(ratio, Ratio::Paired(_)) && !bound.splits(ratio));

    let excess = |(_, ratio): &(_, Ratio)| bound.excess(ratio.value());
    let mut met = match sure.iter().max_by(|a, b| excess(a).total_cmp(&excess(b))) {
        Some(worst) if sure.len() > 2 => {
            vec![format!("{} cases, at worst {}", sure.len(), show(worst))]
        }
        _ => sure.iter().map(show).collect(),
    };
    met.extend(unsure.iter().map(show));
    let unmeasured = (unmeasured > 0).then(|| format!("{unmeasured} not measured"));
    let missed = Vec::from_iter(missed.iter().map(show).chain(unmeasured));
    format!("| {label} | {words} {limit} | {} | {} |\n", met.join("; "), missed.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(ratio: Option<Ratio>) -> Reading {
        Reading { name: "w".to_owned(), ratio, peer: None }
    }

    fn paired(least: f64, median: f64, most: f64) -> Reading {
        reading(Some(Ratio::Paired(Spread { least, median, most })))
    }

    #[test]
    fn a_row_names_every_miss_and_counts_no_gap_as_met() {
        let mut readings = Vec::from([1.0, 2.0, 3.0, 4.0].map(|each| paired(each, each, each)));
        readings.push(reading(None));
        assert_eq!(
            row("x", Bound::AtMost(3.0), &readings),
            "| x | at most 3 | 3 cases, at worst w 3.00 | w 4.00; 1 not measured |\n"
        );
        assert_eq!(
            row("x", Bound::AtLeast(3.0), &readings),
            "| x | at least 3 | w 3.00; w 4.00 | w 1.00; w 2.00; 1 not measured |\n"
        );
    }

    #[test]
    fn what_may_be_noise_is_marked_and_never_summed_up() {
        let unpaired = reading(Some(Ratio::Unpaired(0.7)));
        let readings =
            [paired(0.4, 0.5, 0.6), paired(0.8, 0.9, 1.1), unpaired, paired(0.9, 1.2, 1.3)];
        assert_eq!(
            row("x", Bound::AtMost(1.0), &readings),
            "| x | at most 1 | w 0.50 (0.40–0.60); w 0.90 (0.80–1.10)†; w 0.70 (unpaired) \
             | w 1.20 (0.90–1.30)† |\n"
        );
    }
}
