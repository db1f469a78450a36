//! Charges payments. One that fails waits in a retry topic while the others go on, and ends in a
//! dead-letter topic if it keeps failing.

mod common;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use milena::worker::{Batch, Handler, HandlerResult, OnFailure};
use tokio::sync::Notify;

/// The two topics share a lane for each partition number, so this needs no lock.
#[derive(Clone, Default)]
struct Charge {
    declines: HashMap<String, u32>,
}

impl Handler for Charge {
    async fn handle(&mut self, batch: Batch) -> HandlerResult {
        for payment in &batch {
            let card = str::from_utf8(payment.key().unwrap_or_default())?;
            let attempt = batch.attempt(&payment);
            if card == "expired" || (card == "busy" && attempt == 1) {
                let declines = self.declines.entry(card.to_owned()).or_default();
                *declines += 1;
                println!("{card}: declined, {declines} so far");
                batch.fail(&payment, "the bank declined");
            } else {
                println!("{card}: charged at attempt {attempt}");
            }
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let payments = ["expired", "busy", "good"].map(|card| (card.to_owned(), "10.00".to_owned()));
    let main = demo.topic("payments", 2, payments).await?;
    let retry = demo.topic("payments-retry", 2, []).await?;
    let dead = demo.topic("payments-dead", 1, []).await?;

    let policy = OnFailure::retry_topic(&retry, 2)
        .backoff(Duration::from_millis(300), Duration::from_secs(60))
        .then_dead_letter(&dead);
    let settled = Arc::new(Notify::new());
    let summary = (demo.kafka.throttled_consumer(demo.name("billing")).topics([&main]))
        .co_partitioned([&main, &retry])
        .on_failure(policy)
        .shutdown_on(settled.clone().notified_owned())
        .on_stats(Duration::from_millis(100), move |stats| {
            if stats.summary().handled() + stats.summary().dead_lettered() == 3 {
                settled.notify_one();
            }
        })
        .run_handler(Charge::default())
        .await?;

    println!("{} charged, {} in {dead}", summary.handled(), summary.dead_lettered());
    Ok(())
}
