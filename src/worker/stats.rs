//! What a handler consumer reports, while it runs and when it ends.

use tokio::time::Instant;

use super::Health;
use super::control::Control;
use crate::Client;
use crate::consumer::PartitionStatus;
use crate::metrics::{Distribution, Metrics};
use crate::sync::lock;
use crate::topic::TopicPartition;

/// What became of the records of one run.
#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub(super) handled: u64,
    pub(super) retried: u64,
    pub(super) skipped: u64,
    pub(super) dead_lettered: u64,
    pub(super) abandoned: Vec<PartitionStatus>,
}

impl Summary {
    /// Records that the handler finished.
    pub fn handled(&self) -> u64 {
        self.handled
    }

    /// Failures of records that led to a retry, in place or through the retry topic.
    pub fn retried(&self) -> u64 {
        self.retried
    }

    /// Failed records that were skipped. In a queue consumer they were rejected, or had used up their
    /// deliveries.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Failed records that went to the dead-letter topic.
    pub fn dead_lettered(&self) -> u64 {
        self.dead_lettered
    }

    /// The partitions whose calls were cancelled because the shutdown timeout ran out. Each will be
    /// read again from its [`done`](PartitionStatus::done) offset.
    pub fn abandoned(&self) -> &[PartitionStatus] {
        &self.abandoned
    }
}

/// What the engine counts as it goes.
#[derive(Debug, Clone, Default)]
pub(super) struct RunMetrics {
    pub(super) summary: Summary,
    pub(super) records_per_call: Distribution,
    pub(super) handler_micros: Distribution,
    pub(super) last_progress: Option<Instant>,
}

impl RunMetrics {
    pub(super) fn add(&mut self, mut more: Summary) {
        if more.handled + more.skipped + more.dead_lettered > 0 {
            self.last_progress = Some(Instant::now());
        }
        let summary = &mut self.summary;
        summary.handled += more.handled;
        summary.retried += more.retried;
        summary.skipped += more.skipped;
        summary.dead_lettered += more.dead_lettered;
        summary.abandoned.append(&mut more.abandoned);
    }
}

/// A snapshot of the metrics, from [`Handle::stats`](super::Handle::stats) or
/// [`on_stats`](super::Builder::on_stats). Counts start with the run.
#[derive(Debug, Clone)]
pub struct Stats {
    metrics: RunMetrics,
    members_alive: usize,
    partitions: Vec<PartitionStatus>,
    paused: Vec<TopicPartition>,
    health: Health,
    client: Metrics,
}

impl Stats {
    pub(super) fn of(control: &Control) -> Self {
        let mut members = control.members();
        let alive = members.iter().filter(|member| !member.has_left()).count();
        // While others go on, they may have taken over the partitions of those that have left.
        members.retain(|member| alive == 0 || !member.has_left());
        let assignments = members.iter().flat_map(|member| member.assignments());
        let paused = assignments.filter(|it| it.has_records_in_flight() || it.is_paused());
        let metrics = lock(&control.metrics).clone();
        let share_member = control.share_member();
        let shared = share_member.iter().flat_map(|consumer| consumer.assignment());
        let shared = Vec::from_iter(shared.map(|name| {
            let is_paused = control.is_paused(&name);
            PartitionStatus::without_offsets(name, is_paused)
        }));
        let paused = (paused.map(|assigned| assigned.name().clone()))
            .chain(shared.iter().filter(|it| it.is_paused()).map(|it| it.partition().clone()));
        Self {
            metrics,
            members_alive: alive + usize::from(share_member.is_some()),
            paused: paused.collect(),
            partitions: members.iter().flat_map(|member| member.status()).chain(shared).collect(),
            health: Health::of(control),
            client: control.client.as_ref().map(Client::metrics).unwrap_or_default(),
        }
    }

    /// What has become of the records so far.
    pub fn summary(&self) -> &Summary {
        &self.metrics.summary
    }

    /// How many records each call was given.
    pub fn records_per_call(&self) -> &Distribution {
        &self.metrics.records_per_call
    }

    /// How long each call took, in microseconds.
    pub fn handler_micros(&self) -> &Distribution {
        &self.metrics.handler_micros
    }

    /// The group members that are running.
    pub fn members_alive(&self) -> usize {
        self.members_alive
    }

    /// Another name for [`members_alive`](Self::members_alive).
    pub fn workers_alive(&self) -> usize {
        self.members_alive()
    }

    /// The offsets between the first unfinished record and the end, over all assigned partitions.
    ///
    /// A queue consumer knows no offsets, and gives 0. Its group's lag comes from
    /// [`list_share_group_offsets`](crate::admin::Admin::list_share_group_offsets).
    pub fn lag(&self) -> u64 {
        self.partitions.iter().filter_map(PartitionStatus::done_lag).fold(0, u64::saturating_add)
    }

    /// Every assigned partition.
    pub fn partitions(&self) -> &[PartitionStatus] {
        &self.partitions
    }

    /// The partitions that are waiting for the handler, for a retry to become due, or for a resume.
    pub fn paused(&self) -> &[TopicPartition] {
        &self.paused
    }

    /// The client's own metrics.
    pub fn client(&self) -> &Metrics {
        &self.client
    }

    /// The consumer's health at the same moment.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Gives these stats to the `metrics` crate's recorder, under names that start with
    /// `milena_handler_` and with a `consumer` label. The client's own metrics have
    /// [their own `export`](Metrics::export).
    #[cfg(feature = "metrics")]
    pub fn export(&self, consumer: &str) {
        use crate::metrics::{export_distribution, export_totals};

        let labels = [::metrics::Label::new("consumer", consumer.to_owned())];
        let (summary, health) = (self.summary(), self.health());
        let totals = [
            ("milena_handler_records_handled_total", summary.handled),
            ("milena_handler_records_retried_total", summary.retried),
            ("milena_handler_records_skipped_total", summary.skipped),
            ("milena_handler_records_dead_lettered_total", summary.dead_lettered),
        ];
        export_totals(&totals, &labels);
        export_distribution("milena_handler_call_records", self.records_per_call(), &labels);
        export_distribution("milena_handler_call_microseconds", self.handler_micros(), &labels);
        let seconds = |time: Option<std::time::Duration>| time.unwrap_or_default().as_secs_f64();
        for (name, value) in [
            ("milena_handler_ready", f64::from(health.is_ready())),
            ("milena_handler_workers", self.members_alive as f64),
            ("milena_handler_partitions", self.partitions.len() as f64),
            ("milena_handler_lag", self.lag() as f64),
            ("milena_handler_oldest_call_seconds", seconds(health.oldest_call())),
            ("milena_handler_since_progress_seconds", seconds(health.since_progress())),
        ] {
            ::metrics::gauge!(name, labels.iter()).set(value);
        }
    }
}
