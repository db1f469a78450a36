//! Model checking: runs a test's threads in many interleavings, which shuttle chooses.
//!
//! The threads run the client's own code, one at a time. They can be switched before and after
//! each [`lock`](super::lock), and before each use of a [`Preemptible`](super::Preemptible). All
//! else, one call into tokio for example, is a single step. Memory is sequentially consistent.
//!
//! Time stands still while the threads run, so a wait that only a timer would end is reported as
//! a deadlock. The schedules follow from a fixed seed, so a failure repeats.
//!
//! A thread must not reach a switch while it holds a lock of another crate, such as the borrow of
//! a watch channel. The next thread to want that lock would block them all.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::task::{Poll, Waker};
use std::time::Duration;

pub(crate) use shuttle::future::block_on;
use shuttle::scheduler::{
    DfsScheduler, PctScheduler, RandomScheduler, Schedule, Scheduler, Task, TaskId,
};
pub(crate) use shuttle::thread::spawn;
use shuttle::{Config, FailurePersistence, Runner};
use tokio::runtime::Runtime;

const SEED: u64 = 1;
/// A priority schedule preempts one time fewer than this. Few races need more.
const DEPTH: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Off,
    Threads,
    /// The thread that runs tokio's tasks gives way only to the holder of a lock that it needs.
    Tasks,
}

// All the threads of a model take turns on one real thread, and so share these.
thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::Off) };
    static WAITING_FOR_A_LOCK: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
    static RUNTIME: RefCell<Option<Rc<Runtime>>> = const { RefCell::new(None) };
}

/// Runs `model` in every interleaving. That suits two or three threads of a few steps each.
pub(crate) fn check_all(model: impl Fn() + Send + Sync + 'static) {
    explore(DfsScheduler::new(None, false), Arc::new(model));
}

/// Runs `model` in every interleaving with at most `limit` preemptions. A switch from a thread
/// that waits or has ended is free. This misses no narrow window in a model that is slow to run.
pub(crate) fn check_preemptions(limit: usize, model: impl Fn() + Send + Sync + 'static) {
    explore(Bounded { all: DfsScheduler::new(None, false), limit, used: 0 }, Arc::new(model));
}

/// Runs `model` in so many interleavings. Half of them switch at random, and half preempt only a
/// few times, which finds the races in which one thread must get far ahead.
pub(crate) fn check(schedules: usize, model: impl Fn() + Send + Sync + 'static) {
    let model = Arc::new(model);
    explore(RandomScheduler::new_from_seed(SEED, schedules / 2), model.clone());
    explore(PctScheduler::new_from_seed(SEED, DEPTH, schedules / 2), model);
}

fn explore(scheduler: impl Scheduler + 'static, model: Arc<impl Fn() + Send + Sync + 'static>) {
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::None;
    let _even_after_a_deadlock = Reset;
    Runner::new(scheduler, config).run(move || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = Rc::new(builder.enable_time().start_paused(true).build().unwrap());
        let _context = runtime.enter();
        RUNTIME.set(Some(runtime.clone()));
        let _before_the_runtime_ends = Reset;
        MODE.set(Mode::Threads);
        model();
    });
}

/// Tries all schedules, but is offered no other thread once the preemptions are used up.
struct Bounded {
    all: DfsScheduler,
    limit: usize,
    used: usize,
}

impl Scheduler for Bounded {
    fn new_execution(&mut self) -> Option<Schedule> {
        self.used = 0;
        self.all.new_execution()
    }

    fn next_task(&mut self, ready: &[&Task], now: Option<TaskId>, yields: bool) -> Option<TaskId> {
        let could_go_on = ready.iter().any(|task| Some(task.id()) == now);
        if could_go_on && self.used == self.limit {
            return now;
        }
        let next = self.all.next_task(ready, now, yields);
        self.used += usize::from(could_go_on && next != now);
        next
    }

    fn next_u64(&mut self) -> u64 {
        self.all.next_u64()
    }
}

struct Reset;

impl Drop for Reset {
    fn drop(&mut self) {
        MODE.set(Mode::Off);
        WAITING_FOR_A_LOCK.take();
        RUNTIME.take();
    }
}

/// Lets tokio's tasks and its virtual clock run until `future` ends, as one step of this thread.
/// That brings a client to the moment of a race, or shows what came of one. Only one thread at
/// a time may call it.
pub(crate) fn run_tasks<T>(future: impl Future<Output = T>) -> T {
    let runtime = RUNTIME.with_borrow(Clone::clone).expect("only a model has a runtime");
    preempt();
    MODE.set(Mode::Tasks);
    let output = runtime.block_on(future);
    MODE.set(Mode::Threads);
    output
}

/// Lets another thread run here. Outside a model it does nothing.
pub(crate) fn preempt() {
    if mode() == Mode::Threads {
        // Unlike a yield, shuttle's sleep leaves the priorities of the threads as they are.
        shuttle::thread::sleep(Duration::ZERO);
    }
}

fn mode() -> Mode {
    if std::thread::panicking() { Mode::Off } else { MODE.get() }
}

/// In a model the holder of the lock needs this very thread to go on, so it must not block.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = if mode() == Mode::Off {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    } else {
        preempt();
        let own_mode = MODE.replace(Mode::Threads);
        let guard = block_on(poll_fn(|cx| match mutex.try_lock() {
            Ok(guard) => Poll::Ready(guard),
            Err(TryLockError::Poisoned(poisoned)) => Poll::Ready(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => {
                WAITING_FOR_A_LOCK.with_borrow_mut(|waiting| waiting.push(cx.waker().clone()));
                Poll::Pending
            }
        }));
        MODE.set(own_mode);
        guard
    };
    MutexGuard { guard, _after_the_guard: Unlocked }
}

pub(crate) struct MutexGuard<'a, T> {
    guard: std::sync::MutexGuard<'a, T>,
    _after_the_guard: Unlocked,
}

struct Unlocked;

impl Drop for Unlocked {
    fn drop(&mut self) {
        if mode() != Mode::Off {
            WAITING_FOR_A_LOCK.take().into_iter().for_each(Waker::wake);
            preempt();
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
