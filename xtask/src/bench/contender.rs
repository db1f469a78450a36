//! Who takes a turn in a round: a program, and the way in which it is run.

use bench_harness::Call;

use super::programs::{Program, value_name};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Contender {
    pub(super) program: Program,
    pub(super) variant: Option<Variant>,
}

/// Another way to run milena.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Variant {
    /// With none of the benchmark's settings.
    Defaults,
    Through(Call),
    /// On tokio's multi-threaded runtime, pinned to so many cores.
    Cores(usize),
}

impl Contender {
    pub(super) fn name(self) -> String {
        let program = self.program.name();
        self.variant.map_or_else(|| program.clone(), |it| format!("{program}, {}", it.name()))
    }
}

impl Variant {
    pub(super) fn name(self) -> String {
        match self {
            Self::Defaults => "defaults".to_owned(),
            Self::Through(call) => value_name(&call),
            Self::Cores(1) => "1 core".to_owned(),
            Self::Cores(count) => format!("{count} cores"),
        }
    }

    /// What it adds to a job.
    pub(super) fn argument(self) -> String {
        match self {
            Self::Defaults => "--defaults".to_owned(),
            Self::Through(call) => format!("--call={}", value_name(&call)),
            Self::Cores(_) => "--one-thread=false".to_owned(),
        }
    }
}

impl From<Program> for Contender {
    fn from(program: Program) -> Self {
        Self { program, variant: None }
    }
}

impl From<Variant> for Contender {
    fn from(variant: Variant) -> Self {
        Self { program: Program::Milena, variant: Some(variant) }
    }
}
