//! Keeps a connection open, and reports brokers that cannot be reached, as librdkafka does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use milena::metrics::BrokerMetrics;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::oauth::Tokens;
use super::{Event, Events, ClientInner};
use crate::config::RDKafkaLogLevel;
use crate::error::{RDKafkaErrorCode as Code, code_of};
use crate::statistics::{Collector, Statistics};

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How long before the same failure of the same broker is reported again.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);

impl ClientInner {
    /// Starts the connection monitor and the statistics timer. `complete` adds a producer's or
    /// consumer's own metrics.
    pub(crate) fn start_monitoring(
        &self,
        mut complete: impl FnMut(&mut Statistics) + Send + 'static,
    ) {
        self.debug("INIT", || format!("{} initialized", self.name));
        if self.has_brokers {
            let (kafka, events) = (self.kafka.clone(), self.events.clone());
            let monitor = Monitor { kafka, events, brokers: BTreeMap::new() };
            self.runtime().spawn(monitor.run(self.tokens.clone()));
        }
        if let Some(interval) = self.config.interval("statistics.interval.ms") {
            let (mut collector, events) = (Collector::new(self), self.events.clone());
            self.runtime().spawn(async move {
                let mut ticks = tokio::time::interval(interval);
                ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
                ticks.tick().await;
                loop {
                    ticks.tick().await;
                    let statistics = collector.collect(events.len(), &mut complete);
                    if let Ok(json) = serde_json::to_vec(&statistics) {
                        events.push(Event::Statistics(json));
                    }
                }
            });
        }
    }
}

struct Monitor {
    kafka: milena::Client,
    events: Arc<Events>,
    brokers: BTreeMap<(Option<i32>, String), BrokerErrors>,
}

#[derive(Default)]
struct BrokerErrors {
    /// The broker's error count when it was last healthy, or when a failure was last reported.
    errors: u64,
    reported: Option<(Code, Instant)>,
}

impl Monitor {
    async fn run(mut self, tokens: Option<Tokens>) {
        let mut dial: Option<JoinHandle<_>> = None;
        loop {
            let metrics = self.kafka.metrics();
            let brokers = metrics.brokers();
            let is_connected =
                brokers.iter().any(|it| it.id().is_some() && it.open_connections() > 0);
            let can_log_in = tokens.as_ref().is_none_or(|tokens| tokens.live().is_some());
            if !is_connected && can_log_in && dial.as_ref().is_none_or(JoinHandle::is_finished) {
                let kafka = self.kafka.clone();
                dial = Some(tokio::spawn(async move { kafka.ping().await }));
            }
            self.report_failures(brokers);
            sleep(CHECK_INTERVAL).await;
        }
    }

    fn report_failures(&mut self, brokers: &[BrokerMetrics]) {
        let mut before = std::mem::take(&mut self.brokers);
        let mut has_new_failure = false;
        for broker in brokers {
            let key = (broker.id(), broker.address().to_owned());
            let mut errors = before.remove(&key).unwrap_or_default();
            has_new_failure |= errors.report_failures(broker, &self.events);
            self.brokers.insert(key, errors);
        }
        // Some applications exit at this error, so a broker that is being dialled does not count.
        let is_down = |it: &BrokerMetrics| it.open_connections() == 0 && it.last_error().is_some();
        if has_new_failure && brokers.iter().all(is_down) {
            let reason = format!("{0}/{0} brokers are down", brokers.len());
            self.events.push(Event::Error(Code::AllBrokersDown, reason));
        }
    }
}

impl BrokerErrors {
    /// Reports a new failure of the broker, and returns whether there was one.
    fn report_failures(&mut self, broker: &BrokerMetrics, events: &Events) -> bool {
        let Some(error) = broker.last_error().filter(|_| broker.open_connections() == 0) else {
            *self = Self { errors: broker.errors(), reported: None };
            return false;
        };
        // A broken connection is reported only once reconnecting has failed too.
        let tolerated = u64::from(broker.connects() > 0);
        let code = match code_of(error) {
            code @ (Code::Authentication | Code::SSL) => code,
            _ => Code::BrokerTransportFailure,
        };
        let is_repeat =
            self.reported.is_some_and(|(last, at)| last == code && at.elapsed() < REPEAT_INTERVAL);
        if is_repeat || broker.errors() <= self.errors + tolerated {
            return false;
        }
        *self = Self { errors: broker.errors(), reported: Some((code, Instant::now())) };
        events.log(RDKafkaLogLevel::Error, "FAIL", error.to_string());
        events.push(Event::Error(code, error.to_string()));
        true
    }
}
