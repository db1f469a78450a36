//! `milena groups lag`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::group::{Group, is_not_found};
use super::lag::{Lag, PartitionLag};
use super::survey::{Surveyed, survey};
use super::watch::{Showing, Watch};
use crate::admin::{Common, Session};
use crate::table::Table;

/// Show the lag of all groups in one table
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only these groups
    #[arg(value_name = "GROUP")]
    groups: Vec<String>,

    /// Show a row for each topic of each group
    #[arg(long)]
    by_topic: bool,

    #[command(flatten)]
    watch: Watch,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let columns: &[&str] = match args.by_topic {
        true => &["group", "topic", "partitions", "lag", "note"],
        false => &["group", "state", "protocol", "members", "lag", "note"],
    };
    let look = async |session: &mut Session| {
        let (mut objects, mut rows) = (Vec::new(), Vec::new());
        for group in groups(session, &args.groups).await? {
            for (object, lag) in if args.by_topic { by_topic(&group) } else { vec![whole(&group)] }
            {
                rows.push(lag.row(&object));
                objects.push(lag.add_to(object));
            }
        }
        Some(Showing { objects, text: Table::of(columns, &rows).render() })
    };
    args.watch.run(session, look).await
}

/// Those that are named, or else all. `None` if there is nothing to show but errors.
async fn groups(session: &mut Session, named: &[String]) -> Option<Vec<Surveyed>> {
    let mut ids = named.to_vec();
    if named.is_empty() {
        let listed = session.admin.list_groups().await.inspect_err(|it| session.fail(it)).ok()?;
        ids.extend(listed.iter().map(|group| group.id().to_owned()));
    }
    let mut groups = survey(session, &ids).await;
    groups.retain(|surveyed| match &surveyed.group {
        // A group that was listed may have been deleted since, or be of a kind that has no offsets.
        Err(error) if is_not_found(error) => {
            let is_missing = surveyed.partitions.is_empty() && !named.is_empty();
            if is_missing {
                session.fail(error);
            }
            !is_missing
        }
        Err(error) => {
            session.fail(error);
            true
        }
        Ok(_) => true,
    });
    Some(groups).filter(|groups| named.is_empty() || !groups.is_empty())
}

fn whole(surveyed: &Surveyed) -> (Value, Lag) {
    let group = surveyed.group.as_ref().ok();
    let object = json!({
        "group": surveyed.id,
        "state": group.map(Group::state),
        "protocol": group.map(Group::protocol),
        "members": group.map(|group| group.members().len()),
    });
    (object, surveyed.lag())
}

/// A group without topics still gets a row.
fn by_topic(surveyed: &Surveyed) -> Vec<(Value, Lag)> {
    let mut topics: BTreeMap<&str, &[PartitionLag]> =
        surveyed.unread_topics.iter().map(|topic| (topic.as_str(), &[][..])).collect();
    let runs = surveyed.partitions.chunk_by(|a, b| a.partition.topic() == b.partition.topic());
    topics.extend(runs.map(|run| (run[0].partition.topic(), run)));
    if topics.is_empty() {
        let object = json!({"group": surveyed.id, "topic": null, "partitions": null});
        return vec![(object, surveyed.lag())];
    }
    let rows = topics.into_iter().map(|(topic, partitions)| {
        let is_unread = surveyed.unread_topics.contains(topic);
        let count = Some(partitions.len()).filter(|_| !is_unread);
        let object = json!({"group": surveyed.id, "topic": topic, "partitions": count});
        (object, Lag::of(partitions).or_unknown(is_unread))
    });
    rows.collect()
}
