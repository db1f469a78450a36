//! What the cluster holds, as the mock reads it, which shares no code with the client.

use std::collections::{BTreeMap, BTreeSet};

use milena_mock::{MockCluster, ShareRecord, ShareRecordState};
use proof::history::{Entry, Event, Logs, Recorder, Stamp};
use proof::payload::{self, DEAD, INPUT, RETRY};
use proof::share_history::{RecordState, ShareEvent, ShareGroup};

use crate::scenario::{GROUP, Scenario};

/// The logs of every topic.
pub(crate) fn logs(cluster: &MockCluster, scenario: &Scenario) -> Logs {
    let mut logs = Logs::new();
    for (topic, count) in cluster.topics() {
        // The real clock's readings differ between two runs of a seed.
        let has_real_time =
            [RETRY, DEAD].contains(&&*topic) || (scenario.log_append_time && topic == INPUT);
        for number in 0..count {
            let committed = cluster.committed_records(&topic, number).expect("it exists");
            let visible: BTreeSet<_> = committed.iter().map(|it| it.offset()).collect();
            let records = cluster.records(&topic, number).expect("it exists");
            let entries = records.iter().map(|record| Entry {
                offset: record.offset(),
                content: payload::content(record.key(), record.value(), record.headers()),
                key: record.key().map(payload::digest),
                stamp: match has_real_time {
                    true => Stamp::Appended,
                    false => Stamp::Created(record.timestamp()),
                },
                visible: visible.contains(&record.offset()),
            });
            logs.insert(payload::place(&topic, number), entries.collect());
        }
    }
    logs
}

/// Whether the group has committed all that there is to read in this topic.
pub(crate) fn is_committed(cluster: &MockCluster, topic: &str) -> bool {
    (0..).map_while(|number| Some((number, cluster.committed_records(topic, number).ok()?))).all(
        |(number, records)| {
            let commit = cluster.committed(GROUP, topic, number).map_or(0, |it| it.offset());
            records.last().is_none_or(|last| last.offset() < commit)
        },
    )
}

/// Records each commit as the coordinator takes it.
pub(crate) async fn watch_commits(cluster: MockCluster, history: Recorder) {
    let mut known = Vec::new();
    let look = |cluster: &MockCluster| {
        let exists = |number: usize| cluster.leader(INPUT, number as i32).is_ok();
        while exists(known.len()) {
            known.push(None);
        }
        for (number, known) in (0..).zip(&mut known) {
            let offset = cluster.committed(GROUP, INPUT, number).map(|commit| commit.offset());
            if let Some(offset) = offset.filter(|_| std::mem::replace(known, offset) != offset) {
                history.record(Event::Committed {
                    group: GROUP,
                    partition: (INPUT, number),
                    offset,
                });
            }
        }
        false
    };
    cluster.wait_until(look).await;
}

/// Whether the share group is through with all that it can read.
pub(crate) fn is_worked_off(cluster: &MockCluster, group: ShareGroup) -> bool {
    share_partitions(cluster).all(|(number, states)| {
        let log = match group.read_committed {
            true => cluster.committed_records(INPUT, number),
            false => cluster.records(INPUT, number),
        };
        let finished = states.iter().filter(|it| state_of(it).is_final());
        let finished: BTreeSet<_> = finished.map(ShareRecord::offset).collect();
        log.expect("it exists").iter().all(|record| finished.contains(&record.offset()))
    })
}

/// Records each change of a record's state as its leader makes it.
pub(crate) async fn watch_share_records(cluster: MockCluster, history: Recorder) {
    let mut known = BTreeMap::<_, (i32, Vec<ShareRecord>)>::new();
    let look = |cluster: &MockCluster| {
        for (number, records) in share_partitions(cluster) {
            let (last_epoch, before) = known.entry(number).or_default();
            // No lock outlives its leader epoch, though a waiting fetch may take a like one at once.
            let epoch = cluster.leader_epoch(INPUT, number).expect("it exists");
            let has_new_locks = std::mem::replace(last_epoch, epoch) != epoch;
            let report = |offset, state, count| {
                let partition = (INPUT, number);
                history.record(Event::Share(ShareEvent::Became {
                    partition,
                    offset,
                    state,
                    count,
                }));
            };
            for (index, record) in records.iter().enumerate() {
                let is_acquired = record.state() == ShareRecordState::Acquired;
                let count = record.delivery_count();
                // If a fetch's connection ends as it is answered, its records are acquired and
                // released between two looks, and only the count tells.
                if !is_acquired && count > before.get(index).map_or(0, ShareRecord::delivery_count)
                {
                    report(record.offset(), RecordState::Acquired, count as u32);
                }
                if before.get(index) != Some(record) || (has_new_locks && is_acquired) {
                    report(record.offset(), state_of(record), count as u32);
                }
            }
            // A new leader knows nothing of the last records if they were only acquired.
            for forgotten in before.iter().skip(records.len()) {
                report(forgotten.offset(), RecordState::Available, 0);
            }
            *before = records;
        }
        false
    };
    cluster.wait_until(look).await;
}

fn share_partitions(cluster: &MockCluster) -> impl Iterator<Item = (i32, Vec<ShareRecord>)> {
    (0..).map_while(|number| Some((number, cluster.share_records(GROUP, INPUT, number).ok()?)))
}

fn state_of(record: &ShareRecord) -> RecordState {
    match record.state() {
        ShareRecordState::Available => RecordState::Available,
        ShareRecordState::Acquired => RecordState::Acquired,
        ShareRecordState::Accepted => RecordState::Accepted,
        ShareRecordState::Rejected => RecordState::Rejected,
        ShareRecordState::Gap => RecordState::Gap,
        _ => RecordState::Archived,
    }
}
