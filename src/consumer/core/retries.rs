//! Backing off after a failed request, and telling the application when that does not help.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::actions::Log;
use super::context::Context;
use super::partitions::PartitionId;
use crate::cluster::Backoff;
use crate::error::{Error, ErrorKind};

pub(super) struct Retries {
    /// Copied with its jitter, so that partitions which fail together retry in one request.
    backoff: Backoff,
    /// When each topic last had a failure reported, retriable or not.
    reported_at: BTreeMap<(Arc<str>, bool), Instant>,
}

impl Retries {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { backoff, reported_at: BTreeMap::new() }
    }

    /// Notes a failed request, and puts off the next one for the partition.
    pub(super) fn back_off(&mut self, cx: &mut Context, id: PartitionId, error: &Error) {
        self.note_failure(cx, id, error);
        self.back_off_quietly(cx, id, error);
    }

    /// Like [`back_off`](Self::back_off), for a caller that tells the application itself.
    pub(super) fn back_off_quietly(&self, cx: &mut Context, id: PartitionId, error: &Error) {
        if let Some(partition) = cx.partitions.change(id) {
            partition.failures.note(&self.backoff, cx.now);
            partition.failures.back_off(cx.now);
            cx.actions.logs.push(Log::Retrying(partition.name().clone(), error.clone()));
        }
    }

    /// Having no leader counts as a failure too, although no request is made. Says whether any
    /// partition has none.
    pub(super) fn note_leaderless(&mut self, cx: &mut Context) -> bool {
        let leaderless = cx.partitions.iter().filter(|(_, it)| it.route.leader().is_none());
        let errors: Vec<_> = leaderless
            .filter_map(|(id, it)| Some((id, cx.metadata.leader(it.name()).err()?)))
            .collect();
        errors.iter().for_each(|(id, error)| self.note_failure(cx, *id, error));
        !errors.is_empty()
    }

    /// Tells the application of a failure that will not pass by itself, or has lasted too long.
    /// One partition speaks for its topic, so that an outage is not a thousand errors.
    fn note_failure(&mut self, cx: &mut Context, id: PartitionId, error: &Error) {
        let (now, interval) = (cx.now, cx.settings.api_timeout);
        let Some(partition) = cx.partitions.change(id) else { return };
        let patience = match error.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition => {
                cx.settings.missing_topic_grace.min(interval)
            }
            _ if error.is_retriable() => interval,
            _ => Duration::ZERO,
        };
        let failing_since = partition.failures.note(&self.backoff, now);
        let subject = (partition.name().shared_topic().clone(), error.is_retriable());
        if now < failing_since + patience
            || partition.assignment.is_paused()
            || self.reported_at.get(&subject).is_some_and(|&at| now < at + interval)
        {
            return;
        }
        self.reported_at.retain(|_, at| now < *at + interval);
        self.reported_at.insert(subject, now);
        cx.actions.logs.push(Log::CannotRead(partition.name().clone(), error.clone()));
        let error = error.clone().in_partition(partition.name());
        partition.failures.report(error);
    }
}
