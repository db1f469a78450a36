//! Adding partitions to topics that belong together.

use std::collections::BTreeSet;

use milena::ErrorKind;
use milena::worker::{OnFailure, State};
use milena_mock::MockCluster;
use tokio::time::{Instant, sleep};
use tracing::Level;

use super::{Running, SECOND, Seen, start, write_keyed};
use crate::support::logs::Logs;
use crate::support::{assert_says, client, client_builder, eventually, mock};

/// Notes which member has handled which partition number.
fn member(cluster: &MockCluster, protocol: &str, name: char, seen: &Seen<(i32, char)>) -> Running {
    let kafka = client_builder(cluster).set("metadata.max.age.ms", "5000").build().unwrap();
    let builder = (kafka.throttled_consumer("g").topics(["t"]).set("group.protocol", protocol))
        .co_partitioned(["t", "retry"])
        .on_failure(OnFailure::retry_topic("retry", 1));
    start!(builder, seen => |record| {
        seen.push((record.partition(), name));
        if record.attempt() == 1 {
            return Err("once".into());
        }
    })
}

#[tokio::test(start_paused = true)]
async fn topics_can_be_grown_one_after_the_other_and_no_key_is_split() {
    for protocol in ["classic", "consumer"] {
        for [first, second] in [["retry", "t"], ["t", "retry"]] {
            let cluster = mock(1, &[("t", 2), ("retry", 2)]);
            let (seen, logs) = (Seen::new(), Logs::capture(Level::WARN));
            let mut members = Vec::from(['a', 'b'].map(|it| member(&cluster, protocol, it, &seen)));
            sleep(20 * SECOND).await;

            cluster.grow_topic(first, 6).unwrap();
            sleep(20 * SECOND).await;
            // One that starts meanwhile waits too.
            members.push(member(&cluster, protocol, 'c', &seen));
            (0..2).for_each(|number| _ = cluster.append("t", number, ["early"]).unwrap());
            sleep(60 * SECOND).await;
            assert_eq!(seen.all(), []);
            assert!(members.iter().all(|it| it.handle.health().state() == State::Waiting));
            assert!(logs.text().contains(&format!("{first} has 6")), "{}", logs.text());

            cluster.grow_topic(second, 6).unwrap();
            eventually("the early records", || seen.len() == 4).await;
            sleep(20 * SECOND).await;
            let early = seen.len();
            (0..6).for_each(|number| _ = cluster.append("t", number, ["late"]).unwrap());
            eventually("the late ones", || seen.len() == early + 12).await;
            assert_eq!(BTreeSet::from_iter(&seen.all()[early..]).len(), 6, "{:?}", seen.all());
            for member in members {
                member.stop().await;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn counts_that_go_on_differing_end_the_run_after_the_timeout() {
    let (cluster, began) = (mock(1, &[("t", 2), ("u", 3), ("other", 1)]), Instant::now());
    for topic in ["t", "u", "other"] {
        cluster.append(topic, 0, ["value"]).unwrap();
    }
    let (builder, seen) = (client(&cluster).batch_consumer("g"), Seen::new());
    let builder = builder.topics(["t", "u", "other"]).co_partitioned(["t", "u"]);
    let run = start!(builder.co_partitioning_timeout(90 * SECOND), seen => |record| {
        seen.push(record.topic().to_owned());
    });
    let error = run.end().await.unwrap_err();
    assert_eq!((error.kind(), began.elapsed().as_secs() / 10), (ErrorKind::CoPartitioning, 9));
    assert_says(&error, "t has 2, u has 3");
    assert_eq!(seen.all(), ["other"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_waits_while_its_table_has_other_partitions() {
    let (cluster, hits) = (mock(1, &[("t", 2), ("customers", 1)]), Seen::new());
    write_keyed(&cluster, ("t", 1), [("key", "click")]).await;
    let kafka = client(&cluster);
    let customers = kafka.table("customers").co_partitioned().unwrap();
    let builder = kafka.batch_consumer("g").topics(["t"]).table(&customers);
    let run = start!(builder, customers, hits => |click| {
        hits.push(customers.join(&click).await?.is_some());
    });
    sleep(60 * SECOND).await;
    assert_eq!((hits.len(), run.handle.health().state()), (0, State::Waiting));
    cluster.grow_topic("customers", 2).unwrap();
    write_keyed(&cluster, ("customers", 1), [("key", "row")]).await;
    eventually("the click", || hits.all() == [true]).await;
    run.stop().await;
}

#[tokio::test(start_paused = true)]
async fn a_record_whose_partition_the_retry_topic_lacks_is_retried_in_place() {
    let (cluster, seen) = (mock(1, &[("t", 1), ("retry", 1)]), Seen::new());
    let builder = client(&cluster).throttled_consumer("g").topics(["t"]);
    let run = start!(builder.on_failure(OnFailure::retry_topic("retry", 5)), seen => |record| {
        seen.push((record.topic().to_owned(), record.attempt()));
        if record.attempt() < 3 {
            return Err("not yet".into());
        }
    });
    sleep(SECOND).await;
    cluster.grow_topic("t", 2).unwrap();
    cluster.append("t", 1, ["value"]).unwrap();
    eventually("the commit", || super::committed(&cluster, 1) == 1).await;
    assert_eq!(seen.all(), [1, 2, 3].map(|attempt| ("t".to_owned(), attempt)));
    run.stop().await;
}
