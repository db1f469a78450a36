//! The handler consumers, through slow handlers, failures, churn and `kill -9`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use integration::child::{self, Child};
use integration::{Kafka, Message, eventually, in_time, java, native, unique};
use milena::producer::Record;
use milena::worker::{Batch, Builder, HandlerResult, OnFailure, Plain};
use milena::{Client, ErrorKind};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_secs(4);

/// Short enough that a dead member is soon missed.
fn impatient<M>(builder: Builder<M>) -> Builder<M> {
    builder.consumer(|consumer| {
        consumer
            .session_timeout(POLL_INTERVAL)
            .heartbeat_interval(Duration::from_millis(200))
            .auto_commit_interval(Duration::from_millis(100))
    })
}

fn number(record: &milena::consumer::RecordRef<'_>) -> u64 {
    native::to_stored(record).number()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_handler_keeps_its_place_and_a_newcomer_disturbs_no_partition_that_stays() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("slow", 2).await, unique("slow"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..4, 2)).await;
    let log = Arc::new(Mutex::new(Vec::new()));
    let start = |client: &Client, name: &'static str, time: Duration| {
        let log = log.clone();
        let member = impatient(client.throttled_consumer(&group).topics([&topic]).batch_size(1))
            .consumer(|consumer| consumer.max_poll_interval(POLL_INTERVAL));
        tokio::spawn(member.run(move |batch| {
            let (log, record) = (log.clone(), number(&batch.iter().next().unwrap()));
            async move {
                log.lock().unwrap().push((record, name, "begins"));
                sleep(time).await;
                log.lock().unwrap().push((record, name, "ends"));
                Ok(())
            }
        }))
    };
    let about = |record| {
        Vec::from_iter(log.lock().unwrap().iter().filter(|e| e.0 == record).map(|e| (e.1, e.2)))
    };
    let undisturbed = [("old", "begins"), ("old", "ends")];

    let old = kafka.client();
    let _old = start(&old, "old", 3 * POLL_INTERVAL);
    eventually("the second calls", async || !about(2).is_empty() && !about(3).is_empty()).await;
    assert_eq!([about(0), about(1)], [undisturbed; 2]);
    assert_eq!(old.metrics().rebalances(), 1);

    let _new = start(&kafka.client(), "new", Duration::ZERO);
    eventually("every commit", async || {
        java::committed(&kafka, &group).await.values().sum::<i64>() == 4
    })
    .await;
    let moved = vec![("old", "begins"), ("new", "begins"), ("new", "ends")];
    assert_eq!(BTreeSet::from([about(2), about(3)]), [undisturbed.to_vec(), moved].into());
}

const RECORDS: u64 = 3000;
const PARTITIONS: i32 = 4;
/// A multiple of the partitions, so that each key stays in one.
const KEYS: u64 = 40;

/// Fails now and then, before it has done anything, and reports what it finishes.
async fn unreliable(batch: Batch) -> HandlerResult {
    sleep(Duration::from_millis(if batch.len() == 1 { 40 } else { 200 })).await;
    match fastrand::u8(..20) {
        0 => return Err("bad luck".into()),
        1 => std::panic::resume_unwind(Box::new("worse luck")),
        _ => {}
    }
    batch.iter().for_each(|record| child::report(number(&record)));
    Ok(())
}

async fn handle_until_sigterm<M: Plain>(builder: Builder<M>, topic: &str) {
    let policy = OnFailure::retry(20).backoff(Duration::from_millis(5), Duration::from_millis(50));
    let member = impatient(builder.topics([topic]).on_failure(policy).shutdown_on_signal());
    assert!(member.run(unreliable).await.unwrap().abandoned().is_empty());
}

/// Members come, leave and are killed. Records that are `step` apart must be handled in order.
async fn churn(step: u64) {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("churn", PARTITIONS).await, unique("churn"));
    let messages = Message::numbered(0..RECORDS, PARTITIONS).into_iter().zip(0..);
    let messages = Vec::from_iter(messages.map(|(message, n)| message.key((n % KEYS).to_string())));
    let mut shares = messages.chunks(messages.len() / 5);

    let mut members: Vec<Child> = Vec::new();
    for round in 0..4 {
        members.push(Child::spawn(&[&topic, &group]));
        let share = shares.next().unwrap();
        native::produce(&kafka, &topic, &[], share).await;
        let handled = |members: &[Child]| members.iter().map(|m| m.reports().len()).sum::<usize>();
        eventually("progress", async || handled(&members) > share.len() * round + share.len() / 3)
            .await;
        match round {
            1 => members[0].kill().await,
            3 => members[1].kill().await,
            _ => {}
        }
    }
    eventually("both live members to work", async || {
        let admin = kafka.client().admin();
        let described = admin.describe_groups([&group]).await.all().unwrap();
        described[0].members().len() == 2
            && described[0].members().iter().all(|m| !m.assignment().is_empty())
    })
    .await;
    native::produce(&kafka, &topic, &[], shares.next().unwrap()).await;
    members[2].signal("TERM");
    assert!(members[2].wait().await.success());
    let committed = async || java::committed(&kafka, &group).await.values().sum::<i64>();
    eventually("every commit", async || committed().await == RECORDS as i64).await;
    members[3].signal("TERM");
    assert!(members[3].wait().await.success());

    let histories =
        members.iter().map(|m| m.reports().iter().map(|n| n.parse().unwrap()).collect());
    assert_all_in_order(histories.collect(), step);
}

/// Merges the members' histories. A record may be taken only once the one before it has been, by
/// anyone, so a merge exists only if some member handled each record after its predecessor.
fn assert_all_in_order(histories: Vec<Vec<u64>>, step: u64) {
    let mut histories = Vec::from_iter(histories.into_iter().map(|h| h.into_iter().peekable()));
    let mut handled = BTreeSet::new();
    while let Some(next) = histories.iter_mut().find_map(|history| {
        history.next_if(|number| *number < step || handled.contains(&(number - step)))
    }) {
        handled.insert(next);
    }
    let stuck = Vec::from_iter(histories.iter_mut().filter_map(Iterator::next));
    assert!(stuck.is_empty(), "{stuck:?} came before their predecessors");
    assert_eq!(handled.len() as u64, RECORDS);
}

#[tokio::test]
async fn batch_workers_handle_every_record_in_partition_order() {
    match child::args() {
        Some(args) => {
            let builder = Kafka::shared().client().batch_consumer(&args[1]).batch_size(50);
            handle_until_sigterm(builder, &args[0]).await;
        }
        None => churn(PARTITIONS as u64).await,
    }
}

#[tokio::test]
async fn throttled_lanes_handle_every_record_in_partition_order() {
    match child::args() {
        Some(args) => {
            let builder = Kafka::shared().client().throttled_consumer(&args[1]).batch_size(15);
            handle_until_sigterm(builder, &args[0]).await;
        }
        None => churn(PARTITIONS as u64).await,
    }
}

#[tokio::test]
async fn key_ordered_lanes_handle_every_record_in_key_order() {
    match child::args() {
        Some(args) => {
            let builder = Kafka::shared().client().key_ordered_consumer(&args[1]).lanes(8);
            handle_until_sigterm(builder, &args[0]).await;
        }
        None => churn(KEYS).await,
    }
}

#[tokio::test]
async fn failed_records_keep_their_partition_and_end_as_dead_letters() {
    let kafka = Kafka::shared();
    let (topic, retry, dead) =
        (kafka.topic("main", 3).await, kafka.topic("retry", 3).await, kafka.topic("dead", 1).await);
    let messages = Message::numbered(0..30, 3).into_iter().map(|m| m.key("k").header("h", "v"));
    java::produce(&kafka, &topic, &[], &Vec::from_iter(messages)).await;

    let group = unique("retrying");
    let policy =
        OnFailure::retry_topic(&retry, 2).backoff(Duration::from_millis(50), POLL_INTERVAL);
    let consumer = impatient(kafka.client().throttled_consumer(&group).topics([&topic]))
        .co_partitioned([&topic, &retry])
        .on_failure(policy.then_dead_letter(&dead));
    let run = consumer.run_blocking(|batch| {
        batch.iter().filter(|r| number(r) % 10 == 4).for_each(|r| batch.fail(&r, "ends in 4"));
        Ok(())
    });
    let _run = tokio::spawn(run);
    eventually("every commit", async || {
        java::committed(&kafka, &group).await.values().sum::<i64>() == 36
    })
    .await;

    let retries = java::read_all(&kafka, &retry, &[]).await;
    let retries = Vec::from_iter(retries.iter().map(|stored| (stored.partition, stored.number())));
    assert_eq!(retries, [(0, 24), (0, 24), (1, 4), (1, 4), (2, 14), (2, 14)]);
    let letters = java::read_all(&kafka, &dead, &[]).await;
    assert_eq!(
        BTreeSet::from_iter(letters.iter().map(|stored| stored.number())),
        [4, 14, 24].into()
    );
    let headers = BTreeMap::from_iter(
        letters[0].headers.iter().map(|(k, v)| (k.as_str(), v.clone().unwrap())),
    );
    assert_eq!(
        [&headers["h"], &headers["milena-attempts"], &headers["milena-origin-topic"]],
        ["v", "3", &topic]
    );
}

/// Copies until it is fenced, and reports each batch while its transaction is open.
async fn copy(args: &[String]) {
    let [brokers, input, output, group, id] = args else { panic!("{args:?}") };
    let (client, output) = (Client::connect(brokers).await.unwrap(), output.clone());
    let copier = impatient(client.exactly_once_consumer(group, id).topics([input]).batch_size(40));
    let error = copier
        .run(move |batch, producer| {
            let output = output.clone();
            async move {
                for record in &batch {
                    let copy = Record::to(&output).partition(record.partition());
                    producer.enqueue(copy.maybe_value(record.value())).await?;
                }
                producer.flush().await?;
                child::report("inside");
                sleep(Duration::from_millis(100)).await;
                Ok(())
            }
        })
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Fenced, "{error}");
}

async fn copy_through_kills_and_a_zombie(kafka: Kafka) {
    let (input, output) =
        (kafka.topic("in", PARTITIONS).await, kafka.topic("out", PARTITIONS).await);
    let (group, ids) = (unique("copier"), [unique("first"), unique("second")]);
    let messages = Message::numbered(0..2400, PARTITIONS);
    let mut shares = messages.chunks(600);
    let start = |id: usize| Child::spawn(&[kafka.bootstrap(), &input, &output, &group, &ids[id]]);
    let mut catch_inside = async |copier: &Child| {
        native::produce(&kafka, &input, &[], shares.next().unwrap()).await;
        eventually("an open transaction", async || copier.reports().len() >= 2).await;
    };

    for _ in 0..2 {
        let mut victim = start(0);
        catch_inside(&victim).await;
        victim.kill().await;
    }
    let mut zombie = start(0);
    catch_inside(&zombie).await;
    zombie.signal("STOP");
    let successor = start(0);
    catch_inside(&successor).await;
    let _second = start(1);
    zombie.signal("CONT");

    let committed = async || java::committed(&kafka, &group).await.values().sum::<i64>();
    eventually("the whole copy", async || committed().await == 2400).await;
    let read = async |topic, isolation| {
        let records = java::read_all(&kafka, topic, &[("isolation.level", isolation)]).await;
        Vec::from_iter(records.iter().map(|stored| (stored.partition, stored.number())))
    };
    eventually("the last marker", async || read(&output, "read_committed").await.len() >= 2400)
        .await;
    assert_eq!(read(&output, "read_committed").await, read(&input, "read_committed").await);
    assert!(read(&output, "read_uncommitted").await.len() > 2400, "nothing was aborted");

    // A zombie that was frozen between transactions learns of it only when it has work.
    drop((successor, _second));
    native::produce(&kafka, &input, &[], &Message::numbered(2400..2440, PARTITIONS)).await;
    assert!(in_time("the zombie to be fenced", zombie.wait()).await.success());
}

#[tokio::test]
async fn an_exactly_once_copy_equals_its_input_on_transaction_version_2() {
    match child::args() {
        Some(args) => copy(&args).await,
        None => copy_through_kills_and_a_zombie(Kafka::shared()).await,
    }
}

#[tokio::test]
async fn an_exactly_once_copy_equals_its_input_on_transaction_version_1() {
    match child::args() {
        Some(args) => copy(&args).await,
        None => copy_through_kills_and_a_zombie(Kafka::with_transaction_version_1().await).await,
    }
}
