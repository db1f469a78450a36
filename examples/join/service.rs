//! Adds the customer to each click. Each instance holds only the customers of its own partitions.

use std::sync::Arc;

use milena::Client;
use milena::worker::{Builder, KeyOrdered, Summary};

/// The clicks that `consumer` reads must be co-partitioned with the `customers` topic.
pub(crate) async fn serve(
    kafka: &Client,
    consumer: Builder<KeyOrdered>,
    customers: &str,
    output: &str,
) -> milena::Result<Summary> {
    let customers = kafka.table(customers).co_partitioned()?;
    let output = Arc::new((kafka.producer().build()?, output.to_owned()));
    (consumer.table(&customers).shutdown_on_signal())
        .run_each(async move |click| {
            let (producer, topic) = &*output;
            let customer = customers.join(&click).await?;
            producer.send(click.copy_to(topic).nullable_header("customer", customer)).await?;
            Ok(())
        })
        .await
}
