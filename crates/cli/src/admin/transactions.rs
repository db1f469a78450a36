//! `milena transactions`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use milena::ErrorCode;
use milena::admin::{OffsetAt, TransactionDescription};
use serde_json::{Value, json};

use super::{Common, Session, age, selection};
use crate::signals::Signals;
use crate::table::{Table, line};

/// List and describe transactions
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the transactional ids, starting with the transaction that has been open longest
    List {
        /// Only those with an open transaction
        #[arg(long)]
        open: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Show an id's latest transaction, and where it holds read_committed readers up
    Describe {
        /// The transactional ids
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        #[command(flatten)]
        common: Common,
    },
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List { open, common } => common.run(signals, async |s| list(s, open).await).await,
        Args::Describe { ids, common } => {
            common.run(signals, async |s| describe(s, ids).await).await
        }
    }
}

/// Readers wait until the markers are written, so a transaction that is being ended counts too.
fn is_open(state: &str) -> bool {
    state == "Ongoing" || state.starts_with("Prepare")
}

fn open_millis(transaction: &TransactionDescription) -> Option<u64> {
    transaction.started_at().filter(|_| is_open(transaction.state())).and_then(age::millis_since)
}

async fn list(session: &mut Session, only_open: bool) -> Result<()> {
    let listings = session.admin.list_transactions().await?;
    let open = listings.iter().filter(|it| is_open(it.state())).map(|it| it.id());
    let mut described = BTreeMap::new();
    for (id, outcome) in session.admin.describe_transactions(open).await {
        match outcome {
            Ok(transaction) => _ = described.insert(id, transaction),
            // It has expired since it was listed.
            Err(error) if error.code() == Some(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND) => {}
            Err(error) => session.fail(&error),
        }
    }
    let rows = listings.iter().filter_map(|listing| {
        let transaction = described.get(listing.id());
        let state = transaction.map_or(listing.state(), TransactionDescription::state);
        let partitions = transaction.into_iter().flat_map(TransactionDescription::partitions);
        (!only_open || is_open(state)).then(|| {
            json!({
                "transactional_id": listing.id(),
                "state": state,
                "producer_id": listing.producer_id(),
                "open_ms": transaction.and_then(open_millis),
                "partitions": Vec::from_iter(partitions.map(|it| selection::row(it, json!({})))),
            })
        })
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| Reverse(row["open_ms"].as_u64()));
    let columns = ["transactional_id", "state", "producer_id", "open_for", "partitions"];
    let reword = |row: &mut Value| {
        row["open_for"] = age::in_short(row["open_ms"].as_u64());
        row["partitions"] = row["transactional_id"]
            .as_str()
            .and_then(|id| described.get(id))
            .map(first_partitions)
            .into();
    };
    session.print_reworded(&columns, &rows, reword).map(drop)
}

/// A transaction may span hundreds of partitions, which `describe` shows.
fn first_partitions(transaction: &TransactionDescription) -> Vec<String> {
    const SHOWN: usize = 3;
    let partitions = transaction.partitions();
    let more = (partitions.len() > SHOWN).then(|| format!("+{}", partitions.len() - SHOWN));
    partitions.iter().take(SHOWN).map(ToString::to_string).chain(more).collect()
}

async fn describe(session: &mut Session, ids: Vec<String>) -> Result<()> {
    let outcomes = session.admin.describe_transactions(ids).await;
    for (id, transaction) in session.successes(outcomes) {
        let (partitions, open) =
            (partitions(session, &transaction).await, open_millis(&transaction));
        let timeout = u64::try_from(transaction.timeout().as_millis()).ok();
        let object = json!({
            "transactional_id": id,
            "state": transaction.state(),
            "producer_id": transaction.producer_id(),
            "producer_epoch": transaction.producer_epoch(),
            "timeout_ms": timeout,
            "started_at": transaction.started_at(),
            "open_ms": open,
            "partitions": partitions,
        });
        session.print_either(&[object], || {
            let row = json!({
                "state": transaction.state(),
                "producer_id": transaction.producer_id(),
                "epoch": transaction.producer_epoch(),
                "open_for": age::in_short(open),
                "timeout": age::in_short(timeout),
            });
            let mut text = line(&format!("transactional id {id}"));
            text.extend(
                Table::of(&["state", "producer_id", "epoch", "open_for", "timeout"], &[row])
                    .render(),
            );
            if !partitions.is_empty() {
                text.push(b'\n');
                text.extend(
                    Table::of(&["topic", "partition", "open_at", "end"], &partitions).render(),
                );
            }
            text
        })?;
    }
    Ok(())
}

async fn partitions(session: &mut Session, transaction: &TransactionDescription) -> Vec<Value> {
    let outcomes = session.admin.describe_producers(transaction.partitions()).await;
    let producers = BTreeMap::from_iter(session.successes(outcomes));
    let ends = session.offsets(&Vec::from_iter(producers.keys().cloned()), OffsetAt::End).await;
    let rows = transaction.partitions().iter().map(|partition| {
        let mut producers = producers.get(partition).into_iter().flatten();
        let producer = producers.find(|producer| producer.id() == transaction.producer_id());
        let open_at = producer.and_then(|producer| producer.open_transaction_offset());
        selection::row(partition, json!({"open_at": open_at, "end": ends.get(partition)}))
    });
    rows.collect()
}
