//! What is done to the brokers and the applications. The cluster is whole again after each fault.

use std::time::Duration;

use integration::Cutter;
use milena::admin::Election;
use proof::history::Event;
use proof::payload::INPUT;
use tokio::time::{Instant, sleep};

use crate::load;
use crate::stage::{Stage, TIMING};

const MAX_PARTITIONS: i32 = 12;

#[derive(Debug, Clone, Copy)]
enum Fault {
    RollingRestart,
    Churn,
    Grow,
    Reassign,
    Cut,
    Kill,
    Freeze,
    /// A broker's host drops all packets, until the load flows without it.
    Silence,
    /// One application cannot reach the cluster for longer than its session.
    Isolate,
}

/// Those that must cost no member its place come first, while hand-overs are still held to be clean.
const ROUND: [Fault; 9] = [
    Fault::RollingRestart,
    Fault::Churn,
    Fault::Grow,
    Fault::Reassign,
    Fault::Cut,
    Fault::Kill,
    Fault::Freeze,
    Fault::Silence,
    Fault::Isolate,
];

impl Stage {
    pub(crate) async fn make_trouble(&mut self, end: Instant) {
        let (before, history) = (self.rebalances(), self.history.clone());
        history.record(Event::OnlyRestarts(true));
        self.strike(ROUND[0]).await;
        if self.rebalances() != before {
            history.record(Event::Rebalanced { group: "one of them" });
        }
        history.record(Event::OnlyRestarts(false));

        for &fault in &ROUND[1..] {
            self.strike(fault).await;
        }
        while Instant::now() < end {
            self.strike(ROUND[fastrand::usize(..ROUND.len())]).await;
        }
    }

    async fn strike(&mut self, fault: Fault) {
        println!("{:5} s  {fault:?}", self.history.elapsed().as_secs());
        let is_severe =
            !matches!(fault, Fault::RollingRestart | Fault::Churn | Fault::Grow | Fault::Reassign);
        if is_severe {
            self.load.allow_repeats();
        }
        self.history
            .record(if is_severe { Event::Upset } else { Event::Note }(format!("{fault:?}")));
        let (broker, actor) = (fastrand::i32(1..=3), fastrand::usize(3..self.actors.len()));
        let seconds = |range| sleep(Duration::from_secs(fastrand::u64(range)));
        match fault {
            Fault::RollingRestart => {
                for broker in 1..=3 {
                    self.cluster.stop(broker).await;
                    self.cluster.heal().await;
                }
            }
            Fault::Churn => {
                for actor in [fastrand::usize(..3), actor] {
                    self.restart_app(actor).await;
                }
                self.load.restart_members().await;
            }
            Fault::Grow if self.partitions < MAX_PARTITIONS => {
                self.partitions += 1;
                self.cluster.grow_topic(INPUT, self.partitions).await;
            }
            Fault::Grow | Fault::Reassign => self.reassign(broker).await,
            Fault::Cut => {
                self.cutters().for_each(Cutter::cut_all);
                self.cutters().for_each(|cutter| cutter.cut_at_random(0.05));
                seconds(4..8).await;
                self.cutters().for_each(|cutter| cutter.cut_at_random(0.0));
            }
            Fault::Kill => {
                self.cluster.kill(broker).await;
                seconds(1..8).await;
            }
            Fault::Freeze => {
                self.cluster.freeze(broker).await;
                seconds(6..14).await;
            }
            Fault::Silence => self.silence().await,
            Fault::Isolate => {
                let cutters = [&self.actors[actor].cutter, self.load.any_members_cutter()];
                cutters.iter().for_each(|cutter| cutter.set_offline(true));
                sleep(TIMING.session + Duration::from_secs(3)).await;
                cutters.iter().for_each(|cutter| cutter.set_offline(false));
            }
        }
        self.cluster.heal().await;
        seconds(1..3).await;
        self.sample_commits().await;
        self.load.check_commits(&self.client).await;
    }

    /// Freezing the broker hides it from the cluster, and the cutters hide its kernel, which would
    /// still accept connections, from the applications. It stays away until the load has moved on.
    async fn silence(&self) {
        let leaders = self.cluster.partitions(load::TOPIC).await.into_iter().map(|it| it.leader);
        let leaders: Vec<i32> = leaders.filter(|&leader| leader > 0).collect();
        let broker = fastrand::choice(leaders).expect("a whole cluster has leaders");
        let address = self.cluster.bootstrap().split(',').nth(broker as usize - 1);
        let port = address.and_then(|it| it.rsplit(':').next()?.parse().ok()).expect("a port");

        self.cutters().for_each(|cutter| cutter.set_silent(port, true));
        self.cluster.freeze(broker).await;
        let began = Instant::now();
        if self.load.flows().await {
            let (now, time) = (self.history.elapsed().as_secs(), began.elapsed());
            println!("{now:5} s    the load flows without broker {broker} after {time:.1?}");
        } else {
            self.history.record(Event::Stuck(format!("the load, while broker {broker} is silent")));
        }
        self.cutters().for_each(|cutter| cutter.set_silent(port, false));
    }

    /// Takes a partition off a broker, then gives it back as the leader, which must copy it anew.
    async fn reassign(&self, broker: i32) {
        let (admin, partition) = (self.client.admin(), (INPUT, fastrand::i32(0..self.partitions)));
        let others: Vec<i32> = (1..=3).filter(|other| *other != broker).collect();
        for replicas in [others.clone(), [vec![broker], others].concat()] {
            let started = admin.reassign_partitions([(partition, replicas.clone())]).await;
            started.all().expect("cannot start a reassignment");
            integration::eventually("the reassignment to end", async || {
                let state = self.cluster.partitions(INPUT).await.swap_remove(partition.1 as usize);
                state.replicas == replicas && state.in_sync.len() == replicas.len()
            })
            .await;
        }
        let elected = admin.elect_leaders(Election::Preferred, [partition]).await;
        elected.all().expect("cannot elect the preferred leader");
    }
}
