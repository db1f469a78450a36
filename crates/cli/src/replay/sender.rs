//! Sends letters and their receipts, in transactions.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use milena::producer::Producer;
use milena::{Client, ErrorCode, ErrorKind};

use super::letter::{Letter, Problem};
use super::plan::Plan;
use super::receipts::Receipts;
use super::scan::Extent;
use crate::known_configs::KnownConfigs;
use crate::progress::Progress;

/// One transaction's limits. A consumer that reads uncommitted records sees those of a transaction
/// that was cut short, and sees them again after the next run, so it is kept small.
const MAX_LETTERS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// Kafka's default for `max.message.bytes`, rounded down.
const USUAL_SIZE_LIMIT: usize = 1_000_000;
/// More than a batch's header and a record's framing.
const BATCH_OVERHEAD: usize = 256;

pub(super) struct Sender<'a> {
    producer: Producer,
    receipts: &'a Receipts,
    /// Counts the letters whose transaction is committed.
    progress: Progress,
    has_begun: Cell<bool>,
    is_committing: Cell<bool>,
    is_stopped: Cell<bool>,
}

/// What a topic asks of a record.
#[derive(Clone, Copy)]
struct Demands {
    max_size: usize,
    needs_key: bool,
}

impl<'a> Sender<'a> {
    pub(super) fn new(client: &Client, receipts: &'a Receipts) -> Result<Self> {
        // With one id for each topic of receipts, only one run at a time can add to them.
        let producer = (client.producer().transactional_id(receipts.topic()))
            .set("allow.auto.create.topics", "false")
            // Each delivery is awaited, and its failure reported once.
            .on_failure(drop)
            .build()?;
        let (progress, has_begun, is_committing, is_stopped) = Default::default();
        Ok(Self { producer, receipts, progress, has_begun, is_committing, is_stopped })
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(super) fn sent(&self) -> u64 {
        self.progress.records()
    }

    pub(super) fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    /// Whether a commit has been asked for whose outcome is not known.
    pub(super) fn is_committing(&self) -> bool {
        self.is_committing.get()
    }

    /// Lets the open transaction finish, and begins no other.
    pub(super) fn stop(&self) {
        self.is_stopped.set(true);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// Afterwards no other run can commit, and what it left open is committed or aborted.
    pub(super) async fn fence_others(&self) -> Result<()> {
        self.producer.init_transactions().await.context("replay needs transactions")
    }

    pub(super) async fn send(
        &self,
        client: &Client,
        letters: &Extent,
        plan: &mut Plan,
    ) -> Result<()> {
        self.has_begun.set(true);
        let (mut scan, mut demands) = (letters.scan(client)?, BTreeMap::new());
        let (mut pending, mut size) = (Vec::new(), 0);
        while plan.remaining() > 0
            && !self.is_stopped()
            && let Some(batch) = scan.next().await?
        {
            for record in &batch {
                let Some(letter) = Letter::of(record).ok().filter(|it| plan.take(it)) else {
                    continue;
                };
                let topic = letter.origin().topic().to_owned();
                if !demands.contains_key(&topic) {
                    demands.insert(topic.clone(), Demands::of(client, &topic).await);
                }
                let may_be_refused = !demands[&topic].surely_allow(&letter);
                if may_be_refused || pending.len() >= MAX_LETTERS || size >= MAX_BYTES {
                    self.send_pending(&mut pending, plan).await?;
                    size = 0;
                }
                if may_be_refused {
                    self.send_alone(letter, plan).await?;
                } else {
                    size += letter.size();
                    pending.push(letter.record.to_record());
                }
            }
            // Records keep their whole batch in memory, of which a filter may have chosen few.
            size += if pending.is_empty() { 0 } else { batch.size() };
        }
        self.send_pending(&mut pending, plan).await?;
        let gone = plan.remaining();
        ensure!(
            gone == 0 || self.is_stopped(),
            "the topic lost {gone} of the letters after the plan was made"
        );
        Ok(())
    }

    async fn send_pending(
        &self,
        pending: &mut Vec<milena::consumer::Record>,
        plan: &mut Plan,
    ) -> Result<()> {
        let records = std::mem::take(pending);
        let letters = Vec::from_iter(records.iter().flat_map(|it| Letter::of(it.to_ref())));
        if letters.is_empty() {
            return Ok(());
        }
        self.transact(&letters, plan).await.map_err(explained)
    }

    /// In a transaction of its own, a letter that is refused holds back no other.
    async fn send_alone(&self, letter: Letter<'_>, plan: &mut Plan) -> Result<()> {
        let record = letter.record.clone();
        match self.transact(&[letter], plan).await {
            Err(error) if is_refusal(&error) => {
                let (topic, partition, offset) =
                    (record.topic(), record.partition(), record.offset());
                if plan.count_of(Problem::Refused) == 0 {
                    crate::report(format!(
                        "cannot send {topic} partition {partition} offset {offset}: {error}"
                    ));
                }
                plan.note(Problem::Refused, &record);
                Ok(())
            }
            outcome => outcome.map_err(explained),
        }
    }

    /// Dropping the transaction aborts it.
    async fn transact(&self, letters: &[Letter<'_>], plan: &mut Plan) -> milena::Result<()> {
        if self.is_stopped() {
            return Ok(());
        }
        let transaction = self.producer.begin().await?;
        let mut deliveries = Vec::new();
        for letter in letters {
            deliveries.push(self.producer.enqueue(letter.restored()).await?);
            deliveries.push(self.producer.enqueue(self.receipts.for_letter(letter)).await?);
        }
        for delivery in deliveries {
            delivery.await?;
        }
        self.is_committing.set(true);
        let outcome = transaction.commit().await;
        self.is_committing.set(outcome.as_ref().is_err_and(milena::Error::may_have_been_written));
        outcome?;
        for letter in letters {
            self.progress.add(1, letter.size());
            plan.count_as_sent(letter.origin());
        }
        Ok(())
    }

    pub(super) async fn close_within(&self, time: Duration) {
        if let Err(error) = self.producer.close_within(time).await {
            tracing::info!("{error}");
        }
    }
}

impl Demands {
    async fn of(client: &Client, topic: &str) -> Self {
        let configs = KnownConfigs::of_topic(&client.admin(), topic).await;
        let max_size = configs.number("max.message.bytes");
        Self {
            max_size: max_size.unwrap_or(USUAL_SIZE_LIMIT).min(MAX_BYTES),
            needs_key: configs.has_policy("compact"),
        }
    }

    fn surely_allow(&self, letter: &Letter<'_>) -> bool {
        letter.size() + BATCH_OVERHEAD <= self.max_size
            && (letter.record.key().is_some() || !self.needs_key)
    }
}

fn is_refusal(error: &milena::Error) -> bool {
    !error.is_fatal()
        && (error.kind() == ErrorKind::RecordTooLarge
            || error.code() == Some(ErrorCode::INVALID_RECORD))
}

fn explained(error: milena::Error) -> anyhow::Error {
    const TAKEN_OVER: &str =
        "another replay of this topic has taken over, or a transaction timed out";
    let context = match error.kind() {
        ErrorKind::Fenced => TAKEN_OVER,
        _ if error.code() == Some(ErrorCode::INVALID_PRODUCER_EPOCH) => TAKEN_OVER,
        ErrorKind::Authorization => {
            "cannot send the letters; --origin chooses those of other topics"
        }
        _ => "cannot send the letters",
    };
    anyhow::Error::new(error).context(context)
}
