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
use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler, Scheduler};
pub(crate) use shuttle::thread::spawn;
use shuttle::{Config, FailurePersistence, Runner};
use tokio::runtime::Runtime;

const SEED: u64 = 1;
/// A priority schedule preempts one time fewer than this. Few races need more.
const DEPTH: usize = 4;

// All the threads of a model take turns on one real thread, and so share these.
thread_local! {
    static IS_SWITCHING: Cell<bool> = const { Cell::new(false) };
    static WAITING_FOR_A_LOCK: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
    static RUNTIME: RefCell<Option<Rc<Runtime>>> = const { RefCell::new(None) };
}

/// Runs `model` in every interleaving. That suits two or three threads of a few steps each.
pub(crate) fn check_all(model: impl Fn() + Send + Sync + 'static) {
    explore(DfsScheduler::new(None, false), Arc::new(model));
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
        IS_SWITCHING.set(true);
        model();
    });
}

struct Reset;

impl Drop for Reset {
    fn drop(&mut self) {
        IS_SWITCHING.set(false);
        WAITING_FOR_A_LOCK.take();
        RUNTIME.take();
    }
}

/// Lets tokio's tasks and its virtual clock run until `future` ends, with no switch of threads.
/// Call it before the threads are spawned or after they are joined: to bring a client to the moment
/// of a race, and to see what came of it.
pub(crate) fn run_tasks<T>(future: impl Future<Output = T>) -> T {
    let runtime = RUNTIME.with_borrow(Clone::clone).expect("only a model has a runtime");
    IS_SWITCHING.set(false);
    let output = runtime.block_on(future);
    IS_SWITCHING.set(true);
    output
}

/// Lets another thread run here. Outside a model it does nothing.
pub(crate) fn preempt() {
    if is_switching() {
        // Unlike a yield, shuttle's sleep leaves the priorities of the threads as they are.
        shuttle::thread::sleep(Duration::ZERO);
    }
}

fn is_switching() -> bool {
    IS_SWITCHING.get() && !std::thread::panicking()
}

/// In a model the holder of the lock needs this very thread to go on, so it must not block.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = if is_switching() {
        preempt();
        block_on(poll_fn(|cx| match mutex.try_lock() {
            Ok(guard) => Poll::Ready(guard),
            Err(TryLockError::Poisoned(poisoned)) => Poll::Ready(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => {
                WAITING_FOR_A_LOCK.with_borrow_mut(|waiting| waiting.push(cx.waker().clone()));
                Poll::Pending
            }
        }))
    } else {
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        if is_switching() {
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
