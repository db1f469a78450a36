//! The member of a queue consumer: it gives each record of a share group a task of its own.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::engine::Engine;
use super::handler::HandlerPool;
use super::job::Jobs;
use super::member::closing_time;
use super::policy::FinalAction;
use crate::Client;
use crate::error::{Error, ErrorKind};
use crate::share::{self, ShareConsumer};

/// Invariants:
///
/// - It takes a record only when a lane is free, and the consumer acquires few more than that.
/// - It leaves only once every job has ended or been cancelled. Whatever is not acknowledged by then
///   is released.
pub(super) async fn run(engine: Arc<Engine>, consumer: ShareConsumer, delivery_limit: Option<u32>) {
    let control = &engine.control;
    let pool = HandlerPool::numbered_from(0);
    let jobs = Arc::new(Jobs { engine: engine.clone(), pool, delivery_limit });
    let mut tasks = JoinSet::new();
    let on_end =
        |ended: Result<(), _>| ended.unwrap_or_else(|end| engine.fail(Error::from_join(end)));
    control.add_share_member(consumer.clone());
    let mut lanes = 0;
    loop {
        let changed = control.changed();
        // More than a second's worth would only wait for the rate, while other members idle.
        let wanted =
            control.limiter.limits().calls.unwrap_or(1).min(control.limiter.one_second().0);
        if std::mem::replace(&mut lanes, wanted) != wanted {
            consumer.set_lanes(lanes);
        }
        tokio::select! {
            biased;
            () = control.stopping() => break,
            Some(ended) = tasks.join_next() => on_end(ended),
            next = consumer.recv(), if tasks.len() < lanes => match next {
                Ok(record) => _ = tasks.spawn(jobs.clone().run(record)),
                Err(error) => engine.on_consumer_error(error),
            },
            () = changed => {}
        }
    }

    let timeout = engine.options.shutdown_timeout;
    let deadline = Instant::now() + timeout;
    consumer.drain();
    while let Ok(Some(ended)) =
        timeout_at(deadline - closing_time(timeout), tasks.join_next()).await
    {
        on_end(ended);
    }
    if !tasks.is_empty() {
        tracing::warn!(
            calls = tasks.len(),
            "cancelling handlers that outlasted the shutdown timeout"
        );
    }
    drop(tasks);
    match consumer.close_within(deadline.saturating_duration_since(Instant::now())).await {
        // The record comes again, as after any lost lock, and the log has said so.
        Err(error) if error.kind() == ErrorKind::LockLost => {}
        closed => closed.unwrap_or_else(|error| engine.fail(error)),
    }
}

/// The broker drops a record after its last delivery, so a policy that would keep the record must act
/// by then, however many retries it has left.
pub(super) async fn delivery_limit(client: &Client, group: &str, engine: &Engine) -> Option<u32> {
    let policy = &engine.options.on_failure;
    match policy.retries == 0 || matches!(policy.final_action, FinalAction::Skip) {
        true => None,
        false => Some(share::delivery_limit(client, group).await),
    }
}
