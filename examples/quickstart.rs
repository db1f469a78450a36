//! Produces records, consumes them in a group of two, and shows what was committed.
//!
//! It runs against an in-process mock cluster, or against the cluster in `KAFKA_BROKERS`.

mod common;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use milena::producer::Record;
use tokio::sync::Notify;

const ORDERS: usize = 12;

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let (kafka, topic, group) =
        (&demo.kafka, demo.topic("orders", 4, []).await?, demo.name("billing"));

    let handled = Arc::new(Mutex::new(BTreeSet::new()));
    let consumers = kafka.batch_consumer(&group).topics([&topic]).members(2);
    let all_handled = Arc::new(Notify::new());
    let consumers = consumers.shutdown_on(all_handled.clone().notified_owned()).run(move |batch| {
        let mut handled = handled.lock().unwrap();
        for record in &batch {
            let value = String::from_utf8_lossy(record.value().unwrap_or_default());
            let (member, partition) = (batch.context().worker_id(), record.partition());
            println!("member {member} read {value:?} from partition {partition}");
            handled.insert((partition, record.offset()));
        }
        if handled.len() == ORDERS {
            all_handled.notify_one();
        }
        async { Ok(()) }
    });

    let producer = async {
        // Only so that the output shows both members at work.
        while !has_two_members(kafka, &group).await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let producer = kafka.producer().build()?;
        for order in 1..=ORDERS {
            let record = Record::to(&topic).key(format!("customer-{order}"));
            producer.enqueue(record.value(format!("order {order}"))).await?;
        }
        producer.close().await
    };

    let (summary, ()) = tokio::try_join!(consumers, producer)?;
    println!("produced {ORDERS} records and handled {}", summary.handled());
    for (partition, offset) in kafka.admin().list_group_offsets(&group).await? {
        println!("{group} committed offset {} in {partition}", offset.offset());
    }
    Ok(())
}

async fn has_two_members(kafka: &milena::Client, group: &str) -> bool {
    let groups = kafka.admin().describe_groups([group]).await.all().unwrap_or_default();
    let members = groups.iter().flat_map(|group| group.members());
    members.filter(|member| !member.assignment().is_empty()).count() == 2
}
