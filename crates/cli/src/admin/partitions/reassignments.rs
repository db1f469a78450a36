//! `milena partitions reassignments` and `cancel-reassignments`.

use std::collections::BTreeMap;

use anyhow::Result;
use milena::TopicPartition;
use milena::admin::Reassignment;
use serde_json::{Value, json};

use crate::admin::selection::{self, Selection};
use crate::admin::{Session, plan};

pub(super) async fn list(session: &mut Session, selection: &Selection) -> Result<()> {
    let moves = under_way(session, selection).await?;
    let columns = ["topic", "partition", "replicas", "adding", "removing"];
    let row = |(partition, it): (&TopicPartition, &Reassignment)| -> Value {
        let fields =
            json!({"replicas": it.replicas(), "adding": it.adding(), "removing": it.removing()});
        selection::row(partition, fields)
    };
    session.print(&columns, &Vec::from_iter(moves.iter().map(row))).map(drop)
}

pub(super) async fn cancel(
    session: &mut Session,
    selection: &Selection,
    execute: bool,
) -> Result<()> {
    let mut moves = under_way(session, selection).await?;
    if moves.is_empty() {
        crate::report("there is no reassignment to cancel");
    } else if execute {
        let outcomes = session.admin.cancel_reassignments(moves.keys()).await;
        plan::keep_successes(session, &mut moves, outcomes);
    }
    let rows = moves.iter().map(|(partition, it)| {
        selection::row(partition, json!({"from": it.replicas(), "to": origin(it)}))
    });
    plan::show(session, &["topic", "partition", "from", "to"], rows, execute)
}

/// The brokers that held the partition before, though not always in their old order.
pub(super) fn origin(reassignment: &Reassignment) -> Vec<i32> {
    let replicas = reassignment.replicas().iter().copied();
    replicas.filter(|id| !reassignment.adding().contains(id)).collect()
}

async fn under_way(
    session: &Session,
    selection: &Selection,
) -> Result<BTreeMap<TopicPartition, Reassignment>> {
    let chosen = selection.find(session).await?;
    let mut moves = session.admin.list_reassignments().await?;
    moves.retain(|partition, _| chosen.contains_key(partition));
    Ok(moves)
}
