//! The input topic becomes another: it is deleted and made again, or the whole cluster gives way to
//! a mirror. The new topic's records have other offsets, so no old position holds there.

use std::time::Duration;

use milena_mock::Record;
use proof::apps::Job;
use proof::history::{Event, Origin, Replacement};
use proof::payload::{FORMER, INPUT, Payload};
use tokio::time::sleep;

use crate::network::{self, Deadness};
use crate::scenario::{BOOTSTRAP, GROUP, Release};
use crate::truth;
use crate::world::World;

impl World {
    pub(crate) async fn replace_the_input(&mut self, how: Replacement) {
        let is_quiet = self.rng.bool();
        sleep(Duration::from_secs(2)).await;
        self.pass_time(is_quiet).await;

        // A member that closes just now cannot commit, and a transaction cannot change clusters.
        let transacts = self.scenario.jobs.contains(&Job::Transact);
        let may_fail = !is_quiet || (transacts && how == Replacement::Cluster);
        let event = if may_fail { Event::Upset } else { Event::Outage };
        self.history.record(event("the input is replaced".to_owned()));
        match how {
            Replacement::Topic => self.recreate_the_topic().await,
            Replacement::Cluster => self.switch_to_a_mirror(),
        }
        self.pass_time(is_quiet).await;
    }

    async fn pass_time(&mut self, is_quiet: bool) {
        let time = self.up_to(4000);
        if is_quiet { sleep(time).await } else { self.strike_for(time).await }
    }

    async fn recreate_the_topic(&mut self) {
        self.part_with_the_input(Replacement::Topic);
        self.cluster.delete_topic(INPUT).expect("the topic exists");
        // Where a commit names its topic, the client can only check the id just before. No client
        // can tell if the topic is deleted and made again between the two.
        let has_ids = self.scenario.release == Release::Kafka4 && self.scenario.assignor.is_none();
        if !has_ids || self.rng.bool() {
            sleep(Duration::from_millis(800) + self.up_to(1000)).await;
        }
        self.partitions = self.rng.i32(2..=4);
        self.scenario.create_input(&self.cluster, self.partitions).expect("the name is free");
        self.note(format!("the topic is made again, with {} partitions", self.partitions));
        self.fill();
        self.watch_commits();
    }

    fn switch_to_a_mirror(&mut self) {
        // Nobody can reach the old cluster again, so its open transactions are as good as aborted.
        for name in self.names() {
            let _none_open = self.cluster.expire_transaction(name);
        }
        self.part_with_the_input(Replacement::Cluster);
        let silence = self.rng.choice(Deadness::SILENT).filter(|_| self.rng.bool());
        for broker in self.brokers() {
            if let Some(how) = silence {
                self.network.silence(&self.name_of(broker), how);
                self.network.silence(&network::name(BOOTSTRAP, broker), how);
            }
            self.cluster.set_reachable(broker, false).expect("the broker exists");
        }

        self.domain = if self.rng.bool() { BOOTSTRAP } else { "mirror" };
        self.note(format!("a mirror starts in {:?}, with silence: {silence:?}", self.domain));
        self.partitions = self.rng.i32(2..=4);
        let mirror = self.scenario.start_mirror(self.domain, self.partitions);
        let old = std::mem::replace(&mut self.cluster, mirror.expect("the scenario is valid"));
        self.former_cluster = Some(old);
        self.network.attach(BOOTSTRAP, &self.cluster);
        self.network.attach(self.domain, &self.cluster);
        self.fill();

        for number in 0..self.partitions {
            let end = self.cluster.offsets(INPUT, number).expect("the partition exists").end;
            if self.scenario.promise.is_some() && self.rng.u8(..4) > 0 {
                let (partition, offset) = ((INPUT, number), self.rng.i64(0..=end));
                self.cluster.commit(GROUP, INPUT, number, offset).expect("the partition exists");
                self.history.record(Event::Mirrored { group: GROUP, partition, offset });
            }
        }
        self.watch_commits();
    }

    fn part_with_the_input(&mut self, how: Replacement) {
        self.stop_watching_commits();
        let logs = truth::logs(&self.cluster, &self.scenario).into_iter();
        let input = logs.filter(|(partition, _)| partition.0 == INPUT);
        self.former_logs = input.map(|(partition, log)| ((FORMER, partition.1), log)).collect();
        self.history.record(Event::Replaced(how));
    }

    /// Leaves each new partition empty, or makes it longer than the old, so that the old offsets
    /// are valid there and no error gives them away.
    fn fill(&mut self) {
        for number in 0..self.partitions {
            let old = self.former_logs.get(&(FORMER, number)).and_then(|log| log.last());
            let length = old.map_or(0, |last| last.offset + 1) + self.rng.i64(1..4);
            if self.rng.u8(..4) > 0 {
                (0..length).for_each(|_| self.append(number));
            }
        }
    }

    fn append(&self, partition: i32) {
        let payload = Payload::new(self.history.id());
        let (content, writer) = (payload.content(), payload.id);
        self.history.record(Event::Sent { content, writer, origin: Origin::Plain });
        let record = payload.key.iter().fold(Record::new(&payload.value), Record::with_key);
        let record = (payload.headers.iter())
            .fold(record, |record, (name, value)| record.with_header(name, value.as_deref()));
        self.cluster.append(INPUT, partition, [record]).expect("the partition exists");
    }
}
