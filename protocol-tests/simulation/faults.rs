//! What goes wrong. Every answer that is injected is one that a broker can give at that point.

use std::time::Duration;

use milena_mock::{Api, Fault};
use proof::apps::Job;
use proof::history::{Event, Promise};
use proof::payload::{INPUT, OUTPUT, RETRY};
use tokio::time::sleep;

use crate::network::Deadness;
use crate::scenario::{GROUP, Release, Weather, pick};
use crate::world::World;

/// The longest that a request is held up, in milliseconds.
pub(crate) const LONGEST_DELAY: u64 = 4000;

/// COORDINATOR_LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE and NOT_COORDINATOR.
const NO_COORDINATOR: &[i16] = &[14, 15, 16];
/// The same and CONCURRENT_TRANSACTIONS.
const NO_TRANSACTION: &[i16] = &[14, 15, 16, 51];
/// A coordinator that has written to its log can still lose its place.
const LOST_COORDINATOR: &[i16] = &[15, 16];
/// SHARE_SESSION_NOT_FOUND and INVALID_SHARE_SESSION_EPOCH.
const NO_SHARE_SESSION: &[i16] = &[122, 123];
/// A leader refuses acknowledgements if it has lost the partition or the lock, or cannot store them.
const NOT_ACKNOWLEDGED: &[i16] = &[3, 6, 7, 15, 56, 74, 121];

/// The retriable errors of an API before its request takes effect, and after.
fn errors(api: Api) -> (&'static [i16], &'static [i16]) {
    match api {
        Api::Produce => (&[2, 3, 6, 7, 19, 56], &[6, 7, 20, 56]),
        Api::Fetch => (&[3, 6, 9, 56, 74, 75], &[]),
        Api::ListOffsets | Api::OffsetForLeaderEpoch => (&[3, 6, 74, 75], &[]),
        Api::Metadata => (&[3, 5], &[]),
        Api::FindCoordinator => (&[15], &[]),
        Api::ApiVersions | Api::DescribeConfigs | Api::IncrementalAlterConfigs => (&[], &[]),
        Api::ShareFetch => (&[3, 6, 56, 74, 122, 123, 133], &[]),
        Api::ShareAcknowledge => (NO_SHARE_SESSION, &[]),
        Api::Heartbeat | Api::OffsetFetch => (NO_COORDINATOR, &[]),
        Api::OffsetCommit | Api::TxnOffsetCommit => (NO_COORDINATOR, &[7, 15, 16]),
        Api::InitProducerId | Api::AddPartitionsToTxn | Api::AddOffsetsToTxn | Api::EndTxn => {
            (NO_TRANSACTION, LOST_COORDINATOR)
        }
        _ => (NO_COORDINATOR, LOST_COORDINATOR),
    }
}

impl World {
    /// Lets one thing go wrong.
    pub(crate) fn strike(&mut self) {
        let is_storm = self.scenario.weather == Weather::Storm;
        match self.rng.u8(..if is_storm { 17 } else { 10 }) {
            _ if self.scenario.weather == Weather::Calm => self.churn(),
            0..4 => self.fault_a_request(is_storm),
            4 | 5 => self.move_something(),
            6 => self.cut_connections(),
            7..10 => self.churn(),
            10 | 11 => self.fault_a_request(true),
            12 | 13 => self.upset_a_process(),
            14 | 15 => self.upset_the_cluster(),
            _ => self.silence_a_host(),
        }
    }

    pub(crate) fn note(&self, what: String) {
        self.history.record(Event::Note(what));
    }

    fn upset(&self, what: String) {
        self.history.record(Event::Upset(what));
    }

    pub(crate) fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.rng.u64(..=millis))
    }

    pub(crate) fn broker(&mut self) -> i32 {
        self.rng.i32(1..=self.scenario.brokers)
    }

    fn process(&mut self) -> usize {
        self.rng.usize(..self.processes.len())
    }

    /// One of the APIs that a job depends on.
    fn api_of(&mut self, job: Job) -> Api {
        use Api::*;
        let transactions = [Produce, Produce, EndTxn, EndTxn, InitProducerId, AddPartitionsToTxn];
        let reading = [Fetch, Fetch, ListOffsets, OffsetForLeaderEpoch];
        let apis: &[Api] = match (job, self.rng.u8(..10)) {
            (_, 0) => &[Metadata, FindCoordinator, ApiVersions],
            (Job::Write(_) | Job::Flush, 1) => &[InitProducerId],
            (Job::Write(_) | Job::Flush | Job::WriteBlindly, _) => &[Produce],
            (Job::Transact, _) => &transactions,
            (Job::Share(..), 1) => &[DescribeConfigs, IncrementalAlterConfigs, Produce, Produce],
            (Job::Share(..), 2) => &[ShareGroupHeartbeat],
            (Job::Share(..), _) => &[ShareFetch, ShareAcknowledge],
            (Job::Browse, _) | (Job::Join, 7..) | (_, 1) => &reading,
            (_, 2..6) if self.scenario.assignor.is_none() => &[ConsumerGroupHeartbeat],
            (_, 2..6) => &[JoinGroup, SyncGroup, Heartbeat, JoinGroup, SyncGroup, LeaveGroup],
            (_, 6) => &[OffsetFetch],
            (Job::Consume(_, Promise::ExactlyOnce, _), 7) => &transactions,
            (Job::Consume(_, Promise::ExactlyOnce, _), _) => {
                &[TxnOffsetCommit, TxnOffsetCommit, AddOffsetsToTxn, EndTxn]
            }
            (Job::Consume(_, Promise::Retried { .. }, _), 7 | 8) => &[Produce],
            _ => &[OffsetCommit],
        };
        pick(&mut self.rng, apis)
    }

    fn fault_a_request(&mut self, is_severe: bool) {
        let process = self.process();
        let job = self.processes[process].job;
        let api = self.api_of(job);
        let name = self.processes[process].name.clone();
        let (before, after) = errors(api);
        let times = if is_severe { pick(&mut self.rng, &[1, 1, 2, 6]) } else { 1 };
        let fault = Fault::on(api).client_id(&name).skip(self.rng.usize(..2)).times(times);
        let either = if self.rng.bool() { fault.clone().after_applying() } else { fault.clone() };
        let delay = self.up_to(if is_severe { LONGEST_DELAY } else { 300 });
        let acknowledges = matches!(api, Api::ShareFetch | Api::ShareAcknowledge);
        let fault = match self.rng.u8(..if is_severe { 10 } else { 7 }) {
            1 | 2 if acknowledges => fault.acknowledge_error(pick(&mut self.rng, NOT_ACKNOWLEDGED)),
            // REQUEST_TIMED_OUT leaves it open whether they were stored.
            5 if acknowledges => fault.after_applying().acknowledge_error(7),
            9 if acknowledges => either.error(-1),
            0 | 1 if !before.is_empty() => fault.error(pick(&mut self.rng, before)),
            2 if !after.is_empty() => fault.after_applying().error(pick(&mut self.rng, after)),
            3 => fault.throttle(delay / 2),
            // A coordinator takes a commit that arrives after a later one, which no client can stop.
            4 | 7 if api == Api::OffsetCommit => fault.after_applying().delay(delay),
            4 | 7 => either.delay(delay),
            // A client that expects no answer cannot notice a connection that swallows all.
            8 if (job, api) != (Job::WriteBlindly, Api::Produce) => either.drop(),
            9 if api == Api::Produce => match self.rng.u8(..3) {
                // TOPIC_AUTHORIZATION_FAILED and UNKNOWN_SERVER_ERROR end a batch for good.
                0 => fault.error(29),
                1 => either.error(-1),
                _ => either.omit(),
            },
            9 if matches!(api, Api::ListOffsets | Api::OffsetFetch | Api::OffsetCommit) => {
                either.omit()
            }
            _ => either.disconnect(),
        };
        // The coordinator forgives one lost epoch. It fences a member that misses two in a row.
        let is_repeat = matches!(api, Api::ConsumerGroupHeartbeat | Api::ShareGroupHeartbeat)
            && !self.heartbeats_struck.insert(name);
        // On Kafka 2.1 a member that stops in its first join cannot leave, and holds the group up for
        // a session. One that has missed a generation cannot renew its own session in that time.
        let may_cost_a_session = api == Api::JoinGroup
            && self.scenario.release == Release::Kafka2_1
            && self.scenario.assignor == Some("cooperative-sticky");
        if (is_repeat || may_cost_a_session) && !is_severe {
            return;
        }
        if is_severe {
            self.upset(format!("{fault:?}"))
        } else {
            self.note(format!("{fault:?}"))
        }
        self.cluster.inject(fault);
    }

    /// Moves that need a running broker do nothing if it is down.
    fn move_something(&mut self) {
        let (broker, process) = (self.broker(), self.process());
        let (name, cluster) = (self.processes[process].name.clone(), self.cluster.clone());
        let (topic, partitions) =
            pick(&mut self.rng, &[(INPUT, self.partitions), (INPUT, 1), (OUTPUT, 2)]);
        let partition = self.rng.i32(0..partitions);
        let (what, _outcome) = match self.rng.u8(..9) {
            0..4 => ("a leader", cluster.move_leader(topic, partition, broker)),
            4 | 5 => ("the group", cluster.move_group_coordinator(GROUP, broker)),
            6 => ("a transactional id", cluster.move_transaction_coordinator(&name, broker)),
            7 => {
                self.partitions += 1;
                self.note("the topic grows".to_owned());
                // A retry topic must never be the smaller of the two.
                let _unused = cluster.grow_topic(RETRY, self.partitions);
                return cluster.grow_topic(INPUT, self.partitions).expect("the topic exists");
            }
            _ => {
                self.note("fetch sessions are evicted".to_owned());
                return cluster.evict_fetch_sessions();
            }
        };
        self.note(format!("{what} moves to broker {broker} ({topic} {partition}, {name})"));
    }

    fn cut_connections(&mut self) {
        let (broker, process) = (self.broker(), self.process());
        let process = &self.processes[process];
        let (what, whose) = match self.rng.u8(..3) {
            0 => (self.cluster.disconnect(broker).map(|()| "all"), format!("broker {broker}")),
            1 => (Ok("all").inspect(|_| process.host.cut()), process.name.clone()),
            _ => {
                process.host.cut_within_a_frame(self.rng.u32(..6));
                (Ok("one"), process.name.clone())
            }
        };
        self.note(format!(
            "{} of the connections of {whose} cut",
            what.expect("the broker exists")
        ));
    }

    /// A process starts, stops or restarts cleanly.
    fn churn(&mut self) {
        let process = self.process();
        let members = self.processes.iter().filter(|it| it.is_member()).count();
        match self.rng.u8(..3) {
            0 if members < 3 && self.scenario.has_group() => {
                let job = self.scenario.member(&mut self.rng).expect("there is a group");
                self.add(job);
            }
            1 if members > 1 && self.processes[process].is_member() => self.retire(process),
            _ => self.replace(process, true),
        }
    }

    fn upset_a_process(&mut self) {
        let (index, silence) =
            (self.process(), self.up_to(self.scenario.timing.session.as_millis() as u64 * 2));
        let name = self.processes[index].name.clone();
        match self.rng.u8(..6) {
            0 => {
                self.upset(format!("{name} crashes"));
                self.processes[index].crash();
                self.replace(index, true);
            }
            4 => {
                self.upset(format!("the future of {name} is dropped"));
                self.processes[index].drop_future();
                self.replace(index, true);
            }
            5 => {
                self.upset(format!("{name} is cut off for {silence:?}, and replaced meanwhile"));
                self.processes[index].host.fall_silent(silence);
                self.replace(index, false);
            }
            1 | 2 => {
                self.upset(format!("{name} is cut off for {silence:?}"));
                self.processes[index].host.fall_silent(silence);
            }
            _ => {
                self.upset(format!("the coordinators drop {name}"));
                let _none_open = self.cluster.expire_transaction(&name);
                let members = self.cluster.group(GROUP).map(|group| group.members().to_vec());
                for member in members.iter().flatten().filter(|it| it.client_id() == name) {
                    self.cluster.evict_member(GROUP, member.id()).expect("the member is there");
                }
            }
        }
    }

    /// The other brokers take over if the silence lasts long enough for them to notice.
    fn silence_a_host(&mut self) {
        let (broker, how) = (self.broker(), pick(&mut self.rng, &Deadness::SILENT));
        let (time, takeover) = (self.up_to(8000), self.up_to(4000));
        self.upset(format!("broker {broker} {how:?} for {time:?}, and stops after {takeover:?}"));
        let (network, cluster, name) =
            (self.network.clone(), self.cluster.clone(), self.name_of(broker));
        network.silence(&name, how);
        self.repairs.spawn(async move {
            if takeover < time {
                sleep(takeover).await;
                cluster.stop_broker(broker).expect("the broker exists");
            }
            sleep(time.checked_sub(takeover).unwrap_or(time)).await;
            cluster.start_broker(broker).expect("the broker exists");
            network.revive(&name);
        });
    }

    /// Each of these undoes itself after a while.
    fn upset_the_cluster(&mut self) {
        let (broker, cluster, time) = (self.broker(), self.cluster.clone(), self.up_to(5000));
        let (partition, choice) = (self.rng.i32(0..self.partitions), self.rng.u8(..7));
        let (what, done) = match choice {
            0..3 => ("stops", cluster.stop_broker(broker)),
            3 => ("is unreachable", cluster.set_reachable(broker, false)),
            4 => ("has old metadata", cluster.freeze_metadata(broker)),
            5 if self.scenario.release == Release::TransactionVersion1 => {
                self.upset("transaction.version rises to 2".to_owned());
                return cluster.set_transaction_version(2);
            }
            _ => (
                "is to lead a partition that has no leader",
                cluster.move_leader(INPUT, partition, None),
            ),
        };
        done.expect("the broker and the partition exist");
        self.upset(format!("broker {broker} {what}, for {time:?}"));
        self.repairs.spawn(async move {
            sleep(time).await;
            let repaired = match choice {
                0..3 => cluster.start_broker(broker),
                3 => cluster.set_reachable(broker, true),
                4 => cluster.thaw_metadata(broker),
                _ => (cluster.start_broker(broker))
                    .and_then(|()| cluster.move_leader(INPUT, partition, broker)),
            };
            repaired.expect("the broker and the partition exist");
        });
    }
}
