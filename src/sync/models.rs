//! Shows that a model finds each kind of race, and checks [`Flag`].

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::model::{self, block_on, spawn};
use super::{AtomicBool, AtomicUsize, Flag, Notify, lock};

/// Runs `work` on two threads, and gives back what they shared.
fn twice<T: Default + Send + Sync + 'static>(work: fn(&T)) -> Arc<T> {
    let shared = Arc::<T>::default();
    let theirs = shared.clone();
    let other = spawn(move || work(&theirs));
    work(&shared);
    other.join().unwrap();
    shared
}

#[test]
#[should_panic(expected = "an update was lost")]
fn a_race_between_two_uses_of_an_atomic_is_found() {
    model::check(100, || {
        let count = twice(|count: &AtomicUsize| {
            let before = count.load(SeqCst);
            count.store(before + 1, SeqCst);
        });
        assert_eq!(count.load(SeqCst), 2, "an update was lost");
    });
}

#[test]
#[should_panic(expected = "an update was lost")]
fn a_race_between_two_holds_of_a_lock_is_found() {
    model::check_preemptions(1, || {
        let count = twice(|count: &Mutex<usize>| {
            let before = *lock(count);
            *lock(count) = before + 1;
        });
        assert_eq!(*lock(&count), 2, "an update was lost");
    });
}

#[test]
fn a_lock_keeps_others_out_while_its_holder_is_preempted() {
    model::check_all(|| {
        let shared = twice(|(turn, count): &(Mutex<()>, AtomicUsize)| {
            let _turn = lock(turn);
            let before = count.load(SeqCst);
            count.store(before + 1, SeqCst);
        });
        assert_eq!(shared.1.load(SeqCst), 2);
    });
}

#[test]
#[should_panic(expected = "deadlock")]
fn a_lost_wake_up_is_found_though_a_timer_would_hide_it() {
    model::check_all(|| {
        let shared = Arc::<(AtomicBool, Notify)>::default();
        let theirs = shared.clone();
        let raiser = spawn(move || {
            theirs.0.store(true, SeqCst);
            theirs.1.notify_waiters();
        });
        if !shared.0.load(SeqCst) {
            block_on(tokio::time::timeout(Duration::from_millis(1), shared.1.notified())).unwrap();
        }
        raiser.join().unwrap();
    });
}

#[test]
fn tasks_and_timers_run_on_request() {
    model::check_all(|| {
        let task = tokio::spawn(tokio::time::sleep(Duration::from_secs(60)));
        twice(|count: &AtomicUsize| _ = count.fetch_add(1, SeqCst));
        assert!(!task.is_finished());
        model::run_tasks(task).unwrap();
    });
}

#[test]
fn a_raised_flag_ends_every_wait() {
    model::check(1000, || {
        let flag = Arc::new(Flag::default());
        let waiters = [flag.clone(), flag.clone()].map(|flag| {
            spawn(move || {
                block_on(flag.wait());
                assert!(flag.is_raised());
            })
        });
        flag.raise();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}
