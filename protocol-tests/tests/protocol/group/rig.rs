//! A cluster with one topic, and applications that read it in one group.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kafka_protocol::protocol::Decodable;
use milena::consumer::{Consumer, ConsumerBuilder, Event, Offset, Revocation};
use milena::{ClientBuilder, Error, ErrorKind, TopicPartition};
use milena_mock::{Api, Builder, Group, MockCluster, Request};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::support::client_builder;

pub(super) const GROUP: &str = "g";
/// It has four partitions.
pub(super) const TOPIC: &str = "t";

pub(super) const SESSION: Duration = Duration::from_secs(45);

pub(super) type Mode = &'static [(&'static str, &'static str)];
pub(super) const EAGER: Mode = &[];
pub(super) const COOPERATIVE: Mode = &[("partition.assignment.strategy", "cooperative-sticky")];
pub(super) const SERVER_SIDE: Mode = &[("group.protocol", "consumer")];
pub(super) const MODES: [Mode; 3] = [EAGER, COOPERATIVE, SERVER_SIDE];

pub(super) struct Rig {
    mock: MockCluster,
    pub(super) mode: Mode,
}

impl Deref for Rig {
    type Target = MockCluster;

    fn deref(&self) -> &MockCluster {
        &self.mock
    }
}

impl Rig {
    pub(super) fn new(mode: Mode) -> Self {
        Self::with(mode, MockCluster::builder())
    }

    pub(super) fn with(mode: Mode, builder: Builder) -> Self {
        // A failure's output then says which mode it happened in.
        println!("mode {mode:?}");
        let mock = builder.brokers(3).in_memory().start().unwrap();
        mock.create_topic(TOPIC, 4).unwrap();
        Self { mock, mode }
    }

    pub(super) fn client(&self, name: &str) -> ClientBuilder {
        client_builder(self).client_id(name)
    }

    /// A consumer in the group, with no subscription yet.
    pub(super) fn consumer_of(&self, client: ClientBuilder) -> ConsumerBuilder {
        let builder = client.build().unwrap().consumer().group(GROUP);
        self.mode.iter().fold(builder, |builder, (key, value)| builder.set(key, value))
    }

    pub(super) fn consumer(&self, name: &str) -> ConsumerBuilder {
        self.consumer_of(self.client(name))
    }

    pub(super) fn member(&self, name: &str) -> ConsumerBuilder {
        self.consumer(name).topics([TOPIC])
    }

    /// The group's only member, once it has the whole topic.
    pub(super) async fn alone(&self) -> App {
        App::start(self.member("a")).owning(4).await
    }

    /// Two members, once each has half.
    pub(super) async fn pair(&self) -> (App, App) {
        let first = self.alone().await;
        let second = App::start(self.member("b")).owning(2).await;
        (first.owning(2).await, second)
    }

    pub(super) fn view(&self) -> Group {
        self.group(GROUP).expect("nobody has joined")
    }

    pub(super) fn member_names(&self) -> BTreeSet<String> {
        let members = self.group(GROUP).map(|group| group.members().to_vec()).unwrap_or_default();
        members.iter().map(|member| member.client_id().to_owned()).collect()
    }

    pub(super) fn evict(&self, name: &str) {
        let group = self.view();
        let member = group.members().iter().find(|member| member.client_id() == name).unwrap();
        self.evict_member(GROUP, member.id()).unwrap();
    }

    pub(super) fn stored(&self, partition: i32) -> Option<i64> {
        self.committed(GROUP, TOPIC, partition).map(|committed| committed.offset())
    }

    /// Appends `count` records to each partition.
    pub(super) fn fill(&self, count: usize) {
        for partition in 0..4 {
            self.append(TOPIC, partition, vec!["record"; count]).unwrap();
        }
    }

    pub(super) fn heartbeat_api(&self) -> Api {
        match self.mode {
            SERVER_SIDE => Api::ConsumerGroupHeartbeat,
            _ => Api::Heartbeat,
        }
    }

    pub(super) fn join_api(&self) -> Api {
        match self.mode {
            SERVER_SIDE => Api::ConsumerGroupHeartbeat,
            _ => Api::JoinGroup,
        }
    }
}

/// An application that marks every record done, and notes all that it sees.
pub(super) struct App {
    pub(super) consumer: Arc<Consumer>,
    seen: Arc<Mutex<Seen>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
pub(super) struct Seen {
    pub(super) owned: BTreeSet<TopicPartition>,
    pub(super) revoked: Vec<TopicPartition>,
    pub(super) lost: Vec<TopicPartition>,
    pub(super) records: Vec<(TopicPartition, i64)>,
    pub(super) errors: Vec<Error>,
    pub(super) failed_commits: Vec<Error>,
    pub(super) resets: usize,
    /// While it is set, revocations are kept here and not answered.
    held: Option<Vec<Revocation>>,
}

impl App {
    pub(super) fn start(builder: ConsumerBuilder) -> Self {
        let (consumer, seen) = (Arc::new(builder.build().unwrap()), Arc::default());
        let task = tokio::spawn(run(consumer.clone(), Arc::clone(&seen)));
        Self { consumer, seen, task }
    }

    pub(super) fn seen<T>(&self, look: impl FnOnce(&Seen) -> T) -> T {
        look(&self.seen.lock().unwrap())
    }

    pub(super) async fn until(&self, what: &str, condition: impl Fn(&Seen) -> bool) {
        eventually(what, || self.seen(&condition)).await;
    }

    pub(super) async fn owns(&self, count: usize) {
        self.until(&format!("{count} partitions"), |seen| seen.owned.len() == count).await;
    }

    pub(super) async fn owning(self, count: usize) -> Self {
        self.owns(count).await;
        self
    }

    pub(super) async fn reads(&self, count: usize) {
        self.until(&format!("{count} records"), |seen| seen.records.len() >= count).await;
        assert_eq!(self.seen(|seen| seen.records.len()), count);
    }

    pub(super) async fn error(&self, kind: ErrorKind) -> Error {
        let find = |seen: &Seen| seen.errors.iter().find(|error| error.kind() == kind).cloned();
        self.until(&format!("a {kind:?} error"), |seen| find(seen).is_some()).await;
        self.seen(find).unwrap()
    }

    /// Asserts that nothing was lost, and no error was reported.
    #[track_caller]
    pub(super) fn assert_untroubled(&self) {
        let troubles = self.seen(|seen| (seen.lost.clone(), seen.errors.clone()));
        assert!(troubles.0.is_empty() && troubles.1.is_empty(), "{troubles:?}");
    }

    pub(super) fn hold_revocations(&self) {
        self.seen.lock().unwrap().held = Some(Vec::new());
    }

    /// Waits for a revocation to be held, and returns its partitions.
    pub(super) async fn held_revocation(&self) -> Vec<TopicPartition> {
        let first = |seen: &Seen| Some(seen.held.as_ref()?.first()?.partitions().to_vec());
        self.until("a revocation", |seen| first(seen).is_some()).await;
        self.seen(first).unwrap()
    }

    pub(super) fn release(&self) {
        let held = self.seen.lock().unwrap().held.take();
        drop(held);
    }

    /// Commits explicit offsets of the topic's partitions.
    pub(super) async fn commit(&self, offsets: &[(i32, i64)]) -> milena::Result<()> {
        let offsets =
            offsets.iter().map(|&(number, offset)| (partition(number), Offset::new(offset)));
        self.consumer.commit_offsets(offsets).await
    }

    pub(super) async fn close(self) -> milena::Result<()> {
        self.task.abort();
        self.release();
        self.consumer.close().await
    }
}

impl Drop for App {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run(consumer: Arc<Consumer>, seen: Arc<Mutex<Seen>>) {
    loop {
        let event = consumer.next_event().await;
        let seen = &mut *seen.lock().unwrap();
        match event {
            Ok(Event::Records(batch)) => {
                let partition = batch.topic_partition().clone();
                assert!(
                    seen.owned.contains(&partition),
                    "records of {partition}, which is not owned"
                );
                seen.records
                    .extend(batch.iter().map(|record| (partition.clone(), record.offset())));
                batch.done();
            }
            Ok(Event::Assigned(new)) => seen.owned.extend(new.partitions().iter().cloned()),
            Ok(Event::Revoked(gone)) => {
                seen.owned.retain(|partition| !gone.partitions().contains(partition));
                seen.revoked.extend_from_slice(gone.partitions());
                if let Some(held) = &mut seen.held {
                    held.push(gone);
                }
            }
            Ok(Event::Lost(gone)) => {
                seen.owned.retain(|partition| !gone.contains(partition));
                seen.lost.extend(gone);
            }
            Ok(Event::Committed(report)) => seen.failed_commits.extend(report.error().cloned()),
            Ok(Event::Reset(_)) => seen.resets += 1,
            Ok(_) => {}
            Err(error) => {
                seen.errors.push(error.clone());
                if error.is_fatal() {
                    return;
                }
            }
        }
    }
}

pub(super) fn partition(number: i32) -> TopicPartition {
    TopicPartition::new(TOPIC, number)
}

pub(super) fn decode<R: Decodable>(request: &Request) -> R {
    R::decode(&mut bytes::Bytes::copy_from_slice(request.body()), request.version()).unwrap()
}

/// The deadline is less than the rebalance timeout, so that waiting one out fails a test.
pub(super) async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(200);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(20)).await;
    }
}
