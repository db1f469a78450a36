//! The most heap that some work takes.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use stats_alloc::INSTRUMENTED_SYSTEM;

const SAMPLE_EVERY: Duration = Duration::from_micros(100);

/// Also returns the most that the heap grew meanwhile, sampled from another thread.
pub(crate) async fn with_peak_heap<T>(work: impl Future<Output = T>) -> (T, usize) {
    let heap = || {
        let stats = INSTRUMENTED_SYSTEM.stats();
        // Memory that was taken while nothing counted can be freed while this does.
        stats.bytes_allocated as i64 - stats.bytes_deallocated as i64
    };
    // The last client's tasks are still freeing its memory, which would count in this one's favour.
    tokio::time::sleep(Duration::from_secs(1)).await;
    bench_harness::set_counting(true);
    let before = heap();
    let (done, waiting) = mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peak = before;
        while waiting.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(heap());
        }
        (peak - before) as usize
    });
    let outcome = work.await;
    drop(done);
    bench_harness::set_counting(false);
    (outcome, sampler.join().expect("the sampler does not panic"))
}
