//! The transaction coordinator, on both versions of the protocol (KIP-98 and KIP-890).
//!
//! Markers are written at once, so no transaction is ever seen half way through ending.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::state::State;
use crate::{Batch, Code, TopicPartition};

/// The last epoch is kept back, so that the coordinator can always fence a producer.
const LAST_USABLE_EPOCH: i16 = i16::MAX - 1;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ProducerEpoch {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl ProducerEpoch {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };
}

/// Something that a transaction writes to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Participant {
    Partition(TopicPartition),
    Group(String),
}

/// What the coordinator holds for one transactional id.
pub(crate) struct Transactor {
    producer: ProducerEpoch,
    /// What the producer had before its last bump, which marks a retry of the request that bumped.
    previous: Option<ProducerEpoch>,
    timeout: Duration,
    phase: Phase,
}

enum Phase {
    Empty,
    Ongoing { deadline: Instant, participants: BTreeSet<Participant> },
    Ended { committed: bool },
}

impl Transactor {
    /// When its open transaction times out.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Ongoing { deadline, .. } => Some(deadline),
            _ => None,
        }
    }

    fn check(&self, producer: ProducerEpoch) -> Result<(), Code> {
        if producer.id != self.producer.id {
            return Err(Code::InvalidProducerIdMapping);
        }
        (producer.epoch == self.producer.epoch).then_some(()).ok_or(Code::ProducerFenced)
    }
}

impl State {
    /// `claimed` is what a running producer has now. A starting one has nothing.
    pub(crate) fn init_transactor(
        &mut self,
        id: &str,
        timeout: Duration,
        claimed: Option<ProducerEpoch>,
    ) -> Result<ProducerEpoch, Code> {
        let Some(transactor) = self.transactors.get_mut(id) else {
            let producer = ProducerEpoch { id: self.ids.producer(), epoch: 0 };
            let transactor = Transactor { producer, previous: None, timeout, phase: Phase::Empty };
            self.transactors.insert(id.to_owned(), transactor);
            return Ok(producer);
        };
        let current = transactor.producer;
        let is_retry = claimed.is_some() && claimed == transactor.previous;
        if !is_retry && claimed.is_some_and(|claimed| claimed.id != current.id) {
            return Err(Code::ProducerFenced);
        }
        if transactor.deadline().is_some() {
            self.fence_transaction(id);
            return Err(Code::ConcurrentTransactions);
        }
        if !is_retry {
            claimed.map_or(Ok(()), |claimed| transactor.check(claimed))?;
            transactor.previous = claimed;
            transactor.producer.epoch = current.epoch.saturating_add(1);
        }
        if transactor.producer.epoch > LAST_USABLE_EPOCH {
            transactor.producer = ProducerEpoch { id: self.ids.producer(), epoch: 0 };
        }
        (transactor.timeout, transactor.phase) = (timeout, Phase::Empty);
        Ok(transactor.producer)
    }

    /// Adds to the producer's transaction, opening one if need be.
    pub(crate) fn enlist(
        &mut self,
        id: &str,
        producer: ProducerEpoch,
        added: impl IntoIterator<Item = Participant>,
    ) -> Result<(), Code> {
        let transactor = self.transactors.get_mut(id).ok_or(Code::InvalidProducerIdMapping)?;
        transactor.check(producer)?;
        if let Phase::Ongoing { participants, .. } = &mut transactor.phase {
            participants.extend(added);
        } else {
            let deadline = Instant::now() + transactor.timeout;
            transactor.phase =
                Phase::Ongoing { deadline, participants: BTreeSet::from_iter(added) };
        }
        Ok(())
    }

    /// Checks a transactional write, given the version of its request and the first version of that
    /// API to know TRANSACTION_ABORTABLE. From the version after that, a write enlists by itself.
    pub(crate) fn admit_write(
        &mut self,
        id: &str,
        producer: ProducerEpoch,
        target: Participant,
        (version, abortable_since): (i16, i16),
    ) -> Result<(), Code> {
        let result = if version > abortable_since && self.settings.transaction_version >= 2 {
            self.enlist(id, producer, [target])
        } else {
            self.verify(id, producer, &target)
        };
        result.map_err(|code| match code {
            Code::ProducerFenced => Code::InvalidProducerEpoch,
            Code::InvalidTxnState if version >= abortable_since => Code::TransactionAbortable,
            other => other,
        })
    }

    /// Ends a transaction on version 1, where the epoch stays and a repeat looks like a retry.
    pub(crate) fn end_transaction(
        &mut self,
        id: &str,
        producer: ProducerEpoch,
        commit: bool,
    ) -> Result<ProducerEpoch, Code> {
        let transactor = self.transactors.get(id).ok_or(Code::InvalidProducerIdMapping)?;
        transactor.check(producer)?;
        match transactor.phase {
            Phase::Ongoing { .. } => self.write_markers(id, commit),
            Phase::Ended { committed } if committed == commit => {}
            _ => return Err(Code::InvalidTxnState),
        }
        Ok(producer)
    }

    /// Ends a transaction on version 2, and gives the epoch for the next.
    pub(crate) fn end_transaction_and_bump(
        &mut self,
        id: &str,
        producer: ProducerEpoch,
        commit: bool,
    ) -> Result<ProducerEpoch, Code> {
        let transactor = self.transactors.get_mut(id).ok_or(Code::InvalidProducerIdMapping)?;
        let current = transactor.producer;
        let one_behind = producer.id == current.id && producer.epoch == current.epoch - 1;
        if let Phase::Ended { committed } = transactor.phase
            && (one_behind || transactor.previous == Some(producer))
        {
            return (committed == commit).then_some(current).ok_or(Code::InvalidTxnState);
        }
        transactor.check(producer)?;
        // A producer may abort without knowing whether any of its writes arrived.
        if commit && transactor.deadline().is_none() {
            return Err(Code::InvalidTxnState);
        }
        transactor.previous = Some(producer);
        transactor.producer.epoch = current.epoch.saturating_add(1);
        let mut next = transactor.producer;
        self.write_markers(id, commit);
        if next.epoch > LAST_USABLE_EPOCH
            && let Some(transactor) = self.transactors.get_mut(id)
        {
            next = ProducerEpoch { id: self.ids.producer(), epoch: 0 };
            transactor.producer = next;
        }
        Ok(next)
    }

    /// Aborts an open transaction under a new epoch, which shuts its producer out.
    pub(crate) fn fence_transaction(&mut self, id: &str) {
        let Some(transactor) = self.transactors.get_mut(id) else { return };
        let recoverable = self.settings.transaction_version >= 2;
        transactor.previous = recoverable.then_some(transactor.producer);
        transactor.producer.epoch = transactor.producer.epoch.saturating_add(1);
        self.write_markers(id, false);
    }

    pub(crate) fn expire_transactions(&mut self, now: Instant) {
        let overdue = |transactor: &Transactor| transactor.deadline().is_some_and(|at| at <= now);
        let ids = self.transactors.iter().filter(|(_, it)| overdue(it)).map(|(id, _)| id.clone());
        for id in ids.collect::<Vec<_>>() {
            self.fence_transaction(&id);
        }
    }

    fn verify(&self, id: &str, producer: ProducerEpoch, target: &Participant) -> Result<(), Code> {
        let transactor = self.transactors.get(id).ok_or(Code::InvalidProducerIdMapping)?;
        transactor.check(producer)?;
        match &transactor.phase {
            Phase::Ongoing { participants, .. } if participants.contains(target) => Ok(()),
            _ => Err(Code::InvalidTxnState),
        }
    }

    fn write_markers(&mut self, id: &str, commit: bool) {
        let Some(transactor) = self.transactors.get_mut(id) else { return };
        let producer = transactor.producer;
        let ended = std::mem::replace(&mut transactor.phase, Phase::Ended { committed: commit });
        let Phase::Ongoing { participants, .. } = ended else { return };
        let now = self.timestamp();
        for participant in participants {
            match participant {
                Participant::Partition((topic, partition)) => {
                    if let Ok(log) = self.log_mut(&topic, partition) {
                        log.append(Batch::marker(producer.id, producer.epoch, commit, now));
                    }
                }
                Participant::Group(group) => {
                    if let Some(group) = self.groups.get_mut(&group) {
                        group.offsets.end_transaction(producer.id, commit);
                    }
                }
            }
        }
    }
}
