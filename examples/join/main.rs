//! Joins a stream of clicks to a table of customers.

#[path = "../common/mod.rs"]
mod common;
mod service;

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let customers = (0..1000).map(|n| (n.to_string(), format!("customer {n}")));
    let customers = demo.topic("customers", 4, customers).await?;
    let clicks = (0..20_000).map(|n| ((n % 1000).to_string(), format!("click {n}")));
    let clicks = demo.topic("clicks", 4, clicks).await?;
    let output = demo.topic("enriched", 4, []).await?;

    let consumer = demo.kafka.key_ordered_consumer(demo.name("enricher")).topics([clicks]);
    let summary = service::serve(&demo.kafka, consumer.stop_at_end(), &customers, &output).await?;

    let reader = demo.kafka.consumer().group(demo.name("reader")).topics([output]).build()?;
    let (mut read, mut hits) = (0, 0);
    while read < summary.handled() {
        let batch = match reader.recv().await {
            Ok(batch) => batch,
            Err(error) if error.is_fatal() => return Err(error.into()),
            Err(error) => {
                eprintln!("{error}");
                continue;
            }
        };
        read += batch.len() as u64;
        hits += batch.iter().filter(|click| click.header_text("customer").is_some()).count();
    }
    println!("{hits} of {read} clicks found their customer");
    Ok(())
}
