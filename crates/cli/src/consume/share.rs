//! What the other options mean with `--share`, whether records are printed or given to a command.

use anyhow::{Context, Result, bail, ensure};
use milena::consumer::{Position, ResetPolicy};

use super::Args;

/// The group's config that says where it starts, and the property that writes it.
pub(super) const RESET: &str = "share.auto.offset.reset";

/// The properties that a share consumer would pass over, and why.
const UNUSABLE_PROPERTIES: [(&[&str], &str); 6] = [
    (&["auto.offset.reset"], "use -o beginning or -o end"),
    (&["isolation.level"], "the group's config share.isolation.level decides that"),
    (
        &["enable.auto.commit", "auto.commit.interval.ms", "commit.guarantee"],
        "each record is accepted as soon as it is finished",
    ),
    (&["enable.partition.eof"], "a share group does not tell where the end is"),
    (&["group.instance.id"], "a share group has no static members"),
    (
        &[
            "group.protocol",
            "group.remote.assignor",
            "heartbeat.interval.ms",
            "partition.assignment.strategy",
            "revocation.grace.ms",
            "session.timeout.ms",
        ],
        "the brokers manage a share group's members",
    ),
];

/// With `-c N`, records are acquired this part of N at a time.
const PARTS_OF_A_COUNT: u64 = 16;
/// The library's own default.
const MOST_AT_A_TIME: u64 = 500;

pub(super) struct Share<'a> {
    pub(super) group: &'a str,
    pub(super) reset: Option<ResetPolicy>,
    /// How many records to acquire at a time, if `-c` limits that.
    pub(super) max_poll_records: Option<usize>,
}

impl<'a> Share<'a> {
    /// Refuses each option that a share group cannot honour.
    pub(super) fn new(args: &'a Args) -> Result<Self> {
        let group = args.group().context("--share needs the share group's name; pass -g GROUP")?;
        ensure!(
            args.partitions.is_empty(),
            "-p cannot be used with --share: the brokers choose a member's partitions"
        );
        // The group's lag cannot stand in, since it is unknown until a record is acknowledged.
        ensure!(
            !args.exit,
            "-e cannot be used with --share: a share group does not tell where the end is; \
             stop with -c N or a signal"
        );
        ensure!(
            args.batch_records.is_none(),
            "--batch-records cannot be used with --share: each command gets one record"
        );
        let is_set = |name: &str| args.connection.get(name).is_some();
        for (names, why) in UNUSABLE_PROPERTIES {
            if let Some(name) = names.iter().find(|name| is_set(name)) {
                bail!("-X {name} cannot be used with --share: {why}");
            }
        }
        ensure!(
            args.offset.is_none() || !is_set(RESET),
            "-o sets {RESET}, so -X cannot set it too"
        );
        let reset = match args.offset {
            None => None,
            Some(Position::Beginning) => Some(ResetPolicy::Earliest),
            Some(Position::End) => Some(ResetPolicy::Latest),
            Some(_) => bail!(
                "with --share, -o takes only beginning or end; \
                 to start anywhere else, use `milena groups reset --share`"
            ),
        };
        let count = args.count.filter(|_| !is_set("max.poll.records"));
        Ok(Self { group, reset, max_poll_records: count.map(at_a_time) })
    }
}

/// What the last fetch acquires beyond the count is released, which uses up a delivery. Small
/// fetches keep that so few that the next run prints them all, or else fetches far fewer still.
fn at_a_time(count: u64) -> usize {
    (count / PARTS_OF_A_COUNT).clamp(1, MOST_AT_A_TIME) as usize
}
