//! Key-ordered calls on several threads.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};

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

/// Quick calls share a task, which must not make those that compute wait for one another.
#[tokio::test(flavor = "multi_thread", worker_threads = 6)]
async fn calls_that_never_await_run_on_several_threads_within_one_partition() {
    let cluster = keyed(1, |number| number);
    let arrived = Arc::new((Mutex::new(0), Condvar::new()));
    let consumer = hasty_client(&cluster, "keys").key_ordered_consumer("g").topics(["t"]);
    let run = consumer.stop_at_end().run(move |batch| {
        let (count, changed) = &*arrived;
        if batch.iter().all(|record| (1000..1004).contains(&record.offset())) {
            let mut count = count.lock().unwrap();
            *count += 1;
            changed.notify_all();
            let waited = changed.wait_timeout_while(count, HANG, |count| *count < 4).unwrap().1;
            assert!(!waited.timed_out(), "four calls were never under way together");
        }
        async { Ok(()) }
    });
    assert_eq!(run.await.unwrap().handled(), RECORDS as u64);
}
