//! Takes one partition's part of a fetch's outcome.

use std::sync::Arc;

use super::request::{Answer, PartitionFetch};
use super::sizes::RecordSizes;
use crate::cluster::Broker;
use crate::consumer::core::actions::LeaderHint;
use crate::consumer::core::budget::Charge;
use crate::consumer::core::context::Context;
use crate::consumer::core::partition::{Need, Partition, Segment};
use crate::consumer::core::partitions::Version;
use crate::consumer::core::retries::Retries;
use crate::error::{Error, ErrorCode};

/// The refusals that come of a leader's move, or of metadata that is still on its way.
const OF_LEADERSHIP: [ErrorCode; 12] = [
    ErrorCode::BROKER_NOT_AVAILABLE,
    ErrorCode::FENCED_LEADER_EPOCH,
    ErrorCode::INCONSISTENT_TOPIC_ID,
    ErrorCode::KAFKA_STORAGE_ERROR,
    ErrorCode::LEADER_NOT_AVAILABLE,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::OFFSET_NOT_AVAILABLE,
    ErrorCode::OFFSET_OUT_OF_RANGE,
    ErrorCode::REPLICA_NOT_AVAILABLE,
    ErrorCode::UNKNOWN_LEADER_EPOCH,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
];

/// What an answer meant, for the scheduler.
pub(super) enum Effect {
    /// A seek or a change of leader has made the answer useless.
    Stale,
    Records(RecordSizes),
    /// There were no records. `is_first` says that no fetch had been answered at this position.
    NoRecords {
        is_first: bool,
    },
    Failed,
}

/// The outcome of a fetch from `broker`.
pub(super) struct Response<'a> {
    pub(super) cx: &'a mut Context,
    pub(super) retries: &'a mut Retries,
    pub(super) broker: i32,
}

impl Response<'_> {
    pub(super) fn take_answer(
        &mut self,
        asked: &PartitionFetch,
        answer: Answer,
        charge: &Arc<Charge>,
        brokers: &[Broker],
    ) -> Effect {
        let (id, now) = (asked.version.id, self.cx.now);
        let Some(partition) = self.cx.partitions.change_quietly(id) else { return Effect::Stale };
        let is_first = !partition.fetch.is_answered();
        let is_wanted = still_wants(partition, asked, self.broker);
        if matches!(answer, Answer::Unchanged)
            && !is_first
            && partition.failures.retry_at().is_none()
        {
            return if is_wanted { Effect::NoRecords { is_first } } else { Effect::Stale };
        }

        let Some(partition) = self.cx.partitions.change(id) else { return Effect::Stale };
        // The broker will not repeat these, even if the records are of no use any more.
        if let Answer::Data { watermarks: Some(watermarks), .. } = &answer
            && partition.log.current().topic_id() == asked.entry.topic_id
        {
            partition.fetch.set_watermarks(*watermarks, now);
        }
        match answer {
            _ if !is_wanted => Effect::Stale,
            Answer::Unchanged => {
                partition.on_fetched(std::iter::empty(), now);
                Effect::NoRecords { is_first: false }
            }
            Answer::Data { follower: Some(follower), .. } if follower != self.broker => {
                self.go_to_follower(asked, follower);
                Effect::Failed
            }
            Answer::Data { data, scan, .. } => {
                let record_sizes = RecordSizes::of(&scan, asked.entry.offset);
                let segment = |(range, next)| Segment {
                    data: data.slice(range),
                    next,
                    charge: charge.clone(),
                };
                partition.on_fetched(scan.segments.into_iter().map(segment), now);
                if let Some(unreadable) = scan.unreadable {
                    partition.on_unreadable_fetch(unreadable, now);
                }
                record_sizes.map_or(Effect::NoRecords { is_first }, Effect::Records)
            }
            Answer::Refused { code, new_leader } => {
                self.cx.actions.leader_hints.extend(new_leader.map(|(leader, epoch)| {
                    let broker = brokers.iter().find(|it| it.id == leader).cloned();
                    LeaderHint { partition: asked.name.clone(), leader, epoch, broker }
                }));
                self.take_refusal(asked, code);
                Effect::Failed
            }
        }
    }

    /// The whole fetch has failed.
    pub(super) fn take_failure(&mut self, asked: &[PartitionFetch], error: &Error) {
        // A broker drops sessions to make room for others, which says nothing of its partitions.
        let is_session_lost =
            [ErrorCode::FETCH_SESSION_ID_NOT_FOUND, ErrorCode::INVALID_FETCH_SESSION_EPOCH]
                .into_iter()
                .any(|code| error.has_code(code));
        self.cx.actions.refresh_metadata |= !is_session_lost;
        let error = error.clone().context("fetching");
        for asked in asked {
            if let Some(partition) = self.cx.partitions.change(asked.version.id)
                && still_wants(partition, asked, self.broker)
                && (is_session_lost || !partition.route.leave_follower(self.cx.now))
            {
                self.retries.back_off(self.cx, asked.version.id, &error);
            }
        }
    }

    /// The leader has named a replica nearer to us (KIP-392).
    fn go_to_follower(&mut self, asked: &PartitionFetch, follower: i32) {
        let (cx, id) = (&mut *self.cx, asked.version.id);
        let follower = cx.metadata.broker(follower).map(|broker| broker.id);
        if let Some(partition) = cx.partitions.change(id)
            && !partition.route.try_follower(follower, cx.settings.metadata_max_age, cx.now)
        {
            cx.actions.refresh_metadata = true;
            self.retries.back_off(
                cx,
                id,
                &Error::from_code(ErrorCode::REPLICA_NOT_AVAILABLE, None),
            );
        }
    }

    fn take_refusal(&mut self, asked: &PartitionFetch, code: ErrorCode) {
        let (cx, id) = (&mut *self.cx, asked.version.id);
        let Some(partition) = cx.partitions.change(id) else { return };
        // A follower may just be behind, so only the leader's answer can reset a position.
        if partition.route.leave_follower(cx.now) {
            return;
        }
        if code == ErrorCode::OFFSET_OUT_OF_RANGE
            && !partition.suspect_stale_leader(cx.settings.missing_topic_grace, cx.now)
        {
            return partition.on_out_of_range(cx.now);
        }
        // A broker that is behind on the epoch must catch up by itself.
        cx.actions.refresh_metadata |= code != ErrorCode::UNKNOWN_LEADER_EPOCH;
        let error = Error::from_code(code, None).at_broker(format_args!("broker {}", self.broker));
        let error = error.context("fetching");
        let reports_each = cx.settings.consumer.reports_each_refusal;
        // This one is reported below, and seldom.
        let is_forbidden = code == ErrorCode::TOPIC_AUTHORIZATION_FAILED;
        if reports_each && !is_forbidden && !OF_LEADERSHIP.contains(&code) {
            // The refusal comes again, so the records before it can go first.
            if partition.buffer.is_empty() {
                let refusal = error.clone().retriable(false).at_offset(asked.entry.offset);
                partition.failures.report(refusal.in_partition(&asked.name));
            }
            return self.retries.back_off_quietly(cx, id, &error);
        }
        let is_retriable = error.is_retriable()
            || (reports_each && !is_forbidden)
            || matches!(code, ErrorCode::UNKNOWN_SERVER_ERROR | ErrorCode::OFFSET_OUT_OF_RANGE);
        self.retries.back_off(cx, id, &error.retriable(is_retriable));
    }
}

/// Whether nothing has happened to the partition that makes the answer useless.
fn still_wants(partition: &Partition, asked: &PartitionFetch, broker: i32) -> bool {
    Version::of(asked.version.id, partition) == asked.version
        && partition.route.broker() == Some(broker)
        && partition.route.leader_epoch() == asked.entry.leader_epoch
        && partition.need() == Need::Records(asked.entry.offset)
}
