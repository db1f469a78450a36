//! What `milena groups describe` shows of a share group.

use std::collections::BTreeMap;

use anyhow::Result;
use milena::TopicPartition;
use milena::admin::{MemberDescription, OffsetAt, ShareGroupDescription};
use serde_json::{Value, json};

use super::SHARE;
use crate::admin::Session;
use crate::table::{Table, line};

/// The group as an object and as text.
pub(super) async fn show(
    session: &mut Session,
    group: &ShareGroupDescription,
) -> Result<(Value, Vec<u8>)> {
    let partitions = partitions(session, group).await?;
    let members = Vec::from_iter(group.members().iter().map(member));
    let lag = total_lag(&partitions);
    let text = render(group, lag, &partitions, &members);
    let object = json!({
        "group": group.id(),
        "state": group.state(),
        "protocol": SHARE,
        "assignor": group.assignor(),
        "epoch": group.epoch(),
        "lag": lag,
        "members": members,
        "partitions": partitions,
    });
    Ok((object, text))
}

/// Those that are assigned, and those for which the group has state.
async fn partitions(session: &mut Session, group: &ShareGroupDescription) -> Result<Vec<Value>> {
    let offsets = session.admin.list_share_group_offsets(group.id()).await?;
    let mut readers: BTreeMap<TopicPartition, Vec<&str>> =
        offsets.iter().map(|(partition, _)| (partition.clone(), Vec::new())).collect();
    for member in group.members() {
        for partition in member.assignment() {
            readers.entry(partition.clone()).or_default().push(member.id());
        }
    }
    let offsets = BTreeMap::from_iter(session.successes(offsets));
    let ends = session.offsets(&Vec::from_iter(readers.keys().cloned()), OffsetAt::End).await;

    let rows = readers.iter().map(|(partition, members)| {
        let offset = offsets.get(partition);
        json!({
            "topic": partition.topic(),
            "partition": partition.partition(),
            "start": offset.and_then(|offset| offset.start_offset()),
            "end": ends.get(partition),
            // Records after the start may be done already, so this is not end minus start.
            "lag": offset.and_then(|offset| offset.lag()),
            "members": members,
        })
    });
    Ok(rows.collect())
}

fn member(member: &MemberDescription) -> Value {
    json!({"member": member.id(), "client_id": member.client_id(), "host": member.host()})
}

/// Known only if it is known for every partition, since a part of the sum would look like less lag.
fn total_lag(partitions: &[Value]) -> Option<u64> {
    let lags = partitions.iter().map(|row| row["lag"].as_u64());
    lags.reduce(|total, lag| Some(total?.saturating_add(lag?))).flatten()
}

fn render(
    group: &ShareGroupDescription,
    lag: Option<u64>,
    partitions: &[Value],
    members: &[Value],
) -> Vec<u8> {
    let (id, state) = (group.id(), group.state());
    let lag = lag.map_or("unknown".to_owned(), |lag| lag.to_string());
    let mut text =
        line(&format!("share group {id}: {state}, members {}, lag {lag}", members.len()));
    let columns = ["topic", "partition", "start", "end", "lag", "members"];
    text.extend(Table::of(&columns, partitions).render());
    if !members.is_empty() {
        text.extend(Table::of(&["member", "client_id", "host"], members).render());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_lag_is_unknown_unless_all_of_it_is_known() {
        let total = |lags: &[Option<u64>]| {
            total_lag(&Vec::from_iter(lags.iter().map(|lag| json!({"lag": lag}))))
        };
        assert_eq!(total(&[Some(2), Some(0), Some(3)]), Some(5));
        assert_eq!(total(&[Some(0), None, Some(0)]), None);
        assert_eq!(total(&[]), None);
    }
}
