//! Calls a webhook for each event: many customers at once, each customer's events in order, all
//! from a single partition.

mod common;

use std::time::{Duration, Instant};

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let events = ["created", "paid", "shipped"]
        .into_iter()
        .flat_map(|event| (0..100).map(move |n| (format!("customer-{n}"), event.to_owned())));
    let topic = demo.topic("order-events", 1, events).await?;

    let start = Instant::now();
    let summary = (demo.kafka.key_ordered_consumer(demo.name("webhooks")).topics([topic]))
        .concurrency(50)
        .shutdown_on_signal()
        .stop_at_end()
        .run(|batch| async move {
            for event in &batch {
                post(event.key().unwrap_or_default(), event.value().unwrap_or_default()).await?;
            }
            Ok(())
        })
        .await?;

    println!("made {} calls of 100 ms in {:.1?}", summary.handled(), start.elapsed());
    Ok(())
}

async fn post(customer: &[u8], event: &[u8]) -> std::io::Result<()> {
    tokio::time::sleep(Duration::from_millis(100)).await;
    if customer == b"customer-7" {
        println!("customer-7: {}", event.escape_ascii());
    }
    Ok(())
}
