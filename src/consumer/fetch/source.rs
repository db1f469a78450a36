//! The task that fetches from one broker, on a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::Instrument;

use super::plan::{Ask, Fetch, Plan};
use super::response::Harvest;
use super::session::{Delta, Entry, Session};
use crate::cluster::{Backoff, Link};
use crate::config::{ConsumerSettings, Isolation, wire_millis};
use crate::consumer::engine::Shared;
use crate::error::{Error, Result};
use crate::topic::TopicPartition;
use crate::wire;

const FIRST_WITH_SESSIONS: i16 = 7;
const LAST_WITH_NAMES: i16 = 12;
/// Longer than most rebalances, so that one does not cost a connection.
const RETIREMENT: Duration = Duration::from_secs(60);
/// A broker may answer early with only a new watermark, but not many times in a row.
const MAX_HASTY_REPLIES: u32 = 8;

pub(crate) struct Source {
    shared: Arc<Shared>,
    broker: i32,
    called: Arc<Notify>,
    link: Link,
    session: Session,
    settings: ConsumerSettings,
    hasty_replies: u32,
    backoff: Backoff,
}

impl Source {
    pub(crate) fn new(
        shared: Arc<Shared>,
        settings: ConsumerSettings,
        broker: i32,
        called: Arc<Notify>,
    ) -> Self {
        let (link, backoff) = (shared.cluster.link(broker), shared.cluster.backoff());
        let session = Session::default();
        Self { shared, broker, called, link, session, settings, hasty_replies: 0, backoff }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let now = Instant::now();
            let plan = self.shared.lock().plan(self.broker, now);
            match plan {
                Plan::Fetch(fetch) => self.fetch(fetch, now).await,
                Plan::Wait(until) => {
                    let called =
                        timeout_at(until.unwrap_or(now + RETIREMENT), self.called.notified());
                    if called.await.is_err() && self.shared.lock().retire(self.broker) {
                        return;
                    }
                }
            }
        }
    }

    async fn fetch(&mut self, fetch: Fetch, started: Instant) {
        let wait = fetch.wait;
        let harvest = match self.exchange(&fetch).await {
            Ok(response) => Harvest::new(response, &fetch.asks, &self.settings),
            Err(error) => {
                self.session.restart();
                return self.shared.lock().fail_fetch(self.broker, fetch, &error);
            }
        };
        let progressed = self.shared.lock().take_harvest(self.broker, fetch, harvest);
        if progressed || started.elapsed() > wait / 2 {
            self.hasty_replies = 0;
            self.backoff.reset();
        } else if self.hasty_replies < MAX_HASTY_REPLIES {
            self.hasty_replies += 1;
        } else {
            sleep(self.backoff.next_delay()).await;
        }
    }

    async fn exchange(&mut self, fetch: &Fetch) -> Result<FetchResponse> {
        let connection = self.link.connection().await?;
        let has_ids = fetch.asks.iter().all(|ask| ask.entry.topic_id.is_some());
        let newest = if has_ids { i16::MAX } else { LAST_WITH_NAMES };
        let version = connection.versions().pick_in::<FetchRequest>(..=newest)?;

        // Within a session the broker repeats no watermarks, even to a partition's next tenure.
        let is_blind = |ask: &Ask| ask.lacks_watermarks && self.session.contains(&ask.name);
        if version < FIRST_WITH_SESSIONS || fetch.asks.iter().any(is_blind) {
            self.session.restart();
        }
        // The broker fills the response in this order, so those served longest ago go first.
        let mut order: Vec<&Ask> = fetch.asks.iter().collect();
        order.sort_by_key(|ask| ask.served);
        let wanted = order.into_iter().map(|ask| (ask.name.clone(), ask.entry)).collect();
        let delta = self.session.next(wanted, version);

        let timeout = self.shared.cluster.settings().request_timeout + fetch.wait;
        let reply = connection.send(&self.request(fetch, &delta), version, timeout);
        let span = tracing::debug_span!(
            "poll",
            otel.kind = "client",
            messaging.system = "kafka",
            messaging.operation.name = "poll",
            messaging.operation.r#type = "receive",
            server.address = connection.endpoint().address.host,
            server.port = connection.endpoint().address.port,
        );
        let response = reply.instrument(span).await?;
        Error::check(response.error_code)
            .map_err(|error| error.at_broker(connection.endpoint()))?;
        self.session.confirm(response.session_id);
        Ok(response)
    }

    fn request(&self, fetch: &Fetch, delta: &Delta) -> FetchRequest {
        let partition = |(name, entry): &(TopicPartition, Entry)| {
            FetchPartition::default()
                .with_partition(name.partition())
                .with_current_leader_epoch(entry.leader_epoch.unwrap_or(-1))
                .with_fetch_offset(entry.offset)
                .with_partition_max_bytes(entry.max_bytes)
        };
        let topics = by_adjacent_topic(&delta.changed).map(|run| {
            FetchTopic::default()
                .with_topic(wire::topic_name(run[0].0.topic()))
                .with_topic_id(run[0].1.topic_id.unwrap_or_default())
                .with_partitions(run.iter().map(partition).collect())
        });
        let forgotten = by_adjacent_topic(&delta.forgotten).map(|run| {
            ForgottenTopic::default()
                .with_topic(wire::topic_name(run[0].0.topic()))
                .with_topic_id(run[0].1.topic_id.unwrap_or_default())
                .with_partitions(run.iter().map(|(name, _)| name.partition()).collect())
        });
        let size = |bytes: usize| i32::try_from(bytes).unwrap_or(i32::MAX);
        let rack =
            self.shared.cluster.settings().rack.as_deref().filter(|_| fetch.accepts_follower);
        FetchRequest::default()
            .with_max_wait_ms(wire_millis(fetch.wait))
            .with_min_bytes(size(self.settings.fetch_min_bytes.min(fetch.room.bytes())))
            .with_max_bytes(size(fetch.room.bytes()))
            .with_isolation_level(i8::from(self.settings.isolation == Isolation::ReadCommitted))
            .with_session_id(delta.id)
            .with_session_epoch(delta.epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
            .with_rack_id(wire::str_bytes(rack.unwrap_or_default()))
    }
}

/// A topic may come up more than once, which keeps the order of the partitions.
fn by_adjacent_topic(
    entries: &[(TopicPartition, Entry)],
) -> impl Iterator<Item = &[(TopicPartition, Entry)]> {
    entries.chunk_by(|(a, _), (b, _)| a.topic() == b.topic())
}
