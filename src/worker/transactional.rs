//! A batch, what the handler writes for it, and its offsets, in one transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use super::assignment::{Phase, RecordSlice};
use super::caller::Caller;
use super::engine::Engine;
use super::forward::{Applied, Refusals};
use super::handler::HandlerPool;
use super::process::{KEPT_NOTHING_DELAY, mark_done};
use crate::GroupMetadata;
use crate::consumer::Consumer;
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::producer::{GroupOffset, Producer, Transaction};

/// Rebalances and broker restarts abort a transaction or two. More than this in a row points to a
/// lasting problem.
const MAX_ABORTS: u32 = 10;
const ABORT_DELAY: Duration = Duration::from_millis(100);

impl Engine {
    /// Processes the records in a transaction. They are kept in memory until it commits, so after
    /// an abort the handler gets them again without a seek or a fetch. Those that are left
    /// in `slices` must go back to their reader.
    pub(super) async fn transact(
        &self,
        consumer: &Consumer,
        pool: &HandlerPool,
        slices: &mut Vec<RecordSlice>,
    ) -> Result<()> {
        let producer = self.producer.as_ref().expect("a transactional run has a producer");
        let (mut refusals, mut aborts) = (Refusals::default(), 0);
        loop {
            // Read before `admit` checks the assignments. If the member loses a partition after
            // that check, this generation is stale and the offsets are refused.
            let group = consumer.group_metadata();
            if !self.admit(&mut Caller::new(self, pool), slices).await {
                return Ok(());
            }
            // Checked only now: with no records left, a shutdown may have closed the consumer,
            // which is not an error.
            let group = group?;
            let mut transaction = Some(retry_on_timeout(|| producer.begin()).await?);
            let attempt = Attempt { engine: self, producer, group, transaction: &mut transaction };
            let known_refusals = refusals.count();
            let outcome = attempt.run(pool, slices, &mut refusals).await;
            if let Some(transaction) = transaction {
                let aborted = retry_on_timeout(|| transaction.abort()).await;
                // Report the attempt's own error rather than the abort's, unless it only asked for
                // this abort.
                if outcome.as_ref().err().is_none_or(Error::must_abort) {
                    aborted?;
                }
            }
            match outcome {
                Ok(None) => aborts = 0,
                Ok(Some(failure)) => {
                    slices.iter_mut().for_each(|it| it.failures = it.failures.saturating_add(1));
                    self.wait_to_retry(slices, &failure).await;
                }
                // The next attempt goes another way with the record that was refused.
                Err(error) if error.must_abort() && refusals.count() > known_refusals => {}
                // The coordinator rejects the old generation until the rebalance ends or revokes
                // the partitions, so these aborts never reach the limit.
                Err(error)
                    if error.must_abort() && error.has_code(ErrorCode::ILLEGAL_GENERATION) =>
                {
                    tracing::info!(%error, "the transaction was aborted by a rebalance; redoing it");
                    aborts = (aborts + 1).min(MAX_ABORTS / 2);
                    self.back_off(slices, ABORT_DELAY * aborts).await;
                }
                // The topic was recreated or the cluster replaced, so the offsets of some records
                // can never be committed.
                Err(error) if error.must_abort() && error.kind() == ErrorKind::NotAssigned => {
                    tracing::warn!(%error, "the transaction was aborted; redoing what is left");
                    consumer.look_for_new_logs();
                    aborts = (aborts + 1).min(MAX_ABORTS / 2);
                    self.back_off(slices, ABORT_DELAY * aborts).await;
                    slices.retain(|slice| {
                        slice.records.last().is_some_and(|last| !consumer.is_replaced(&last))
                    });
                }
                Err(error) if error.must_abort() && aborts < MAX_ABORTS => {
                    aborts += 1;
                    tracing::info!(%error, "the transaction was aborted; redoing it");
                    self.back_off(slices, ABORT_DELAY * aborts).await;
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
    /// Leaves in `slices` what is not committed. Returns the handler's failure if it is to be
    /// retried.
    async fn run(
        self,
        pool: &HandlerPool,
        slices: &mut Vec<RecordSlice>,
        refusals: &mut Refusals,
    ) -> Result<Option<super::Failure>> {
        let engine = self.engine;
        let mut caller = Caller::new(engine, pool);
        let outcome = engine.call(&mut caller, &mut slices.clone()).await;
        drop(caller);
        let Some(outcome) = outcome else { return Ok(None) };
        if outcome.kept_nothing() {
            if let Some(unused) = self.transaction.take() {
                retry_on_timeout(|| unused.abort()).await?;
            }
            engine.back_off(slices, KEPT_NOTHING_DELAY).await;
            return Ok(None);
        }

        // It counts only once the transaction has committed.
        let mut applied = Applied::default();
        if let Some((_, failure)) = outcome.failed.first() {
            if let Some(error) =
                failure.as_client_error().filter(|e| e.must_abort() || e.is_fatal())
            {
                return Err(error.clone());
            }
            if let Some(transaction) = self.transaction.as_ref() {
                // Sending no offsets only checks whether the transaction has failed. If it has, the
                // handler's error may merely wrap that failure, and the records must not be treated
                // as failed.
                retry_on_timeout(|| transaction.send_offsets(None::<GroupOffset>, &self.group))
                    .await?;
            }
            let policy = &engine.options.on_failure;
            if let Some((_, why)) =
                outcome.failed.iter().find(|(it, why)| policy.retries_in_place(why, it.failures))
            {
                return Ok(Some(why.clone()));
            }
            if outcome.failed_whole {
                // What the failed call wrote must not be committed with its dead letters.
                if let Some(failed_call) = self.transaction.take() {
                    retry_on_timeout(|| failed_call.abort()).await?;
                }
                *self.transaction = Some(retry_on_timeout(|| self.producer.begin()).await?);
            }
            applied = engine.apply_failure_policy(outcome.failed.clone(), refusals).await?;
            if let Some((_, why)) = applied.to_retry_in_place.pop() {
                return Ok(Some(why));
            }
        }

        let processed =
            || outcome.finished.iter().chain(outcome.failed.iter().map(|(slice, _)| slice));
        let Some(transaction) = self.transaction.as_ref() else { return Ok(None) };
        if processed().any(|slice| slice.phase() == Phase::Ended) {
            return Ok(None);
        }
        let offsets = next_offsets(processed());
        retry_on_timeout(|| transaction.send_offsets(offsets.clone(), &self.group)).await?;
        retry_on_timeout(|| transaction.commit()).await?;

        *self.transaction = None;
        mark_done(processed());
        applied.summary.handled = super::assignment::count(&outcome.finished) as u64;
        engine.count(applied.summary);
        *slices = outcome.truncated;
        Ok(None)
    }
}

fn next_offsets<'a>(slices: impl Iterator<Item = &'a RecordSlice>) -> Vec<GroupOffset> {
    let mut last: Vec<_> = slices.filter_map(|slice| slice.records.last()).collect();
    last.sort_by_key(|record| record.offset());
    let next = last.iter().map(|record| (record.topic_partition(), record.next_offset()));
    BTreeMap::from_iter(next).into_iter().map(GroupOffset::from).collect()
}

/// Repeats a transactional call while it times out with the request still pending. Only the
/// coordinator's response tells what was committed. A shutdown ends the wait by dropping the
/// future.
async fn retry_on_timeout<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    loop {
        match call().await {
            Err(error) if error.is_retriable() && error.kind() == ErrorKind::Timeout => {
                tracing::warn!(%error, "still waiting for the transaction's coordinator");
            }
            outcome => return outcome,
        }
    }
}
