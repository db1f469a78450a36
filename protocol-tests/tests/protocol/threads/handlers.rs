//! Key-ordered calls on several threads.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use milena_mock::{MockCluster, Record};

use super::{HANG, PARTITIONS, hasty_client, stress};
use crate::support::mock;

const RECORDS: usize = 3000;

fn keyed(partitions: i32, mut key: impl FnMut(usize) -> usize) -> MockCluster {
    let cluster = mock(1, &[("t", partitions)]);
    for partition in 0..partitions {
        let records = (0..RECORDS).map(|number| Record::new("v").with_key(key(number).to_string()));
        cluster.append("t", partition, records).unwrap();
    }
    cluster
}

#[derive(Debug)]
struct Settings {
    keys: usize,
    lanes: usize,
    batch_size: usize,
    /// One call in this many waits.
    waits_every: i64,
}

#[test]
fn quick_and_waiting_calls_keep_each_key_in_order_and_are_all_counted() {
    let choose = |rng: &mut Rng| Settings {
        keys: *rng.choice(&[1, 7, 100_000]).unwrap(),
        lanes: *rng.choice(&[1, 3, 64]).unwrap(),
        batch_size: *rng.choice(&[1, 5]).unwrap(),
        waits_every: *rng.choice(&[2, 100, 100_000]).unwrap(),
    };
    stress(choose, |settings, mut rng| async move {
        let cluster = keyed(PARTITIONS, |_| rng.usize(..settings.keys));
        let last_offsets = Arc::new(Mutex::new(BTreeMap::new()));
        let consumer = hasty_client(&cluster, "keys").key_ordered_consumer("g").topics(["t"]);
        let consumer = consumer.lanes(settings.lanes).batch_size(settings.batch_size).stop_at_end();
        let run = consumer.run(move |batch| {
            let last_offsets = last_offsets.clone();
            async move {
                assert!(batch.context().worker_id() < settings.lanes);
                for record in &batch {
                    if record.offset() % settings.waits_every == 1 {
                        tokio::task::yield_now().await;
                    }
                    let key = (record.partition(), record.key().unwrap().to_vec());
                    assert!(
                        last_offsets.lock().unwrap().insert(key, record.offset())
                            < Some(record.offset())
                    );
                }
                Ok(())
            }
        });
        assert_eq!(run.await.unwrap().handled(), RECORDS as u64 * PARTITIONS as u64);
        assert!(
            (0..PARTITIONS)
                .all(|it| cluster.committed("g", "t", it).unwrap().offset() == RECORDS as i64)
        );
    });
}

#[derive(Debug)]
struct Meetings {
    /// In every run of this many records, the first four calls block until all four have begun.
    every: i64,
    /// How long each other call computes, so that the lanes' time slice runs out at varying points.
    busy: Duration,
}

/// Quick calls share a task, and tasks yield their thread. Neither must make a call wait for one
/// that blocks.
#[test]
fn calls_that_never_await_run_on_several_threads_within_one_partition() {
    let choose = |rng: &mut Rng| Meetings {
        every: *rng.choice(&[10, 100, 1000]).unwrap(),
        busy: Duration::from_micros(*rng.choice(&[0, 10, 50]).unwrap()),
    };
    stress(choose, |Meetings { every, busy }, _| async move {
        let cluster = keyed(1, |number| number);
        let arrived = Arc::new((Mutex::new(BTreeMap::new()), Condvar::new()));
        let consumer = hasty_client(&cluster, "keys").key_ordered_consumer("g").topics(["t"]);
        let run = consumer.stop_at_end().run_each(move |record| {
            let (meeting, began) = (record.offset() / every, Instant::now());
            if record.offset() % every < 4 {
                let mut counts = arrived.0.lock().unwrap();
                *counts.entry(meeting).or_insert(0) += 1;
                arrived.1.notify_all();
                let waited = arrived.1.wait_timeout_while(counts, HANG / 2, |it| it[&meeting] < 4);
                assert!(!waited.unwrap().1.timed_out(), "four calls were never under way together");
            }
            while began.elapsed() < busy {}
            async { Ok(()) }
        });
        assert_eq!(run.await.unwrap().handled(), RECORDS as u64);
    });
}
