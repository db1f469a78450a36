//! An ordered lane: it processes one batch completely before it starts the next.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::time::{Instant, timeout_at};

use super::assignment::{self, Phase, RecordSlice};
use super::caller::Caller;
use super::engine::{Engine, Mode};
use super::handler::HandlerPool;
use super::read_ahead;
use super::reader::LaneReader;
use crate::consumer::Consumer;

pub(super) async fn run(
    engine: Arc<Engine>,
    consumer: Consumer,
    reader: LaneReader,
    pool: Arc<HandlerPool>,
) {
    let mut batcher = Batcher { engine: &engine, reader: Some(reader), rest: None, read_at: 0 };
    let (mut caller, mut slices) = (Caller::new(&engine, &pool), Vec::new());
    loop {
        if !(caller.is_in_burst() && batcher.take_single(&mut slices)) {
            caller.release();
            if batcher.fill(&mut slices).await.is_none() {
                return;
            }
        }
        caller.bytes_behind = batcher.rest.as_ref().map_or(0, |rest| rest.records.size());
        if engine.options.mode != Mode::Transactional {
            engine.process(&mut caller, &mut slices, |_| {}).await;
        } else if let Err(error) = Box::pin(engine.transact(&consumer, &pool, &mut slices)).await {
            engine.fail(error);
        }
        if !slices.is_empty() {
            batcher.put_back(&mut slices);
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
    /// Gives the next batch without waiting, if batches are single records and one is at hand.
    fn take_single(&mut self, slices: &mut Vec<RecordSlice>) -> bool {
        let is_next =
            |rest: &&mut _| self.engine.options.batch_records == 1 && self.engine.may_start(rest);
        slices.extend(self.rest.as_mut().filter(is_next).map(|rest| rest.take_front(1)));
        self.rest.take_if(|rest| rest.records.is_empty());
        !slices.is_empty()
    }

    /// Closes a batch at the count, the size or the wait, whichever comes first. It gives `None`
    /// when the lane is to end.
    async fn fill(&mut self, slices: &mut Vec<RecordSlice>) -> Option<()> {
        let mut slice = self.take().await?;
        let options = &self.engine.options;
        let (mut room, mut room_bytes) = self.engine.batch_limits();
        let (window, begun_at) = (self.engine.gathering.as_ref(), self.read_at);
        let (failures, mut deadline) = (slice.failures, None);
        loop {
            let front = slice.clone().take_front_within(room, room_bytes);
            // Only the first record of a batch may be over the size by itself.
            if slices.is_empty()
                || (front.records.size() <= room_bytes && slice.failures == failures)
            {
                room -= front.records.len();
                room_bytes = room_bytes.saturating_sub(front.records.size());
                slices.push(slice.take_front(front.records.len()));
            }
            self.rest = Some(slice).filter(|rest| !rest.records.is_empty());
            if self.rest.is_some() || room == 0 || room_bytes == 0 {
                return Some(());
            }

            let deadline = *deadline.get_or_insert_with(|| Instant::now() + options.max_wait);
            let more = tokio::select! {
                biased;
                more = timeout_at(deadline, self.take()) => more.ok().flatten(),
                // A revocation waits for the records held here, so stop filling the batch.
                () = assignment::any_reaches(slices, Phase::Draining) => None,
                Some(()) = OptionFuture::from(window.map(|it| it.passed(begun_at))) => None,
            };
            let Some(more) = more else { return Some(()) };
            slice = more;
        }
    }

    fn put_back(&mut self, slices: &mut Vec<RecordSlice>) {
        slices.extend(self.rest.take());
        while let Some(slice) = slices.pop() {
            if let Some(reader) = &mut self.reader {
                reader.put_back(slice);
            }
        }
    }

    async fn take(&mut self) -> Option<RecordSlice> {
        if let Some(rest) = self.rest.take().filter(|rest| self.engine.may_start(rest)) {
            return Some(rest);
        }
        let reader = self.reader.as_mut()?;
        let mut slice = reader.next(usize::MAX).await;
        if reader.must_copy() {
            read_ahead::copy_out(slice.as_mut_slice());
        }
        match (&slice, &self.engine.gathering) {
            (None, _) => self.reader = None,
            (Some(slice), Some(window)) => self.read_at = window.note_read(slice.records.size()),
            (Some(_), None) => {}
        }
        slice
    }
}
