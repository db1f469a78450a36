//! Building, closing and dropping.

use futures_util::StreamExt;
use milena::ErrorKind;
use milena::consumer::Guarantee;
use milena_mock::Fault;
use tokio::time::Instant;

use super::*;
use crate::support::{assert_says, client_builder};

fn is_empty(cluster: &MockCluster) -> bool {
    cluster.group(GROUP).is_none_or(|group| group.members().is_empty())
}

#[tokio::test(start_paused = true)]
async fn the_builder_says_what_is_wrong() {
    let builder = client(&cluster(1, 1)).consumer();
    let start = |topic, partition| [((topic, partition), Position::Beginning)];
    let cases = [
        (builder.clone().topics([TOPIC]), "group.id"),
        (builder.clone().guarantee(Guarantee::AtMostOnce), "group.id"),
        (builder.clone().group(GROUP).topics([TOPIC]).assign(start(TOPIC, 0)), "either"),
        (builder.clone().max_poll_records(0), "max.poll.records"),
        (builder.clone().buffer_bytes(1), "consumer.buffer.bytes"),
        (builder.clone().auto_commit_interval(Duration::ZERO), "auto.commit.interval.ms"),
        (builder.clone().set("auto.offset.reset", "sometime"), "earliest"),
        (builder.clone().set("client.id", "late"), "client.id"),
        (builder.clone().assign(start("no spaces", 0)), "topic name"),
        (builder.clone().assign(start(TOPIC, -1)), "numbered from 0"),
    ];
    for (builder, complaint) in cases {
        assert_says(&builder.build().unwrap_err(), complaint);
    }
    assert_says(&builder.build().unwrap().commit().await.unwrap_err(), "group.id");
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_overflow_nothing() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..3);
    let consumer = (member(&cluster).buffer_bytes(usize::MAX).max_poll_records(usize::MAX))
        .fetch_min_bytes(0)
        .fetch_max_wait(Duration::MAX)
        .auto_commit_interval(Duration::MAX)
        .revocation_grace(Duration::MAX)
        .max_poll_interval(Duration::MAX);
    let consumer = consumer.build().unwrap();
    assert_eq!(read(&consumer, 3).await, [0, 1, 2]);
    consumer.seek((TOPIC, 0), Position::Offset(i64::MAX)).unwrap();
    assert_eq!(read(&consumer, 3).await, [0, 1, 2]);
    consumer.close_within(Duration::MAX).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn closing_commits_leaves_and_ends_every_reader() {
    let cluster = cluster(1, 2);
    append(&cluster, 0, 0..3);
    let consumer = member(&cluster).build().unwrap();
    read(&consumer, 3).await;
    let (queue, stream) = (consumer.queue([(TOPIC, 1)]), consumer.records());
    let waiting = tokio::spawn(async move { tokio::join!(queue.recv(), stream.count()) });
    tokio::task::yield_now().await;

    consumer.close().await.unwrap();
    assert_eq!((committed(&cluster, 0), is_empty(&cluster)), (Some(3), true));
    let (from_queue, streamed) = in_time("the readers to end", waiting).await.unwrap();
    assert_eq!((from_queue.unwrap_err().kind(), streamed), (ErrorKind::Closed, 0));
    let errors = [
        consumer.recv().await.err(),
        consumer.commit().await.err(),
        consumer.subscribe([TOPIC]).err(),
        consumer.seek_all(Position::End).err(),
        consumer.position((TOPIC, 0)).await.err(),
        consumer.watermarks((TOPIC, 0)).await.err(),
    ];
    // A loop that goes on after every error that is not fatal would otherwise never end.
    let kinds = errors.map(|error| error.filter(|it| it.is_fatal()).map(|it| it.kind()));
    assert_eq!(kinds, [Some(ErrorKind::Closed); 6]);
    consumer.close().await.unwrap();

    let requests = cluster.all_requests().len();
    tokio::time::sleep(A_WHILE).await;
    assert_eq!(cluster.all_requests().len(), requests);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_commits_and_leaves_in_the_background() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..3);
    let consumer = member(&cluster).build().unwrap();
    read(&consumer, 3).await;
    let started = Instant::now();
    drop(consumer);
    eventually("it to leave", || is_empty(&cluster)).await;
    assert!(started.elapsed() < A_WHILE);
    assert_eq!(committed(&cluster, 0), Some(3));
    eventually("its connections to close", || cluster.connection_count() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn closing_keeps_its_deadline_whichever_request_hangs() {
    let apis = [
        Api::Metadata,
        Api::FindCoordinator,
        Api::JoinGroup,
        Api::SyncGroup,
        Api::OffsetFetch,
        Api::ListOffsets,
        Api::Fetch,
        Api::OffsetCommit,
        Api::LeaveGroup,
    ];
    for api in apis {
        let cluster = cluster(1, 1);
        append(&cluster, 0, 0..3);
        cluster.inject(Fault::on(api).always().drop());
        let consumer = member(&cluster).build().unwrap();
        let _ = tokio::time::timeout(Duration::from_secs(1), read(&consumer, 3)).await;
        let started = Instant::now();
        let outcome = in_time("the close", consumer.close_within(Duration::from_secs(2))).await;
        assert!(started.elapsed() <= Duration::from_millis(2010), "{api:?}");
        assert!(api != Api::OffsetCommit || outcome.is_err(), "a lost commit went unreported");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_during_a_revocation_commits_what_is_done() {
    let cluster = cluster(1, 1);
    append(&cluster, 0, 0..3);
    let owner = member(&cluster).auto_commit_interval(A_WHILE * 100).build().unwrap();
    read(&owner, 3).await;
    let newcomer = member(&cluster).build().unwrap();
    let unanswered = event(&owner).await;
    assert!(matches!(unanswered, Event::Revoked(_)));
    owner.close().await.unwrap();
    append(&cluster, 0, 3..4);
    assert_eq!(read(&newcomer, 1).await, [3]);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_ends_a_stream_after_it_is_told() {
    let cluster = cluster(1, 1);
    cluster.inject(Fault::on(Api::Heartbeat).error(82));
    let consumer = member(&cluster).instance_id("twin").build().unwrap();
    let items: Vec<_> = in_time("the end", consumer.records().collect()).await;
    assert!(matches!(&items[..], [Err(error)] if error.kind() == ErrorKind::Fenced), "{items:?}");
    assert!(failure(&consumer).await.is_fatal());
}

#[test]
fn a_consumer_whose_runtime_is_gone_fails_and_drops_quietly() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let own = runtime();
    let cluster = own.block_on(async { cluster(1, 1) });
    let client = client_builder(&cluster).runtime(own.handle().clone()).build().unwrap();
    let consumer = client.consumer().group(GROUP).topics([TOPIC]).build().unwrap();

    runtime().block_on(async {
        let shut_down = async { own.shutdown_background() };
        let (error, ()) = tokio::join!(biased; failure(&consumer), shut_down);
        assert!(error.is_fatal(), "{error}");
    });
    drop(consumer);
    let late = client.consumer().build().and_then(|consumer| consumer.try_next_event());
    assert!(late.unwrap_err().is_fatal());
}
