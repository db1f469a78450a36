//! Renders reports with a slow, blocking library, at most two at a time and ten a second.

mod common;

use std::time::Duration;

use milena::worker::{Batch, HandlerResult, OnFailure};

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let requests = (1..=8).map(|n| (format!("account-{n}"), format!("statement {n}")));
    let topic = demo.topic("report-requests", 4, requests).await?;

    let summary = (demo.kafka.throttled_consumer(demo.name("reports")).topics([topic]))
        .batch_records(1)
        .concurrency(2)
        .records_per_second(10)
        .on_failure(OnFailure::retry(3))
        .on_stats(Duration::from_millis(500), |stats| println!("lag: {}", stats.lag()))
        .shutdown_on_signal()
        .stop_at_end()
        .run_blocking(render)
        .await?;

    println!("rendered {} reports", summary.handled());
    Ok(())
}

fn render(batch: Batch) -> HandlerResult {
    for request in &batch {
        for _page in 0..3 {
            // The partition has moved, or a shutdown has run out of time.
            if batch.context().is_cancelled() {
                return Err("cancelled".into());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        println!("rendered {}", String::from_utf8_lossy(request.value().unwrap_or_default()));
    }
    Ok(())
}
