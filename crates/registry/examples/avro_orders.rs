//! Orders in Avro: a typed producer, and a typed consumer with a dead-letter topic.
//!
//! It runs on a mock cluster and a mock registry:
//! `cargo run -p milena-registry --features avro --example avro_orders`

use milena::Client;
use milena::producer::Record;
use milena::typed::Text;
use milena::worker::OnFailure;
use milena_mock::{MockCluster, MockRegistry};
use milena_registry::{Avro, Registry, Schema};
use serde::{Deserialize, Serialize};

const ORDER: &str = r#"{
    "type": "record", "name": "Order", "namespace": "shop",
    "fields": [
        {"name": "id", "type": "string"},
        {"name": "cents", "type": "long"},
        {"name": "coupon", "type": ["null", "string"], "default": null}
    ]
}"#;

#[derive(Debug, Serialize, Deserialize)]
struct Order {
    id: String,
    cents: i64,
    coupon: Option<String>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (cluster, mock_registry) = (MockCluster::start(1)?, MockRegistry::start()?);
    cluster.create_topic("orders", 3)?;
    cluster.create_topic("orders-dead", 1)?;

    let kafka = Client::connect(cluster.bootstrap()).await?;
    let registry = Registry::new(mock_registry.url())?;
    let codec = Avro::<Order>::new(&registry).schema(Schema::avro(ORDER));

    let producer = kafka.producer().build()?;
    let orders = producer.typed("orders").keys(Text).values(codec.clone());
    for number in 1..=3 {
        let order = Order { id: format!("o{number}"), cents: 1250 * number, coupon: None };
        orders.send(&order.id, &order).await?;
    }
    producer.send(Record::to("orders").value("this is not Avro")).await?;

    let summary = (kafka.throttled_consumer("billing").topics(["orders"]))
        .values(codec)
        .on_failure(OnFailure::dead_letter("orders-dead"))
        .stop_at_end()
        .run_each(|record| async move {
            println!("charging {:?}", record.value());
            Ok(())
        })
        .await?;
    println!("{} handled, and {} in orders-dead", summary.handled(), summary.dead_lettered());
    Ok(())
}
