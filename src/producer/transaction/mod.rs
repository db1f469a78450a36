//! Transactions, as the application sees them.

mod machine;
mod manager;
mod requests;

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;

use machine::{Decision, Offsets};
pub(super) use machine::{TransactionVersion, TxnResponse};
use manager::TransactionGuard;
pub(super) use manager::{TransactionCall, TransactionManager};
pub(super) use requests::{PRODUCE_V2, init_idempotent};

use super::Producer;
use super::commands::Command;
use crate::GroupMetadata;
use crate::error::{Error, ErrorKind, Result};
use crate::group_offset::GroupOffset;

impl Producer {
    /// Fences earlier producers with this transactional id, and waits until whatever transaction
    /// they left open is over. [`begin`](Self::begin) does it when it is first called, so this is
    /// only for doing it sooner, such as before reading a group's committed offsets.
    ///
    /// Cancelling it abandons only the wait.
    pub async fn init_transactions(&self) -> Result<()> {
        self.call("initialising transactions", TransactionCall::Init).await
    }

    /// Opens a transaction, once the last one has ended. Every record that any clone of this
    /// producer enqueues belongs to it, until it is committed or aborted.
    ///
    /// It is cancel-safe.
    #[doc(alias("beginTransaction", "begin_transaction"))]
    pub async fn begin(&self) -> Result<Transaction> {
        let begin = |reply| TransactionCall::Begin(self.owner().id().clone(), reply);
        let opened = self.call("beginning a transaction", begin).await?;
        Ok(Transaction { producer: self.same_handle(), opened })
    }

    async fn call<T>(
        &self,
        what: &'static str,
        call: impl FnOnce(oneshot::Sender<Result<T>>) -> TransactionCall,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.submit(Command::Transaction(call(reply)));
        self.answer(answer).await?.ok_or_else(|| {
            let error = Error::new(ErrorKind::Timeout, format!("{what} is not finished yet"));
            match self.accumulator().commands.transaction_error() {
                Some(cause) => error.caused_by(cause),
                None => error,
            }
        })
    }
}

/// An open transaction, from [`Producer::begin`]. Dropping it aborts it, unless a commit has been
/// asked for and can still succeed.
///
/// Its calls last up to `default.api.timeout.ms`, and their errors say what to do next:
///
/// - [`is_retriable`](Error::is_retriable): the work goes on. Make the same call again.
/// - [`must_abort`](Error::must_abort): abort, and redo the work in a new transaction.
/// - [`is_fatal`](Error::is_fatal): close the producer.
///
/// ```no_run
/// # use milena::producer::Record;
/// # async fn example(kafka: milena::Client) -> milena::Result<()> {
/// let producer = kafka.producer().transactional_id("ledger-1").build()?;
/// let transaction = producer.begin().await?;
/// producer.enqueue(Record::to("debits").key("ann").value("10")).await?;
/// producer.enqueue(Record::to("credits").key("bob").value("10")).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction {
    /// Dropped first, so that the abort comes before a close.
    opened: TransactionGuard,
    producer: Producer,
}

impl Transaction {
    /// Commits a consumer group's offsets if, and only if, the transaction commits.
    ///
    /// With a member's `group`, the coordinator refuses them once that member has been removed from
    /// the group or is in an old generation. Cancelling it abandons only the wait.
    #[doc(alias("sendOffsetsToTransaction", "send_offsets_to_transaction"))]
    pub async fn send_offsets(
        &self,
        offsets: impl IntoIterator<Item = impl Into<GroupOffset>>,
        group: &GroupMetadata,
    ) -> Result<()> {
        let offsets: Vec<GroupOffset> = offsets.into_iter().map(Into::into).collect();
        offsets.iter().try_for_each(GroupOffset::check)?;
        let (number, offsets) = (self.opened.number, Offsets { group: group.clone(), offsets });
        let call = |reply| TransactionCall::Offsets { number, offsets: Arc::new(offsets), reply };
        self.producer.call("sending offsets", call).await
    }

    /// Waits for every record of the transaction, then commits it. If any record failed, awaited or
    /// not, the error says to abort.
    ///
    /// An error that [may have been written](Error::may_have_been_written) leaves the outcome
    /// unknown. Cancelling it abandons only the wait.
    #[doc(alias("commitTransaction", "commit_transaction"))]
    pub async fn commit(&self) -> Result<()> {
        self.end("the commit", Decision::Commit).await.map_err(|error| {
            let cut_off = matches!(error.kind(), ErrorKind::Closed | ErrorKind::Internal);
            let unfinished = error.is_retriable() || cut_off;
            if unfinished { error.maybe_written(true) } else { error }
        })
    }

    /// Discards the records that are not yet sent, and aborts the transaction. It fails if an
    /// earlier commit has gone too far to be stopped, and has succeeded.
    ///
    /// Cancelling it abandons only the wait.
    #[doc(alias("abortTransaction", "abort_transaction"))]
    pub async fn abort(&self) -> Result<()> {
        self.end("the abort", Decision::Abort).await
    }

    async fn end(&self, what: &'static str, decision: Decision) -> Result<()> {
        let number = self.opened.number;
        self.producer.call(what, |reply| TransactionCall::End { number, decision, reply }).await
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("number", &self.opened.number).finish()
    }
}
