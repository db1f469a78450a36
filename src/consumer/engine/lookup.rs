//! The requests that find and check positions: commits, offsets by time, and ends of epochs.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::locator::Move;
use super::{Need, Partition, Place, Shared, State, Version};
use crate::cluster::{Cluster, OffsetQuery};
use crate::config::Isolation;
use crate::consumer::group::{Committed, Member};
use crate::consumer::{Offset, ResetReason};
use crate::error::{Error, ErrorCode, Result};
use crate::topic::{self, TopicPartition};
use crate::wire;

/// Older versions are for brokers only.
const FIRST_CONSUMER_VERSION: i16 = 3;

/// Who is asked for what. Each gets a request of its own, so that one slow broker holds up only
/// its own partitions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Commits,
    Offsets { leader: i32 },
    EpochEnds { leader: i32 },
}

struct Question {
    version: Version,
    need: Need,
    leader_epoch: Option<i32>,
}

type Questions = BTreeMap<TopicPartition, Question>;
type Answers = BTreeMap<TopicPartition, Result<Option<Offset>>>;

impl State {
    /// Starts the lookups that are due, and returns when the next one is.
    pub(super) fn start_lookups(
        &mut self,
        shared: &Arc<Shared>,
        tasks: &mut JoinSet<()>,
        now: Instant,
    ) -> Option<Instant> {
        let mut requests: BTreeMap<Target, Questions> = BTreeMap::new();
        let mut retries = Vec::new();
        for partition in self.partitions.values_mut() {
            let (version, need) = (partition.version(), partition.need());
            let target = match (need, partition.route.leader) {
                _ if partition.lookup_pending == Some(version) => continue,
                (Need::Commit, _) if self.committing.contains_key(&partition.name) => continue,
                (Need::Commit, _) => Target::Commits,
                (Need::Offset(_), Some(leader)) => Target::Offsets { leader },
                (Need::EpochEnd(_), Some(leader)) => Target::EpochEnds { leader },
                _ => continue,
            };
            if let Some(retry_at) = partition.retry_at().filter(|&at| at > now) {
                retries.push(retry_at);
                continue;
            }
            partition.lookup_pending = Some(version);
            let question = Question { version, need, leader_epoch: partition.route.leader_epoch };
            requests.entry(target).or_default().insert(partition.name.clone(), question);
        }
        for (target, questions) in requests {
            let (shared, member) = (shared.clone(), self.member.clone());
            let isolation = self.settings.isolation;
            tasks.spawn(async move {
                let cluster = &shared.cluster;
                let answers = match target {
                    Target::Commits => commits(member, &questions).await,
                    Target::Offsets { .. } => Ok(offsets(cluster, &questions, isolation).await),
                    Target::EpochEnds { leader } => epoch_ends(cluster, leader, &questions).await,
                };
                shared.lock().take_answers(questions, &answers);
            });
        }
        retries.into_iter().min()
    }

    fn take_answers(&mut self, questions: Questions, answers: &Result<Answers>) {
        let now = Instant::now();
        for (name, question) in questions {
            let Some(partition) = self.partitions.get_mut(&name) else { continue };
            partition.lookup_pending.take_if(|pending| *pending == question.version);
            let is_current = partition.version() == question.version
                && partition.need() == question.need
                && (question.need == Need::Commit
                    || partition.route.leader_epoch == question.leader_epoch);
            let answer = answers.as_ref().map_err(Error::clone).and_then(|answers| {
                let left_out = || Err(Error::protocol("the reply left it out").retriable(true));
                answers.get(&name).cloned().unwrap_or_else(left_out)
            });
            match answer {
                _ if !is_current => _ = self.update(&name, |_| {}),
                Ok(answer) if self.is_doubtful_cut(&name, &question, answer.as_ref(), now) => {
                    let error = Error::from_code(ErrorCode::FENCED_LEADER_EPOCH, None);
                    self.back_off(&name, &error.context("checking the position"), now);
                }
                Ok(answer) => {
                    _ = self.update(&name, |partition| partition.learn(&question, answer))
                }
                Err(error) => {
                    self.cluster.request_refresh();
                    self.back_off(&name, &error.context("finding the position"), now);
                }
            }
        }
    }

    /// Whether a leader that may be a former one says that the log ends before the position.
    fn is_doubtful_cut(
        &mut self,
        name: &TopicPartition,
        question: &Question,
        end: Option<&Offset>,
        now: Instant,
    ) -> bool {
        // The search for a newer leader starts whatever this one says: it may just have no records.
        matches!(question.need, Need::EpochEnd(_))
            && self.doubt_leader(name, now)
            && end.is_some_and(|end| self.partitions[name].locator.is_beyond(end.offset()))
    }
}

impl Partition {
    fn learn(&mut self, question: &Question, found: Option<Offset>) {
        self.trouble = None;
        let answer =
            found.as_ref().map(|it| Place { offset: it.offset(), epoch: it.leader_epoch() });
        let step = match question.need {
            Need::Commit => {
                found.into_iter().for_each(|commit| self.ledger.found_committed(commit));
                self.locator.on_commit(answer, self.log.untold_change())
            }
            Need::Offset(_) => self.locator.on_offset(answer.map(|place| place.offset)),
            Need::EpochEnd(_) => {
                let Some(end) = self.locator.divergence(answer, question.leader_epoch) else {
                    return;
                };
                if !self.buffer.is_empty() {
                    // The cut may lie in records that nobody has seen. The position is checked next.
                    return self.discard();
                }
                self.locator.on_truncation(end)
            }
            Need::Records(_) | Need::Nothing => return,
        };
        if let Move::To(start, Some(ResetReason::NoCommit | ResetReason::ClusterChanged)) = &step
            && question.need != Need::Commit
            && !self.locator.skips_old_records()
        {
            self.ledger.start_by_default(start.offset);
        }
        self.follow(step);
    }
}

async fn commits(member: Option<Member>, questions: &Questions) -> Result<Answers> {
    let names = questions.keys().cloned();
    let Some(member) = member else { return Ok(names.map(|name| (name, Ok(None))).collect()) };
    let found = member.committed(names.collect()).await?;
    let offset = |found: Option<Committed>| found.map(Offset::from_committed);
    Ok(found.into_iter().map(|(name, found)| (name, found.map(offset))).collect())
}

async fn offsets(cluster: &Cluster, questions: &Questions, isolation: Isolation) -> Answers {
    let query = |(name, question): (&TopicPartition, &Question)| match question.need {
        Need::Offset(query) => Some((name.clone(), query)),
        _ => None,
    };
    let queries: BTreeMap<_, OffsetQuery> = questions.iter().filter_map(query).collect();
    let listed = cluster.list_offsets_once(&queries, isolation == Isolation::ReadCommitted).await;
    let answers = listed.into_iter().map(|(name, listed)| {
        (name, listed.map(|found| found.map(|found| Offset::new(found.offset))))
    });
    answers.collect()
}

/// Asks where each epoch ends in the leader's log (KIP-320).
async fn epoch_ends(cluster: &Cluster, leader: i32, questions: &Questions) -> Result<Answers> {
    let connection = cluster.shared_link(leader).connection().await?;
    let versions = connection.versions();
    let Ok(version) = versions.pick_in::<OffsetForLeaderEpochRequest>(FIRST_CONSUMER_VERSION..)
    else {
        return Ok(questions.keys().map(|name| (name.clone(), Ok(None))).collect());
    };
    let partitions = questions.iter().filter_map(|(name, question)| {
        let Need::EpochEnd(epoch) = question.need else { return None };
        let entry = OffsetForLeaderPartition::default()
            .with_partition(name.partition())
            .with_current_leader_epoch(question.leader_epoch.unwrap_or(-1))
            .with_leader_epoch(epoch);
        Some((name, entry))
    });
    let topics = topic::by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetForLeaderTopic::default()
            .with_topic(wire::topic_name(&name))
            .with_partitions(partitions)
    });
    let request = OffsetForLeaderEpochRequest::default()
        .with_replica_id((-1).into())
        .with_topics(topics.collect());
    let response = connection.send(&request, version, cluster.settings().request_timeout).await?;

    let mut answers = Answers::new();
    for topic in response.topics {
        let name: Arc<str> = topic.topic.as_str().into();
        for end in topic.partitions {
            let offset = Offset::new(end.end_offset).with_leader_epoch(end.leader_epoch);
            let is_defined = end.end_offset >= 0 && end.leader_epoch >= 0;
            let answer = Error::check(end.error_code).map(|()| is_defined.then_some(offset));
            answers.insert(TopicPartition::new(name.clone(), end.partition), answer);
        }
    }
    Ok(answers)
}
