//! `milena groups describe`.

use std::collections::BTreeMap;

use anyhow::Result;
use milena::TopicPartition;
use milena::admin::MemberDescription;
use serde_json::{Value, json};

use super::group::Group;
use super::lag::PartitionLag;
use super::survey::{Surveyed, survey};
use super::watch::{Showing, Watch};
use crate::admin::{Common, Session};
use crate::table::{Table, line};

/// Show a group's members, and each partition's members, offset and lag
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The groups
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,

    #[command(flatten)]
    watch: Watch,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    let look = async |session: &mut Session| {
        let mut showing = Showing::default();
        for surveyed in survey(session, &args.groups).await {
            match &surveyed.group {
                Ok(group) => show(&surveyed, group, &mut showing),
                Err(error) => session.fail(error),
            }
        }
        Some(showing).filter(|showing| !showing.objects.is_empty())
    };
    args.watch.run(session, look).await
}

fn show(surveyed: &Surveyed, group: &Group, showing: &mut Showing) {
    let mut readers: BTreeMap<&TopicPartition, Vec<&MemberDescription>> = BTreeMap::new();
    for member in group.members() {
        member.assignment().iter().for_each(|it| readers.entry(it).or_default().push(member));
    }
    let (partitions, mut rows): (Vec<Value>, Vec<Value>) = (surveyed.partitions.iter())
        .map(|it| {
            let object =
                partition(it, group, readers.get(&it.partition).map_or(&[], Vec::as_slice));
            let row = it.lag().row(&object);
            (object, row)
        })
        .unzip();
    let members = Vec::from_iter(group.members().iter().map(|it| member(it, group)));

    let (id, state, lag) = (&surveyed.id, group.state(), surveyed.lag());
    let heading = format!("group {id}: {state}, members {}, {}", members.len(), lag.phrase());
    let mut object = json!({"group": id, "state": state, "protocol": group.protocol()});
    match group {
        Group::Consumer(description) => {
            object["assignor"] = description.assignor().into();
            let idle = group.members().iter().filter(|it| it.assignment().is_empty());
            rows.extend(idle.map(|it| member(it, group)));
            let columns =
                ["topic", "partition", "committed", "end", "lag", "client_id", "host", "member"];
            showing.text.extend([line(&heading), Table::of(&columns, &rows).render()].concat());
        }
        Group::Share(description) => {
            object["assignor"] = description.assignor().into();
            object["epoch"] = description.epoch().into();
            showing.text.extend(line(&format!("share {heading}")));
            let columns = ["topic", "partition", "start", "end", "lag", "members"];
            showing.text.extend(Table::of(&columns, &rows).render());
            if !members.is_empty() {
                showing.text.extend(Table::of(&["member", "client_id", "host"], &members).render());
            }
        }
    }
    object["members"] = members.into();
    object["partitions"] = partitions.into();
    showing.objects.push(lag.add_to(object));
}

fn partition(it: &PartitionLag, group: &Group, readers: &[&MemberDescription]) -> Value {
    let lag = it.lag();
    let mut object = lag.add_to(json!({
        "topic": it.partition.topic(),
        "partition": it.partition.partition(),
        "beginning": it.log.beginning,
        "end": it.log.end,
    }));
    if group.is_share() {
        // The broker's own count does not come from the log's bounds, and needs no comment.
        if let Some(fields) = object.as_object_mut().filter(|_| lag.is_exact()) {
            fields.retain(|name, _| ["topic", "partition", "end", "lag"].contains(&name.as_str()));
        }
        object["start"] = json!(it.offset());
        object["members"] = readers.iter().map(|member| member.id()).collect();
    } else {
        let owner = readers.last();
        object["committed"] = json!(it.offset());
        object["member"] = json!(owner.map(|member| member.id()));
        object["client_id"] = json!(owner.map(|member| member.client_id()));
        object["host"] = json!(owner.map(|member| member.host()));
    }
    object
}

fn member(member: &MemberDescription, group: &Group) -> Value {
    let mut object =
        json!({"member": member.id(), "client_id": member.client_id(), "host": member.host()});
    if !group.is_share() {
        object["instance_id"] = json!(member.instance_id());
    }
    object
}
