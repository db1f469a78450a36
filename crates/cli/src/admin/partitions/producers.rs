//! `milena partitions producers`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::admin::selection::{self, Selection};
use crate::admin::{Common, Session, age};

/// Show the producers that partitions remember
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Only those with an open transaction, which holds read_committed readers up
    #[arg(long)]
    open: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let mut partitions = args.selection.find(session).await?;
    // The library would wait for a leader until its timeout.
    partitions.retain(|partition, it| {
        if it.leader().is_none() {
            session.fail(&format!("{partition} has no leader to ask"));
        }
        it.leader().is_some()
    });
    let outcomes = session.admin.describe_producers(partitions.keys()).await;
    let ids = transactional_ids(session).await;
    let mut rows = Vec::new();
    for (partition, producers) in session.successes(outcomes) {
        let shown =
            producers.iter().filter(|it| !args.open || it.open_transaction_offset().is_some());
        rows.extend(shown.map(|producer| {
            let fields = json!({
                "producer_id": producer.id(),
                "producer_epoch": producer.epoch(),
                "last_sequence": producer.last_sequence(),
                "last_timestamp": Some(producer.last_timestamp()).filter(|&it| it >= 0),
                "open_at": producer.open_transaction_offset(),
                "transactional_id": ids.get(&producer.id()),
            });
            selection::row(&partition, fields)
        }));
    }
    let columns = ["topic", "partition", "producer_id", "idle_for", "open_at", "transactional_id"];
    let reword = |row: &mut Value| {
        row["idle_for"] = age::in_short(row["last_timestamp"].as_i64().and_then(age::millis_since));
    };
    session.print_reworded(&columns, &rows, reword).map(drop)
}

/// By producer id. Listing them takes a newer broker, so this may go without.
async fn transactional_ids(session: &Session) -> BTreeMap<i64, String> {
    let listings = session.admin.list_transactions().await.unwrap_or_else(|error| {
        crate::report(format!("the transactional ids are not known: {error}"));
        Vec::new()
    });
    listings.iter().map(|it| (it.producer_id(), it.id().to_owned())).collect()
}
