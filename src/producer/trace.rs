//! Puts the current span's W3C trace context into a record's headers.

use opentelemetry::propagation::{Injector, TextMapPropagator};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::Record;

/// Outside a trace the record stays as it is. Inside one, the context replaces any that the record
/// has kept from the one that it was copied from.
pub(super) fn add_context(record: Record<'_>) -> Record<'_> {
    let mut fields = Fields::default();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut fields);
    fields.0.into_iter().fold(record, |record, (name, value)| {
        let record = record.without_header(&name);
        if value.is_empty() { record } else { record.header(name, value) }
    })
}

#[derive(Default)]
struct Fields(Vec<(String, String)>);

impl Injector for Fields {
    fn set(&mut self, key: &str, value: String) {
        self.0.push((key.to_owned(), value));
    }
}
