//! A key-ordered lane: one partition, with a task for each key that has records to handle.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::task::JoinSet;

use super::engine::Engine;
use super::handler::Crew;
use super::intake::Intake;
use super::lease::{self, Part};
use crate::error::Error;

/// How far all lanes together read ahead, to find other keys behind a busy one.
const WINDOW_RECORDS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;

/// The member and each lane hold a clone of `lane_count`, by which the lanes share out the window.
pub(super) async fn run(engine: Arc<Engine>, intake: Intake, crew: Arc<Crew>, lane_count: Arc<()>) {
    let mut keys =
        Keys { engine, crew, behind: HashMap::new(), calls: JoinSet::new(), records: 0, bytes: 0 };
    let mut intake = Some(intake);
    while intake.is_some() || !keys.calls.is_empty() {
        let has_room = keys.has_room(Arc::strong_count(&lane_count).saturating_sub(1).max(1));
        tokio::select! {
            biased;
            Some(settled) = keys.calls.join_next() => match settled {
                Ok(settled) => keys.on_settled(settled),
                Err(end) => return keys.engine.fail(Error::from_join(end)),
            },
            part = async { intake.as_mut()?.next().await }, if intake.is_some() && has_room => {
                match part {
                    Some(part) => keys.add(part),
                    None => intake = None,
                }
            }
        }
    }
}

struct Keys {
    engine: Arc<Engine>,
    crew: Arc<Crew>,
    /// For each key with a call under way, the records behind it. It is `None` after a call that
    /// was left unfinished, since no later record of that key may then be handled.
    behind: HashMap<Bytes, Option<VecDeque<Part>>>,
    calls: JoinSet<Settled>,
    /// Taken, and not yet settled.
    records: usize,
    bytes: usize,
}

struct Settled {
    key: Option<Bytes>,
    finished: bool,
    records: usize,
    bytes: usize,
}

impl Keys {
    fn has_room(&self, lanes: usize) -> bool {
        let options = &self.engine.options;
        let calls = options.limits.calls.unwrap_or(0);
        // Under at-most-once all that is taken is committed, and a crash loses it.
        let window = match self.engine.terms.at_most_once {
            true => calls.saturating_mul(options.batch_size),
            false => WINDOW_RECORDS.max(calls.saturating_mul(2)),
        };
        self.calls.is_empty()
            || (self.records < window / lanes && self.bytes < WINDOW_BYTES / lanes)
    }

    fn add(&mut self, mut part: Part) {
        while let Some(key) = part.records.first().map(|record| record.key_bytes()) {
            let record = part.take_front(1);
            let line = match key.clone().map(|key| self.behind.entry(key)) {
                Some(Entry::Occupied(entry)) => match entry.into_mut() {
                    Some(line) => Some(line),
                    None => continue,
                },
                Some(Entry::Vacant(entry)) => {
                    entry.insert(Some(VecDeque::new()));
                    None
                }
                None => None,
            };
            self.records += 1;
            self.bytes += record.records.size();
            match line {
                Some(line) => line.push_back(record),
                None => self.start(key, vec![record]),
            }
        }
    }

    fn start(&mut self, key: Option<Bytes>, parts: Vec<Part>) {
        let (engine, crew) = (self.engine.clone(), self.crew.clone());
        self.calls.spawn(async move {
            let (records, bytes) = (lease::count(&parts), lease::size(&parts));
            Settled { key, finished: engine.settle(&crew, parts).await, records, bytes }
        });
    }

    fn on_settled(&mut self, settled: Settled) {
        self.records -= settled.records;
        self.bytes -= settled.bytes;
        let Some(key) = settled.key else { return };
        let Some(mut line) = self.behind.remove(&key).flatten() else { return };
        // Under at-most-once the records behind it are committed, so no next owner would get them.
        if !settled.finished && !self.engine.terms.at_most_once {
            self.records -= line.len();
            self.bytes -= lease::size(line.make_contiguous());
            self.behind.insert(key, None);
            return;
        }

        let options = &self.engine.options;
        let mut size = 0;
        let fitting = line.iter().take(options.batch_size).take_while(|part| {
            size += part.records.size();
            size <= options.batch_bytes
        });
        let count = fitting.count().max(1).min(line.len());
        let parts: Vec<Part> = line.drain(..count).collect();
        // The key is taken from these records, as the old one keeps its whole fetch alive.
        if let Some(key) = parts.first().and_then(|part| part.records.first()?.key_bytes()) {
            self.behind.insert(key.clone(), Some(line));
            self.start(Some(key), parts);
        }
    }
}
