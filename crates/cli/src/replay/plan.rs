//! Which letters to send, and the account of what became of the others.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use milena::consumer::RecordRef;
use milena::{Client, ErrorKind, TopicPartition};
use serde_json::{Value, json};

use super::Args;
use super::letter::{self, Letter, Problem};
use super::receipts::Ids;
use super::scan::Extent;
use crate::filter::Pattern;
use crate::progress::Progress;
use crate::table::Table;

/// Headers choose the origins, so their number needs a limit of its own.
const MAX_ORIGIN_TOPICS: usize = 10_000;
/// What fits in a table's last column.
const ERROR_CHARS: usize = 30;

#[derive(Default)]
pub(super) struct Plan {
    /// The letters that have yet to be sent.
    unsent: Ids,
    rows: BTreeMap<TopicPartition, Row>,
    /// Each origin's partitions, which are 0 if it does not exist.
    partition_counts: BTreeMap<String, i32>,
    problems: BTreeMap<Problem, Occurrences>,
    duplicates: u64,
    beyond_count: u64,
}

#[derive(Default)]
struct Row {
    to_send: u64,
    sent_before: u64,
    sent: u64,
    /// That of the newest letter to send, and its time.
    error: Option<(Option<i64>, String)>,
}

struct Occurrences {
    count: u64,
    partition: i32,
    offset: i64,
}

impl Plan {
    pub(super) async fn make(
        args: &Args,
        client: &Client,
        dead_letters: &Extent,
        sent_before: Ids,
        progress: &Progress,
    ) -> Result<Self> {
        let (mut plan, mut scan) = (Self::default(), dead_letters.scan(client)?);
        while let Some(batch) = scan.next().await? {
            for record in batch.iter().filter(|record| is_chosen(args, record)) {
                match Letter::of(record.clone()) {
                    Ok(letter) if plan.exists(client, &letter.origin()).await? => {
                        plan.add(args, &letter, &sent_before)?;
                    }
                    Ok(letter) if sent_before.contains(letter.id().as_bytes()) => {}
                    Ok(_) => plan.note(Problem::OriginIsGone, &record),
                    Err(problem) => plan.note(problem, &record),
                }
            }
            progress.add(batch.len(), batch.size());
        }
        Ok(plan)
    }

    async fn exists(&mut self, client: &Client, origin: &TopicPartition) -> Result<bool> {
        let topic = origin.topic();
        if !self.partition_counts.contains_key(topic) {
            ensure!(
                self.partition_counts.len() < MAX_ORIGIN_TOPICS,
                "the letters name more than {MAX_ORIGIN_TOPICS} topics; choose some with --origin"
            );
            let count = match client.partition_count(topic).await {
                Err(e) if matches!(e.kind(), ErrorKind::UnknownTopic | ErrorKind::InvalidInput) => {
                    0
                }
                count => count.context("cannot look up an origin; --origin chooses others")?,
            };
            self.partition_counts.insert(topic.to_owned(), count);
        }
        Ok((0..self.partition_counts[topic]).contains(&origin.partition()))
    }

    fn add(&mut self, args: &Args, letter: &Letter<'_>, sent_before: &Ids) -> Result<()> {
        let id = letter.id().into_bytes();
        let was_sent = sent_before.contains(&id);
        let is_wanted = args.again || !was_sent;
        if self.unsent.contains(&id) {
            self.duplicates += 1;
        } else if is_wanted && args.count.is_some_and(|count| self.unsent.len() >= count) {
            self.beyond_count += 1;
        } else {
            let row = self.rows.entry(letter.origin()).or_default();
            row.sent_before += u64::from(was_sent);
            if is_wanted {
                self.unsent.insert(&id).context("send the letters in parts, with -c")?;
                row.to_send += 1;
                let error = letter::error(&letter.record).unwrap_or_default();
                let time = letter.record.timestamp();
                if row.error.as_ref().is_none_or(|(newest, _)| time >= *newest) {
                    row.error = Some((time, shortened(error)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn count_of(&self, problem: Problem) -> u64 {
        self.problems.get(&problem).map_or(0, |it| it.count)
    }

    pub(super) fn note(&mut self, problem: Problem, record: &RecordRef<'_>) {
        let first =
            Occurrences { count: 0, partition: record.partition(), offset: record.offset() };
        self.problems.entry(problem).or_insert(first).count += 1;
    }

    pub(super) fn remaining(&self) -> u64 {
        self.unsent.len()
    }

    /// Whether the letter is to be sent. It says so only once for each.
    pub(super) fn take(&mut self, letter: &Letter<'_>) -> bool {
        self.unsent.remove(letter.id().as_bytes())
    }

    pub(super) fn count_as_sent(&mut self, origin: TopicPartition) {
        self.rows.entry(origin).or_default().sent += 1;
    }

    pub(super) fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    fn objects(&self, executed: bool) -> impl Iterator<Item = Value> {
        self.rows.iter().map(move |(origin, row)| {
            json!({
                "topic": origin.topic(),
                "partition": origin.partition(),
                "to_send": row.to_send,
                "sent_before": row.sent_before,
                "sent": row.sent,
                "last_error": row.error.as_ref().map(|(_, text)| text),
                "executed": executed,
            })
        })
    }

    pub(super) fn table(&self) -> Vec<u8> {
        if self.rows.is_empty() {
            return Vec::new();
        }
        let columns = ["topic", "partition", "to_send", "sent_before", "last_error"];
        Table::of(&columns, &Vec::from_iter(self.objects(false))).render()
    }

    pub(super) fn json_lines(&self, executed: bool) -> Vec<u8> {
        crate::json::lines(&Vec::from_iter(self.objects(executed)))
    }

    /// Tells of the letters that the table leaves out.
    pub(super) fn explain(&self, topic: &str) {
        for (problem, Occurrences { count, partition, offset }) in &self.problems {
            crate::report(format!(
                "cannot send {}, such as {topic} partition {partition} offset {offset}: {}",
                letters(*count),
                problem.text()
            ));
        }
        if self.duplicates > 0 {
            let duplicates = letters(self.duplicates);
            crate::report(format!(
                "leaving out {duplicates} whose record has an identical letter in the plan"
            ));
        }
        if self.beyond_count > 0 {
            crate::report(format!("-c leaves {} for later", letters(self.beyond_count)));
        }
    }
}

fn is_chosen(args: &Args, record: &RecordRef<'_>) -> bool {
    let origin = letter::origin_topic(record);
    let has_error = |pattern: &Pattern| {
        letter::error(record).is_some_and(|error| pattern.is_match(error.as_bytes()))
    };
    args.filter.matches(record)
        && (args.origins.is_empty() || args.origins.iter().any(|it| Some(it.as_str()) == origin))
        && args.error.as_ref().is_none_or(has_error)
}

fn shortened(error: &str) -> String {
    match error.char_indices().nth(ERROR_CHARS) {
        Some((end, _)) => format!("{}...", &error[..end]),
        None => error.to_owned(),
    }
}

pub(super) fn letters(count: u64) -> String {
    format!("{count} letter{}", if count == 1 { "" } else { "s" })
}
