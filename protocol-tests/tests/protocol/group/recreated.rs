//! Offsets of a topic that is deleted and made again before the consumer has noticed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::ErrorKind;
use milena::consumer::{Consumer, ConsumerBuilder, Event, Position, Record, ResetReason};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::sleep;

use super::rig::*;
use crate::support::{assert_says, in_time};

/// Every protocol, with a broker that takes topic ids in a commit and with one that does not.
fn rigs() -> impl Iterator<Item = Rig> {
    MODES.into_iter().flat_map(|mode| [10, 9].map(|version| (mode, version))).map(
        |(mode, newest)| {
            let rig = Rig::new(mode);
            println!("OffsetCommit up to {newest}");
            rig.cap_version(Api::OffsetCommit, newest);
            rig
        },
    )
}

fn by_hand(rig: &Rig) -> ConsumerBuilder {
    rig.consumer("a").assign([(partition(0), Position::Committed)])
}

fn make_again(rig: &MockCluster, records: usize) {
    rig.delete_topic(TOPIC).unwrap();
    rig.create_topic(TOPIC, 4).unwrap();
    rig.append(TOPIC, 0, vec!["new"; records]).unwrap();
}

/// A consumer that has done ten records, and the last of them. It fetches nothing more, as with a
/// full buffer, so it does not notice that the topic is then made again with fifty.
async fn left_behind(rig: &Rig, builder: ConsumerBuilder) -> (Consumer, Record) {
    rig.append(TOPIC, 0, vec!["old"; 10]).unwrap();
    let consumer = builder.build().unwrap();
    let batch = in_time("records", consumer.recv()).await.unwrap();
    consumer.pause(consumer.assignment()).unwrap();
    sleep(Duration::from_secs(1)).await;
    make_again(rig, 50);
    batch.done();
    (consumer, batch.into_iter().last().unwrap())
}

/// Asserts that the consumer reports the new topic, and then reads it from its beginning.
async fn assert_starts_over(consumer: &Consumer) {
    let _revoked = consumer.resume(consumer.assignment());
    let mut resets = Vec::new();
    let batch = loop {
        match in_time("an event", consumer.next_event()).await.unwrap() {
            Event::Reset(reset) if *reset.partition() == partition(0) => resets.push(reset),
            Event::Records(batch) if batch.iter().all(|it| it.value() == Some(b"new")) => {
                break batch;
            }
            Event::Records(batch) => batch.done(),
            _ => {}
        }
    };
    assert_eq!(batch.iter().next().unwrap().offset(), 0);
    let reasons: Vec<_> = resets.iter().map(|reset| reset.reason()).collect();
    assert_eq!(reasons, [ResetReason::TopicRecreated]);
}

#[tokio::test(start_paused = true)]
async fn a_member_with_a_backlog_skips_nothing_of_a_topic_made_again() {
    for rig in rigs() {
        for _ in 0..100 {
            rig.append(TOPIC, 0, vec![vec![b'x'; 1000]; 100]).unwrap();
        }
        let builder = rig.member("a").set("consumer.buffer.bytes", "1048576");
        let consumer = builder.set("max.poll.records", "100").build().unwrap();
        for _ in 0..9 {
            in_time("records", consumer.recv()).await.unwrap().done();
        }
        let busy = in_time("records", consumer.recv()).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        make_again(&rig, 5000);
        sleep(Duration::from_secs(20)).await;
        busy.done();
        assert_starts_over(&consumer).await;
        assert!(rig.stored(0) <= Some(0), "{:?}", rig.stored(0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_automatic_commit_does_not_reach_a_topic_made_again() {
    for rig in rigs() {
        let (consumer, _) = left_behind(&rig, by_hand(&rig)).await;
        sleep(Duration::from_secs(6)).await;
        assert!(rig.stored(0) <= Some(0), "{:?}", rig.stored(0));
        assert_starts_over(&consumer).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_closing_commit_does_not_reach_a_topic_made_again() {
    for rig in rigs() {
        let (consumer, _) = left_behind(&rig, rig.member("a")).await;
        assert_says(&consumer.close().await.unwrap_err(), "recreated");
        assert_eq!(rig.stored(0), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_commits_nothing_to_a_topic_made_again_and_latest_skips_nothing() {
    for rig in rigs() {
        rig.commit(GROUP, TOPIC, 0, 0).unwrap();
        let member = rig.member("a").set("auto.offset.reset", "latest");
        let (consumer, _) =
            left_behind(&rig, member.set("auto.commit.interval.ms", "3600000")).await;
        consumer.unsubscribe();
        while !matches!(consumer.next_event().await.unwrap(), Event::Revoked(_)) {}
        eventually("the member to leave", || rig.view().members().is_empty()).await;
        assert_eq!(rig.stored(0), None);

        consumer.subscribe([TOPIC]).unwrap();
        assert_starts_over(&consumer).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_explicit_commit_does_not_reach_a_topic_made_again() {
    for rig in rigs() {
        let (consumer, last) = left_behind(&rig, by_hand(&rig).auto_commit(false)).await;
        // The first refusal shows the consumer the new topic, and the application is still behind.
        for _ in 0..2 {
            let error = consumer.commit_offsets([(partition(0), 10)]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotAssigned, "{error}");
            sleep(Duration::from_secs(1)).await;
        }
        assert_starts_over(&consumer).await;

        let (new, old) = (
            consumer.commit_offsets([(partition(0), 3)]),
            consumer.commit_offsets([(partition(0), last.next_offset())]),
        );
        new.await.unwrap();
        assert_says(&old.await.unwrap_err(), "recreated");
        assert_eq!(rig.stored(0), Some(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_made_again_does_not_hold_up_the_commits_of_another() {
    for rig in rigs() {
        rig.create_topic("other", 1).unwrap();
        let builder = by_hand(&rig).assign([(("other", 0), Position::Committed)]);
        let (consumer, _) = left_behind(&rig, builder.auto_commit(false)).await;
        let commit = consumer.commit_offsets([((TOPIC, 0), 10), (("other", 0), 0)]);
        assert_eq!(commit.await.unwrap_err().topic(), Some(TOPIC));
        assert!(rig.stored(0).is_none() && rig.committed(GROUP, "other", 0).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_carries_topic_ids_asks_for_no_metadata() {
    let rig = Rig::new(EAGER);
    let app = rig.alone().await;
    let asked = rig.request_count(Api::Metadata);
    app.commit(&[(0, 7)]).await.unwrap();
    assert_eq!(rig.requests(Api::OffsetCommit)[0].version(), 10);
    assert_eq!((rig.stored(0), rig.request_count(Api::Metadata)), (Some(7), asked));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_commits_no_offset_to_a_topic_made_again() {
    for as_number in [false, true] {
        let rig = Rig::new(EAGER);
        let (consumer, _) = left_behind(&rig, rig.member("a").auto_commit(false)).await;
        let producer = rig.client("b").build().unwrap().producer().transactional_id("x");
        let transaction = producer.build().unwrap().begin().await.unwrap();
        let group = consumer.group_metadata().unwrap();
        let sent = match as_number {
            true => transaction.send_offsets([(partition(0), 10)], &group).await,
            false => transaction.send_offsets(consumer.done_offsets(), &group).await,
        };
        let error = sent.unwrap_err();
        assert!(error.must_abort() && error.to_string().contains("recreated"), "{error}");
        transaction.commit().await.unwrap_err();
        transaction.abort().await.unwrap();
        assert_eq!(rig.stored(0), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_may_store_offsets_in_another_cluster_than_they_come_from() {
    let source = Rig::new(EAGER);
    let target = Rig::with(EAGER, MockCluster::builder().cluster_id("target"));
    source.fill(1);
    let consumer = by_hand(&source).auto_commit(false).build().unwrap();
    consumer.recv().await.unwrap().done();
    let producer = target.client("b").build().unwrap().producer().transactional_id("x");
    let transaction = producer.build().unwrap().begin().await.unwrap();
    let group = consumer.group_metadata().unwrap();
    transaction.send_offsets(consumer.done_offsets(), &group).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(target.stored(0), Some(1));
}

#[tokio::test(start_paused = true)]
async fn handlers_get_all_of_a_topic_that_is_made_again_during_a_call() {
    for (rig, exactly_once) in rigs().zip([false, true, true, false, false, true]) {
        rig.append(TOPIC, 0, vec!["old"; 10]).unwrap();
        let (seen, cluster) = (Arc::new(Mutex::new(Vec::new())), MockCluster::clone(&rig));
        let noted = seen.clone();
        let handle = move |batch: milena::worker::Batch| {
            let mut seen = noted.lock().unwrap();
            if seen.is_empty() {
                make_again(&cluster, 50);
            }
            seen.extend(batch.iter().map(|it| (it.value() == Some(b"new"), it.offset())));
            async { Ok(()) }
        };
        // Fetches are slow, so that a commit is the first to meet the new topic.
        rig.inject(Fault::on(Api::Fetch).skip(1).times(6).delay(SESSION / 3));
        let client = rig.client("a").build().unwrap();
        let in_mode = |builder| {
            rig.mode.iter().fold(builder, |it: ConsumerBuilder, (key, value)| it.set(key, value))
        };
        let run = if exactly_once {
            let builder = client.exactly_once_consumer(GROUP, "x").topics([TOPIC]);
            tokio::spawn(builder.consumer(in_mode).run(move |batch, _| handle(batch)))
        } else {
            let builder = client.batch_consumer(GROUP).topics([TOPIC]);
            tokio::spawn(builder.consumer(in_mode).run(handle))
        };
        eventually("the new topic to be committed", || {
            let stored = rig.stored(0);
            assert!(stored != Some(10) && !run.is_finished(), "{stored:?}");
            stored == Some(50)
        })
        .await;
        let new = seen.lock().unwrap().iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>();
        assert_eq!(new, Vec::from_iter(0..50));
        run.abort();
    }
}
