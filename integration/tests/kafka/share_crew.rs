//! milena and Java members of a share group, each in a process that a test can kill.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use integration::child::{self, Child};
use integration::{Kafka, Message, eventually, java, native, release};
use milena::Client;

use crate::share_groups::{configure, lag};

/// One partition, and members that come and go.
pub(crate) struct Crew {
    kafka: Kafka,
    /// The name of the topic and of the group.
    pub(crate) name: String,
    members: Vec<(Kind, Child)>,
    killed: Vec<(Kind, Child)>,
    produced: u64,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Kind {
    Milena,
    Java,
}

/// What a test's child does.
pub(crate) async fn work(args: &[String]) {
    let report = |step: &str, offset: i64| {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
        child::report(format_args!("{step} {offset} {time}"));
    };
    let kafka = Client::builder().brokers(&args[0]).build().unwrap();
    let builder = kafka.share_consumer().group(&args[1]).topics([&args[1]]);
    let consumer = builder.max_poll_records(20).build().unwrap();
    loop {
        let batch = consumer.recv().await.unwrap();
        batch.records().iter().for_each(|record| report("delivered", record.offset()));
        for record in batch {
            tokio::time::sleep(Duration::from_millis(2)).await;
            let offset = record.offset();
            report("finished", offset);
            let acceptance = record.accept();
            tokio::spawn(async move { acceptance.await.map(|()| report("confirmed", offset)) });
        }
    }
}

impl Crew {
    pub(crate) async fn new(kafka: &Kafka) -> Self {
        let name = kafka.topic("share-crew", 1).await;
        let mut configs = vec![
            ("share.auto.offset.reset", "earliest"),
            ("share.record.lock.duration.ms", "8000"),
        ];
        // Each kill can cost a record one of its deliveries.
        configs.extend(release::since(4, 3).then_some(("share.delivery.count.limit", "10")));
        configure(kafka, &name, &configs).await;
        let mut crew =
            Self { kafka: kafka.clone(), name, members: vec![], killed: vec![], produced: 0 };
        [Kind::Java, Kind::Milena, Kind::Milena].into_iter().for_each(|kind| crew.add(kind));
        crew
    }

    fn add(&mut self, kind: Kind) {
        let args = [self.kafka.bootstrap(), &self.name];
        let child = match kind {
            Kind::Milena => Child::spawn(&args),
            Kind::Java => java::child("ShareWorker", &args),
        };
        self.members.push((kind, child));
    }

    /// Keeps the members busy until each has had further acceptances confirmed.
    pub(crate) async fn see_all_work(&mut self) {
        let confirmed = |(_, child): &(_, Child)| steps(child, "confirmed").len();
        let before = Vec::from_iter(self.members.iter().map(confirmed));
        eventually("every member to finish some records", async || {
            if self.produced < self.times("finished").len() as u64 + 500 {
                let messages = Message::numbered(self.produced..self.produced + 1000, 1);
                native::produce(&self.kafka, &self.name, &[], &messages).await;
                self.produced += 1000;
            }
            self.members.iter().map(confirmed).zip(&before).all(|(now, before)| now > before + 50)
        })
        .await;
    }

    /// Kills one with SIGKILL in the middle of its work, and starts another.
    pub(crate) async fn replace(&mut self, kind: Kind) {
        let mut member =
            self.members.remove(self.members.iter().position(|it| it.0 == kind).unwrap());
        member.1.kill().await;
        self.killed.push(member);
        self.add(kind);
    }

    /// The times at which each offset reached this step, in any member.
    fn times(&self, step: &str) -> BTreeMap<u64, Vec<u64>> {
        let mut times = BTreeMap::<_, Vec<_>>::new();
        for (_, child) in self.members.iter().chain(&self.killed) {
            steps(child, step)
                .into_iter()
                .for_each(|(at, time)| times.entry(at).or_default().push(time));
        }
        times
    }

    pub(crate) async fn check_that_all_is_accepted_and_stays_so(self) {
        eventually("the group to have no lag", async || {
            lag(&self.kafka, &self.name).await == Some(0)
        })
        .await;
        let all = self.produced as usize;
        eventually("every record to be finished", async || self.times("finished").len() == all)
            .await;
        let (delivered, confirmed) = (self.times("delivered"), self.times("confirmed"));
        for (offset, times) in &confirmed {
            let last = delivered[offset].iter().max();
            assert!(last <= times.iter().min(), "{offset} came at {last:?}, after {times:?}");
        }
        // Only a kill or a lost answer leaves an acceptance without its confirmation.
        assert!(confirmed.len() > all - 200, "{} of {all} were confirmed", confirmed.len());
        let repeated = delivered.values().filter(|times| times.len() > 1).count();
        println!("{all} records, {} confirmed, {repeated} delivered again", confirmed.len());
    }
}

fn steps(child: &Child, step: &str) -> Vec<(u64, u64)> {
    let parse = |line: &String| {
        let (offset, time) = line.strip_prefix(step)?.trim().split_once(' ')?;
        Some((offset.parse().ok()?, time.parse().ok()?))
    };
    child.reports().iter().filter_map(parse).collect()
}
