//! A key-ordered lane: one partition, with as many tasks as it has calls under way.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use tokio::sync::Notify;
use tokio::task::{JoinError, JoinSet};

use super::assignment::RecordSlice;
use super::caller::Caller;
use super::engine::Engine;
use super::handler::HandlerPool;
use super::keys::{Job, KeyQueues, Taken};
use super::reader::LaneReader;
use crate::error::Error;
use crate::sync::lock;

/// How far all lanes together read ahead, to find other keys behind a busy one.
const WINDOW_RECORDS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;

/// The member and each lane hold a clone of `lane_count`. Its reference count tells among how many
/// lanes the read-ahead window is divided.
pub(super) async fn run(
    engine: Arc<Engine>,
    reader: LaneReader,
    pool: Arc<HandlerPool>,
    lane_count: Arc<()>,
) {
    let (state, tasks) = (Mutex::default(), Mutex::new(Some(JoinSet::new())));
    let lane = Arc::new(KeyedLane { engine, pool, state, tasks, has_room_again: Notify::new() });
    let _abort = AbortTasks(&lane);
    let mut reader = Some(reader);
    while reader.is_some() || lane.has_tasks() {
        let has_room = lane.check_room(Arc::strong_count(&lane_count).saturating_sub(1).max(1));
        tokio::select! {
            biased;
            Some(ended) = lane.next_ended() => {
                if let Err(end) = ended {
                    return lane.engine.fail(Error::from_join(end));
                }
            }
            () = lane.has_room_again.notified(), if !has_room => {}
            slice = async { reader.as_mut()?.next().await }, if reader.is_some() && has_room => {
                match slice {
                    Some(slice) => lane.add(slice),
                    None => reader = None,
                }
            }
        }
    }
}

/// A task takes one job after another, so a quick handler costs no task for each record.
///
/// Whenever there may be a job to take, a task has been spawned that has not taken one yet. So a
/// call that waits, computes or blocks holds up no other key.
struct KeyedLane {
    engine: Arc<Engine>,
    pool: Arc<HandlerPool>,
    state: Mutex<State>,
    /// `None` once the lane has ended.
    tasks: Mutex<Option<JoinSet<()>>>,
    has_room_again: Notify,
}

#[derive(Default)]
struct State {
    keys: KeyQueues,
    /// The tasks that have not started yet.
    spare_tasks: usize,
    /// The lane's part of the window, in records and bytes, while it waits for room in that.
    full_window: Option<(usize, usize)>,
}

impl State {
    fn fits(&self, (max_records, max_bytes): (usize, usize)) -> bool {
        let (records, bytes) = self.keys.held();
        records == 0 || (records < max_records && bytes < max_bytes)
    }

    /// Counts the tasks that must be spawned for `wanted` to be spare, and returns how many.
    fn add_spare_tasks(&mut self, wanted: usize) -> usize {
        let missing =
            if self.keys.may_have_job() { wanted.saturating_sub(self.spare_tasks) } else { 0 };
        self.spare_tasks += missing;
        missing
    }
}

impl KeyedLane {
    /// If there is no room to read more, `has_room_again` is notified when there is.
    fn check_room(&self, lanes: usize) -> bool {
        let options = &self.engine.options;
        let calls = options.limits.calls.unwrap_or(0);
        // At-most-once commits every record that is read, and a crash loses them. So read no more
        // than the calls can hold.
        let records = match self.engine.consumer_config.at_most_once {
            true => calls.saturating_mul(options.batch_size),
            false => WINDOW_RECORDS.max(calls.saturating_mul(2)),
        };
        let (window, mut state) = ((records / lanes, WINDOW_BYTES / lanes), lock(&self.state));
        state.full_window = Some(window).filter(|&window| !state.fits(window));
        state.full_window.is_none()
    }

    fn add(self: &Arc<Self>, slice: RecordSlice) {
        // Tokio may keep the task that was spawned last for this thread. The other can be taken by
        // an idle one at once.
        let wanted = slice.records.len().min(2);
        let mut state = lock(&self.state);
        state.keys.add(slice, &self.engine);
        let missing = state.add_spare_tasks(wanted);
        drop(state);
        self.spawn(missing);
    }

    async fn work(self: Arc<Self>) {
        let mut caller = Caller::new(&self.engine, &self.pool);
        let mut last = None;
        while let Some(Job { slices, taken }) = self.next_job(last) {
            // Asked only now, so that the last job's key is free for other tasks meanwhile.
            if caller.is_burst_over() {
                caller.release();
                tokio::task::yield_now().await;
            }
            last = Some((taken, self.engine.process(&mut caller, slices).await));
        }
    }

    /// `last` is the task's last job, and whether that was finished. A new task has none.
    fn next_job(self: &Arc<Self>, last: Option<(Taken, bool)>) -> Option<Job> {
        let mut state = lock(&self.state);
        match last {
            Some((taken, is_finished)) => state.keys.finish(taken, is_finished, &self.engine),
            None => state.spare_tasks -= 1,
        }
        let job = state.keys.take();
        let missing = state.add_spare_tasks(1);
        let has_room_again = state.full_window.is_some_and(|window| state.fits(window));
        state.full_window.take_if(|_| has_room_again);
        drop(state);
        if has_room_again {
            self.has_room_again.notify_one();
        }
        self.spawn(missing);
        job
    }

    fn spawn(self: &Arc<Self>, count: usize) {
        for _ in 0..count {
            if let Some(tasks) = &mut *lock(&self.tasks) {
                tasks.spawn(self.clone().work());
            }
        }
    }

    fn has_tasks(&self) -> bool {
        lock(&self.tasks).as_ref().is_some_and(|tasks| !tasks.is_empty())
    }

    /// Gives `None` at once if there are no tasks. Only a task or the lane can spawn another.
    async fn next_ended(&self) -> Option<Result<(), JoinError>> {
        poll_fn(|cx| {
            lock(&self.tasks).as_mut().map_or(Poll::Ready(None), |it| it.poll_join_next(cx))
        })
        .await
    }
}

/// The tasks hold the lane, so they would otherwise outlive the future that runs it.
struct AbortTasks<'a>(&'a KeyedLane);

impl Drop for AbortTasks<'_> {
    fn drop(&mut self) {
        let tasks = lock(&self.0.tasks).take();
        drop(tasks);
    }
}
