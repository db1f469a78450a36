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
use super::keys::{Job, KeyQueues};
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
/// Whenever there may be a job to take, a spare task is on its way to take it. So a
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
    /// Whether a task has been spawned that has not looked for a job yet.
    has_spare_task: bool,
    /// Set by a burst of quick calls, which has kept its thread from the runtime's sockets.
    owes_yield: bool,
    /// The lane's part of the window, in records and bytes, while it waits for room in that.
    full_window: Option<(usize, usize)>,
}

impl State {
    fn fits(&self, (max_records, max_bytes): (usize, usize)) -> bool {
        let (records, bytes) = self.keys.held();
        records == 0 || (records < max_records && bytes < max_bytes)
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
        self.update(|state| state.keys.add(slice, &self.engine));
    }

    /// Takes jobs for one burst of calls. The spare task then goes on, behind whatever else is
    /// waiting to run.
    async fn work(self: Arc<Self>) {
        if std::mem::take(&mut lock(&self.state).owes_yield) {
            tokio::task::yield_now().await;
        }
        let mut caller = Caller::new(&self.engine, &self.pool);
        let mut next = self.update(|state| {
            state.has_spare_task = false;
            state.keys.take()
        });
        let mut jobs = 0;
        while let Some(Job { slices, taken }) = next {
            let is_finished = self.engine.process(&mut caller, slices).await;
            jobs += 1;
            next = self.update(|state| {
                state.keys.finish(taken, is_finished, &self.engine);
                state.owes_yield |= jobs > 1 && caller.is_burst_over();
                if caller.is_burst_over() { None } else { state.keys.take() }
            });
        }
    }

    /// Changes the state, and then wakes the lane or spawns a spare task if that calls for it.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        let needs_spare_task = !state.has_spare_task && state.keys.may_have_job();
        state.has_spare_task |= needs_spare_task;
        let has_room_again = state.full_window.is_some_and(|window| state.fits(window));
        state.full_window.take_if(|_| has_room_again);
        drop(state);
        if has_room_again {
            self.has_room_again.notify_one();
        }
        if needs_spare_task {
            self.spawn_spare_task();
        }
        result
    }

    fn spawn_spare_task(self: &Arc<Self>) {
        if let Some(tasks) = &mut *lock(&self.tasks) {
            tasks.spawn(self.clone().work());
        }
        // Tokio keeps the task that was spawned last for this thread, which may be about to block
        // in the handler. An empty one takes that place, so that any thread can run the spare.
        drop(tokio::spawn(async {}));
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
