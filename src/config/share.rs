//! The settings that only a share consumer has.

use super::Key;
use crate::error::Error;

/// The group's config that decides where a new share group starts.
pub(crate) const SHARE_RESET: &str = "share.auto.offset.reset";

/// The group's other configs, which people take for properties of the client.
const GROUP_CONFIGS: [&str; 7] = [
    "share.delivery.count.limit",
    "share.heartbeat.interval.ms",
    "share.isolation.level",
    "share.partition.max.record.locks",
    "share.record.lock.duration.ms",
    "share.renew.acknowledge.enable",
    "share.session.timeout.ms",
];

pub(super) fn refuse_group_config(name: &str) -> Option<Error> {
    GROUP_CONFIGS.contains(&name).then(|| {
        Error::config(format!("{name} is a config of the group, and not a client's property"))
            .advise("set it on the brokers, with Admin::alter_configs or kafka-configs.sh")
    })
}

/// How strictly a broker keeps to the number of records that a share consumer asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum AcquireMode {
    /// Never more than that. It needs Kafka 4.2: an older broker gives whole record batches.
    #[default]
    RecordLimit,
    /// Whole record batches, however many records they hold. That is cheaper for the broker and the
    /// network, but one member may take a thousand slow jobs while the others idle.
    BatchOptimized,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ShareSettings {
    pub(crate) acquire_mode: AcquireMode,
    /// The value to give the group's config, or `None` to leave it.
    pub(crate) reset: Option<String>,
    pub(crate) auto_renew: bool,
}

pub(super) const KEYS: &[Key<ShareSettings>] = &[
    Key {
        names: &["share.acquire.mode"],
        default: "record_limit",
        about: "`record_limit` acquires no more records than a share consumer asks for, and \
                `batch_optimized` whole record batches.",
        apply: |settings, value| {
            if value.text().is_empty() {
                return Ok(());
            }
            settings.acquire_mode = value.choice(&[
                ("record_limit", AcquireMode::RecordLimit),
                ("batch_optimized", AcquireMode::BatchOptimized),
            ])?;
            Ok(())
        },
    },
    Key {
        names: &[SHARE_RESET],
        default: "",
        about: "Where a share group starts in a partition that is new to it: `earliest`, `latest` \
                or, for example, `by_duration:PT1H`. The consumer writes this to the group's \
                config before it joins. Otherwise that config decides, whose default is `latest`.",
        apply: |settings, value| {
            settings.reset = match value.optional() {
                Some(text) if !text.starts_with("by_duration:") => {
                    let ends = [("earliest", "earliest"), ("latest", "latest")];
                    Some(value.choice(&ends).map_err(|it| it + ", or by_duration:PT1H")?.to_owned())
                }
                other => other,
            };
            Ok(())
        },
    },
];
