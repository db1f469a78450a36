//! Runs the target that `FUZZ_TARGET` names, after writing its seeds to the folder `FUZZ_SEEDS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use milena::fuzz::Target;

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    let of_registry =
        milena_registry::fuzz::TARGETS.map(|(name, seeds, run)| Target { name, seeds, run });
    let mut all = milena::fuzz::TARGETS.iter().copied().chain(of_registry);
    all.find(|target| target.name == name).expect("there is such a target")
});

fn sow() {
    let Ok(folder) = env::var("FUZZ_SEEDS") else { return };
    for (index, seed) in (TARGET.seeds)().into_iter().enumerate() {
        // The unit tests of the seeds see only the targets whose features they were built with.
        assert!((TARGET.run)(&seed), "seed {index} is not valid");
        fs::write(format!("{folder}/seed-{index}"), seed).expect("the folder can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
