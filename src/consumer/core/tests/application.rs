//! An application and its group, which know what the core should deliver and commit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Step;
use super::cluster::{BROKERS, Cluster, LOG_END, PARTITIONS, Woken, name, outage};
use crate::consumer::batch::{Batch, Record};
use crate::consumer::core::{
    CommitRequest, DecompressionJob, GroupRequest, Notice, Output, QueueId, RevocationAnswer,
    StreamCounter, WaiterId,
};
use crate::consumer::group::{MemberEvent, Subscription};
use crate::consumer::offset::AssignmentEpoch;
use crate::consumer::position::Position;
use crate::record::Decompressor;

/// One partition during one assignment epoch.
struct Owned {
    epoch: AssignmentEpoch,
    is_accepted: bool,
    is_paused: bool,
    is_revoking: bool,
    /// `None` until a seek or the first record: reading starts at the group's commit.
    next: Option<i64>,
    /// Handed over and not marked done, with their numbers in `Application::held`.
    unfinished: BTreeMap<i64, usize>,
    last_commit: Option<i64>,
}

pub(super) struct Application {
    cluster: Cluster,
    owned: BTreeMap<usize, Owned>,
    epochs: u64,
    queues: BTreeMap<usize, QueueId>,
    /// The readers that have found nothing, and wait.
    waiting: BTreeMap<QueueId, (WaiterId, Arc<Woken>)>,
    stream: Option<(QueueId, Batch, Arc<StreamCounter>)>,
    job: Option<DecompressionJob>,
    /// Records that are not marked done, by the order of their delivery.
    held: BTreeMap<usize, Record>,
    delivered: usize,
    unanswered: VecDeque<Notice>,
    commits: VecDeque<CommitRequest>,
}

impl Application {
    pub(super) fn new(buffer_bytes: usize) -> Self {
        let mut cluster = Cluster::new(buffer_bytes);
        cluster.core.subscribe(Subscription::new(["t"], None).unwrap()).unwrap();
        let mut application = Self {
            cluster,
            owned: BTreeMap::new(),
            epochs: 0,
            queues: BTreeMap::new(),
            waiting: BTreeMap::new(),
            stream: None,
            job: None,
            held: BTreeMap::new(),
            delivered: 0,
            unanswered: VecDeque::new(),
            commits: VecDeque::new(),
        };
        application.run(Step::Assign { partitions: u8::MAX });
        application
    }

    pub(super) fn run(&mut self, step: Step) {
        match step {
            Step::Read { queue, count } => {
                (0..count).for_each(|_| _ = self.read(queue, false, true))
            }
            Step::OpenStream { queue } => _ = self.read(queue, true, true),
            Step::StartDecompression { queue } => _ = self.read(queue, false, self.job.is_some()),
            Step::FinishDecompression => {
                self.job.take().into_iter().for_each(|it| self.decompress(&it))
            }
            Step::TakeFromStream { count } => self.take_from_stream(count),
            Step::MarkDone { record, count } => self.mark_done(record, count),
            Step::Seek { partition, offset } => self.seek(partition, offset),
            Step::SetPaused { partition, is_paused } => {
                if self.cluster.core.set_paused(&[name(partition)], is_paused).is_ok() {
                    self.owned.get_mut(&partition).unwrap().is_paused = is_paused;
                }
            }
            Step::SplitOrMerge { partition } => self.split_or_merge(partition),
            Step::AnswerRebalance { when_done } => self.answer_rebalance(when_done),
            Step::Commit => self.cluster.core.commit_done(oneshot::channel().0).unwrap(),
            Step::Assign { partitions } => self.assign(partitions),
            Step::Revoke { partitions } => self.revoke(partitions),
            Step::Lose => {
                let lost = std::mem::take(&mut self.owned).into_keys().map(name).collect();
                self.cluster.core.on_member_event(MemberEvent::Lost(lost));
            }
            Step::AnswerCommit { fails } => _ = self.answer_commit(fails),
            Step::RunFetcher { broker } => self.cluster.run_fetcher(broker as i32),
            Step::AnswerFetch { broker, fails } => self.cluster.answer_fetch(broker as i32, fails),
            Step::AnswerLookup { fails } => _ = self.cluster.answer_lookup(fails),
            Step::MoveLeader { partition } => self.cluster.move_leader(partition),
            Step::Wait(time) => self.cluster.wait(time),
            Step::AnswerAll => self.answer_all(),
        }
        self.unlock();
    }

    /// Ends any rebalance, and leaves every partition assigned, resumed and on the main queue.
    pub(super) fn take_everything_back(&mut self) {
        self.run(Step::FinishDecompression);
        self.run(Step::MarkDone { record: 0, count: usize::MAX });
        for _ in 0..2 {
            while matches!(self.read(PARTITIONS, false, true), Some(true)) {}
            while !self.unanswered.is_empty() {
                self.run(Step::AnswerRebalance { when_done: false });
            }
            self.run(Step::Wait(Duration::from_secs(6)));
            self.run(Step::Assign { partitions: u8::MAX });
        }
        for partition in 0..PARTITIONS {
            self.run(Step::SetPaused { partition, is_paused: false });
            if self.queues.contains_key(&partition) {
                self.run(Step::SplitOrMerge { partition });
            }
        }
    }

    /// Nobody looks for work without being woken, and the time is too short for a tick to help.
    pub(super) fn read_to_the_end(&mut self, partitions: &[usize]) {
        for _ in 0..450 {
            if partitions.iter().all(|&it| self.next_of(it) == LOG_END) {
                return;
            }
            self.run(Step::AnswerAll);
            for &partition in partitions {
                while self.waiting.get(&self.queue(partition)).is_none_or(|(_, it)| it.is_set()) {
                    self.read(partition, false, true);
                }
            }
            self.run(Step::Wait(Duration::from_millis(10)));
        }
        panic!("reading has stalled: {:#?}", self.cluster.core.status());
    }

    fn unlock(&mut self) {
        let wakes_committer = self.cluster.unlock();
        let requests = self.cluster.core.take_group_requests();
        assert_eq!(wakes_committer, !requests.is_empty());
        for request in requests {
            match request {
                GroupRequest::Commit(request, _) => self.check_commit(request),
                GroupRequest::Release(_) => self.check_release(),
                _ => {}
            }
        }
        assert_eq!(
            self.cluster.core.assignment(),
            Vec::from_iter(self.owned.keys().copied().map(name))
        );
        self.cluster.check_budget();
    }

    fn answer_all(&mut self) {
        while self.answer_commit(false) || self.cluster.answer_lookup(false) {
            self.unlock();
        }
        for broker in 0..BROKERS {
            self.run(Step::RunFetcher { broker });
            self.run(Step::AnswerFetch { broker, fails: false });
        }
    }

    fn next_of(&self, partition: usize) -> i64 {
        self.owned[&partition].next.or(self.cluster.committed[partition]).unwrap_or(0)
    }

    fn done_of(&self, partition: usize) -> i64 {
        let unfinished = self.owned[&partition].unfinished.keys().next().copied();
        unfinished.unwrap_or(self.next_of(partition))
    }
}

/// Reading.
impl Application {
    fn queue(&self, partition: usize) -> QueueId {
        self.queues.get(&partition).copied().unwrap_or(QueueId::MAIN)
    }

    /// One read of the partition's queue. Returns whether it gave a notice, if it gave anything.
    fn read(&mut self, partition: usize, is_stream: bool, decompresses: bool) -> Option<bool> {
        let queue = self.queue(partition);
        let mut was_left_waiting = false;
        if let Some((waiter, woken)) = self.waiting.remove(&queue) {
            was_left_waiting = !woken.is_set();
            self.cluster.core.stop_waiting(queue, waiter);
        }
        self.cluster.core.begin_read(queue, false);
        let found = loop {
            let read = crate::consumer::core::ReadKind { is_stream, max_records: usize::MAX };
            let output = self.cluster.core.next_output(queue, read);
            assert!(!was_left_waiting || matches!(output, Output::Empty), "a wake-up was lost");
            match output {
                Output::Decompress(job) if decompresses => self.decompress(&job),
                Output::Decompress(job) => break self.job.replace(job).map(|_| false),
                Output::Records(batch) => {
                    batch.into_iter().for_each(|record| self.check_record(queue, record));
                    break Some(false);
                }
                Output::StreamRecords(batch, counter) => {
                    self.stream = Some((queue, batch, counter));
                    break Some(false);
                }
                Output::Notice(notice) => {
                    let is_rebalance =
                        matches!(notice, Notice::Assigned(..) | Notice::Revoked { .. });
                    self.unanswered.extend(is_rebalance.then_some(notice));
                    break Some(true);
                }
                Output::Empty | Output::AwaitingCommit => {
                    let woken = Arc::new(Woken::default());
                    let waiter = self.cluster.core.wait(queue, woken.clone().into());
                    self.waiting.insert(queue, (waiter, woken));
                    break None;
                }
            }
        };
        self.unlock();
        found
    }

    fn decompress(&mut self, job: &DecompressionJob) {
        self.cluster.core.on_decompressed(job, job.work.run(&mut Decompressor::default()));
    }

    fn take_from_stream(&mut self, count: usize) {
        for _ in 0..count {
            let Some((queue, batch, counter)) = &mut self.stream else { return };
            let record = (!batch.is_empty() && counter.take_one()).then(|| batch.pop_front());
            let (queue, Some(Some(record))) = (*queue, record) else { return self.stream = None };
            self.check_record(queue, record);
        }
    }

    fn check_record(&mut self, queue: QueueId, record: Record) {
        let partition = record.partition() as usize;
        assert_eq!((queue, record.offset()), (self.queue(partition), self.next_of(partition)));
        let owned = self.owned.get_mut(&partition).unwrap();
        assert!(owned.is_accepted && !owned.is_paused && !owned.is_revoking);
        self.delivered += 1;
        owned.next = Some(record.offset() + 1);
        owned.unfinished.insert(record.offset(), self.delivered);
        self.held.insert(self.delivered, record);
    }

    /// A mark on a record from before a seek or a rebalance must not count for its repeat.
    fn mark_done(&mut self, skip: usize, count: usize) {
        for number in Vec::from_iter(self.held.keys().copied().skip(skip).take(count)) {
            self.held.remove(&number).unwrap().done();
            self.owned.values_mut().for_each(|it| it.unfinished.retain(|_, it| *it != number));
        }
    }

    fn seek(&mut self, partition: usize, offset: i64) {
        let outcome = self.cluster.core.seek(name(partition), Position::Offset(offset));
        assert_eq!(outcome.is_ok(), self.owned.contains_key(&partition));
        if let Some(owned) = self.owned.get_mut(&partition) {
            owned.next = Some(offset);
            owned.unfinished.split_off(&offset);
        }
    }

    fn split_or_merge(&mut self, partition: usize) {
        let (core, names) = (&mut self.cluster.core, [name(partition)]);
        let Some(queue) = self.queues.remove(&partition) else {
            self.queues.insert(partition, core.split(&names));
            return;
        };
        self.waiting.remove(&queue).into_iter().for_each(|(it, _)| core.stop_waiting(queue, it));
        core.merge(queue, &names);
    }
}

/// Rebalances and commits.
impl Application {
    fn is_revoking(&self) -> bool {
        self.owned.values().any(|it| it.is_revoking)
    }

    fn assign(&mut self, bits: u8) {
        if self.is_revoking() {
            return;
        }
        self.epochs += 1;
        let epoch = AssignmentEpoch::Group(self.epochs);
        let new = Vec::from_iter(chosen(bits).filter(|it| !self.owned.contains_key(it)));
        for &partition in &new {
            let owned = Owned {
                epoch,
                is_accepted: false,
                is_paused: false,
                is_revoking: false,
                next: None,
                unfinished: BTreeMap::new(),
                last_commit: None,
            };
            self.owned.insert(partition, owned);
        }
        let partitions = new.into_iter().map(name).collect();
        self.cluster.core.on_member_event(MemberEvent::Assigned { partitions, epoch });
    }

    fn revoke(&mut self, bits: u8) {
        if self.is_revoking() {
            return;
        }
        let going = BTreeSet::from_iter(chosen(bits).filter(|it| self.owned.contains_key(it)));
        self.cluster.core.on_member_event(MemberEvent::Revoking {
            partitions: going.iter().copied().map(name).collect(),
            release: oneshot::channel().0,
            deadline: self.cluster.now + Duration::from_secs(10),
        });
        // Those whose assignment the application never read are gone at once.
        let left = self.cluster.core.assignment();
        self.owned.retain(|&partition, owned| {
            owned.is_revoking = going.contains(&partition);
            left.contains(&name(partition)) || !owned.is_revoking || owned.is_accepted
        });
    }

    fn answer_rebalance(&mut self, when_done: bool) {
        match self.unanswered.pop_front() {
            Some(Notice::Assigned(names, epoch)) => {
                self.cluster.core.accept_assignment(&names, epoch);
                let offered =
                    self.owned.values_mut().filter(|it| it.epoch == epoch && !it.is_revoking);
                offered.for_each(|it| it.is_accepted = true);
            }
            Some(Notice::Revoked { id, .. }) => {
                let answer = match when_done {
                    true => RevocationAnswer::ReleaseWhenDone,
                    false => RevocationAnswer::ReleaseNow,
                };
                self.cluster.core.answer_revocation(id, answer);
            }
            _ => {}
        }
    }

    /// A commit is exactly the first offset that is not done, in the present assignment epoch.
    fn check_commit(&mut self, request: CommitRequest) {
        for commit in &request.commits {
            let partition = commit.partition.partition() as usize;
            let (offset, done) = (commit.committed.offset, self.done_of(partition));
            let owned = self.owned.get_mut(&partition).unwrap();
            assert_eq!((offset, commit.epoch), (done, Some(owned.epoch)));
            assert!(owned.is_accepted || owned.next.is_some(), "an offer was committed");
            owned.last_commit = Some(offset);
        }
        self.commits.push_back(request);
    }

    /// What is done must have been sent to the group before the partition goes.
    fn check_release(&mut self) {
        for (&partition, owned) in
            self.owned.iter().filter(|(_, it)| it.is_revoking && it.is_accepted)
        {
            let sent = owned.last_commit.or(self.cluster.committed[partition]).unwrap_or(0);
            assert_eq!(sent, self.done_of(partition), "partition {partition}");
        }
        self.owned.retain(|_, owned| !owned.is_revoking);
    }

    fn answer_commit(&mut self, fails: bool) -> bool {
        let Some(CommitRequest { commits, sent }) = self.commits.pop_front() else { return false };
        for commit in commits.iter().filter(|_| !fails) {
            self.cluster.committed[commit.partition.partition() as usize] =
                Some(commit.committed.offset);
        }
        drop(self.cluster.core.on_commit(sent, if fails { Err(outage()) } else { Ok(()) }));
        true
    }
}

fn chosen(bits: u8) -> impl Iterator<Item = usize> {
    (0..PARTITIONS).filter(move |partition| bits >> partition & 1 == 1)
}
