//! Turns a client's metrics into the page that Prometheus scrapes, beside a readiness check.
//!
//! Run it with `--features metrics`. In a service, the two functions are the bodies of the
//! `/metrics` and `/ready` routes.

mod common;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use milena::Client;

fn metrics_page(kafka: &Client, prometheus: &PrometheusHandle) -> String {
    kafka.metrics().export("billing");
    prometheus.render()
}

async fn ready_page(kafka: &Client) -> (u16, String) {
    match kafka.ready().await {
        Ok(()) => (200, "ready".to_owned()),
        Err(error) => (503, error.to_string()),
    }
}

#[tokio::main]
async fn main() -> common::Result {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let demo = common::Demo::start().await?;
    let topic = demo.topic("orders", 1, (0..1000).map(|n| (n.to_string(), "paid".into()))).await?;

    let consumer = demo.kafka.consumer().group(demo.name("billing")).topics([topic]).build()?;
    consumer.recv().await?.done();
    consumer.commit().await?;

    println!("{}", metrics_page(&demo.kafka, &prometheus));
    println!("{:?}", ready_page(&demo.kafka).await);
    Ok(consumer.close().await?)
}
