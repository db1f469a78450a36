//! What the fragments in the manual take for granted: an application around them.

#![expect(missing_docs, reason = "these stand in for the reader's own code")]

use milena::consumer::{self, Batch, Consumer, RecordRef};
use milena::producer::{Producer, Transaction};
use milena::{Error, Result, TopicPartition};

pub use Attempt::{Done, Redo};
pub use milena::Client;
pub use milena::consumer::{Event, Isolation, Position};
pub use milena::producer::{Partitions, Record};
pub use milena::security::{Sasl, Token};

pub struct Given {
    pub kafka: Client,
    pub producer: Producer,
    pub consumer: Consumer,
    pub transaction: Transaction,
    pub record: consumer::Record,
    pub row: Row,
    pub events: Vec<String>,
    pub database: Database,
    pub work: Work,
}

pub enum Attempt {
    Done,
    Redo,
}

pub struct Row {
    pub id: u64,
    pub json: String,
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Order {
    pub id: String,
    pub cents: i64,
}

pub async fn charge(_: &Order) -> std::io::Result<()> {
    Ok(())
}

pub struct Database;

impl Database {
    pub async fn offset_of(&self, _: &TopicPartition) -> Result<i64> {
        Ok(0)
    }
}

pub struct Work;

impl Work {
    pub fn push(&mut self, _: Batch) {}

    pub async fn finish<Deadline>(&mut self, _: &[TopicPartition], _: Deadline) {}

    pub fn cancel(&mut self, _: &[TopicPartition]) {}
}

pub async fn store(_key: Option<&[u8]>, _value: Option<&[u8]>) -> std::io::Result<()> {
    Ok(())
}

pub fn enrich(_: &RecordRef<'_>) -> Vec<u8> {
    Vec::new()
}

pub fn mark_sent(_token: u64) {}

pub fn park(_: Record<'static>, _: &Error) {}
