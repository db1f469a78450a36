//! A result that is set once, and that any number of tasks can wait for.

use std::sync::OnceLock;

use crate::error::Result;
use crate::sync::Flag;

#[derive(Default)]
pub(super) struct Outcome {
    result: OnceLock<Result<()>>,
    is_set: Flag,
}

impl Outcome {
    /// The first result stands.
    pub(super) fn set(&self, result: Result<()>) {
        self.result.get_or_init(|| result);
        self.is_set.raise();
    }

    pub(super) fn get(&self) -> Option<&Result<()>> {
        self.result.get()
    }

    pub(super) async fn wait(&self) -> Result<()> {
        self.is_set.wait().await;
        self.get().cloned().expect("the result is set before the flag is raised")
    }
}
