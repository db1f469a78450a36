//! Keeps handlers that compute from starving the other tasks of their runtime.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use tokio::time::Instant;

use super::stand_ins::StandIns;

/// After handlers have used this much of the runtime's time, its timers and sockets get a turn.
const TIME_SLICE: Duration = Duration::from_millis(10);
const LONGEST_YIELD: Duration = Duration::from_millis(2);

/// A tokio thread checks timers and sockets when it has no task to run, or else once in 61 tasks,
/// and a task that they wake goes behind all the others. With many lanes that compute, a heartbeat
/// would wait for minutes. So once the time slice is used up the lanes stand in line here, outside
/// the runtime's queue, and the first one yields for all.
#[derive(Default)]
pub(super) struct Turns {
    busy_nanos: AtomicU64,
    line: tokio::sync::Mutex<()>,
    pub(super) stand_ins: StandIns,
}

impl Turns {
    pub(super) fn note_busy(&self, time: Duration) {
        self.busy_nanos.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(super) fn is_slice_used(&self) -> bool {
        self.busy_nanos.load(Relaxed) >= TIME_SLICE.as_nanos() as u64
    }

    pub(super) async fn wait_for_turn(&self) {
        let first_in_line = self.line.lock().await;
        if self.is_slice_used() {
            // A yield ends only when this thread is free again, and it may go on to a call that
            // blocks. Any other thread can fire the timer, so the line does not wait for that call.
            let _either = tokio::time::timeout(LONGEST_YIELD, tokio::task::yield_now()).await;
            self.busy_nanos.store(0, Relaxed);
        }
        drop(first_in_line);
        self.stand_ins.share_woken_task();
    }

    /// Runs a call whose first poll is at `began`, and makes each later poll wait for its turn,
    /// since a handler may compute after it has waited. Returns when the last poll began, whose
    /// time is left to the caller to note.
    pub(super) async fn run<F: Future>(
        &self,
        mut call: Pin<&mut F>,
        mut began: Instant,
    ) -> (F::Output, Instant) {
        loop {
            if let Poll::Ready(output) = poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx))).await {
                return (output, began);
            }
            self.note_busy(began.elapsed());
            // The call has arranged for this task to be woken.
            let mut is_woken = false;
            poll_fn(|_| match std::mem::replace(&mut is_woken, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            })
            .await;
            if self.is_slice_used() {
                self.wait_for_turn().await;
            }
            began = Instant::now();
        }
    }
}
