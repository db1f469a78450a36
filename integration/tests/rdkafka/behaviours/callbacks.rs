//! A consumer's callbacks: where they run, and what they may do there.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak, mpsc};
use std::thread::{self, ThreadId};

use integration::{Kafka, PATIENCE, Properties, in_time, librdkafka};
use rdkafka::consumer::CommitMode::Sync;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance, StreamConsumer};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::support::{
    A_WHILE, MANUAL_COMMIT, Notes, POLL, at, committed, expect_offsets, expect_silence, fill,
    in_group, member_ids, only_offset, poll_quietly_until, topic, topic_holding, until,
};
use crate::IS_DROPIN;

type Hook = dyn Fn(&BaseConsumer<Before>, &Rebalance<'_>) + Send + std::marker::Sync;

/// Runs a closure in `pre_rebalance`.
struct Before(Box<Hook>);

impl ClientContext for Before {}

impl ConsumerContext for Before {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.0(consumer, rebalance);
    }
}

/// Subscribes in a group named after the topic.
fn subscribed<C: ConsumerContext>(topic: &str, with: Properties, context: C) -> BaseConsumer<C> {
    let consumer: BaseConsumer<C> = in_group(topic, with).create_with_context(context).unwrap();
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

#[derive(Clone, Debug, PartialEq)]
enum Call {
    BeforeAssign,
    AfterAssign,
    BeforeRevoke,
    AfterRevoke,
    Committed(Offset),
}

type Calls = Notes<(Call, ThreadId)>;

impl Calls {
    fn note(&self, call: Call) {
        self.push((call, thread::current().id()));
    }

    /// The calls so far, all of which must have been made on this thread.
    #[track_caller]
    fn here(&self) -> Vec<Call> {
        let (calls, threads): (_, Vec<_>) = self.all().into_iter().unzip();
        assert!(threads.iter().all(|id| *id == thread::current().id()), "{:?}", self.all());
        calls
    }
}

impl ClientContext for Calls {}

impl ConsumerContext for Calls {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let assigns = matches!(rebalance, Rebalance::Assign(_));
        self.note(if assigns { Call::BeforeAssign } else { Call::BeforeRevoke });
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let assigns = matches!(rebalance, Rebalance::Assign(_));
        self.note(if assigns { Call::AfterAssign } else { Call::AfterRevoke });
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        if result.is_ok() {
            self.note(Call::Committed(offsets.elements()[0].offset()));
        }
    }
}

#[test]
fn callbacks_run_only_inside_poll_and_on_its_thread() {
    let (topic, calls) = (topic_holding(1), Calls::default());
    let consumer = subscribed(&topic, &[MANUAL_COMMIT], calls.clone());
    until("the member to join", || member_ids(&topic).pop());
    thread::sleep(A_WHILE);
    assert_eq!(calls.all(), []);
    expect_offsets(&consumer, 0..1);
    assert_eq!(calls.here(), [Call::BeforeAssign, Call::AfterAssign]);
}

#[tokio::test]
async fn a_stream_consumers_callback_can_spawn_on_the_applications_runtime() {
    let (topic, tasks) = (topic_holding(1), Arc::new(Mutex::new(Vec::new())));
    let spawned = Arc::clone(&tasks);
    let spawns = Before(Box::new(move |_, _| {
        spawned.lock().unwrap().push(tokio::spawn(async { thread::current().id() }));
    }));
    let consumer: StreamConsumer<_> = in_group(&topic, &[]).create_with_context(spawns).unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    in_time("a record", consumer.recv()).await.unwrap();
    let task = tasks.lock().unwrap().pop().unwrap();
    assert_eq!(task.await.unwrap(), thread::current().id());
}

#[test]
fn a_base_consumers_callback_can_make_calls_that_panic_in_async_code() {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(8);
    let sends = Before(Box::new(move |_, _| sender.blocking_send(()).unwrap()));
    let consumer = subscribed(&topic_holding(1), &[], sends);
    expect_offsets(&consumer, 0..1);
    assert_eq!(receiver.try_recv(), Ok(()));
}

/// Takes over `rebalance`: starts at the last record, and commits before it lets go.
struct Reentrant(String);

impl ClientContext for Reentrant {}

impl ConsumerContext for Reentrant {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        code: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let committed = consumer.committed_offsets(partitions.clone(), PATIENCE);
            assert_eq!(only_offset(committed), Offset::Invalid);
            let (_, high) = consumer.fetch_watermarks(&self.0, 0, PATIENCE).unwrap();
            consumer.assign(&at(&self.0, Offset::Offset(high - 1))).unwrap();
            consumer.resume(partitions).unwrap();
        } else {
            assert_eq!(code, RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS);
            consumer.commit(&at(&self.0, Offset::Offset(3)), Sync).unwrap();
            consumer.unassign().unwrap();
        }
    }
}

#[test]
fn a_callback_can_call_back_into_the_consumer() {
    let topic = topic_holding(10);
    let consumer = subscribed(&topic, &[MANUAL_COMMIT], Reentrant(topic.clone()));
    expect_offsets(&consumer, 9..10);
    drop(consumer);
    assert_eq!(committed(&topic, &topic), Offset::Offset(3));
}

#[test]
fn other_threads_can_use_the_consumer_while_a_callback_blocks() {
    let topic = topic_holding(10);
    let (entered, has_entered) = mpsc::channel();
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let blocks = Before(Box::new(move |_, rebalance| {
        if let Rebalance::Revoke(_) = rebalance {
            entered.send(()).unwrap();
            released.lock().unwrap().recv_timeout(PATIENCE).unwrap()
        }
    }));
    let consumer = subscribed(&topic, &[MANUAL_COMMIT], blocks);
    expect_offsets(&consumer, 0..10);
    consumer.unsubscribe();
    thread::scope(|scope| {
        let is_empty = || consumer.assignment().unwrap().count() == 0;
        let consumer = &consumer;
        scope.spawn(move || poll_quietly_until(consumer, "the revocation", is_empty));
        has_entered.recv_timeout(PATIENCE).unwrap();
        assert_eq!(only_offset(consumer.position()), Offset::Offset(10));
        assert_eq!(consumer.fetch_watermarks(&topic, 0, PATIENCE), Ok((0, 10)));
        assert!(consumer.poll(POLL).is_none());
        consumer.commit_consumer_state(Sync).unwrap();
        release.send(()).unwrap();
    });
    assert_eq!(committed(&topic, &topic), Offset::Offset(10));
}

#[test]
fn a_revocation_waits_for_the_callback_and_the_next_owner_starts_at_its_commit() {
    let (topic, revoked) = (topic(2), Notes::default());
    let noted = revoked.clone();
    let commits_late = Before(Box::new(move |consumer, rebalance| {
        if let Rebalance::Revoke(partitions) = rebalance {
            thread::sleep(A_WHILE * 2);
            let mut offsets = (*partitions).clone();
            offsets.set_all_offsets(Offset::Offset(7)).unwrap();
            noted.push(consumer.commit(&offsets, Sync));
        }
    }));
    let consumer = subscribed(&topic, &[MANUAL_COMMIT], commits_late);
    fill(&topic, 0..20, 2);
    for _ in 0..20 {
        until("a record", || consumer.poll(POLL)).unwrap();
    }
    let next_owner = librdkafka::join(&Kafka::shared(), &topic, &[&topic], &[]);
    let first = until("the next owner to read", || {
        consumer.poll(POLL);
        next_owner.records().first().cloned()
    });
    assert_eq!((revoked.all(), first.offset), (vec![Ok(())], 7));
}

#[test]
fn an_offset_set_through_the_shared_list_in_pre_rebalance_is_where_reading_starts() {
    let topic = topic_holding(10);
    let name = topic.clone();
    let sets_start = Before(Box::new(move |_, rebalance| {
        if let Rebalance::Assign(partitions) = rebalance {
            partitions.find_partition(&name, 0).unwrap().set_offset(Offset::Offset(6)).unwrap();
        }
    }));
    expect_offsets(&subscribed(&topic, &[], sets_start), 6..10);
}

/// Takes over `rebalance`, and leaves the assigning to the test.
struct Deferring(Notes<TopicPartitionList>);

impl ClientContext for Deferring {}

impl ConsumerContext for Deferring {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        code: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => self.0.push(partitions.clone()),
            _ => consumer.unassign().unwrap(),
        }
    }
}

#[test]
fn overriding_rebalance_replaces_the_automatic_assign() {
    let (topic, offered) = (topic_holding(10), Notes::default());
    let consumer = subscribed(&topic, &[], Deferring(offered.clone()));
    poll_quietly_until(&consumer, "an offer", || !offered.all().is_empty());
    expect_silence(&consumer);
    assert_eq!((offered.all()[0].count(), consumer.assignment().unwrap().count()), (1, 0));

    consumer.assign(&at(&topic, Offset::Offset(4))).unwrap();
    expect_offsets(&consumer, 4..10);
}

#[test]
fn a_queue_split_before_its_partition_is_assigned_gets_every_record() {
    let topic = topic_holding(10);
    let itself = Arc::new(OnceLock::<Weak<BaseConsumer<Before>>>::new());
    let (name, handle, (split, queues)) = (topic.clone(), Arc::clone(&itself), mpsc::channel());
    let splits = Before(Box::new(move |_, rebalance| {
        if let Rebalance::Assign(_) = rebalance {
            let consumer = handle.get().unwrap().upgrade().unwrap();
            split.send(consumer.split_partition_queue(&name, 0).unwrap()).unwrap();
        }
    }));
    let consumer = Arc::new(subscribed(&topic, &[], splits));
    itself.set(Arc::downgrade(&consumer)).unwrap();

    poll_quietly_until(&consumer, "the assignment", || consumer.assignment().unwrap().count() == 1);
    expect_silence(&consumer);
    let queue = queues.try_recv().unwrap();
    for offset in 0..10 {
        assert_eq!(until("a record", || queue.poll(POLL)).unwrap().offset(), offset);
    }
}

#[test]
fn a_queue_split_again_after_each_assign_wakes_its_reader() {
    let topic = topic(1);
    let consumer: Arc<BaseConsumer> = Arc::new(in_group(&topic, &[]).create().unwrap());
    for offset in 0..3 {
        consumer.assign(&at(&topic, Offset::Offset(offset))).unwrap();
        let mut queue = consumer.split_partition_queue(&topic, 0).unwrap();
        let wakeups = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&wakeups);
        queue.set_nonempty_callback(move || _ = counter.fetch_add(1, Ordering::SeqCst));
        // A reader is woken only after it has found the queue empty.
        assert!(queue.poll(POLL).is_none());

        fill(&topic, 0..1, 1);
        let mut seen = 0;
        let message = until("a wake-up with a record", || {
            assert!(consumer.poll(POLL).is_none());
            let before = std::mem::replace(&mut seen, wakeups.load(Ordering::SeqCst));
            (seen > before).then(|| queue.poll(POLL)).flatten()
        });
        assert_eq!(message.unwrap().offset(), offset);
    }
}

#[test]
fn the_commit_callback_hears_of_automatic_commits() {
    let (topic, calls) = (topic_holding(3), Calls::default());
    let consumer = subscribed(&topic, &[("auto.commit.interval.ms", "100")], calls.clone());
    expect_offsets(&consumer, 0..3);
    let heard = || calls.here().contains(&Call::Committed(Offset::Offset(3)));
    poll_quietly_until(&consumer, "the callback", heard);
}

#[test]
fn only_the_dropin_tells_the_commit_callback_of_manual_commits() {
    let (topic, calls) = (topic_holding(3), Calls::default());
    let consumer = subscribed(&topic, &[MANUAL_COMMIT], calls.clone());
    expect_offsets(&consumer, 0..3);
    consumer.commit_consumer_state(rdkafka::consumer::CommitMode::Async).unwrap();
    until("the commit", || (committed(&topic, &topic) == Offset::Offset(3)).then_some(()));
    expect_silence(&consumer);
    assert_eq!(calls.here().contains(&Call::Committed(Offset::Offset(3))), IS_DROPIN);
}

#[test]
fn dropping_a_consumer_revokes_commits_and_leaves_before_it_returns() {
    let (topic, calls) = (topic_holding(5), Calls::default());
    let consumer = subscribed(&topic, &[("auto.commit.interval.ms", "600000")], calls.clone());
    expect_offsets(&consumer, 0..5);
    drop(consumer);
    let mut calls = calls.here();
    calls.retain(|call| !matches!(call, Call::Committed(_)));
    assert_eq!(calls[2..], [Call::BeforeRevoke, Call::AfterRevoke]);
    assert_eq!(member_ids(&topic), [""; 0]);
    assert_eq!(committed(&topic, &topic), Offset::Offset(5));
}
