//! Acquired offsets that have no record, or none that can be read.

use milena::ErrorKind;
use milena_mock::ShareRecordState::{Accepted, DeliveryLimitReached, Gap};
use tokio::time::timeout;

use super::*;

/// Accepts all that comes within a minute, and gives its offsets and the errors.
async fn read_all(consumer: &ShareConsumer) -> (Vec<i64>, Vec<milena::Error>) {
    let (mut offsets, mut errors) = (Vec::new(), Vec::new());
    while let Ok(next) = timeout(LOCK * 2, consumer.recv()).await {
        match next {
            Ok(batch) => {
                offsets.extend(batch.records().iter().map(|record| record.offset()));
                batch.accept();
            }
            Err(error) => errors.push(error),
        }
    }
    consumer.commit().await.unwrap();
    (offsets, errors)
}

#[tokio::test(start_paused = true)]
async fn compacted_offsets_and_markers_are_acknowledged_as_gaps() {
    let cluster = jobs(1, 1, 100);
    cluster.append_transactional(TOPIC, 0, 7, ["in a transaction"]).unwrap();
    cluster.append_marker(TOPIC, 0, 7, true).unwrap();
    add(&cluster, 0, 1);
    let is_kept = |offset: i64| offset >= 100 || offset % 7 < 3;
    cluster.compact(TOPIC, 0, |record| is_kept(record.offset())).unwrap();

    let (offsets, errors) = read_all(&member(&cluster)).await;
    assert!(errors.is_empty(), "{errors:?}");
    let has_record = |offset: &i64| is_kept(*offset) && *offset != 101;
    assert_eq!(offsets, Vec::from_iter((0..103).filter(has_record)));
    let fate = |offset| (if has_record(&offset) { Accepted } else { Gap }, 1);
    assert_eq!(fates(&cluster), Vec::from_iter((0..103).map(fate)));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_batch_is_reported_and_released_and_those_around_it_are_read() {
    let cluster = jobs(1, 1, 20);
    let mut damaged = cluster.batches(TOPIC, 0).unwrap()[0].bytes().to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    cluster.append_raw(TOPIC, 0, damaged, 20).unwrap();
    add(&cluster, 0, 20);

    let (offsets, errors) = read_all(&member(&cluster)).await;
    assert_eq!(offsets, Vec::from_iter((0..20).chain(40..60)));
    assert_eq!((errors[0].kind(), errors[0].offset()), (ErrorKind::CorruptData, Some(20)));
    assert_eq!(fates(&cluster)[20..40], [(DeliveryLimitReached, 5); 20]);
}
