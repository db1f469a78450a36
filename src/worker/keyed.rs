//! A key-ordered lane: one partition, with as many tasks as it has calls under way.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep};

use super::assignment::RecordSlice;
use super::caller::Caller;
use super::engine::Engine;
use super::handler::HandlerPool;
use super::keys::{KeyQueues, Taken};
use super::process::Step;
use super::read_ahead::{self, Share};
use super::reader::LaneReader;
use crate::error::Error;
use crate::sync::lock;

/// How far all lanes together read ahead, to find other keys behind a busy one.
const WINDOW_RECORDS: usize = 10_000;
const WINDOW_BYTES: usize = 32 << 20;
/// The memory for a waiting record besides its bytes, when it has been copied.
const RECORD_OVERHEAD: usize = 400;
/// The memory for a job that waits to retry, most of it its task.
const RETRY_OVERHEAD: usize = 3000;
/// About what one poll gives. Where each partition has a single key, each call needs one.
const POLL_BYTES: usize = 512 << 10;
/// What stuck lanes may hold beyond their parts of the window, before polls are made smaller.
const STUCK_LIMIT: usize = 8 << 20;
/// How often a lane ends the tasks that have nothing to do.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The member and each lane hold a clone of `lane_count`. Its reference count tells among how many
/// lanes the read-ahead window is divided.
pub(super) async fn run(
    engine: Arc<Engine>,
    mut reader: LaneReader,
    pool: Arc<HandlerPool>,
    lane_count: Arc<()>,
) {
    let lane = Arc::new(KeyedLane::new(engine, pool));
    let _abort = AbortTasks(&lane);
    let mut idle_check = pin!(sleep(IDLE_CHECK_INTERVAL));
    loop {
        let pause_changed = lane.engine.control.changed();
        let lanes = Arc::strong_count(&lane_count).saturating_sub(1).max(1);
        let room = lane.check_room(lanes, reader.is_paused());
        tokio::select! {
            biased;
            Some(ended) = lane.next_ended() => {
                if let Err(end) = ended {
                    return lane.engine.fail(Error::from_join(end));
                }
            }
            () = lane.has_room_again.notified(), if room.is_none() => {}
            () = &mut idle_check, if lane.has_tasks() => {
                lane.end_idle_tasks();
                idle_check.as_mut().reset(Instant::now() + IDLE_CHECK_INTERVAL);
            }
            slice = reader.next(room.unwrap_or(0)), if room.is_some() => {
                let Some(slice) = slice else { break };
                let must_copy = reader.must_copy();
                lane.update(|state| state.keys.add(slice, must_copy, &lane.engine));
            }
            () = pause_changed, if lane.has_tasks() => {}
        }
    }

    drop(reader);
    lock(&lane.state).is_ending = true;
    lane.end_idle_tasks();
    while let Some(ended) = lane.next_ended().await {
        if let Err(end) = ended {
            return lane.engine.fail(Error::from_join(end));
        }
    }
}

/// A task takes one job after another, and then waits to be needed again. So a record costs no
/// task of its own, however long the handler takes.
///
/// Whenever there may be a job to take, a spare task is on its way to take it, or has done so and
/// waits for the limits. So a call that waits, computes or blocks holds up no other key.
struct KeyedLane {
    engine: Arc<Engine>,
    pool: Arc<HandlerPool>,
    state: Mutex<State>,
    /// `None` once the lane has ended.
    tasks: Mutex<Option<JoinSet<()>>>,
    /// Each permit wakes an idle task, to be the spare or to end.
    wake_idle_task: Semaphore,
    has_room_again: Notify,
}

struct State {
    keys: KeyQueues,
    has_spare_task: bool,
    /// The idle tasks for which no permit has been added.
    idle_tasks: usize,
    /// How many of the tasks that are being woken are to end.
    tasks_to_end: usize,
    is_ending: bool,
    /// The lane's part of the window, in records and bytes.
    window: (usize, usize),
    waits_for_room: bool,
    is_paused: bool,
    /// The jobs that have failed, and wait for a retry or are making one.
    retrying_jobs: usize,
    /// What the lane holds beyond its part counts in one of these two, by whether it is stuck.
    excess: Share,
    excess_while_stuck: Share,
    /// For the first of those, over all lanes.
    excess_limit: usize,
}

impl State {
    fn has_room(&self) -> bool {
        let (records, bytes) = self.keys.held();
        records == 0 || (records < self.window.0 && bytes < self.window.1)
    }

    /// A record takes far more memory once it waits to retry. In an outage all of them would, so a
    /// lane whose window is full of those begins no more while the stuck lanes hold too much.
    fn may_take(&self, engine: &Engine) -> bool {
        self.retrying_jobs < self.window.0.max(1) || !engine.held_by_stuck_lanes.is_full()
    }

    fn take(&mut self, slices: &mut Vec<RecordSlice>, engine: &Engine) -> Option<Taken> {
        self.may_take(engine).then(|| self.keys.take(slices, engine))?
    }

    fn count_excess(&mut self) {
        let (records, bytes) = self.keys.held();
        let memory = bytes + records * RECORD_OVERHEAD + self.retrying_jobs * RETRY_OVERHEAD;
        let excess = memory.saturating_sub(self.window.1);
        // Rounding spares most calls the lock that all lanes share.
        let excess = excess.next_multiple_of(16 << 10);
        let stuck = if self.is_paused || self.retrying_jobs > 0 { excess } else { 0 };
        self.excess.set(excess - stuck, self.excess_limit);
        self.excess_while_stuck.set(stuck, STUCK_LIMIT);
    }
}

impl KeyedLane {
    fn new(engine: Arc<Engine>, pool: Arc<HandlerPool>) -> Self {
        let state = State {
            keys: KeyQueues::default(),
            has_spare_task: false,
            idle_tasks: 0,
            tasks_to_end: 0,
            is_ending: false,
            window: (0, 0),
            waits_for_room: false,
            excess: Share::new(&engine.read_ahead),
            excess_while_stuck: Share::new(&engine.held_by_stuck_lanes),
            excess_limit: read_ahead::LIMIT,
            is_paused: false,
            retrying_jobs: 0,
        };
        Self {
            engine,
            pool,
            state: Mutex::new(state),
            tasks: Mutex::new(Some(JoinSet::new())),
            wake_idle_task: Semaphore::new(0),
            has_room_again: Notify::new(),
        }
    }

    /// How many more records the lane has room for. If it may not read, `has_room_again` is notified
    /// when it may.
    fn check_room(&self, lanes: usize, is_paused: bool) -> Option<usize> {
        let calls = self.engine.control.limiter.limits().calls.unwrap_or(0);
        // At-most-once commits every record that is read, and a crash loses them. So read no more
        // than the calls can hold.
        let records = match self.engine.consumer_config.at_most_once {
            true => calls.saturating_mul(self.engine.options.batch_records),
            false => WINDOW_RECORDS.max(calls.saturating_mul(2)),
        };
        let mut state = lock(&self.state);
        state.window = (records / lanes, WINDOW_BYTES / lanes);
        state.excess_limit = read_ahead::LIMIT.max(calls.saturating_mul(POLL_BYTES));
        state.is_paused = is_paused;
        state.count_excess();
        state.waits_for_room = !state.has_room();
        (!state.waits_for_room).then(|| state.window.0.saturating_sub(state.keys.held().0))
    }

    /// A task starts as the spare. It makes a burst of calls, and is then idle.
    async fn work(self: Arc<Self>) {
        let engine = &*self.engine;
        let (mut caller, mut slices) = (Caller::new(engine, &self.pool), Vec::new());
        loop {
            let mut next = self.update(|state| {
                let next = state.take(&mut slices, engine);
                state.has_spare_task = next.is_some();
                state.idle_tasks += usize::from(next.is_none());
                next
            });
            let mut jobs = 0;
            while let Some(taken) = next {
                let mut is_retrying = false;
                let on_step = |step| match step {
                    Step::Admitted if jobs == 0 => self.update(|it| it.has_spare_task = false),
                    Step::Retrying if !std::mem::replace(&mut is_retrying, true) => {
                        self.update(|state| state.retrying_jobs += 1);
                    }
                    _ => {}
                };
                let is_finished = engine.process(&mut caller, &mut slices, on_step).await;
                slices.clear();
                jobs += 1;
                next = self.update(|state| {
                    state.retrying_jobs -= usize::from(is_retrying);
                    state.keys.finish(taken, is_finished, engine);
                    let next = caller.is_in_burst().then(|| state.take(&mut slices, engine));
                    let next = next.flatten();
                    state.idle_tasks += usize::from(next.is_none() && jobs == 1);
                    next
                });
            }
            caller.release();
            if jobs > 1 {
                // A burst has kept the thread from the sockets. The task is not idle meanwhile: its
                // thread may go on to a call that blocks, and it would then be a spare that is stuck.
                tokio::task::yield_now().await;
                lock(&self.state).idle_tasks += 1;
            }
            if !self.wait_while_idle().await {
                return;
            }
        }
    }

    /// Returns whether the task is the spare now. If not, it is to end.
    async fn wait_while_idle(&self) -> bool {
        if lock(&self.state).is_ending {
            self.end_idle_tasks();
        }
        self.wake_idle_task.acquire().await.expect("the semaphore is never closed").forget();
        let mut state = lock(&self.state);
        state.tasks_to_end.checked_sub(1).inspect(|&left| state.tasks_to_end = left).is_none()
    }

    fn end_idle_tasks(&self) {
        let mut state = lock(&self.state);
        let idle = std::mem::take(&mut state.idle_tasks);
        state.tasks_to_end += idle;
        drop(state);
        self.wake_idle_task.add_permits(idle);
    }

    /// Changes the state, and then wakes the lane or finds a spare task if that calls for it.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        state.count_excess();
        let needs_spare_task =
            !state.has_spare_task && state.keys.may_have_job() && state.may_take(&self.engine);
        state.has_spare_task |= needs_spare_task;
        let has_idle_task = needs_spare_task && state.idle_tasks > 0;
        state.idle_tasks -= usize::from(has_idle_task);
        let has_room_again = state.waits_for_room && state.has_room();
        state.waits_for_room &= !has_room_again;
        drop(state);

        if has_room_again {
            self.has_room_again.notify_one();
        }
        if has_idle_task {
            self.wake_idle_task.add_permits(1);
        } else if needs_spare_task && let Some(tasks) = &mut *lock(&self.tasks) {
            tasks.spawn(self.clone().work());
        }
        if needs_spare_task || has_room_again {
            self.engine.turns.stand_ins.share_woken_task();
        }
        result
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
