//! Traces that pass from a producer to a handler.

use milena::producer::Record;
use milena::worker::Batch;
use opentelemetry::trace::{Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, info_span};
use tracing_subscriber::layer::SubscriberExt;

use super::Seen;
use crate::support::logs::keep_every_log_line_enabled;
use crate::support::{client, client_builder, mock};

struct Spans(Seen<SpanData>);

impl std::fmt::Debug for Spans {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Spans")
    }
}

impl SpanExporter for Spans {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        batch.into_iter().for_each(|span| self.0.push(span));
        Ok(())
    }
}

fn collect_spans() -> (impl Fn(&str) -> Vec<SpanData>, DefaultGuard) {
    keep_every_log_line_enabled();
    let spans = Seen::new();
    let provider = SdkTracerProvider::builder().with_simple_exporter(Spans(spans.clone())).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(layer);
    let named = move |name: &str| spans.all().into_iter().filter(|it| it.name == name).collect();
    (named, tracing::subscriber::set_default(subscriber))
}

#[tokio::test(start_paused = true)]
async fn a_handler_continues_the_trace_of_one_record_and_links_to_those_of_a_batch() {
    let (spans, _subscriber) = collect_spans();
    let cluster = mock(1, &[("t", 1), ("out", 1)]);
    let kafka = client_builder(&cluster).propagate_traces().build().unwrap();
    let producer = kafka.producer().build().unwrap();
    for _ in 0..2 {
        producer.send(Record::to("t")).instrument(info_span!("checkout")).await.unwrap();
    }
    producer.send(Record::to("t").header("traceparent", "not a trace")).await.unwrap();
    let origins = Vec::from_iter(spans("checkout").into_iter().map(|span| span.span_context));

    let each = kafka.throttled_consumer("each").topics(["t"]).stop_at_end();
    let run = each.run_each(async move |record| {
        producer.send(record.copy_to("out")).await?;
        if record.offset() == 2 { Err("on purpose".into()) } else { Ok(()) }
    });
    run.await.unwrap_err();
    let calls = spans("process");
    for (call, origin) in calls.iter().zip(&origins) {
        assert_eq!(call.span_context.trace_id(), origin.trace_id());
        assert_eq!((call.parent_span_id, &call.status), (origin.span_id(), &Status::Unset));
    }
    assert!(calls.len() == 3 && matches!(calls[2].status, Status::Error { .. }));

    let copies = kafka.consumer().group("reader").topics(["out"]).build().unwrap().recv().await;
    for (copy, call) in copies.unwrap().iter().zip(&calls) {
        let (trace, span) = (call.span_context.trace_id(), call.span_context.span_id());
        assert_eq!(copy.header_text("traceparent"), Some(&*format!("00-{trace}-{span}-01")));
        assert_eq!(copy.headers().len(), 1);
    }

    let batches = kafka.batch_consumer("batches").topics(["t"]).stop_at_end();
    batches.run(|_: Batch| async { Ok(()) }).await.unwrap();
    let links = spans("process").pop().unwrap().links;
    let linked = Vec::from_iter(links.iter().map(|link| link.span_context.span_id()));
    assert_eq!(linked, Vec::from_iter(origins.iter().map(|origin| origin.span_id())));
}

#[tokio::test(start_paused = true)]
async fn the_feature_alone_adds_no_header() {
    let (_spans, _subscriber) = collect_spans();
    let cluster = mock(1, &[("t", 1)]);
    let kafka = client(&cluster);
    let producer = kafka.producer().build().unwrap();
    producer.send(Record::to("t")).instrument(info_span!("checkout")).await.unwrap();
    let batch = kafka.consumer().group("g").topics(["t"]).build().unwrap().recv().await.unwrap();
    assert!(batch.first().unwrap().headers().is_empty());
}
