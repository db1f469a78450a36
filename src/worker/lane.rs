//! An ordered lane: one batch at a time, each settled before the next is begun.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::engine::{Engine, Mode};
use super::handler::Crew;
use super::intake::Intake;
use super::lease::{self, Part, Phase};
use crate::consumer::Consumer;

pub(super) async fn run(engine: Arc<Engine>, consumer: Consumer, intake: Intake, crew: Arc<Crew>) {
    let mut batcher = Batcher { engine: &engine, intake: Some(intake), rest: None };
    while let Some(parts) = batcher.next().await {
        if engine.options.mode == Mode::Transactional {
            if let Err(error) = engine.transact(&consumer, &crew, parts).await {
                engine.fail(error);
            }
        } else {
            engine.settle(&crew, parts).await;
        }
    }
}

struct Batcher<'a> {
    engine: &'a Engine,
    /// `None` once it has ended.
    intake: Option<Intake>,
    /// What the last batch had no room for.
    rest: Option<Part>,
}

impl Batcher<'_> {
    /// Closes a batch at the count, the size or the wait, whichever comes first.
    async fn next(&mut self) -> Option<Vec<Part>> {
        let options = &self.engine.options;
        let (mut room, mut room_bytes) = (options.batch_size, options.batch_bytes);
        let mut part = self.take().await?;
        let mut deadline = None;
        let mut parts = Vec::new();
        loop {
            let front = part.clone().take_front_within(room, room_bytes);
            // Only the first record of a batch may be over the size by itself.
            if parts.is_empty() || front.records.size() <= room_bytes {
                room -= front.records.len();
                room_bytes = room_bytes.saturating_sub(front.records.size());
                parts.push(part.take_front(front.records.len()));
            }
            self.rest = Some(part).filter(|rest| !rest.records.is_empty());
            if self.rest.is_some() || room == 0 || room_bytes == 0 {
                return Some(parts);
            }

            let deadline = *deadline.get_or_insert_with(|| Instant::now() + options.max_wait);
            let more = tokio::select! {
                biased;
                more = timeout_at(deadline, self.take()) => more.ok().flatten(),
                // The revocation waits for the records that are held here.
                () = lease::any_reaches(parts.iter(), Phase::Draining) => None,
            };
            let Some(more) = more else { return Some(parts) };
            part = more;
        }
    }

    async fn take(&mut self) -> Option<Part> {
        if let Some(rest) = self.rest.take().filter(|rest| self.engine.may_start(rest)) {
            return Some(rest);
        }
        let part = self.intake.as_mut()?.next().await;
        if part.is_none() {
            self.intake = None;
        }
        part
    }
}
