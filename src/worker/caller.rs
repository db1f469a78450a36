//! What a task holds while it calls the handler.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::assignment::{InFlight, RecordSlice};
use super::context::RecordResults;
use super::engine::Engine;
use super::handler::{HandlerInstance, HandlerPool};
use super::{Context, Handle, Summary};
use crate::sync::lock;

/// A burst ends after this long or this many calls, and then other tasks get their turn.
const BURST_TIME: Duration = Duration::from_micros(100);
const BURST_CALLS: usize = 512;

/// One task's permit, handler instance and metrics, for one call or for a burst of quick ones.
///
/// Those three are shared by all lanes, and passing them between processors for each call costs
/// more than a quick handler does. So they are kept until [`release`](Self::release), which must
/// come before any wait outside the handler.
pub(super) struct Caller<'a> {
    engine: &'a Engine,
    pool: &'a HandlerPool,
    permit: Option<SemaphorePermit<'a>>,
    instance: Option<HandlerInstance>,
    /// That of the last call, if it was not cancelled and the handler has kept no clone of it.
    context: Option<Context>,
    burst: Option<Burst>,
    unreported: Unreported,
    /// The size of the records that the lane has read for the calls after this one.
    pub(super) bytes_behind: usize,
}

struct Burst {
    ends_at: Instant,
    last_call_ended: Instant,
    calls: usize,
    is_over: bool,
}

/// Metrics that the engine has not been given yet.
#[derive(Default)]
pub(super) struct Unreported {
    /// The number of records in a call and its microseconds, with how many such calls came in a row.
    calls: Vec<((u64, u64), u64)>,
    handled: usize,
    /// How long the handler has kept its thread.
    busy: Duration,
    /// Keeps the partition from draining, so that the run's summary cannot miss these.
    in_flight: Option<InFlight>,
}

impl Unreported {
    fn add_call(&mut self, records: usize, time: Duration) {
        let call = (records as u64, time.as_micros() as u64);
        match self.calls.last_mut() {
            Some((last, times)) if *last == call => *times += 1,
            _ => self.calls.push((call, 1)),
        }
    }

    pub(super) fn report(&mut self, engine: &Engine) {
        if !self.calls.is_empty() || self.handled > 0 {
            let mut metrics = lock(&engine.control.metrics);
            for ((records, micros), times) in self.calls.drain(..) {
                metrics.records_per_call.record_times(records, times);
                metrics.handler_micros.record_times(micros, times);
            }
            let handled = std::mem::take(&mut self.handled) as u64;
            metrics.add(Summary { handled, ..Summary::default() });
            engine.turns.note_busy(std::mem::take(&mut self.busy));
        }
        self.in_flight = None;
    }
}

impl<'a> Caller<'a> {
    pub(super) fn new(engine: &'a Engine, pool: &'a HandlerPool) -> Self {
        let unreported = Unreported::default();
        Self {
            engine,
            pool,
            permit: None,
            instance: None,
            context: None,
            burst: None,
            unreported,
            bytes_behind: 0,
        }
    }

    pub(super) fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    pub(super) fn set_permit(&mut self, permit: SemaphorePermit<'a>) {
        self.permit = Some(permit);
    }

    /// Within a burst one call follows another at once, which saves reading the clock.
    pub(super) fn call_starts_at(&self) -> Instant {
        self.burst.as_ref().map_or_else(Instant::now, |burst| burst.last_call_ended)
    }

    /// Gives what one call needs. If the call has to wait, it should report the earlier ones first.
    pub(super) fn begin_call(
        &mut self,
        slices: &[RecordSlice],
        started: Instant,
    ) -> (&mut HandlerInstance, &Context, &mut Unreported) {
        let Engine { control, options, .. } = self.engine;
        let instance = self.instance.get_or_insert_with(|| self.pool.take(&control.running_calls));
        instance.timer.start(started);
        let context = self.context.get_or_insert_with(|| {
            Context::new(Handle::new(control.clone()), options.on_failure.retry_topic.clone())
        });
        let failures = slices.first().map_or(0, |slice| slice.failures);
        context.begin(instance.id, failures.saturating_add(1), slices);
        (instance, context, &mut self.unreported)
    }

    /// Returns what the handler said about single records, if anything. A call that has waited was not quick,
    /// whatever the clock says.
    pub(super) fn end_call(
        &mut self,
        records: usize,
        started: Instant,
        last_poll: Option<Instant>,
        has_waited: bool,
    ) -> Option<RecordResults> {
        let now = Instant::now();
        let time = now - started;
        self.unreported.add_call(records, time);
        self.unreported.busy += match last_poll {
            Some(last_poll) if last_poll == started => time,
            last_poll => now - last_poll.unwrap_or(now),
        };
        let burst = self.burst.get_or_insert_with(|| Burst {
            ends_at: started + BURST_TIME,
            last_call_ended: now,
            calls: 0,
            is_over: false,
        });
        (burst.last_call_ended, burst.calls) = (now, burst.calls + 1);
        burst.is_over |= has_waited || now >= burst.ends_at || burst.calls >= BURST_CALLS;

        let (results, reusable) = self.context.take().map(Context::end).unwrap_or_default();
        self.context = reusable;
        results
    }

    /// `slice` is one of those that were handled.
    pub(super) fn count_handled(&mut self, records: usize, slice: &RecordSlice) {
        if !self.unreported.in_flight.as_ref().is_some_and(|it| it.covers(slice)) {
            // The earlier records may be of another assignment, which is then free to end.
            if self.unreported.in_flight.is_some() {
                self.unreported.report(self.engine);
            }
            self.unreported.in_flight = Some(slice.in_flight());
        }
        self.unreported.handled += records;
    }

    /// Whether another call may follow at once, with what this one holds.
    pub(super) fn is_in_burst(&self) -> bool {
        self.burst.as_ref().is_some_and(|burst| !burst.is_over)
            && self.has_permit()
            && !self.engine.control.limiter.has_rate()
    }

    /// Like [`release`](Self::release), but keeps the permit.
    pub(super) fn end_burst(&mut self) {
        self.instance.take().into_iter().for_each(|instance| self.pool.put_back(instance));
        self.burst = None;
        self.unreported.report(self.engine);
    }

    pub(super) fn release(&mut self) {
        self.end_burst();
        self.permit = None;
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
