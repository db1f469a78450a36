//! The quick set of seeds, which plain `cargo test` runs.

use crate::world::simulate;

#[test]
fn the_guarantees_hold_on_the_first_seeds() {
    for seed in 0..125 {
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
