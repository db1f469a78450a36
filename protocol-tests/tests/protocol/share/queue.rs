//! The queue consumer.

use std::sync::{Arc, Mutex};

use milena::consumer::Position;
use milena::worker::{
    Batch, Builder, Failure, Handle, HandlerResult, OnFailure, Queued, Record, State, Summary,
};
use milena::{ErrorKind, TopicPartition};
use milena_mock::ShareRecordState::{
    Accepted, Acquired, Available, DeliveryLimitReached, Rejected,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tracing::Level;

use super::*;
use crate::support::logs::Logs;
use crate::support::{assert_says, eventually};

fn queue(cluster: &MockCluster) -> Builder<Queued> {
    client(cluster).queue_consumer(GROUP).topics([TOPIC]).reset(ResetPolicy::Earliest)
}

struct Running {
    handle: Handle,
    run: JoinHandle<milena::Result<Summary>>,
    calls: Arc<Mutex<Vec<(Instant, Record)>>>,
}

fn start<Fut: Future<Output = HandlerResult> + Send + 'static>(
    builder: Builder<Queued>,
    handler: impl FnOnce(Record) -> Fut + Clone + Send + Sync + 'static,
) -> Running {
    let (handle, calls) = (builder.handle(), Arc::<Mutex<Vec<_>>>::default());
    let noted = calls.clone();
    let run = tokio::spawn(builder.run_each(move |record| {
        noted.lock().unwrap().push((Instant::now(), record.clone()));
        handler(record)
    }));
    Running { handle, run, calls }
}

fn taking(builder: Builder<Queued>, time: Duration) -> Running {
    start(builder, async move |_| {
        sleep(time).await;
        Ok(())
    })
}

impl Running {
    fn calls(&self) -> Vec<(Instant, Record)> {
        self.calls.lock().unwrap().clone()
    }

    async fn has_begun(&self, calls: usize) {
        eventually("calls", || self.calls.lock().unwrap().len() >= calls).await;
    }

    async fn stop(self) -> Summary {
        self.handle.stop();
        self.run.await.unwrap().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn slow_jobs_fill_the_lanes_and_no_more_are_acquired() {
    // Whether the backlog is on every broker or on one, and whether there are more lanes than brokers.
    for (lanes, loaded) in [(1, 3), (2, 1), (4, 1), (50, 3)] {
        let cluster = jobs(3, 3, 0);
        (0..loaded).for_each(|partition| add(&cluster, partition, 1000));
        let running = taking(queue(&cluster).lanes(lanes), LOCK * 5);
        sleep(SECOND * 4).await;
        for round in 1..=2 {
            assert_eq!((running.calls().len(), count(&cluster, Acquired)), (round * lanes, lanes));
            sleep(LOCK * 5 + SECOND).await;
        }
        assert!(fates(&cluster).iter().all(|fate| fate.1 <= 1));
    }
}

#[tokio::test(start_paused = true)]
async fn quick_jobs_are_fetched_many_at_a_time() {
    let cluster = jobs(1, 1, 5000);
    let running = start(queue(&cluster).lanes(4), async |_| Ok(()));
    running.has_begun(5000).await;
    assert_eq!(running.stop().await.handled(), 5000);
    assert_eq!(fates(&cluster), vec![(Accepted, 1); 5000]);
    let requests =
        cluster.request_count(Api::ShareFetch) + cluster.request_count(Api::ShareAcknowledge);
    assert!(requests < 60, "{requests}");
}

#[tokio::test(start_paused = true)]
async fn a_call_is_cancelled_when_its_lock_is_lost() {
    let cluster = jobs(2, 1, 1);
    let running = taking(queue(&cluster), LOCK * 2);
    running.has_begun(1).await;
    cluster.move_leader(TOPIC, 0, 2).unwrap();
    running.has_begun(2).await;
    let cancelled = Vec::from_iter(running.calls().iter().map(|it| it.1.context().is_cancelled()));
    assert_eq!(cancelled, [true, false]);
    eventually("the acceptance", || count(&cluster, Accepted) == 1).await;
    assert_eq!(running.stop().await.handled(), 1);
}

#[tokio::test(start_paused = true)]
async fn where_locks_cannot_be_renewed_it_says_so_and_a_call_has_its_whole_lock() {
    let forbid: fn(&MockCluster) =
        |it| it.set_group_config(GROUP, "share.renew.acknowledge.enable", "false").unwrap();
    for (set_up, advice) in
        [(forbid, "share.renew.acknowledge.enable"), (as_kafka_4_1, "Kafka 4.2")]
    {
        let (cluster, logs) = (jobs(1, 1, 2), Logs::capture(Level::WARN));
        set_up(&cluster);
        let running = start(queue(&cluster), async |job| {
            sleep(if job.offset() == 0 { LOCK - SECOND } else { LOCK * 2 }).await;
            Ok(())
        });
        running.has_begun(3).await;
        assert!(logs.text().contains(advice), "{}", logs.text());
        assert!(running.calls()[1].1.context().is_cancelled());
        assert_eq!(fates(&cluster), [(Accepted, 1), (Acquired, 2)]);
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_failure_backs_off_outside_its_lane_and_a_permanent_one_is_rejected() {
    let cluster = jobs(1, 1, 4);
    let running = start(queue(&cluster).lanes(1), async |job| match job.offset() {
        0 => Err("not now".into()),
        1 => Err(Failure::permanent("never")),
        2 if job.attempt() == 1 => panic!("a planned panic"),
        _ => Ok(()),
    });
    eventually("the last delivery", || count(&cluster, DeliveryLimitReached) == 1).await;
    assert_eq!(
        fates(&cluster),
        [(DeliveryLimitReached, 5), (Rejected, 1), (Accepted, 2), (Accepted, 1)]
    );
    let calls = running.calls();
    let times = |offset| calls.iter().filter(move |it| it.1.offset() == offset).map(|it| it.0);
    let seconds = |offset| Vec::from_iter(times(offset).map(|at| (at - calls[0].0).as_secs_f64()));
    let waits = Vec::from_iter(seconds(0).windows(2).map(|pair| (pair[1] - pair[0]) as u64));
    assert_eq!(waits, [1, 2, 4, 8]);
    assert!(seconds(3)[0] < 0.5);
    let summary = running.stop().await;
    assert_eq!((summary.retried(), summary.skipped()), (5, 2));
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_stops_and_a_dead_letter_that_fails_both_release_the_record() {
    for policy in [OnFailure::stop(), OnFailure::dead_letter("dead")] {
        let cluster = jobs(1, 1, 1);
        cluster.create_topic("dead", 1).unwrap();
        let refusal = milena::ErrorCode::TOPIC_AUTHORIZATION_FAILED.number();
        cluster.inject(milena_mock::Fault::on(Api::Produce).always().error(refusal));
        let running = start(queue(&cluster).on_failure(policy), async |_| Err("no".into()));
        running.run.await.unwrap().unwrap_err();
        assert_eq!(fates(&cluster), [(Available, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_put_off_keeps_its_lock_and_its_delivery() {
    let (cluster, started) = (jobs(1, 1, 1), Instant::now());
    let run = queue(&cluster).run(move |mut batch: Batch| async move {
        match started.elapsed() < LOCK * 3 {
            true => batch.truncate(0),
            false => batch.context().stop(),
        }
        Ok(())
    });
    assert_eq!(run.await.unwrap().handled(), 1);
    assert_eq!(fates(&cluster), [(Accepted, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_accepts_what_ends_in_time_and_releases_the_rest() {
    let cluster = jobs(1, 1, 3);
    let running = start(queue(&cluster).lanes(2), async |job| {
        job.context().draining().await;
        sleep(if job.offset() == 0 { SECOND * 15 } else { LOCK * 10 }).await;
        Ok(())
    });
    running.has_begun(2).await;
    let (calls, started) = (running.calls(), Instant::now());
    let summary = running.stop().await;
    assert_eq!((summary.handled(), summary.abandoned().len()), (1, 1));
    assert!(started.elapsed() <= SECOND * 25 && calls[1].1.context().is_cancelled());
    assert_eq!(fates(&cluster)[..2], [(Accepted, 1), (Available, 1)]);
    assert!(cluster.group(GROUP).unwrap().members().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_handle_pauses_sets_lanes_and_tells_the_health() {
    let cluster = jobs(1, 2, 0);
    let builder = queue(&cluster).lanes(1);
    builder.handle().pause([(TOPIC, 1)]);
    assert_eq!(builder.handle().health().state(), State::Starting);
    let running = taking(builder, LOCK * 100);
    let handle = running.handle.clone();
    add(&cluster, 1, 10);
    sleep(LOCK).await;
    let stats = handle.stats();
    assert_eq!(
        (stats.partitions().len(), stats.paused()),
        (2, &[TopicPartition::new(TOPIC, 1)][..])
    );
    assert_eq!((stats.health().state(), count(&cluster, Acquired)), (State::Running, 0));

    handle.resume_all();
    handle.set_lanes(3).unwrap();
    running.has_begun(3).await;
    handle.pause_all();
    handle.set_lanes(5).unwrap();
    sleep(LOCK * 2).await;
    assert_eq!((running.calls().len(), count(&cluster, Acquired)), (3, 3));
    assert!(!handle.health().is_live(LOCK));
    assert_eq!(
        handle.seek((TOPIC, 0), Position::Beginning).unwrap_err().kind(),
        ErrorKind::Unsupported
    );

    cluster.stop_broker(1).unwrap();
    eventually("the outage to show", || handle.health().state() == State::Disconnected).await;
}

#[tokio::test(start_paused = true)]
async fn settings_that_need_a_partitions_owner_are_refused() {
    let cluster = jobs(1, 1, 0);
    for (builder, expected) in [
        (queue(&cluster).batch_size(2), "batches"),
        (queue(&cluster).stop_at_end(), "stop_at_end"),
        (queue(&cluster).pattern("jobs.*"), "pattern"),
        (queue(&cluster).at_most_once(), "at-most-once"),
        (queue(&cluster).on_failure(OnFailure::retry_topic("again", 1)), "retry topic"),
        (queue(&cluster).on_assigned(async |_| Ok(())), "hooks"),
        (queue(&cluster).co_partitioned([TOPIC, "other"]), "co-partitioned"),
    ] {
        assert_says(&builder.run_each(async |_| Ok(())).await.unwrap_err(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn when_quick_jobs_turn_slow_the_surplus_goes_to_others_once_and_none_is_dropped() {
    let cluster = jobs(1, 1, 1200);
    let handler = async |job: Record| {
        sleep(if job.offset() < 1000 { Duration::ZERO } else { SECOND * 20 }).await;
        Ok(())
    };
    let hoarder = start(queue(&cluster).lanes(2).set("max.poll.interval.ms", "3000"), handler);
    hoarder.has_begun(1002).await;
    assert!(count(&cluster, Acquired) > 100);
    sleep(LOCK * 2).await;
    assert_eq!(count(&cluster, Acquired), 2);
    let _helper = start(queue(&cluster).lanes(200), handler);
    sleep(LOCK).await;
    assert_eq!(count(&cluster, Accepted), 1200);
    assert!(fates(&cluster).iter().all(|fate| fate.1 <= 2));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_stops_every_run_takes_no_neighbour_with_it() {
    let cluster = jobs(1, 1, 40);
    let mut errors = Vec::new();
    while count(&cluster, DeliveryLimitReached) == 0 {
        let builder = queue(&cluster).on_failure(OnFailure::stop());
        let fails_first =
            async |job: Record| if job.offset() == 0 { Err("no".into()) } else { Ok(()) };
        errors.push(builder.run_each(fails_first).await.unwrap_err());
    }
    assert_eq!((errors.len(), count(&cluster, DeliveryLimitReached)), (5, 1));
    assert_says(&errors[0], "delivery 1 of 5");
    assert_says(&errors[4], "the broker drops it");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_stops_leaves_a_delivery_for_the_next_run() {
    let cluster = jobs(1, 1, 1);
    let builder = queue(&cluster).on_failure(OnFailure::retry(100));
    builder.run_each(async |_| Err("no".into())).await.unwrap_err();
    assert_eq!(fates(&cluster), [(Available, 4)]);
}
