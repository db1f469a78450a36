//! Loads page views into a database in bulk: one statement for each batch.

mod common;

use std::collections::BTreeMap;
use std::time::Duration;

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let views = (0..5000).map(|n| (format!("visitor-{}", n % 90), format!("/page/{}", n % 3)));
    let topic = demo.topic("page-views", 6, views).await?;

    let summary = (demo.kafka.batch_consumer(demo.name("analytics")).topics([topic]))
        .members(2)
        .batch_records(1000)
        .max_wait(Duration::from_millis(200))
        .shutdown_on_signal()
        .stop_at_end()
        .run(|batch| async move {
            let mut counts = BTreeMap::new();
            for view in &batch {
                *counts.entry(str::from_utf8(view.value().unwrap_or_default())?).or_insert(0) += 1;
            }
            upsert(batch.context().worker_id(), &counts).await?;
            Ok(())
        })
        .await?;

    println!("loaded {} views", summary.handled());
    Ok(())
}

async fn upsert(worker: usize, counts: &BTreeMap<&str, u32>) -> std::io::Result<()> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    println!("worker {worker} added {counts:?}");
    Ok(())
}
