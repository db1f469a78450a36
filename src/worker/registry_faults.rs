//! A call that failed because of the schema registry. No record is to blame for that, so the failure
//! policy does not apply.

use tokio::time::Instant;

use super::Failure;
use super::assignment::RecordSlice;
use super::call::Outcome;
use super::engine::Engine;
use crate::error::{Error, ErrorKind, RegistryFault};
use crate::sync::lock;

impl Engine {
    /// In an outage the call counts as one that kept no records, so it is made again and uses up no
    /// retry. A refusal ends the run, and the records stay uncommitted.
    #[cold]
    pub(super) fn after_registry_fault(
        &self,
        failure: &Failure,
        slices: &mut Vec<RecordSlice>,
    ) -> Option<Outcome> {
        let waiting = std::mem::take(slices);
        if !failure.registry_fault().is_some_and(RegistryFault::is_outage) {
            let error = Error::new(ErrorKind::Registry, "the consumer cannot go on");
            self.fail(error.caused_by_shared(failure.clone().into_source()));
            return None;
        }
        if lock(&self.outage_warnings).admit(Instant::now()).is_some() {
            tracing::warn!(error = %failure, "records wait for the schema registry");
        }
        Some(Outcome { truncated: waiting, ..Outcome::default() })
    }
}
