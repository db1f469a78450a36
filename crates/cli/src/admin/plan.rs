//! Changes that are shown before they are made.

use std::collections::BTreeMap;

use anyhow::Result;
use milena::admin::Outcomes;
use serde_json::Value;

use super::Session;

pub(super) const NOT_EXECUTED: &str = "nothing was changed; add --execute to carry this out";
pub(super) const DRY_RUN: &str = "nothing was changed, since this is a dry run";
pub(super) const INCOMPLETE: &str = "the plan is incomplete, so nothing was changed";

/// Reports the steps that failed, and takes them out of the plan.
pub(super) fn keep_successes<K: Ord, Step, V>(
    session: &mut Session,
    plan: &mut BTreeMap<K, Step>,
    outcomes: Outcomes<K, V>,
) {
    for (item, outcome) in outcomes {
        if let Err(error) = outcome {
            session.fail(&error);
            plan.remove(&item);
        }
    }
}

/// Prints the steps of a plan, and says so if it still awaits `--execute`.
pub(super) fn show(
    session: &mut Session,
    columns: &[&str],
    steps: impl IntoIterator<Item = Value>,
    executed: bool,
) -> Result<()> {
    let mut steps = Vec::from_iter(steps);
    if steps.is_empty() {
        return Ok(());
    }
    steps.iter_mut().for_each(|step| step["executed"] = executed.into());
    session.print(columns, &steps)?;
    if !executed {
        crate::report(NOT_EXECUTED);
    }
    Ok(())
}
