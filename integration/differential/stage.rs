//! The mock cluster that one run has to itself, and what the run saw.

use std::fmt::Debug;

use milena_mock::{Fault, FaultHandle, MockCluster};

use crate::script::{Change, GROUP, PARTITIONS, Strike, TOPIC, TRANSACTIONAL_ID, Trouble};

const BROKERS: i32 = 3;

/// One line for each thing that was done or seen.
pub(crate) type Trace = Vec<String>;

pub(crate) struct Stage {
    pub(crate) cluster: MockCluster,
    trace: Trace,
}

impl Stage {
    pub(crate) fn new() -> Self {
        let builder = MockCluster::builder().brokers(BROKERS as usize).transaction_version(1);
        let builder = builder.consumer_heartbeat_interval(std::time::Duration::from_millis(100));
        let cluster = builder.own_thread().start().unwrap();
        cluster.create_topic(TOPIC, PARTITIONS).unwrap();
        Self { cluster, trace: Trace::new() }
    }

    pub(crate) fn note(&mut self, what: impl Debug, seen: impl Debug) {
        self.trace.push(format!("{what:?} => {seen:?}").replace(['"', '\\'], ""));
    }

    /// Adds one batch, in which each value and timestamp tells the record's offset.
    pub(crate) fn append(&self, partition: i32, count: i64) {
        self.cluster.append(TOPIC, partition, self.next_records(partition, count)).unwrap();
    }

    fn next_records(&self, partition: i32, count: i64) -> Vec<milena_mock::Record> {
        let end = self.cluster.offsets(TOPIC, partition).unwrap().end;
        let record = |at: i64| milena_mock::Record::new(at.to_string()).with_timestamp(1000 + at);
        (end..end + count).map(record).collect()
    }

    pub(crate) fn inject(&mut self, trouble: Trouble) -> FaultHandle {
        self.note(trouble, "injected");
        let mut fault = Fault::on(trouble.api);
        if let Some(partition) = trouble.partition {
            fault = fault.partition(TOPIC, partition);
        }
        self.cluster.inject(match trouble.strike {
            Strike::Error(code) => fault.error(code),
            Strike::ErrorAfterApplying(code) => fault.after_applying().error(code),
            Strike::Disconnect => fault.disconnect(),
            Strike::DisconnectAfterApplying => fault.after_applying().disconnect(),
            Strike::Delay(time) => fault.delay(time),
        })
    }

    pub(crate) fn change(&mut self, change: Change) {
        let cluster = &self.cluster;
        let outcome = match change {
            Change::MoveLeader { partition, broker } => {
                cluster.move_leader(TOPIC, partition, broker)
            }
            Change::MoveGroupCoordinator(broker) => cluster.move_group_coordinator(GROUP, broker),
            Change::MoveTransactionCoordinator(broker) => {
                cluster.move_transaction_coordinator(TRANSACTIONAL_ID, broker)
            }
            Change::Append { partition, count } => {
                cluster.append(TOPIC, partition, self.next_records(partition, count)).map(drop)
            }
            Change::DeleteRecords { partition, before } => {
                cluster.delete_records(TOPIC, partition, before)
            }
            Change::AppendTransaction { partition, commits } => cluster
                .append_transactional(TOPIC, partition, 1, self.next_records(partition, 2))
                .and_then(|_| cluster.append_marker(TOPIC, partition, 1, commits))
                .map(drop),
        };
        outcome.unwrap();
        self.note(change, "done");
    }

    pub(crate) fn commits(&self) -> Vec<Option<(i64, String)>> {
        let of = |partition| self.cluster.committed(GROUP, TOPIC, partition);
        (0..PARTITIONS).map(|it| of(it).map(|it| (it.offset(), it.metadata().to_owned()))).collect()
    }

    /// Adds what the cluster holds at the end.
    pub(crate) fn finish(mut self) -> Trace {
        let text = |bytes: Option<&[u8]>| bytes.map(|it| String::from_utf8_lossy(it).into_owned());
        for (topic, partitions) in self.cluster.topics() {
            for partition in 0..partitions {
                let records = self.cluster.committed_records(&topic, partition).unwrap();
                let held = Vec::from_iter(records.iter().map(|it| {
                    let headers =
                        Vec::from_iter(it.headers().map(|(k, v)| (text(Some(k)), text(v))));
                    // Without a timestamp of its own, a message has the time of its run.
                    let timestamp = Some(it.timestamp()).filter(|it| *it < 1_000_000);
                    (it.offset(), text(it.key()), text(it.value()), headers, timestamp)
                }));
                self.note(("log", &topic, partition), held);
            }
        }
        self.note("commits", self.commits());
        self.note("members", self.cluster.group(GROUP).map_or(0, |group| group.members().len()));
        self.trace
    }
}
