//! The course of the trouble in each weather.

use std::time::Duration;

use milena_mock::GroupState;
use proof::apps::Job;
use proof::history::Event;
use tokio::time::{Instant, sleep};

use crate::network::Deadness;
use crate::scenario::{GROUP, Weather, pick};
use crate::world::{RECOVERY, World};

/// How long random faults go on.
const TROUBLE: Duration = Duration::from_secs(6);
/// How long a client may wait for a silent host once its broker has been taken over, with what the
/// applications themselves may idle. A request times out only after twice as long.
const TAKEOVER: Duration = Duration::from_secs(15);

impl World {
    pub(crate) async fn make_trouble(&mut self) {
        match self.scenario.weather {
            Weather::Calm | Weather::Fair | Weather::Storm => self.strike_for(TROUBLE).await,
            Weather::Restarts => self.restart_brokers().await,
            Weather::Takeover => self.lose_a_host().await,
            Weather::Outage => self.outlast_the_session().await,
            Weather::Replacement(how) => self.replace_the_input(how).await,
        }
    }

    pub(crate) async fn strike_for(&mut self, time: Duration) {
        let (end, gap) = (Instant::now() + time, self.rng.u64(400..1600));
        while Instant::now() < end {
            self.strike();
            // Faults that come together find what single ones do not.
            let longest = if self.rng.u8(..3) == 0 { 60 } else { gap };
            sleep(self.up_to(longest)).await;
        }
    }

    async fn restart_brokers(&mut self) {
        let generation = self.settle().await;
        self.history.record(Event::OnlyRestarts(true));
        for broker in self.brokers() {
            self.note(format!("broker {broker} restarts"));
            self.cluster.stop_broker(broker).expect("the broker exists");
            sleep(self.up_to(1500)).await;
            self.cluster.start_broker(broker).expect("the broker exists");
            sleep(self.up_to(1000)).await;
        }
        self.expect_no_rebalance(generation).await;
    }

    /// One host goes silent for good, and the other brokers take over.
    async fn lose_a_host(&mut self) {
        let generation = self.settle().await;
        let has_newcomer = self.scenario.has_group() && self.rng.u8(..4) == 0;
        let newcomer = has_newcomer.then(|| self.scenario.member(&mut self.rng)).flatten();
        if let Some(job) = newcomer {
            self.add(job);
        }
        self.history.record(Event::OnlyRestarts(newcomer.is_none()));
        sleep(self.up_to(2000)).await;

        let duties = [
            self.cluster.group_coordinator(GROUP),
            self.cluster.transaction_coordinator(&self.processes[0].name),
            None,
        ];
        let broker = pick(&mut self.rng, &duties).unwrap_or_else(|| self.broker());
        let how = pick(&mut self.rng, &Deadness::SILENT);
        self.note(format!("the host of broker {broker} goes silent: {how:?}"));
        self.network.silence(&self.name_of(broker), how);
        sleep(self.up_to(2000)).await;
        self.cluster.stop_broker(broker).expect("the broker exists");

        // A join whose answer is lost leaves a member that the group waits a whole session for.
        let delay = newcomer.map_or(Duration::ZERO, |_| self.scenario.timing.session);
        self.history.record(Event::TakenOver { within: TAKEOVER + delay });
        match (self.scenario.has_group(), newcomer) {
            (true, None) => return self.expect_no_rebalance(generation).await,
            (true, Some(_)) => {}
            // This client starts with the silent host among its bootstrap addresses.
            (false, _) => self.add(Job::Write(true)),
        }
        sleep(TROUBLE).await;
        self.history.record(Event::OnlyRestarts(false));
    }

    /// No broker answers for longer than a session.
    async fn outlast_the_session(&mut self) {
        sleep(self.up_to(4000)).await;
        let time = self.scenario.timing.session + self.up_to(4000);
        let (silence, keeps_members) = (self.rng.choice(Deadness::SILENT), self.rng.u8(..3) > 0);
        let silence = silence.filter(|_| self.rng.bool());
        self.history.record(Event::Outage(format!(
            "for {time:?}, with silence: {silence:?}, and with members kept: {keeps_members}"
        )));
        for broker in self.brokers() {
            match silence {
                Some(how) => self.network.silence(&self.name_of(broker), how),
                None => self.cluster.set_reachable(broker, false).expect("the broker exists"),
            }
        }
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(Duration::from_secs(1)).await;
            // A broker that loads a group starts its sessions afresh, so it still knows members
            // that have given themselves up.
            if keeps_members {
                let next = self.cluster.group_coordinator(GROUP).unwrap_or(0);
                let next = next % self.scenario.brokers + 1;
                self.cluster.move_group_coordinator(GROUP, next).expect("the broker runs");
            }
        }
        for broker in self.brokers() {
            self.network.revive(&self.name_of(broker));
            self.cluster.set_reachable(broker, true).expect("the broker exists");
        }
        sleep(self.scenario.timing.session).await;
    }

    /// Waits until the group, if there is one, has come to rest. Gives its generation.
    async fn settle(&self) -> Option<(i32, GroupState)> {
        let (give_up, mut before) = (Instant::now() + RECOVERY, None);
        loop {
            sleep(Duration::from_secs(2)).await;
            let now = self.generation();
            if now == before && now.is_none_or(|(_, state)| state == GroupState::Stable) {
                return now;
            }
            if Instant::now() >= give_up {
                self.history.record(Event::Stuck("the first rebalance".to_owned()));
                return now;
            }
            before = now;
        }
    }

    async fn expect_no_rebalance(&self, generation: Option<(i32, GroupState)>) {
        sleep(self.scenario.timing.session).await;
        if self.generation() != generation {
            self.history.record(Event::Rebalanced { group: GROUP });
        }
        self.history.record(Event::OnlyRestarts(false));
    }

    fn generation(&self) -> Option<(i32, GroupState)> {
        self.cluster.group(GROUP).map(|group| (group.generation(), group.state()))
    }
}
