//! Compresses waiting batches on other threads, once the driver has fallen behind.
//!
//! A batch stays in its queue meanwhile, where it can expire or be purged like any other, and the
//! thread works on a copy of its records. Whatever no thread has begun, the driver compresses
//! itself, so nothing waits for a runtime whose blocking threads are all taken.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;

use super::BatchQueue;
use crate::config::{Compression, ProducerSettings};
use crate::producer::commands::DriverCommands;
use crate::record::{CompressedPayload, Compressor};
use crate::sync::lock;

/// Each keeps a codec's state and two buffers of a batch's size.
const MOST_THREADS: usize = 4;
/// How many compressed copies may wait for the driver, for each thread.
const COPIES_PER_THREAD: usize = 2;

pub(super) struct Compressors {
    runtime: Handle,
    commands: Arc<DriverCommands>,
    codec: (Compression, Option<i32>),
    threads: usize,
    state: Mutex<State>,
    /// Each [`EarlyCompression`] has a clone, so that its count of references counts them.
    copies: Arc<()>,
}

#[derive(Default)]
struct State {
    /// The partitions that may have a batch to compress. They take turns.
    queues: VecDeque<Arc<BatchQueue>>,
    running: usize,
    spare: Vec<(Compressor, Vec<u8>)>,
}

/// Where another thread leaves a batch's compressed records.
pub(crate) struct EarlyCompression {
    /// Set when the thread is done, and to `Some(None)` if it has nothing to show.
    outcome: Mutex<Option<Option<CompressedPayload>>>,
    _counted: Arc<()>,
}

impl EarlyCompression {
    pub(super) fn is_running(&self) -> bool {
        lock(&self.outcome).is_none()
    }

    pub(crate) fn take(&self) -> Option<CompressedPayload> {
        lock(&self.outcome).as_mut()?.take()
    }
}

impl Compressors {
    /// There are none on a single core, nor for a codec so quick that the copy would eat the gain.
    pub(super) fn new(
        settings: &ProducerSettings,
        runtime: &Handle,
        commands: &Arc<DriverCommands>,
    ) -> Option<Arc<Self>> {
        let is_slow = matches!(settings.compression, Compression::Gzip | Compression::Zstd);
        let cores = is_slow.then(std::thread::available_parallelism)?.map_or(1, NonZero::get);
        (cores > 1).then(|| {
            Arc::new(Self {
                runtime: runtime.clone(),
                commands: commands.clone(),
                codec: (settings.compression, settings.level()),
                threads: cores.min(MOST_THREADS),
                state: Mutex::default(),
                copies: Arc::default(),
            })
        })
    }

    /// The queue must have been [offered](BatchQueue::offer_for_compression).
    pub(super) fn add(self: &Arc<Self>, queue: Arc<BatchQueue>) {
        lock(&self.state).queues.push_back(queue);
        self.resume();
    }

    /// Starts another thread, if there is work and room for its result.
    pub(super) fn resume(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.running < self.threads && !state.queues.is_empty() && self.has_room() {
            state.running += 1;
            drop(state);
            let thread = Thread { compressors: self.clone(), job: None };
            self.runtime.spawn_blocking(move || thread.run());
        }
    }

    /// Frees the codecs' states and buffers.
    pub(super) fn release_spare(&self) {
        lock(&self.state).spare.clear();
    }

    fn has_room(&self) -> bool {
        Arc::strong_count(&self.copies) <= self.threads * COPIES_PER_THREAD
    }

    fn next_queue(&self) -> Option<Arc<BatchQueue>> {
        self.has_room().then(|| lock(&self.state).queues.pop_front())?
    }
}

/// One turn on a blocking thread. However it ends, the driver is not left waiting for a batch.
struct Thread {
    compressors: Arc<Compressors>,
    job: Option<(Arc<BatchQueue>, Arc<EarlyCompression>)>,
}

impl Thread {
    fn run(mut self) {
        let all = self.compressors.clone();
        let spare = lock(&all.state).spare.pop();
        let fresh = || (Compressor::new(all.codec.0, all.codec.1).unwrap_or_default(), Vec::new());
        let (mut compressor, mut payload) = spare.unwrap_or_else(fresh);
        while let Some(queue) = all.next_queue() {
            let (outcome, _counted) = (Mutex::default(), all.copies.clone());
            let compression = Arc::new(EarlyCompression { outcome, _counted });
            if queue.begin_compression(&compression, &mut payload) {
                self.job = Some((queue.clone(), compression));
                all.add(queue);
                self.finish_job(Some(CompressedPayload::new(&payload, &mut compressor)));
            }
        }
        lock(&all.state).spare.push((compressor, payload));
    }

    fn finish_job(&mut self, payload: Option<CompressedPayload>) {
        if let Some((queue, compression)) = self.job.take() {
            *lock(&compression.outcome) = Some(payload);
            drop(compression);
            self.compressors.commands.note_batch(queue.sender_index(), || true);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.finish_job(None);
        lock(&self.compressors.state).running -= 1;
    }
}
