//! A service as a team would run it: with a circuit breaker, dead letters, probes, traces and a
//! clean shutdown. It needs `--features opentelemetry`.

#[path = "../common/mod.rs"]
mod common;
mod service;

use milena::producer::Record;
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

#[tokio::main]
async fn main() -> common::Result {
    let log = tracing_subscriber::fmt::layer().with_filter(LevelFilter::WARN);
    tracing_subscriber::registry().with(log).with(service::trace_layer()).init();
    let demo = common::Demo::start_with(|client| client.propagate_traces()).await?;
    let names = service::Names {
        group: demo.name("billing"),
        orders: demo.topic("orders", 4, []).await?,
        receipts: demo.topic("receipts", 1, []).await?,
        dead_letters: demo.topic("orders-dead", 1, []).await?,
    };

    let producer = demo.kafka.producer().build()?;
    for number in 0..=500 {
        let amount = if number == 7 { "a lot".to_owned() } else { (100 + number).to_string() };
        let order = Record::to(&names.orders).key(format!("customer-{}", number % 50));
        producer.enqueue(order.value(amount)).instrument(info_span!("checkout")).await?;
    }
    producer.close().await?;

    // A real service runs until SIGTERM. This one also stops once it has written every receipt.
    let receipts = demo.kafka.consumer().group(demo.name("reader")).topics([&names.receipts]);
    let receipts = receipts.build()?;
    let all_written = async move {
        let mut count = 0;
        while count < 500 {
            let batch = match receipts.recv().await {
                Ok(batch) => batch,
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => {
                    eprintln!("{error}");
                    continue;
                }
            };
            if let Some(receipt) = batch.first().filter(|_| count == 0) {
                println!("the first receipt's trace: {:?}", receipt.header_text("traceparent"));
            }
            count += batch.len();
        }
        Ok::<_, milena::Error>(())
    };

    let probes = TcpListener::bind("127.0.0.1:0").await?;
    println!("probes at http://{}/live and /ready", probes.local_addr()?);
    let summary = service::serve(&demo.kafka, names, probes, all_written).await?;
    let (handled, retried, dead) = (summary.handled(), summary.retried(), summary.dead_lettered());
    println!("{handled} charged, {retried} retried, {dead} in the dead-letter topic");
    Ok(())
}
