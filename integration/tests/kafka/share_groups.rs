//! Share consumers and queue consumers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use integration::{
    Cluster, Kafka, Message, Properties, child, eventually, in_time, java, native, release, unique,
};
use milena::ErrorKind;
use milena::admin::{ConfigChange, ConfigResource};
use milena::consumer::ResetPolicy;
use milena::share::{AcquireMode, ShareConsumer, ShareConsumerBuilder, ShareRecord};
use milena::typed::Number;
use milena::worker::{Builder, Failure, OnFailure, Queued};
use tokio::time::sleep;

use crate::share_crew::{self, Crew, Kind};

/// Long enough that a renewal is in time on a machine that other tests keep busy.
const LOCK: Duration = Duration::from_secs(5);
const SHORT_LOCKS: Properties = &[("share.record.lock.duration.ms", "5000")];

pub(crate) async fn configure(kafka: &Kafka, group: &str, configs: Properties<'_>) {
    let changes = configs.iter().map(|&(name, value)| ConfigChange::set(name, value));
    let changes = [(ConfigResource::Group(group.to_owned()), changes)];
    kafka.client().admin().alter_configs(changes).await.all().unwrap();
}

pub(crate) async fn lag(kafka: &Kafka, group: &str) -> Option<u64> {
    let offsets = kafka.client().admin().list_share_group_offsets(group).await.ok()?;
    offsets.into_iter().map(|(_, offset)| offset.ok()?.lag()).reduce(|a, b| Some(a? + b?))?
}

/// A topic with numbered records, and a group of the same name.
async fn jobs(count: u64, partitions: i32, configs: Properties<'_>) -> (Kafka, String) {
    let kafka = Kafka::shared();
    let name = kafka.topic("share", partitions).await;
    if !configs.is_empty() {
        configure(&kafka, &name, configs).await;
    }
    let messages = Message::numbered(0..count, partitions);
    native::produce(&kafka, &name, &[("linger.ms", "1000")], &messages).await;
    (kafka, name)
}

fn member(kafka: &Kafka, name: &str) -> ShareConsumerBuilder {
    kafka.client().share_consumer().group(name).topics([name]).reset(ResetPolicy::Earliest)
}

fn queue(kafka: &Kafka, name: &str) -> Builder<Queued> {
    kafka.client().queue_consumer(name).topics([name]).reset(ResetPolicy::Earliest)
}

async fn take(consumer: &ShareConsumer, count: usize) -> Vec<ShareRecord> {
    let mut records = Vec::new();
    while records.len() < count {
        records.extend(in_time("records", consumer.recv()).await.unwrap());
    }
    records
}

async fn await_no_lag(kafka: &Kafka, group: &str) {
    eventually("the group to have no lag", async || lag(kafka, group).await == Some(0)).await;
}

#[tokio::test]
async fn java_and_milena_share_a_partition_while_members_are_killed() {
    if let Some(args) = child::args() {
        return share_crew::work(&args).await;
    }
    let mut crew = Crew::new(&Kafka::shared()).await;
    for kind in [Kind::Milena, Kind::Java, Kind::Milena] {
        crew.see_all_work().await;
        crew.replace(kind).await;
    }
    crew.check_that_all_is_accepted_and_stays_so().await;
}

#[tokio::test]
async fn java_and_milena_share_a_partition_through_its_leaders_restart() {
    if let Some(args) = child::args() {
        return share_crew::work(&args).await;
    }
    let cluster = Cluster::three_brokers().await;
    let mut crew = Crew::new(&cluster).await;
    crew.see_all_work().await;
    let leader = cluster.partitions(&crew.name).await[0].leader;
    cluster.kill(leader).await;
    crew.replace(Kind::Milena).await;
    cluster.restart(leader).await;
    crew.see_all_work().await;
    crew.replace(Kind::Java).await;
    crew.check_that_all_is_accepted_and_stays_so().await;
}

#[tokio::test]
async fn each_acknowledgement_has_its_effect_and_a_close_releases_the_rest() {
    let (kafka, name) = jobs(5, 1, &[]).await;
    let first = member(&kafka, &name).build().unwrap();
    let [accepted, rejected, released, dropped, kept] = take(&first, 5).await.try_into().unwrap();
    assert_eq!((kept.value(), kept.delivery_count()), (Some(&b"4"[..]), 1));
    drop(dropped);
    for acknowledgement in [accepted.accept(), rejected.reject(), released.release(), kept.renew()]
    {
        acknowledgement.await.unwrap();
    }
    first.close().await.unwrap();
    assert_eq!(kept.accept().await.unwrap_err().kind(), ErrorKind::Closed);

    let second = member(&kafka, &name).build().unwrap();
    let again = take(&second, 3).await;
    let seen = Vec::from_iter(again.iter().map(|it| (it.offset(), it.delivery_count())));
    assert_eq!(seen, [(2, 2), (3, 2), (4, 2)]);
    again.into_iter().for_each(|record| drop(record.accept()));
    second.commit().await.unwrap();
    await_no_lag(&kafka, &name).await;
}

#[tokio::test]
async fn both_acquire_modes_deliver_a_wide_backlog_once_and_pass_over_markers() {
    let (kafka, topic) = jobs(0, 12, &[]).await;
    let settings = [("transactional.id", &*topic), ("compression.type", "lz4")];
    let producer = java::Producer::open(&kafka, &settings).await;
    for (numbers, is_committed) in
        [(0..10_000, true), (50_000..50_100, false), (10_000..20_000, true)]
    {
        producer.begin().await;
        producer.send(&topic, &Message::numbered(numbers, 12)).await;
        if is_committed { producer.commit().await } else { producer.abort().await }
    }
    for mode in [AcquireMode::RecordLimit, AcquireMode::BatchOptimized] {
        let group = unique("share");
        configure(&kafka, &group, &[("share.isolation.level", "read_committed")]).await;
        let consumer = member(&kafka, &topic).group(&group).acquire_mode(mode).build().unwrap();
        let mut numbers = Vec::new();
        while numbers.len() < 20_000 {
            let batch = in_time("records", consumer.recv()).await.unwrap();
            assert_eq!(batch.delivery_count(), 1);
            numbers.extend(batch.records().iter().map(|it| native::to_stored(&it).number()));
            batch.accept();
        }
        consumer.commit().await.unwrap();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..20_000), "{mode:?}");
        // The last markers are passed only by a further fetch.
        tokio::select! {
            more = consumer.recv() => panic!("{mode:?} gave {more:?}"),
            () = await_no_lag(&kafka, &group) => {}
        }
    }
}

#[tokio::test]
async fn a_late_acceptance_fails_and_a_renewed_one_does_not() {
    let (kafka, name) = jobs(2, 1, SHORT_LOCKS).await;
    let consumer = member(&kafka, &name).build().unwrap();
    let [late, renewed] = take(&consumer, 2).await.try_into().unwrap();
    let keep_renewing = async {
        loop {
            renewed.renew().await.unwrap();
            sleep(LOCK / 5).await;
        }
    };
    let again = tokio::select! {
        never = keep_renewing => never,
        mut again = take(&consumer, 1) => again.remove(0),
    };
    assert_eq!((again.offset(), again.delivery_count()), (0, 2));
    assert_eq!(late.locked_until(), None);
    assert_eq!(late.accept().await.unwrap_err().kind(), ErrorKind::LockLost);
    renewed.accept().await.unwrap();
    again.accept().await.unwrap();
}

#[tokio::test]
async fn a_group_that_forbids_renewing_says_so_and_keeps_the_lock() {
    let (kafka, name) = jobs(1, 1, &[("share.renew.acknowledge.enable", "false")]).await;
    let consumer = member(&kafka, &name).build().unwrap();
    let record = take(&consumer, 1).await.remove(0);
    let error = record.renew().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("share.renew.acknowledge.enable"), "{error}");
    record.accept().await.unwrap();
}

/// The attempts at each record, by its number.
#[derive(Clone, Default)]
struct Attempts(Arc<Mutex<BTreeMap<u64, Vec<u32>>>>);

impl Attempts {
    fn note(&self, number: u64, attempt: u32) {
        self.0.lock().unwrap().entry(number).or_default().push(attempt);
    }

    fn all(&self) -> BTreeMap<u64, Vec<u32>> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test]
async fn jobs_that_take_five_times_their_lock_are_delivered_once() {
    let (kafka, name) = jobs(12, 1, SHORT_LOCKS).await;
    let attempts = Attempts::default();
    // A free lane is always waiting for a record whose lock has run out.
    let members = [(); 3].map(|()| {
        let (builder, attempts) = (queue(&kafka, &name).lanes(5), attempts.clone());
        let handle = builder.handle();
        let run = builder.run_each(async move |job| {
            attempts.note(job.offset() as u64, job.attempt());
            sleep(LOCK * 5).await;
            Ok(())
        });
        (handle, tokio::spawn(run))
    });
    eventually("every job to start", async || attempts.all().len() == 12).await;
    await_no_lag(&kafka, &name).await;
    let mut handled = Vec::new();
    for (handle, run) in members {
        assert!(handle.health().is_ready());
        handle.stop();
        handled.push(run.await.unwrap().unwrap().handled());
    }
    assert_eq!(attempts.all(), (0..12).map(|number| (number, vec![1])).collect());
    assert!(handled.iter().all(|&count| count <= 5), "{handled:?}");
}

#[tokio::test]
async fn a_record_that_always_fails_stops_at_the_delivery_limit_and_holds_up_no_other() {
    let limit = [("share.delivery.count.limit", "5")];
    let (kafka, name) = jobs(200, 1, if release::since(4, 3) { &limit } else { &[] }).await;
    let (builder, attempts) = (queue(&kafka, &name).lanes(1), Attempts::default());
    let pause = Duration::from_secs(2);
    let builder = builder.on_failure(OnFailure::retry(u32::MAX).backoff(pause, pause).then_skip());
    let (handle, noted) = (builder.handle(), attempts.clone());
    let run = tokio::spawn(builder.run_each(async move |job| {
        noted.note(job.offset() as u64, job.attempt());
        match job.offset() {
            3 => Err("it always fails".into()),
            4 => Err(Failure::permanent("it can never work")),
            _ => Ok(()),
        }
    }));
    let had = |number, count| attempts.all().get(&number).is_some_and(|all| all.len() >= count);
    eventually("the next records", async || had(10, 1)).await;
    assert!(!had(3, 5));
    eventually("its last delivery", async || had(3, 5)).await;
    await_no_lag(&kafka, &name).await;
    handle.stop();
    let summary = run.await.unwrap().unwrap();
    // An older broker does not tell a group's limit, so there the last failure counts as a retry.
    let (retried, skipped) = if release::since(4, 3) { (4, 2) } else { (5, 1) };
    assert_eq!((summary.handled(), summary.retried(), summary.skipped()), (198, retried, skipped));
    let expected = |number| (number, if number == 3 { vec![1, 2, 3, 4, 5] } else { vec![1] });
    assert_eq!(attempts.all(), (0..200).map(expected).collect());
}

#[tokio::test]
async fn a_dead_letter_is_written_by_the_last_delivery_whatever_retries_are_left() {
    let (kafka, name) = jobs(0, 1, &[("share.delivery.count.limit", "3")]).await;
    let dead = kafka.topic("share-dead", 1).await;
    let values = [7i64.to_be_bytes().to_vec(), b"no number".to_vec(), 8i64.to_be_bytes().to_vec()];
    native::produce(&kafka, &name, &[], &values.map(Message::new)).await;
    let policy =
        OnFailure::retry(100).backoff(Duration::ZERO, Duration::ZERO).then_dead_letter(&dead);
    let builder = queue(&kafka, &name).on_failure(policy).values(Number::<i64>::new());
    let handle = builder.handle();
    let run = tokio::spawn(builder.run_each(async |job| match job.value() {
        Some(7) => Err("seven".into()),
        _ => Ok(()),
    }));
    eventually("two dead letters", async || handle.stats().summary().dead_lettered() == 2).await;
    await_no_lag(&kafka, &name).await;
    handle.stop();
    assert_eq!(run.await.unwrap().unwrap().handled(), 1);

    let letters = native::read_all(&kafka, &dead, &[]).await.into_iter().map(|letter| {
        let headers = BTreeMap::from_iter(letter.headers);
        ["milena-origin-offset", "milena-attempts"].map(|name| headers[name].clone().unwrap())
    });
    let mut letters = Vec::from_iter(letters);
    letters.sort();
    assert_eq!(letters, [["0", "3"], ["1", "1"]]);
}
