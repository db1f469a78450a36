//! The task that fetches from one broker, on a connection of its own.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::link_speed::LinkSpeed;
use super::messages::{self, LAST_VERSION_WITH_NAMES};
use super::session::Session;
use super::shared::Shared;
use crate::cluster::{Backoff, BrokerLink, OffsetQuery};
use crate::config::Isolation;
use crate::consumer::core::{EndOffset, EndOffsetQuery, Fetch, Plan, has_raised_sizes};
use crate::error::{Error, Result};
use crate::net::{Connection, Transfer};
use crate::topic::TopicPartition;

/// A broker may answer early with only a new watermark, but not many times in a row.
const MAX_EARLY_ANSWERS: u32 = 8;

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    broker: i32,
    link: BrokerLink,
    session: Session,
    speed: LinkSpeed,
    early_answers: u32,
    backoff: Backoff,
}

impl Fetcher {
    pub(super) fn new(shared: Arc<Shared>, broker: i32) -> Self {
        let (link, backoff) = (shared.cluster().link(broker), shared.cluster().backoff());
        let (session, speed) =
            (Session::default(), LinkSpeed::new(has_raised_sizes(shared.settings())));
        Self { shared, broker, link, session, speed, early_answers: 0, backoff }
    }

    pub(super) async fn run(mut self) {
        // Its partitions' positions are still being looked up, so the handshake costs no time now.
        // After a failure, the first fetch tries again and reports what it meets.
        let _early = self.link.connection().await;
        loop {
            match self.next_plan().await {
                Plan::Fetch(fetch) => self.fetch(fetch).await,
                Plan::ListEndOffsets(queries) => self.list_end_offsets(queries).await,
                Plan::Copy(data) => {
                    let copy =
                        |(id, data): (_, Bytes)| (id, data.clone(), Bytes::copy_from_slice(&data));
                    let copies: Vec<_> = data.into_iter().map(copy).collect();
                    self.shared.lock().on_copied(&copies);
                }
                Plan::Wait(_) => {}
                Plan::Stop => return,
            }
        }
    }

    /// Gives [`Plan::Wait`] only once its time has come.
    async fn next_plan(&self) -> Plan {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|cx| {
            let plan = self.shared.lock().plan_fetch(self.broker, self.speed.link(), cx.waker());
            match plan {
                Plan::Wait(None) => Poll::Pending,
                Plan::Wait(Some(until)) => {
                    timer.as_mut().reset(until);
                    timer.as_mut().poll(cx).map(|()| plan)
                }
                plan => Poll::Ready(plan),
            }
        })
        .await
    }

    async fn fetch(&mut self, fetch: Fetch) {
        let started = Instant::now();
        self.session.update(&fetch.removed, &fetch.updated);
        let response = match self.exchange(&fetch).await {
            Ok(response) => response,
            Err(error) => {
                self.session.restart();
                let asked = self.session.partitions();
                return self.shared.lock().on_fetch_failed(self.broker, &asked, &error);
            }
        };
        let fetched =
            messages::read_response(response, &self.session, fetch.updated, self.shared.settings());
        let has_moved = self.shared.lock().on_fetched(self.broker, fetched);
        if has_moved || started.elapsed() > fetch.max_wait / 2 {
            self.early_answers = 0;
            self.backoff.reset();
        } else if self.early_answers < MAX_EARLY_ANSWERS {
            self.early_answers += 1;
        } else {
            sleep(self.backoff.next_delay()).await;
        }
    }

    async fn exchange(&mut self, fetch: &Fetch) -> Result<FetchResponse> {
        let connection = self.link.connection().await?;
        let newest =
            if self.session.has_all_topic_ids() { i16::MAX } else { LAST_VERSION_WITH_NAMES };
        let version = connection.versions().pick_in::<FetchRequest>(..=newest)?;
        let client = self.shared.cluster().settings();
        let (isolation, rack) = (self.shared.settings().isolation, client.rack.as_deref());
        let request =
            messages::request(fetch, &self.session.next(version), version, isolation, rack);

        let span = tracing::debug_span!(
            "poll",
            otel.kind = "client",
            messaging.system = "kafka",
            messaging.operation.name = "poll",
            messaging.operation.r#type = "receive",
            server.address = connection.endpoint().address.host,
            server.port = connection.endpoint().address.port,
        );
        let reply = connection.send(&request, version, client.request_timeout + fetch.max_wait);
        let response = reply.instrument(span).await;
        self.note_speed(&connection, fetch.max_bytes, response.as_ref().ok());
        let response = response?;
        Error::check(response.error_code)
            .map_err(|error| error.at_broker(connection.endpoint()))?;
        self.session.confirm(response.session_id);
        Ok(response)
    }

    fn note_speed(
        &mut self,
        connection: &Connection,
        asked: usize,
        response: Option<&FetchResponse>,
    ) {
        self.speed.set_round_trip(connection.round_trip());
        let in_one_read = |response| Transfer {
            bytes: messages::record_bytes(response),
            time: Duration::ZERO,
            is_whole: true,
        };
        if let Some(transfer) =
            connection.take_last_transfer().or_else(|| response.map(in_one_read))
            && self.speed.note(transfer, asked)
        {
            tracing::warn!(
                broker = %connection.endpoint(),
                "the link is slow: {} bytes of a fetch took {:.1?}, so fetches shrink to {} bytes",
                transfer.bytes,
                transfer.time,
                self.speed.limit(),
            );
        }
    }

    /// It uses the fetch connection, so that a paused consumer holds no more than a reading one.
    async fn list_end_offsets(&self, queries: Vec<EndOffsetQuery>) {
        // The start is asked for first, since both only rise and it must not pass the end.
        let lacking_start = queries.iter().filter(|query| query.needs_start);
        let starts = self.list_offsets(lacking_start, OffsetQuery::Earliest).await;
        let ends = self.list_offsets(queries.iter(), OffsetQuery::Latest).await;
        let answer = |query: EndOffsetQuery| {
            let (start, end) = (starts.get(&query.name).copied(), *ends.get(&query.name)?);
            Some(EndOffset { query, start, end })
        };
        let answers = queries.into_iter().filter_map(answer).collect();
        self.shared.lock().on_end_offsets(self.broker, answers);
    }

    /// Leaves out the partitions that fail. They are asked about again in the next round.
    async fn list_offsets(
        &self,
        partitions: impl Iterator<Item = &EndOffsetQuery>,
        query: OffsetQuery,
    ) -> BTreeMap<TopicPartition, i64> {
        let queries: BTreeMap<_, _> = partitions.map(|it| (it.name.clone(), query)).collect();
        let (cluster, mut offsets) = (self.shared.cluster(), BTreeMap::new());
        if queries.is_empty() {
            return offsets;
        }
        let read_committed = self.shared.settings().isolation == Isolation::ReadCommitted;
        let mut failure = None;
        for (name, listed) in cluster.list_offsets_at(&self.link, &queries, read_committed).await {
            match listed {
                Ok(listed) => offsets.extend(listed.map(|it| (name, it.offset))),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            tracing::debug!(%error, "an end offset could not be refreshed");
            // No fetch will tell a paused partition that its leader has moved.
            cluster.request_refresh();
        }
        offsets
    }
}
