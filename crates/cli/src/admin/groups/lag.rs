//! `milena groups describe`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use milena::admin::{GroupDescription, OffsetAt};
use serde_json::{Value, json};

use super::share_lag;
use super::{find_share_group, is_not_found, protocol_name};
use crate::admin::{Common, Session};
use crate::stdout::{self, Pipe};
use crate::table::{Table, line};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

/// Show a group's members, and each partition's members, offset and lag
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The groups
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,

    /// Show it again and again, until interrupted
    #[arg(short, long)]
    watch: bool,

    /// The time between showings
    #[arg(long, value_name = "SECONDS", default_value_t = 2, requires = "watch")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    interval: u16,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    loop {
        let groups = session.admin.describe_groups(&args.groups).await;
        let (mut objects, mut text) = (Vec::new(), Vec::new());
        if args.watch && session.stdout.is_terminal() {
            text.extend(CLEAR_SCREEN);
        }
        for (id, group) in groups {
            if let Some((object, lines)) = show(session, &id, group).await? {
                objects.push(object);
                text.extend(lines);
            }
        }
        if objects.is_empty()
            || session.print_either(&objects, || text)? == Pipe::Closed
            || !args.watch
        {
            return Ok(());
        }
        let interval = Duration::from_secs(args.interval.into());
        if tokio::time::timeout(interval, stdout::closed()).await.is_ok() {
            return Ok(());
        }
    }
}

/// A group of either kind as an object and as text, or nothing if its failure has been reported.
async fn show(
    session: &mut Session,
    id: &str,
    consumer_group: milena::Result<GroupDescription>,
) -> Result<Option<(Value, Vec<u8>)>> {
    let error = match consumer_group {
        Ok(group) => {
            let partitions = partitions(session, &group).await?;
            let object = describe(&group, &partitions);
            let text = render(&group, &object["lag"], &partitions);
            return Ok(Some((object, text)));
        }
        Err(error) if is_not_found(&error) => match find_share_group(session, id).await {
            Ok(Some(group)) => return share_lag::show(session, &group).await.map(Some),
            Ok(None) => error,
            Err(error) => error,
        },
        Err(error) => error,
    };
    session.fail(&error);
    Ok(None)
}

/// Those that are assigned, and those that have a commit.
async fn partitions(session: &mut Session, group: &GroupDescription) -> Result<Vec<Value>> {
    let commits = session.admin.list_group_offsets(group.id()).await?;
    let owners: BTreeMap<_, _> = (group.members().iter())
        .flat_map(|member| member.assignment().iter().map(move |partition| (partition, member)))
        .collect();
    let all: BTreeSet<_> = commits.keys().chain(owners.keys().copied()).cloned().collect();
    let all = Vec::from_iter(all);
    let ends = session.offsets(&all, OffsetAt::End).await;

    let rows = all.iter().map(|partition| {
        let (committed, end) = (commits.get(partition).map(|c| c.offset()), ends.get(partition));
        let owner = owners.get(partition);
        json!({
            "topic": partition.topic(),
            "partition": partition.partition(),
            "committed": committed,
            "end": end,
            "lag": committed.zip(end).map(|(committed, end)| end.saturating_sub(committed).max(0)),
            "member": owner.map(|member| member.id()),
            "client_id": owner.map(|member| member.client_id()),
            "host": owner.map(|member| member.host()),
        })
    });
    Ok(rows.collect())
}

fn describe(group: &GroupDescription, partitions: &[Value]) -> Value {
    let members = group.members().iter().map(|member| {
        json!({
            "member": member.id(),
            "instance_id": member.instance_id(),
            "client_id": member.client_id(),
            "host": member.host(),
        })
    });
    json!({
        "group": group.id(),
        "state": group.state(),
        "protocol": protocol_name(group.protocol()),
        "assignor": group.assignor(),
        "lag": partitions.iter().filter_map(|row| row["lag"].as_u64()).fold(0, u64::saturating_add),
        "members": Vec::from_iter(members),
        "partitions": partitions,
    })
}

fn render(group: &GroupDescription, lag: &Value, partitions: &[Value]) -> Vec<u8> {
    let (id, state, members) = (group.id(), group.state(), group.members());
    let heading = line(&format!("group {id}: {state}, members {}, lag {lag}", members.len()));
    let idle = (members.iter().filter(|member| member.assignment().is_empty()))
        .map(|m| json!({"member": m.id(), "client_id": m.client_id(), "host": m.host()}));
    let rows: Vec<Value> = partitions.iter().cloned().chain(idle).collect();
    let columns = ["topic", "partition", "committed", "end", "lag", "client_id", "host", "member"];
    [heading, Table::of(&columns, &rows).render()].concat()
}
