//! What `cargo xtask fuzz` feeds with bytes. Only tests and builds with `--cfg fuzzing` have this.

/// A parser of bytes that a peer or a file supplies.
#[derive(Clone, Copy)]
pub struct Target {
    /// What the command line calls it.
    pub name: &'static str,
    /// Valid inputs for the fuzzer to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Panics if the input brings out a fault. Otherwise, says whether the input was valid.
    pub run: fn(&[u8]) -> bool,
}

/// Each is defined beside the code that it tests.
pub const TARGETS: &[Target] = &[
    crate::net::fuzz::FRAMES,
    crate::record::fuzz::BATCHES,
    crate::record::fuzz::DECOMPRESSION,
    crate::consumer::assignor::fuzz::GROUP_METADATA,
    crate::net::sasl::scram::fuzz::REPLIES,
    crate::net::fuzz::PROPERTIES,
    #[cfg(feature = "tls")]
    crate::net::tls::fuzz::CERTIFICATES,
    #[cfg(feature = "tls")]
    crate::net::tls::fuzz::KEY_STORES,
    #[cfg(feature = "kerberos")]
    crate::net::sasl::kerberos::fuzz::KERBEROS,
    #[cfg(feature = "oidc")]
    crate::net::sasl::oidc::fuzz::OAUTH,
];

#[cfg(test)]
mod tests {
    use super::*;

    /// Otherwise the fuzzer would spend its time on the first check of each parser.
    #[test]
    fn every_seed_is_sound_and_some_are_not_once_cut_short() {
        for Target { name, seeds, run } in TARGETS {
            for seed in seeds() {
                assert!(run(&seed), "{name}: {}", seed.escape_ascii());
            }
            assert!(seeds().iter().any(|seed| !run(&seed[..seed.len() / 8])), "{name}");
        }
    }
}
