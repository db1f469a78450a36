//! A group whose members come and go while records arrive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use milena::consumer::{Consumer, Guarantee, RecordRef};
use milena::worker::{Batch, Builder};
use milena_mock::Record;
use tokio::sync::watch;
use tokio::task::{JoinHandle, yield_now};

use super::*;
use crate::support::eventually;

const BURSTS: i64 = 6;
/// The records that each burst adds to each partition.
const BURST: i64 = 30;
const KEYS: i64 = 4;
const TOTAL: usize = (BURSTS * BURST) as usize * PARTITIONS as usize;
/// Under cuts a session is short, since the group may have to wait for a member that never learnt
/// its id. Otherwise none may end.
const SHORT_SESSION: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Style {
    /// Two tasks read one consumer, one by batch and one as a stream.
    SharedConsumer,
    Batched,
    Throttled,
    KeyOrdered,
    ExactlyOnce,
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    style: Style,
    at_most_once: bool,
    protocol: (&'static str, &'static str),
    batch_size: usize,
    cuts: usize,
}

fn choose(rng: &mut Rng, styles: &[Style]) -> Settings {
    let style = *rng.choice(styles).unwrap();
    let protocols = [
        ("partition.assignment.strategy", "range"),
        ("partition.assignment.strategy", "cooperative-sticky"),
        ("group.protocol", "consumer"),
    ];
    Settings {
        style,
        at_most_once: style != Style::ExactlyOnce && rng.bool(),
        protocol: rng.choice(protocols).unwrap(),
        batch_size: rng.choice([3, 20]).unwrap(),
        cuts: rng.choice([0, 0, 10]).unwrap(),
    }
}

#[derive(Clone)]
struct Group {
    cluster: MockCluster,
    settings: Settings,
    /// The partition and offset of each record that was handled, in that order.
    handled: Arc<Mutex<Vec<(i32, i64)>>>,
}

struct Member {
    client_id: String,
    /// Dropping it stops the member.
    running: Option<watch::Sender<()>>,
    task: JoinHandle<()>,
}

async fn stopped(mut running: watch::Receiver<()>) {
    let _dropped = running.changed().await;
}

impl Group {
    fn join(&self, number: usize) -> Member {
        let client_id = format!("member-{number}");
        let id = client_id.clone();
        let (group, (sender, running)) = (self.clone(), watch::channel(()));
        let task = tokio::spawn(async move {
            while running.has_changed().is_ok() {
                // A member that a cut has cost its place starts again, as an application would.
                if let Err(error) = group.consume(&id, running.clone()).await {
                    assert!(group.settings.cuts > 0, "a member failed: {error}");
                }
            }
        });
        Member { client_id, running: Some(sender), task }
    }

    fn properties(&self) -> Vec<(&'static str, String)> {
        let Settings { protocol, batch_size, .. } = self.settings;
        let mut properties = vec![
            (protocol.0, protocol.1.to_owned()),
            ("auto.commit.interval.ms", "10".to_owned()),
            ("max.poll.records", batch_size.to_string()),
        ];
        if protocol.0 != "group.protocol" {
            properties.push(("heartbeat.interval.ms", "10".to_owned()));
            properties.push(("session.timeout.ms", session(self.settings).as_millis().to_string()));
        }
        properties
    }

    fn configure<M>(&self, builder: Builder<M>, running: watch::Receiver<()>) -> Builder<M> {
        let builder = builder.topics(["in"]).batch_size(self.settings.batch_size);
        let builder = self.properties().iter().fold(builder, |it, (key, value)| it.set(key, value));
        builder.consumer(|it| it.guarantee(self.guarantee())).shutdown_on(stopped(running))
    }

    fn guarantee(&self) -> Guarantee {
        if self.settings.at_most_once { Guarantee::AtMostOnce } else { Guarantee::AtLeastOnce }
    }

    fn note<'a>(&self, records: impl IntoIterator<Item = RecordRef<'a>>) {
        let places = records.into_iter().map(|record| (record.partition(), record.offset()));
        self.handled.lock().unwrap().extend(places);
    }

    async fn consume(&self, id: &str, running: watch::Receiver<()>) -> milena::Result<()> {
        let (client, group) = (hasty_client(&self.cluster, id), self.clone());
        let handler = move |batch: Batch| {
            let group = group.clone();
            async move {
                yield_now().await;
                group.note(&batch);
                Ok(())
            }
        };
        let summary = match self.settings.style {
            Style::SharedConsumer => return self.share_a_consumer(&client, running).await,
            Style::Batched => {
                let builder = client.batch_consumer("g").max_wait(Duration::from_millis(1));
                self.configure(builder, running).run(handler).await
            }
            Style::Throttled => {
                let builder = client.throttled_consumer("g").max_wait(Duration::ZERO).lanes(4);
                self.configure(builder, running).run(handler).await
            }
            Style::KeyOrdered => {
                self.configure(client.key_ordered_consumer("g").lanes(8), running)
                    .run(handler)
                    .await
            }
            Style::ExactlyOnce => {
                let builder = (client.exactly_once_consumer("g", id))
                    .max_wait(Duration::from_millis(1))
                    .producer(|it| it.transaction_timeout(session(self.settings)));
                let run = self.configure(builder, running).run(|batch, output| async move {
                    for record in &batch {
                        let place = format!("{} {}", record.partition(), record.offset());
                        output.enqueue(milena::producer::Record::to("out").value(place)).await?;
                    }
                    Ok(())
                });
                run.await
            }
        };
        summary.map(|summary| assert!(summary.abandoned().is_empty(), "{summary:?}"))
    }

    async fn share_a_consumer(
        &self,
        client: &Client,
        running: watch::Receiver<()>,
    ) -> milena::Result<()> {
        let builder = client.consumer().group("g").topics(["in"]).guarantee(self.guarantee());
        let builder = self.properties().iter().fold(builder, |it, (key, value)| it.set(key, value));
        let consumer = builder.build().unwrap();
        let readers = [false, true].map(|streams| {
            let (group, consumer, stop) =
                (self.clone(), consumer.clone(), stopped(running.clone()));
            tokio::spawn(async move {
                tokio::select! {
                    () = stop => {}
                    () = group.read(&consumer, streams) => {}
                }
            })
        });
        try_join_all(readers).await.unwrap();
        consumer.close().await
    }

    async fn read(&self, consumer: &Consumer, streams: bool) {
        let mut stream = consumer.records();
        loop {
            let outcome = match streams {
                true => stream.next().await.expect("the consumer is open").map(|record| {
                    self.note([record.to_ref()]);
                    record.done();
                }),
                false => consumer.recv().await.map(|batch| {
                    self.note(&batch);
                    batch.done();
                }),
            };
            if let Err(error) = outcome {
                assert!(self.settings.cuts > 0 && !error.is_fatal(), "a read failed: {error}");
            }
        }
    }

    /// What was handled. Of an exactly-once consumer's work, only the committed output counts.
    fn results(&self) -> Vec<(i32, i64)> {
        if self.settings.style != Style::ExactlyOnce {
            return self.handled.lock().unwrap().clone();
        }
        let place = |record: &Record| {
            let (partition, offset) = str::from_utf8(record.value()?).ok()?.split_once(' ')?;
            Some((partition.parse().ok()?, offset.parse().ok()?))
        };
        let output = self.cluster.committed_records("out", 0).unwrap();
        output.iter().map(|record| place(record).unwrap()).collect()
    }

    fn knows(&self, member: &Member) -> bool {
        let group = self.cluster.group("g");
        group.is_some_and(|it| it.members().iter().any(|it| it.client_id() == member.client_id))
    }

    fn has_committed_all(&self) -> bool {
        let commit = |partition| self.cluster.committed("g", "in", partition);
        (0..PARTITIONS).all(|it| commit(it).is_some_and(|commit| commit.offset() == BURSTS * BURST))
    }

    fn check(&self) {
        let Settings { style, at_most_once, cuts, .. } = self.settings;
        let results = self.results();
        let mut times = BTreeMap::<_, usize>::new();
        results.iter().for_each(|&place| *times.entry(place).or_default() += 1);
        if cuts == 0 || !at_most_once {
            assert_eq!(times.len(), TOTAL, "records were lost");
        }
        if cuts > 0 && !at_most_once && style != Style::ExactlyOnce {
            return;
        }
        times.retain(|_, times| *times > 1);
        assert!(times.is_empty(), "records were repeated: {times:?}");

        // Two readers have no order, and neither has a member that was cut off with its successor.
        if style != Style::SharedConsumer && cuts == 0 {
            let mut latest = BTreeMap::new();
            for (partition, offset) in results {
                let key = (style == Style::KeyOrdered).then_some(offset % KEYS);
                let before = latest.insert((partition, key), offset);
                assert!(before < Some(offset), "{partition}@{offset} came after {before:?}");
            }
        }
    }
}

fn session(settings: Settings) -> Duration {
    if settings.cuts > 0 { SHORT_SESSION } else { 2 * HANG }
}

async fn round(settings: Settings, mut rng: Rng) {
    let cluster = (MockCluster::builder().in_memory().brokers(BROKERS as usize))
        .min_session_timeout(SHORT_SESSION)
        .consumer_session_timeout(session(settings))
        .consumer_heartbeat_interval(Duration::from_millis(10));
    let cluster = cluster.start().unwrap();
    cluster.create_topic("in", PARTITIONS).unwrap();
    cluster.create_topic("out", 1).unwrap();
    let group = Group { cluster: cluster.clone(), settings, handled: Arc::default() };

    let cuts = tokio::spawn(cut_connections(cluster.clone(), settings.cuts));
    let mut members = vec![group.join(0)];
    for burst in 0..BURSTS {
        let before = group.results().len();
        for partition in 0..PARTITIONS {
            let offsets = burst * BURST..(burst + 1) * BURST;
            let records = offsets.map(|it| Record::new("v").with_key((it % KEYS).to_string()));
            cluster.append("in", partition, records).unwrap();
        }
        // Members change while the burst is being handled. Under cuts all of it may be lost.
        let deadline = Instant::now() + SHORT_SESSION;
        while group.results().len() == before && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
        // One that stopped before it had learnt its id could not leave, and would hold up the group.
        let known = members.iter_mut().filter(|it| it.running.is_some() && group.knows(it));
        if let Some(member) = rng.choice(known.collect::<Vec<_>>()).filter(|_| rng.u8(..3) > 0) {
            member.running = None;
        }
        members.push(group.join(members.len()));
    }
    cuts.await.unwrap();

    // At-most-once commits come ahead of the work, and a shutdown may take them back.
    let may_lose = settings.at_most_once && settings.cuts > 0;
    let is_done = || group.has_committed_all() && (may_lose || group.results().len() >= TOTAL);
    let has_failed = || members.iter().any(|it| it.running.is_some() && it.task.is_finished());
    let finished = timeout(HANG / 2, eventually("the end", || is_done() || has_failed())).await;
    let stall = finished.err().map(|_| cluster.group("g"));
    try_join_all(members.into_iter().map(|member| member.task).collect::<Vec<_>>()).await.unwrap();
    assert!(stall.is_none(), "{} records were handled: {stall:?}", group.results().len());
    group.check();
}

#[test]
fn tasks_that_share_a_consumer_keep_its_guarantee_through_hand_overs() {
    stress(|rng| choose(rng, &[Style::SharedConsumer]), round);
}

#[test]
fn ordered_handlers_keep_their_guarantee_through_hand_overs() {
    stress(|rng| choose(rng, &[Style::Batched, Style::Throttled]), round);
}

#[test]
fn key_ordered_handlers_keep_their_guarantee_through_hand_overs() {
    stress(|rng| choose(rng, &[Style::KeyOrdered]), round);
}

#[test]
fn exactly_once_handlers_write_each_output_once_through_hand_overs() {
    stress(|rng| choose(rng, &[Style::ExactlyOnce]), round);
}
