//! A consumer group of milena, Java and librdkafka members, and the audit of its history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use integration::{
    Change, Kafka, Member, MemberEvent, Partition, Properties, Stored, eventually, in_time, java,
    librdkafka, unique,
};
use milena::consumer::{Batch, Consumer, ConsumerBuilder, Event};
use milena::producer::Record;
use milena::{Client, Error, TopicPartition};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};
use tokio::task::JoinHandle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Milena,
    Java,
    Librdkafka,
}

/// A milena member that reads all the time and marks everything done, like the peers' members.
pub(crate) struct Reader {
    log: Arc<Mutex<Log>>,
    task: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Log {
    events: Vec<MemberEvent>,
    errors: Vec<Error>,
}

impl Reader {
    /// The start of a member that hears of rebalances quickly.
    pub(crate) fn builder(client: &Client, group: &str, properties: Properties) -> ConsumerBuilder {
        let quick = [("heartbeat.interval.ms", "250"), ("auto.commit.interval.ms", "200")];
        let builder = client.consumer().group(group);
        quick
            .iter()
            .chain(properties)
            .fold(builder, |builder, (key, value)| builder.set(key, value))
    }

    pub(crate) fn start(builder: ConsumerBuilder) -> Self {
        let (log, (stop, stopped)) = (Arc::default(), oneshot::channel());
        let task = tokio::spawn(read(builder.build().unwrap(), Arc::clone(&log), stopped));
        Self { log, task: Some((stop, task)) }
    }

    pub(crate) fn events(&self) -> Vec<MemberEvent> {
        self.log.lock().unwrap().events.clone()
    }

    pub(crate) fn errors(&self) -> Vec<Error> {
        self.log.lock().unwrap().errors.clone()
    }

    pub(crate) fn assignment(&self) -> BTreeSet<Partition> {
        owned(&self.log.lock().unwrap().events)
    }

    pub(crate) fn records(&self) -> Vec<Stored> {
        records(&self.events()).cloned().collect()
    }

    /// The partitions of every revocation and loss so far.
    pub(crate) fn taken_away(&self) -> Vec<Partition> {
        let changes = self.events().into_iter().filter_map(|event| match event.change {
            Change::Revoked(gone) | Change::Lost(gone) => Some(gone),
            _ => None,
        });
        changes.flatten().collect()
    }

    pub(crate) async fn leave(&mut self) {
        if let Some((stop, task)) = self.task.take() {
            drop(stop);
            in_time("milena to leave", task).await.unwrap();
        }
    }
}

async fn read(consumer: Consumer, log: Arc<Mutex<Log>>, mut stopped: oneshot::Receiver<()>) {
    let note =
        |change| log.lock().unwrap().events.push(MemberEvent { at: SystemTime::now(), change });
    loop {
        let event = tokio::select! {
            biased;
            _ = &mut stopped => break,
            event = consumer.next_event() => event,
        };
        match event {
            Ok(Event::Records(batch)) => {
                note(Change::Records(stored(&batch)));
                batch.done();
            }
            Ok(Event::Assigned(new)) => note(Change::Assigned(plain(new.partitions()))),
            Ok(Event::Revoked(gone)) => note(Change::Revoked(plain(gone.partitions()))),
            Ok(Event::Lost(gone)) => note(Change::Lost(plain(&gone))),
            Ok(_) => {}
            Err(error) => {
                log.lock().unwrap().errors.push(error.clone());
                if error.is_fatal() {
                    return;
                }
            }
        }
    }
    let remaining = owned(&log.lock().unwrap().events);
    note(Change::Revoked(remaining.into_iter().collect()));
    consumer.close().await.unwrap();
}

fn plain(partitions: &[TopicPartition]) -> Vec<Partition> {
    partitions.iter().map(|each| (each.topic().to_owned(), each.partition())).collect()
}

fn stored(batch: &Batch) -> Vec<Stored> {
    let records = batch.iter().map(|record| Stored {
        topic: batch.topic().to_owned(),
        partition: batch.partition(),
        offset: record.offset(),
        timestamp: -1,
        log_append_time: false,
        key: None,
        value: record.value().map(|value| value.to_vec().into()),
        headers: Vec::new(),
    });
    records.collect()
}

fn owned(events: &[MemberEvent]) -> BTreeSet<Partition> {
    let mut owned = BTreeSet::new();
    for event in events {
        match &event.change {
            Change::Assigned(new) => owned.extend(new.iter().cloned()),
            Change::Revoked(gone) | Change::Lost(gone) => owned.retain(|it| !gone.contains(it)),
            _ => {}
        }
    }
    owned
}

fn records(events: &[MemberEvent]) -> impl Iterator<Item = &Stored> {
    events.iter().flat_map(|event| match &event.change {
        Change::Records(records) => &records[..],
        _ => &[],
    })
}

enum Player {
    Milena(Reader),
    Peer(Member),
}

impl Player {
    /// Panics if the member has failed.
    fn events(&self) -> Vec<MemberEvent> {
        let events = match self {
            Self::Milena(reader) => {
                assert!(reader.errors().is_empty(), "milena reported {:?}", reader.errors());
                reader.events()
            }
            Self::Peer(member) => member.events(),
        };
        let failure = events.iter().find(|event| matches!(event.change, Change::Failed(_)));
        assert!(failure.is_none(), "{failure:?}");
        events
    }
}

/// A group on one topic, to which records are written all the time.
pub(crate) struct Roster {
    kafka: Kafka,
    pub(crate) group: String,
    topic: String,
    partitions: i32,
    /// All that have ever joined, in that order.
    players: Vec<(Kind, Player)>,
    present: BTreeSet<usize>,
    /// How many records are written, numbered from 0. No more are while this is locked.
    written: Arc<AsyncMutex<u64>>,
    feed: JoinHandle<()>,
}

impl Roster {
    pub(crate) async fn new(name: &str, partitions: i32) -> Self {
        let kafka = Kafka::shared();
        let topic = kafka.topic(name, partitions).await;
        let written = Arc::default();
        let feed =
            tokio::spawn(feed(kafka.client(), topic.clone(), partitions, Arc::clone(&written)));
        let (players, present) = Default::default();
        Self { kafka, group: unique(name), topic, partitions, players, present, written, feed }
    }

    /// Adds a member and waits for the group to settle. Members are numbered from 0.
    pub(crate) async fn join(&mut self, kind: Kind, properties: Properties<'_>) -> usize {
        let (kafka, group, topics) = (&self.kafka, &self.group, [self.topic.as_str()]);
        let player = match kind {
            Kind::Milena => {
                let builder = Reader::builder(&kafka.client(), group, properties);
                Player::Milena(Reader::start(builder.topics(topics)))
            }
            Kind::Java => Player::Peer(java::join(kafka, group, &topics, properties).await),
            Kind::Librdkafka => {
                librdkafka::slow_heartbeats(kafka, group, properties).await;
                Player::Peer(librdkafka::join(kafka, group, &topics, properties))
            }
        };
        self.players.push((kind, player));
        self.present.insert(self.players.len() - 1);
        self.settle().await;
        self.players.len() - 1
    }

    /// Closes a member and waits for the others to settle.
    pub(crate) async fn leave(&mut self, member: usize) {
        // As it closes, the rdkafka crate throws away records that are waiting, and commits them.
        let quiet = match self.players[member].0 {
            Kind::Librdkafka => Some(self.drain().await),
            Kind::Milena | Kind::Java => None,
        };
        self.close(member).await;
        drop(quiet);
        self.settle().await;
    }

    pub(crate) fn assignment(&self, member: usize) -> BTreeSet<Partition> {
        owned(&self.players[member].1.events())
    }

    async fn close(&mut self, member: usize) {
        self.present.remove(&member);
        match &mut self.players[member].1 {
            Player::Milena(reader) => reader.leave().await,
            Player::Peer(member) => member.leave().await,
        }
    }

    /// Waits until the partitions are evenly shared, and each has been read by its present owner.
    async fn settle(&self) {
        let even = self.partitions as usize / self.present.len();
        eventually(&format!("members {:?} to share the topic", self.present), async || {
            let mut flowing = BTreeSet::new();
            for &member in &self.present {
                let events = self.players[member].1.events();
                let share = owned(&events);
                if !(even..=even + 1).contains(&share.len()) {
                    return false;
                }
                let last_change =
                    events.iter().rposition(|it| !matches!(it.change, Change::Records(_)));
                flowing.extend(records(&events[last_change.unwrap_or(0)..]).map(|it| it.partition));
            }
            flowing.len() == self.partitions as usize
        })
        .await;
    }

    /// Stops the writing until the guard is dropped, and waits for the group to read to the end.
    async fn drain(&self) -> OwnedMutexGuard<u64> {
        let written = in_time("the writing to pause", self.written.clone().lock_owned()).await;
        eventually("the end of each partition to be read", async || {
            let histories: Vec<_> = self.players.iter().map(|(_, it)| it.events()).collect();
            let read = histories.iter().flat_map(|events| records(events)).map(Stored::number);
            let read: BTreeSet<_> = read.collect();
            (*written - self.partitions as u64..*written).all(|number| read.contains(&number))
        })
        .await;
        written
    }

    /// Lets the group read to the end and leave, and checks the whole history.
    pub(crate) async fn audit(mut self) {
        let written = self.drain().await;
        assert!(!self.feed.is_finished(), "the producer failed");
        self.feed.abort();
        for member in self.present.clone() {
            self.close(member).await;
        }

        let mut history = Vec::new();
        for (member, (kind, player)) in self.players.iter().enumerate() {
            history.extend(player.events().into_iter().map(|event| ((member, *kind), event)));
        }
        history.sort_by_key(|(_, event)| event.at);
        check(&history);
        let committed = java::committed(&self.kafka, &self.group).await;
        assert_eq!(committed.values().sum::<i64>(), *written as i64, "{committed:?}");
    }
}

/// Each partition has one owner at a time, who reads on exactly where the last one stopped.
fn check(history: &[((usize, Kind), MemberEvent)]) {
    let mut owners = BTreeMap::new();
    let mut positions = BTreeMap::new();
    // A peer's own commit can be refused during a rebalance, and the next owner must then repeat.
    let (mut refused, mut may_repeat) = (BTreeSet::new(), BTreeSet::new());
    // At a rebalance librdkafka goes back to its position, which may not yet count the record that
    // a poll has just taken. It then repeats that one on a partition that it keeps.
    let mut read_by_owner = BTreeSet::new();
    // Java calls its partitions lost when it closes during a rebalance, though it still owns them.
    let is_java_closing = |index: usize, member: &(usize, Kind)| {
        member.1 == Kind::Java && history[index + 1..].iter().all(|(other, _)| other != member)
    };
    for (index, (member, event)) in history.iter().enumerate() {
        match &event.change {
            Change::Assigned(new) => {
                for (_, partition) in new {
                    let owner = owners.insert(*partition, member);
                    read_by_owner.remove(partition);
                    assert_eq!(owner, None, "{member:?} was given partition {partition}");
                }
            }
            Change::Revoked(gone) => {
                for (_, partition) in gone {
                    assert_eq!(owners.remove(partition), Some(member));
                }
                if refused.remove(&member.0) {
                    may_repeat.extend(gone.iter().map(|(_, partition)| *partition));
                }
            }
            Change::Lost(gone) if is_java_closing(index, member) => {
                for (_, partition) in gone {
                    assert_eq!(owners.remove(partition), Some(member));
                    may_repeat.insert(*partition);
                }
            }
            Change::Records(records) => {
                for Stored { partition, offset, .. } in records {
                    assert_eq!(owners.get(partition), Some(&member), "partition {partition}");
                    let last = positions.insert(*partition, (member, offset + 1));
                    let expected = last.map_or(0, |(_, next)| next);
                    let is_own_repeat = !read_by_owner.insert(*partition) && offset + 1 == expected;
                    let excused = (may_repeat.remove(partition) && *offset < expected)
                        || (is_own_repeat && member.1 == Kind::Librdkafka);
                    assert!(
                        *offset == expected || excused,
                        "{member:?} read offset {offset} of partition {partition}, after {last:?}\n{}",
                        changes(history)
                    );
                }
            }
            Change::CommitFailed(_) => drop(refused.insert(member.0)),
            Change::Lost(_) | Change::Failed(_) => panic!("{member:?}: {event:?}"),
        }
    }
}

/// All but the reads, one to a line.
fn changes(history: &[((usize, Kind), MemberEvent)]) -> String {
    let others = history.iter().filter(|(_, event)| !matches!(event.change, Change::Records(_)));
    others.map(|(member, event)| format!("{member:?} {event:?}\n")).collect()
}

async fn feed(client: Client, topic: String, partitions: i32, written: Arc<AsyncMutex<u64>>) {
    let producer = client.producer().build().unwrap();
    loop {
        let mut written = written.lock().await;
        for partition in 0..partitions {
            let record = Record::to(topic.as_str()).partition(partition).value(written.to_string());
            drop(producer.enqueue(record).await.unwrap());
            *written += 1;
        }
        producer.flush().await.unwrap();
        drop(written);
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
