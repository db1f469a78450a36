//! A snapshot as counters and gauges of the `metrics` crate.

use ::metrics::{Label, counter, gauge};

use super::{Distribution, Metrics};

const QUANTILES: [(&str, f64); 3] = [("0.5", 0.5), ("0.9", 0.9), ("0.99", 0.99)];

impl Metrics {
    /// Gives these metrics to the `metrics` crate's recorder, under names that start with
    /// `milena_` and with a `client` label. Call it before each scrape, or on a timer.
    pub fn export(&self, client: &str) {
        let client = vec![Label::new("client", client.to_owned())];
        let totals = [
            ("milena_records_written_total", self.records_written()),
            ("milena_records_failed_total", self.records_failed()),
            ("milena_batch_retries_total", self.batch_retries()),
            ("milena_records_delivered_total", self.records_delivered()),
            ("milena_bytes_delivered_total", self.bytes_delivered()),
            ("milena_rebalances_total", self.rebalances()),
            ("milena_commits_total", self.commits()),
            ("milena_commits_failed_total", self.commits_failed()),
        ];
        export_totals(&totals, &client);
        export_distribution("milena_batch_records", self.batch_records(), &client);
        export_distribution("milena_batch_bytes", self.batch_bytes(), &client);
        if let Some(age) = self.metadata_age() {
            gauge!("milena_metadata_age_seconds", client.iter()).set(age);
        }

        for broker in self.brokers() {
            let name = broker.id().map_or_else(|| broker.address().to_owned(), |id| id.to_string());
            let labels = with(&client, [("broker", name)]);
            let totals = [
                ("milena_broker_connects_total", broker.connects()),
                ("milena_broker_errors_total", broker.errors()),
                ("milena_broker_timeouts_total", broker.timeouts()),
                ("milena_broker_batch_retries_total", broker.batch_retries()),
                ("milena_broker_requests_total", broker.requests()),
                ("milena_broker_sent_bytes_total", broker.bytes_sent()),
                ("milena_broker_received_bytes_total", broker.bytes_received()),
                (
                    "milena_broker_throttled_milliseconds_total",
                    broker.throttled().as_millis() as u64,
                ),
            ];
            export_totals(&totals, &labels);
            export_distribution(
                "milena_broker_round_trip_microseconds",
                broker.round_trip_micros(),
                &labels,
            );
            export_distribution(
                "milena_broker_batch_wait_microseconds",
                broker.batch_wait_micros(),
                &labels,
            );
            gauge!("milena_broker_requests_in_flight", labels.iter())
                .set(broker.requests_in_flight() as f64);
            gauge!("milena_broker_open_connections", labels).set(broker.open_connections() as f64);
        }

        for metrics in self.partitions() {
            let (topic, number) = (metrics.partition().topic(), metrics.partition().partition());
            let role = if metrics.is_consumed() { "consumer" } else { "producer" };
            let partition_labels =
                [("topic", topic.into()), ("partition", number.to_string()), ("role", role.into())];
            let labels = with(&client, partition_labels);
            if let Some(lag) = metrics.lag() {
                gauge!("milena_partition_lag", labels.clone()).set(lag as f64);
            }
            if let Some(lag) = metrics.done_lag() {
                gauge!("milena_partition_done_lag", labels.clone()).set(lag as f64);
            }
            gauge!("milena_partition_buffered_bytes", labels).set(metrics.buffered_bytes() as f64);
        }
    }
}

fn with<const N: usize>(labels: &[Label], more: [(&'static str, String); N]) -> Vec<Label> {
    labels.iter().cloned().chain(more.map(|(name, value)| Label::new(name, value))).collect()
}

pub(crate) fn export_totals(totals: &[(&'static str, u64)], labels: &[Label]) {
    for &(name, total) in totals {
        counter!(name, labels.iter()).absolute(total);
    }
}

/// In the form of a Prometheus summary. The crate's histograms take only single values.
pub(crate) fn export_distribution(
    name: &'static str,
    distribution: &Distribution,
    labels: &[Label],
) {
    counter!(format!("{name}_count"), labels.iter()).absolute(distribution.count());
    counter!(format!("{name}_sum"), labels.iter()).absolute(distribution.sum());
    for (label, share) in QUANTILES {
        let labels = with(labels, [("quantile", label.to_owned())]);
        gauge!(name, labels).set(distribution.quantile(share) as f64);
    }
}
