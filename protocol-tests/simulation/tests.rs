//! The quick set of seeds, which plain `cargo test` runs.

use crate::scenario::Scenario;
use crate::world::simulate;

#[test]
fn the_guarantees_hold_on_the_first_seeds() {
    run_the_first_seeds(false);
}

#[test]
fn the_guarantees_hold_on_the_first_seeds_with_a_share_group() {
    run_the_first_seeds(true);
}

fn run_the_first_seeds(has_share_group: bool) {
    let is_chosen = |&seed: &u64| Scenario::of(seed).0.share_group.is_some() == has_share_group;
    for seed in (0..125).filter(is_chosen) {
        let violations = simulate(seed, |_| ()).violations;
        assert_eq!(violations, [], "`cargo xtask simulate --replay {seed}` shows the history");
    }
}

#[test]
fn a_seed_repeats_its_history_exactly() {
    for seed in 125..156 {
        let [first, second] = [(); 2].map(|()| simulate(seed, |_| ()));
        let difference = first.history.iter().zip(&second.history).find(|(a, b)| a != b);
        assert_eq!(difference, None, "seed {seed}");
        assert_eq!((first.logs, first.requests), (second.logs, second.requests), "seed {seed}");
    }
}
