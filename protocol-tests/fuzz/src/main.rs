//! Runs the target that `FUZZ_TARGET` names, after writing its seeds to the folder `FUZZ_SEEDS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use milena::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    TARGETS.into_iter().find(|target| target.name == name).expect("there is such a target")
});

fn sow() {
    let Ok(folder) = env::var("FUZZ_SEEDS") else { return };
    for (index, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(format!("{folder}/seed-{index}"), seed).expect("the folder can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| {
    (TARGET.run)(input);
});
