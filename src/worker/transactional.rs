//! A batch, what the handler writes for it, and its offsets, in one transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Summary;
use super::engine::Engine;
use super::handler::Crew;
use super::lease::{Part, Phase};
use super::settle::{DECLINED_DELAY, finish};
use crate::GroupMetadata;
use crate::consumer::Consumer;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::producer::{GroupOffset, Producer, Transaction};

/// Rebalances and broker restarts abort a transaction or two. More in a row will not pass.
const MAX_ABORTS: u32 = 10;
const ABORT_DELAY: Duration = Duration::from_millis(100);

impl Engine {
    /// The records stay in hand until their transaction commits, so after an abort the handler
    /// starts again from the committed offsets, without a fetch.
    pub(super) async fn transact(
        &self,
        consumer: &Consumer,
        crew: &Crew,
        mut parts: Vec<Part>,
    ) -> Result<()> {
        let producer = self.producer.as_ref().expect("a transactional run has a producer");
        let (mut failures, mut aborts) = (0, 0);
        loop {
            // Read before the leases are checked: if the member then loses its place, the
            // coordinator refuses these offsets.
            let group = consumer.group_metadata();
            if self.admit(&mut parts).await.is_none() {
                return Ok(());
            }
            // With nothing left in hand, a shutdown may have closed the consumer, which is no error.
            let group = group?;
            let mut transaction = Some(persist(|| producer.begin()).await?);
            let attempt = Attempt { engine: self, producer, group, transaction: &mut transaction };
            let outcome = attempt.run(crew, &mut parts, &mut failures).await;
            if let Some(transaction) = transaction {
                let aborted = persist(|| transaction.abort()).await;
                // The first error says more, unless it was one to recover from.
                if outcome.as_ref().err().is_none_or(Error::must_abort) {
                    aborted?;
                }
            }
            match outcome {
                Ok(None) => aborts = 0,
                Ok(Some(failure)) => self.wait_to_retry(&mut parts, failures, &failure).await,
                // This lasts as long as the rebalance, which ends or takes the partitions away.
                Err(error)
                    if error.must_abort() && error.has_code(ErrorCode::ILLEGAL_GENERATION) =>
                {
                    tracing::info!(%error, "the transaction was aborted by a rebalance; redoing it");
                    aborts = (aborts + 1).min(MAX_ABORTS / 2);
                    self.back_off(&mut parts, ABORT_DELAY * aborts).await;
                }
                // Some records are of a log that is gone, so their offsets can never be committed.
                Err(error) if error.must_abort() && error.kind() == ErrorKind::NotAssigned => {
                    tracing::warn!(%error, "the transaction was aborted; redoing what is left");
                    consumer.look_for_new_logs();
                    aborts = (aborts + 1).min(MAX_ABORTS / 2);
                    self.back_off(&mut parts, ABORT_DELAY * aborts).await;
                    parts.retain(|part| {
                        part.records.last().is_some_and(|last| !consumer.is_replaced(&last))
                    });
                }
                Err(error) if error.must_abort() && aborts < MAX_ABORTS => {
                    aborts += 1;
                    tracing::info!(%error, "the transaction was aborted; redoing it");
                    self.back_off(&mut parts, ABORT_DELAY * aborts).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

struct Attempt<'a> {
    engine: &'a Engine,
    producer: &'a Producer,
    group: GroupMetadata,
    /// Taken once it has ended. What is left here is aborted.
    transaction: &'a mut Option<Transaction>,
}

impl Attempt<'_> {
    /// Leaves in `parts` what is not committed. Gives the handler's failure if it is to be retried.
    async fn run(
        self,
        crew: &Crew,
        parts: &mut Vec<Part>,
        failures: &mut u32,
    ) -> Result<Option<super::Failure>> {
        let engine = self.engine;
        let Some(outcome) = engine.call(crew, &mut parts.clone(), failures.saturating_add(1)).await
        else {
            return Ok(None);
        };
        if outcome.is_declined() {
            if let Some(pointless) = self.transaction.take() {
                persist(|| pointless.abort()).await?;
            }
            engine.back_off(parts, DECLINED_DELAY).await;
            return Ok(None);
        }

        // It counts only once the transaction has committed.
        let mut summary = Summary::default();
        if let Some((_, failure)) = outcome.failed.first() {
            if let Some(error) =
                failure.as_client_error().filter(|e| e.must_abort() || e.is_fatal())
            {
                return Err(error.clone());
            }
            if let Some(transaction) = self.transaction.as_ref() {
                // Sending no offsets only asks whether the transaction has failed. If so, the records
                // are not to blame, in whatever error of its own the handler has wrapped that.
                persist(|| transaction.send_offsets(None::<GroupOffset>, &self.group)).await?;
            }
            let failed = failures.saturating_add(1);
            let mut reasons = outcome.failed.iter().map(|(_, why)| why);
            if let Some(why) =
                reasons.find(|why| engine.options.on_failure.retries_in_place(why, failed))
            {
                *failures = failed;
                return Ok(Some(why.clone()));
            }
            if outcome.failed_whole {
                // What the failed call wrote must not be committed with its dead letters.
                if let Some(spoilt) = self.transaction.take() {
                    persist(|| spoilt.abort()).await?;
                }
                *self.transaction = Some(persist(|| self.producer.begin()).await?);
            }
            summary = engine.dispose(&outcome.failed, failed).await?;
        }

        let settled = || outcome.finished.iter().chain(outcome.failed.iter().map(|(part, _)| part));
        let Some(transaction) = self.transaction.as_ref() else { return Ok(None) };
        if settled().any(|part| part.phase() == Phase::Over) {
            return Ok(None);
        }
        let offsets = next_offsets(settled());
        persist(|| transaction.send_offsets(offsets.clone(), &self.group)).await?;
        persist(|| transaction.commit()).await?;

        *self.transaction = None;
        finish(settled());
        summary.handled = super::lease::count(&outcome.finished) as u64;
        engine.count(|total| total.add(&summary));
        (*parts, *failures) = (outcome.untouched.clone(), 0);
        Ok(None)
    }
}

fn next_offsets<'a>(parts: impl Iterator<Item = &'a Part>) -> Vec<GroupOffset> {
    let mut last: Vec<_> = parts.filter_map(|part| part.records.last()).collect();
    last.sort_by_key(|record| record.offset());
    let next = last.iter().map(|record| (record.topic_partition(), record.next_offset()));
    BTreeMap::from_iter(next).into_iter().map(GroupOffset::from).collect()
}

/// Repeats a call for as long as it times out with the work still going on. Only the answer can
/// tell what was committed, and a shutdown ends the wait by dropping it.
async fn persist<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.is_retriable() && error.kind() == ErrorKind::Timeout => {
                tracing::warn!(%error, "still waiting for the transaction's coordinator");
            }
            outcome => return outcome,
        }
    }
}
