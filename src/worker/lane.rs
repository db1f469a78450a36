//! An ordered lane: it processes one batch completely before it starts the next.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, timeout_at};

use super::assignment::{self, Phase, RecordSlice};
use super::caller::Caller;
use super::engine::{Engine, Mode};
use super::handler::HandlerPool;
use super::reader::LaneReader;
use crate::consumer::Consumer;

pub(super) async fn run(
    engine: Arc<Engine>,
    consumer: Consumer,
    reader: LaneReader,
    pool: Arc<HandlerPool>,
) {
    let mut batcher = Batcher { engine: &engine, reader: Some(reader), rest: None, read_at: 0 };
    while let Some(slices) = batcher.next().await {
        if engine.options.mode == Mode::Transactional {
            if let Err(error) = engine.transact(&consumer, &pool, slices).await {
                engine.fail(error);
            }
        } else {
            engine.process(&mut Caller::new(&engine, &pool), slices).await;
        }
    }
}

struct Batcher<'a> {
    engine: &'a Engine,
    /// `None` once it has ended.
    reader: Option<LaneReader>,
    /// What the last batch had no room for.
    rest: Option<RecordSlice>,
    /// The gathering window's count when this lane last read.
    read_at: u64,
}

impl Batcher<'_> {
    /// Closes a batch at the count, the size or the wait, whichever comes first.
    async fn next(&mut self) -> Option<Vec<RecordSlice>> {
        let options = &self.engine.options;
        let (mut room, mut room_bytes) = (options.batch_size, options.batch_bytes);
        let mut slice = self.take().await?;
        let (window, begun_at) = (self.engine.gathering.as_ref(), self.read_at);
        let mut deadline = None;
        let mut slices = Vec::new();
        loop {
            let front = slice.clone().take_front_within(room, room_bytes);
            // Only the first record of a batch may be over the size by itself.
            if slices.is_empty() || front.records.size() <= room_bytes {
                room -= front.records.len();
                room_bytes = room_bytes.saturating_sub(front.records.size());
                slices.push(slice.take_front(front.records.len()));
            }
            self.rest = Some(slice).filter(|rest| !rest.records.is_empty());
            if self.rest.is_some() || room == 0 || room_bytes == 0 {
                return Some(slices);
            }

            let deadline = *deadline.get_or_insert_with(|| Instant::now() + options.max_wait);
            let more = tokio::select! {
                biased;
                more = timeout_at(deadline, self.take()) => more.ok().flatten(),
                // A revocation waits for the records held here, so stop filling the batch.
                () = assignment::any_reaches(slices.iter(), Phase::Draining) => None,
                Some(()) = OptionFuture::from(window.map(|it| it.passed(begun_at))) => None,
            };
            let Some(more) = more else { return Some(slices) };
            slice = more;
        }
    }

    async fn take(&mut self) -> Option<RecordSlice> {
        if let Some(rest) = self.rest.take().filter(|rest| self.engine.may_start(rest)) {
            return Some(rest);
        }
        let slice = self.reader.as_mut()?.next().await;
        match (&slice, &self.engine.gathering) {
            (None, _) => self.reader = None,
            (Some(slice), Some(window)) => self.read_at = window.note_read(slice.records.size()),
            (Some(_), None) => {}
        }
        slice
    }
}
