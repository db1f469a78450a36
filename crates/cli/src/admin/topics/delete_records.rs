//! `milena topics delete-records`.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use milena::TopicPartition;
use milena::admin::OffsetAt;
use milena::consumer::Position;
use serde_json::json;

use crate::admin::{Common, Session, plan, selection};
use crate::consume::start;
use crate::known_configs::KnownConfigs;

/// Delete a topic's oldest records. It shows the plan, and changes nothing without --execute
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The topic
    #[arg(value_name = "NAME")]
    topic: String,

    /// The first record to keep: an offset N, -N from the end, @TIME, or end to keep none
    #[arg(long, value_name = "WHERE", allow_hyphen_values = true, value_parser = start::parse)]
    before: Position,

    /// Only this partition; may be repeated
    #[arg(short, long = "partition", value_name = "N")]
    partitions: Vec<i32>,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let found =
        selection::find(session, std::slice::from_ref(&args.topic), &args.partitions).await?;
    if let Some((partition, _)) = found.iter().find(|(_, it)| it.leader().is_none()) {
        bail!("{partition} has no leader; choose the other partitions with --partition");
    }
    ensure!(
        !is_only_compacted(session, &args.topic).await,
        "Kafka deletes no records from {}, whose cleanup.policy is compact without delete",
        args.topic
    );
    let mut cuts = cuts(session, &Vec::from_iter(found.into_keys()), args.before).await?;
    if args.execute {
        let needed = cuts.iter().filter(|(_, cut)| !cut.deleted.is_empty());
        let offsets = needed.map(|(partition, cut)| (partition, cut.deleted.end));
        let outcomes = session.admin.delete_records(offsets).await;
        plan::keep_successes(session, &mut cuts, outcomes);
    }
    let rows = cuts.iter().map(|(partition, Cut { deleted, end })| {
        let fields = json!({
            "from": deleted.start,
            "to": deleted.end,
            "records": deleted.end.saturating_sub(deleted.start),
            "kept": end.saturating_sub(deleted.end),
        });
        selection::row(partition, fields)
    });
    plan::show(
        session,
        &["topic", "partition", "from", "to", "records", "kept"],
        rows,
        args.execute,
    )
}

struct Cut {
    deleted: Range<i64>,
    /// The partition's end.
    end: i64,
}

async fn cuts(
    session: &mut Session,
    partitions: &[TopicPartition],
    before: Position,
) -> Result<BTreeMap<TopicPartition, Cut>> {
    let beginnings = session.offsets(partitions, OffsetAt::Beginning).await;
    ensure!(!session.has_failed(), plan::INCOMPLETE);
    let by_time = match before {
        Position::Time(millis) => session.offsets(partitions, OffsetAt::Time(millis)).await,
        _ => BTreeMap::new(),
    };
    let ends = session.offsets(partitions, OffsetAt::End).await;

    let mut cuts = BTreeMap::new();
    for (partition, beginning) in beginnings {
        let end = *ends.get(&partition).context(plan::INCOMPLETE)?;
        let first_kept = match before {
            Position::Beginning => beginning,
            Position::End => end,
            Position::BeforeEnd(count) => end.saturating_sub_unsigned(count),
            Position::Time(_) => *by_time.get(&partition).context(plan::INCOMPLETE)?,
            // It was probably meant for another partition, and would empty this one.
            Position::Offset(offset) if offset > end => bail!(
                "{partition} ends at {end}, before offset {offset}; choose partitions with \
                 --partition, or empty them with --before end"
            ),
            Position::Offset(offset) => offset,
            _ => bail!("--before takes an offset N, -N, @TIME or end"),
        };
        cuts.insert(partition, Cut { deleted: beginning..first_kept.max(beginning), end });
    }
    Ok(cuts)
}

/// Without the right to read configs, this is left for the broker to find.
async fn is_only_compacted(session: &Session, topic: &str) -> bool {
    KnownConfigs::of_topic(&session.admin, topic).await.get("cleanup.policy") == Some("compact")
}
