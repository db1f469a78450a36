//! Random faults, and then a check of every outcome against the log.

use fastrand::Rng;
use milena::producer::Purge;
use tokio::time::sleep;

use super::*;
use crate::support::mock;

fn strike(cluster: &MockCluster, rng: &mut Rng, apis: &[Api]) {
    let api = *rng.choice(apis).unwrap();
    let fault = Fault::on(api).skip(rng.usize(..3));
    // A copy of InitProducerId that outlives its timeout fences its own sender, with any client.
    let longest = if api == Api::InitProducerId { 29 } else { u64::MAX };
    let produce = |code| refuse(Api::Produce, code);
    let fault = match rng.u8(..10) {
        0 => return cluster.move_leader("t", rng.i32(0..3), rng.i32(1..=3)).unwrap(),
        1 => return cluster.disconnect(rng.i32(1..=3)).unwrap(),
        2 => fault.disconnect(),
        3 => fault.disconnect().after_applying(),
        4 => fault.drop().after_applying(),
        5 => fault.delay(Duration::from_secs(rng.u64(..40).min(longest))),
        6 => produce(ErrorCode::REQUEST_TIMED_OUT).after_applying(),
        7 => produce(ErrorCode::NOT_ENOUGH_REPLICAS).times(rng.usize(1..9)),
        8 => produce(ErrorCode::MESSAGE_TOO_LARGE),
        _ => produce(ErrorCode::POLICY_VIOLATION),
    };
    cluster.inject(fault);
}

#[tokio::test(start_paused = true)]
async fn every_outcome_agrees_with_the_log() {
    let mut totals = [0; 3];
    for seed in 0..30 {
        let (cluster, mut rng) = (mock(3, &[("t", 3)]), Rng::with_seed(seed));
        let producer = builder(&cluster).batch_records(4).delivery_timeout(MINUTE * 3 / 4);
        let producer = producer.build().unwrap();
        let mut deliveries = Vec::new();
        for burst in 0..40 {
            strike(&cluster, &mut rng, &[Api::Produce, Api::Produce, Api::Metadata]);
            deliveries.extend(enqueue(&producer, rng.i32(0..3), burst * 10..burst * 10 + 10));
            sleep(Duration::from_millis(rng.u64(..4).pow(8))).await;
            if rng.u8(..30) == 0 {
                producer.purge(if rng.bool() { Purge::All } else { Purge::Queued }).await;
            }
        }
        let _ = in_time("the flush", producer.flush()).await;
        sleep(MINUTE * 2).await;

        let logs = [0, 1, 2].map(|partition| log(&cluster, partition));
        assert!(logs.iter().all(|log| log.is_sorted_by(|a, b| a < b)), "seed {seed}: {logs:?}");
        for (number, delivery) in (0..).zip(deliveries) {
            match delivery.await {
                Ok(receipt) => {
                    let log = &logs[receipt.partition() as usize];
                    assert_eq!(log[receipt.offset().unwrap() as usize], number, "seed {seed}");
                    totals[0] += 1;
                }
                Err(error) if error.may_have_been_written() => totals[1] += 1,
                Err(error) => {
                    assert!(!logs.concat().contains(&number), "seed {seed}: {number}, {error}");
                    totals[2] += 1;
                }
            }
        }
        assert_eq!(producer.buffered().records(), 0, "seed {seed}");
    }
    assert!(totals.iter().all(|&total| total > 100), "written, unknown, unwritten: {totals:?}");
}

#[tokio::test(start_paused = true)]
async fn readers_see_exactly_the_transactions_that_committed() {
    let apis = [Api::Produce, Api::EndTxn, Api::AddPartitionsToTxn, Api::InitProducerId];
    let mut commits = 0;
    for seed in 0..30 {
        let (cluster, mut rng) = (mock(3, &[("t", 3)]), Rng::with_seed(seed));
        cluster.set_transaction_version(1 + seed as i16 % 2);
        let producer = builder(&cluster).transactional_id("x").transaction_timeout(MINUTE * 15);
        let producer = producer.batch_records(2).delivery_timeout(MINUTE * 3 / 4).build().unwrap();
        let mut expected = Vec::new();
        for round in 0..15 {
            strike(&cluster, &mut rng, &apis);
            let transaction = until_settled(|| producer.begin()).await.unwrap();
            let numbers = round * 9..round * 9 + 9;
            for number in numbers.clone() {
                let _ = producer.enqueue(numbered(number).partition(number as i32 % 3)).await;
                sleep(Duration::from_millis(rng.u64(..3))).await;
            }
            if rng.u8(..4) > 0 {
                match until_settled(|| transaction.commit()).await {
                    Ok(()) => expected.extend(numbers),
                    Err(error) => assert!(error.must_abort(), "seed {seed}: {error}"),
                }
            }
        }
        until_settled(|| producer.begin()).await.map(drop).unwrap();
        sleep(MINUTE * 2).await;
        let read = |partition| numbers_of(cluster.committed_records("t", partition).unwrap());
        let mut seen = [0, 1, 2].map(read).concat();
        seen.sort_unstable();
        assert_eq!(seen, expected, "seed {seed}");
        commits += expected.len() / 9;
    }
    assert!((200..400).contains(&commits), "{commits} commits");
}

async fn until_settled<T, F: Future<Output = Result<T, Error>>>(
    call: impl Fn() -> F,
) -> Result<T, Error> {
    in_time("a transactional call", async {
        loop {
            match call().await {
                Err(error) if error.is_retriable() => {}
                outcome => return outcome,
            }
        }
    })
    .await
}
