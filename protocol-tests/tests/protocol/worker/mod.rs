//! The handler consumers.

mod batching;
mod exactly_once;
mod failures;
mod keys;
mod rebalances;
mod shutdown;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::worker::Batch;
use milena_mock::MockCluster;

use crate::support::mock;

const SECOND: Duration = Duration::from_secs(1);

/// A cluster whose topic `t` has this many records in each partition. Each value is its offset.
fn filled(partitions: i32, records: usize) -> MockCluster {
    let cluster = mock(1, &[("t", partitions)]);
    for partition in 0..partitions {
        cluster.append("t", partition, (0..records).map(|n| n.to_string())).unwrap();
    }
    cluster
}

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
