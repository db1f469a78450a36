//! Keeps a connection open, and reports brokers that cannot be reached, as librdkafka does.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use milena::ErrorKind;
use milena::metrics::BrokerMetrics;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::oauth::Tokens;
use super::{ClientInner, Event, Events};
use crate::config::RDKafkaLogLevel;
use crate::error::{RDKafkaErrorCode as Code, code_of, io_cause};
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
        if self.bootstrap_count > 0 {
            let (kafka, events) = (self.kafka.clone(), self.events.clone());
            let monitor = Monitor {
                kafka,
                events,
                bootstrap_count: self.bootstrap_count,
                brokers: BTreeMap::new(),
            };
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
                    if let Ok(json) = collector.report(events.len(), &mut complete) {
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
    bootstrap_count: usize,
    brokers: BTreeMap<(Option<i32>, String), BrokerErrors>,
}

#[derive(Default)]
struct BrokerErrors {
    /// The broker's error count when it was last healthy, or when a failure was last reported.
    errors: u64,
    reported: Option<(Option<Code>, Instant)>,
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
        // Some applications exit at these errors, so a broker that is being dialled does not count.
        let is_down = |it: &BrokerMetrics| it.open_connections() == 0 && it.last_error().is_some();
        let failed = |is_bootstrap| {
            brokers.iter().filter(|it| it.id().is_none() == is_bootstrap && is_down(it)).count()
        };
        let known = self.kafka.known_brokers().len();
        // librdkafka tries one bootstrap address at a time, and forgets them once it knows the
        // brokers. So a dead address is news only while the client has found no way in.
        let has_no_way_in = known == 0 && failed(true) >= self.bootstrap_count;
        let are_all_down = has_no_way_in || (known > 0 && failed(false) >= known);

        let mut before = std::mem::take(&mut self.brokers);
        let mut has_new_failure = false;
        for broker in brokers.iter().filter(|it| it.id().is_some() || has_no_way_in) {
            let key = (broker.id(), broker.address().to_owned());
            let mut errors = before.remove(&key).unwrap_or_default();
            has_new_failure |= errors.report_failures(broker, &self.events);
            self.brokers.insert(key, errors);
        }
        if has_new_failure && are_all_down {
            let reason = format!("{0}/{0} brokers are down", failed(has_no_way_in));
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
        let code = code_of_failure(error);
        let is_repeat =
            self.reported.is_some_and(|(last, at)| last == code && at.elapsed() < REPEAT_INTERVAL);
        if is_repeat || broker.errors() <= self.errors + tolerated {
            return false;
        }
        *self = Self { errors: broker.errors(), reported: Some((code, Instant::now())) };
        match code {
            Some(code) => {
                events.log(RDKafkaLogLevel::Error, "FAIL", error.to_string());
                events.push(Event::Error(code, error.to_string()));
            }
            None => events.log(RDKafkaLogLevel::Warning, "FAIL", error.to_string()),
        }
        true
    }
}

/// A peer that hangs up has none, since librdkafka only logs that.
fn code_of_failure(error: &milena::Error) -> Option<Code> {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotFound, UnexpectedEof};

    match (error.kind(), io_cause(error)) {
        (ErrorKind::Authentication | ErrorKind::Tls, _) => Some(code_of(error)),
        (ErrorKind::Connection, Some(NotFound)) => Some(Code::Resolve),
        (
            ErrorKind::Connection,
            Some(BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof),
        ) => None,
        (ErrorKind::Connection, None) if error.source().is_none() => None,
        _ => Some(Code::BrokerTransportFailure),
    }
}
