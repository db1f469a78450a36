//! The handler consumers.

mod at_most_once;
mod batching;
mod computing;
mod exactly_once;
mod failures;
mod forms;
mod growing;
mod handle;
mod health;
mod hooks;
mod keys;
mod large_records;
mod memory;
mod one_at_a_time;
mod rebalances;
mod shutdown;
mod tables;
mod traces;
mod typed;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::producer::Record;
use milena::worker::{Batch, Handle, Summary};
use milena_mock::MockCluster;

use tokio::task::JoinHandle;

use crate::support::{client, in_time, mock};

const SECOND: Duration = Duration::from_secs(1);

/// A cluster whose topic `t` has this many records in each partition. Each value is its offset.
fn filled(partitions: i32, records: usize) -> MockCluster {
    let cluster = mock(1, &[("t", partitions)]);
    for partition in 0..partitions {
        cluster.append("t", partition, (0..records).map(|n| n.to_string())).unwrap();
    }
    cluster
}

/// A topic whose records all have one key, so that every kind handles a partition in order.
async fn one_key(partitions: i32, records: usize) -> MockCluster {
    let cluster = mock(1, &[("t", partitions)]);
    for partition in 0..partitions {
        write_keyed(&cluster, ("t", partition), (0..records).map(|n| ("key", n))).await;
    }
    cluster
}

/// Writes these keys and values to one partition.
async fn write_keyed(
    cluster: &MockCluster,
    (topic, partition): (&str, i32),
    records: impl IntoIterator<Item = (impl ToString, impl ToString)>,
) {
    let producer = client(cluster).producer().build().unwrap();
    for (key, value) in records {
        let record = Record::to(topic).key(key.to_string()).value(value.to_string());
        producer.enqueue(record.partition(partition)).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// A consumer that runs in the background.
struct Running {
    handle: Handle,
    task: JoinHandle<milena::Result<Summary>>,
}

impl Running {
    async fn end(self) -> milena::Result<Summary> {
        in_time("the run to end", self.task).await.unwrap()
    }

    async fn stop(self) -> Summary {
        self.handle.stop();
        self.end().await.unwrap()
    }
}

/// Runs the builder with `run_each`, and a body that has clones of the named variables.
macro_rules! start {
    ($builder:expr, $($shared:ident),* => |$record:pat_param| $body:block) => {{
        let builder = $builder;
        $(let $shared = $shared.clone();)*
        let handle = builder.handle();
        let task = tokio::spawn(builder.run_each(async move |$record| {
            $body;
            Ok(())
        }));
        super::Running { handle, task }
    }};
}
use start;

/// Does the same with a builder of each of the three plain kinds, for the group `g`.
macro_rules! for_each_kind {
    ($cluster:ident = $make:expr, $builder:ident => $body:block) => {
        super::for_each_kind!(batch_consumer, $cluster = $make, $builder => $body);
        super::for_each_kind!(throttled_consumer, $cluster = $make, $builder => $body);
        super::for_each_kind!(key_ordered_consumer, $cluster = $make, $builder => $body);
    };
    ($kind:ident, $cluster:ident = $make:expr, $builder:ident => $body:block) => {{
        println!(stringify!($kind));
        let $cluster = $make;
        let $builder = || crate::support::client(&$cluster).$kind("g").topics(["t"]);
        $body
    }};
}
use for_each_kind;

fn committed(cluster: &MockCluster, partition: i32) -> i64 {
    cluster.committed("g", "t", partition).map_or(0, |commit| commit.offset())
}

fn offsets(batch: &Batch) -> Vec<i64> {
    batch.iter().map(|record| record.offset()).collect()
}

fn partition_of(batch: &Batch) -> i32 {
    batch.iter().next().unwrap().partition()
}

/// What handlers saw, in order.
struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Seen<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A handler that has clones of the named variables, and gives `Ok` at the end of its body.
macro_rules! handler {
    ($($shared:ident),* => |$batch:pat_param| $body:block) => {{
        $(let $shared = $shared.clone();)*
        move |$batch: milena::worker::Batch| {
            $(let $shared = $shared.clone();)*
            async move {
                $body;
                Ok(())
            }
        }
    }};
}
use handler;
