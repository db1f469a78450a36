//! Carries a trace from a producer to a consumer, in the W3C `traceparent` header that
//! OpenTelemetry's Kafka instrumentation for other languages reads and writes.
//!
//! With the `opentelemetry` crate, its propagator makes and parses the header's value.

mod common;

use milena::producer::Record;

const TRACEPARENT: &str = "traceparent";

#[tokio::main]
async fn main() -> common::Result {
    tracing_subscriber::fmt().init();
    let demo = common::Demo::start().await?;
    let topic = demo.topic("orders", 1, []).await?;

    let (trace_id, span_id) = (fastrand::u128(1..), fastrand::u64(1..));
    tracing::info!(trace_id = format!("{trace_id:032x}"), "placing an order");
    let traceparent = format!("00-{trace_id:032x}-{span_id:016x}-01");
    let producer = demo.kafka.producer().build()?;
    producer.send(Record::to(&topic).value("order 1").header(TRACEPARENT, traceparent)).await?;

    (demo.kafka.batch_consumer(demo.name("shipping")).topics([topic]).stop_at_end())
        .run(|batch| async move {
            for record in &batch {
                let header = record.headers().get(TRACEPARENT).and_then(|header| header.value());
                let mut fields = str::from_utf8(header.unwrap_or_default())?.split('-').skip(1);
                let (trace_id, parent_id) = (fields.next(), fields.next());
                tracing::info_span!("ship", trace_id, parent_id)
                    .in_scope(|| tracing::info!(offset = record.offset(), "shipping the order"));
            }
            Ok(())
        })
        .await?;
    Ok(())
}
