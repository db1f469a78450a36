//! The line that tells a person why a new share group prints none of a topic's records.

use std::io::{self, IsTerminal};
use std::time::Duration;

use milena::Client;
use milena::admin::ConfigResource;

use super::Args;
use super::share::{RESET, Share};

/// How long the notice may hold up the start.
const PATIENCE: Duration = Duration::from_secs(3);

/// Call it before joining, which makes the group known to the topics.
pub(super) async fn show(args: &Args, share: &Share<'_>, client: &Client) {
    let has_chosen = share.reset.is_some() || args.connection.get(RESET).is_some();
    if has_chosen || !io::stderr().is_terminal() {
        return;
    }
    let topics = starting_at_the_end(client, share.group, &args.topics);
    // A member needs no right to look at its group, so a failure here is not the command's.
    if let Ok(Ok(topics)) = tokio::time::timeout(PATIENCE, topics).await
        && !topics.is_empty()
    {
        crate::report(format!(
            "share group {} starts at the end of {}; for older records, start a new group with \
             -o beginning, or move this one with `milena groups reset --share`",
            share.group,
            topics.join(", ")
        ));
    }
}

async fn starting_at_the_end<'a>(
    client: &Client,
    group: &str,
    topics: &'a [String],
) -> milena::Result<Vec<&'a str>> {
    let admin = client.admin();
    let configs = admin.describe_configs([ConfigResource::Group(group.to_owned())]).await.all()?;
    let reset = configs.iter().flatten().find(|entry| entry.name() == RESET);
    if reset.and_then(|entry| entry.value()).is_some_and(|it| !it.eq_ignore_ascii_case("latest")) {
        return Ok(Vec::new());
    }
    let known = admin.list_share_group_offsets(group).await?;
    let is_new = |topic: &&str| !known.iter().any(|(partition, _)| partition.topic() == *topic);
    Ok(topics.iter().map(String::as_str).filter(is_new).collect())
}
