//! The span of a call, and how it is tied to the traces of its records.

use tracing::{Level, Span};

use super::assignment::RecordSlice;
use super::engine::Engine;

macro_rules! process_span {
    ($level:expr, $slices:expr, $count:expr) => {
        tracing::span!(
            $level,
            "process",
            otel.kind = "consumer",
            otel.status_code = tracing::field::Empty,
            messaging.system = "kafka",
            messaging.operation.r#type = "process",
            messaging.destination.name = $slices.first().map(|slice| slice.records.topic()),
            messaging.batch.message_count = $count,
        )
    };
}

impl Engine {
    pub(super) fn span(&self, slices: &[RecordSlice], count: usize) -> Span {
        if !self.control.client.as_ref().is_some_and(crate::Client::propagates_traces) {
            return process_span!(Level::DEBUG, slices, count);
        }
        // The usual filter must let it through, or the trace would break here.
        let span = process_span!(Level::INFO, slices, count);
        #[cfg(feature = "opentelemetry")]
        traces::attach(&span, slices, count);
        span
    }
}

#[cfg(feature = "opentelemetry")]
mod traces {
    use opentelemetry::Context;
    use opentelemetry::propagation::{Extractor, TextMapPropagator};
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    use super::RecordSlice;
    use crate::consumer::RecordRef;

    /// As many as OpenTelemetry keeps by default.
    const MAX_LINKS: usize = 128;

    /// A span has one parent, so that of a batch only links to its records' traces.
    pub(super) fn attach(span: &Span, slices: &[RecordSlice], count: usize) {
        if span.is_disabled() {
            return;
        }
        let propagator = TraceContextPropagator::new();
        let records = slices.iter().flat_map(|slice| &slice.records);
        let mut contexts = records
            .map(|record| propagator.extract_with_context(&Context::new(), &Fields(record)))
            .filter(|context| context.span().span_context().is_valid());
        if count == 1 {
            // This fails only if the subscriber has no OpenTelemetry layer.
            let _untraced = contexts.next().map(|parent| span.set_parent(parent));
            return;
        }
        let mut links = Vec::new();
        while let Some(context) = contexts.next().filter(|_| links.len() < MAX_LINKS) {
            let link = context.span().span_context().clone();
            if !links.contains(&link) {
                links.push(link);
            }
        }
        links.into_iter().for_each(|link| span.add_link(link));
    }

    struct Fields<'a>(RecordRef<'a>);

    impl Extractor for Fields<'_> {
        fn get(&self, key: &str) -> Option<&str> {
            self.0.header_text(key)
        }

        fn keys(&self) -> Vec<&str> {
            self.0.headers().filter_map(|it| str::from_utf8(it.key_bytes()).ok()).collect()
        }
    }
}
