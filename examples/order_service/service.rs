//! Charges orders and writes receipts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use milena::Client;
use milena::producer::Producer;
use milena::worker::{Failure, Handle, OnFailure, Record, Summary};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

/// How long the bank is left alone after a failure.
const BREAKER_TIME: Duration = Duration::from_millis(300);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Names {
    pub(crate) group: String,
    pub(crate) orders: String,
    pub(crate) receipts: String,
    pub(crate) dead_letters: String,
}

/// Gives spans their trace ids. A real service also gives the provider an exporter.
pub(crate) fn trace_layer<S>() -> impl Layer<S>
where
    S: tracing::Subscriber + for<'a> LookupSpan<'a>,
{
    let tracer = SdkTracerProvider::builder().build().tracer("order-service");
    tracing_opentelemetry::layer().with_tracer(tracer).with_filter(LevelFilter::INFO)
}

/// Runs until SIGTERM or `stop`, and meanwhile answers `/live` and `/ready` on `probes`.
pub(crate) async fn serve(
    kafka: &Client,
    names: Names,
    probes: TcpListener,
    stop: impl Future + Send + 'static,
) -> Result<Summary> {
    let policy = OnFailure::retry(10)
        .backoff(Duration::from_millis(100), Duration::from_secs(10))
        .then_dead_letter(names.dead_letters);
    let consumer = (kafka.key_ordered_consumer(names.group).topics([names.orders]).concurrency(16))
        .on_failure(policy)
        .call_timeout(CALL_TIMEOUT)
        .shutdown_on_signal()
        .shutdown_on(stop);

    let routes = Router::new().route("/live", get(live)).route("/ready", get(ready));
    let server = axum::serve(probes, routes.with_state(consumer.handle()));
    let server = tokio::spawn(server.into_future());

    let billing =
        Arc::new(Billing { producer: kafka.producer().build()?, receipts: names.receipts });
    let summary = consumer.run_fn(async move |order: Record| billing.bill(order).await).await;
    server.abort();
    Ok(summary?)
}

struct Billing {
    producer: Producer,
    receipts: String,
}

impl Billing {
    async fn bill(&self, order: Record) -> Result<()> {
        // No retry can mend this, so the order becomes a dead letter at once.
        let cents = parse(&order).map_err(|error| Failure::permanent(error).into_error())?;

        let handle = order.context().handle();
        charge(cents).await.inspect_err(|_| handle.pause_for(BREAKER_TIME))?;

        // The receipt carries on the order's trace. If it cannot be sent in time it is dropped, so
        // that it is not written after the call has been retried.
        let receipt = order.copy_to(&self.receipts).deadline(Instant::now() + CALL_TIMEOUT / 2);
        self.producer.send(receipt).await.context("cannot write the receipt")?;
        Ok(())
    }
}

fn parse(order: &Record) -> Result<u64> {
    str::from_utf8(order.value().unwrap_or_default())?.parse().context("the amount is no number")
}

/// Stands for a bank that is now and then unavailable.
async fn charge(_cents: u64) -> Result<()> {
    sleep(Duration::from_millis(20)).await;
    anyhow::ensure!(fastrand::u8(..200) > 0, "the bank is unavailable");
    Ok(())
}

async fn live(State(consumer): State<Handle>) -> (StatusCode, String) {
    let health = consumer.health();
    (status(health.is_live(CALL_TIMEOUT * 2)), health.to_string())
}

async fn ready(State(consumer): State<Handle>) -> (StatusCode, String) {
    let health = consumer.health();
    (status(health.is_ready()), health.to_string())
}

fn status(is_well: bool) -> StatusCode {
    if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}
