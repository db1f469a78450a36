//! A share consumer's task. It feeds the core, and makes the calls that the core asks for.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kafka_protocol::messages::ShareFetchResponse;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::core::Call;
use super::group_config;
use super::messages::{self, Sender};
use super::shared::Shared;
use crate::Client;
use crate::cluster::{BrokerLink, StateTopic, TIME_TO_CREATE};
use crate::consumer::{MemberEvent, Subscription};
use crate::error::{Error, ErrorCode, ErrorKind, Result};
use crate::net::Connection;
use crate::sync::lock;
use crate::wire::{FIRST_WITH_RENEWAL, ShareAcknowledge, ShareAcknowledgeResponse, ShareFetch};

/// How the consumer is to join.
pub(super) struct Joining {
    pub(super) client: Client,
    pub(super) subscription: Subscription,
    pub(super) reset: Option<String>,
}

enum Event {
    Connected(Result<(Connection, i16)>),
    Fetched(Result<ShareFetchResponse>),
    Acknowledged(Result<ShareAcknowledgeResponse>),
}

/// The connection to one leader. Dropping this closes it, and cancels its call.
struct Leader {
    link: BrokerLink,
    /// With the version of both APIs that it speaks.
    connection: Option<(Connection, i16)>,
    call: Option<AbortHandle>,
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.call.iter().for_each(AbortHandle::abort);
    }
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    sender: Sender,
    leaders: BTreeMap<i32, Leader>,
    calls: FuturesUnordered<Abortable<BoxFuture<'static, (i32, Event)>>>,
}

impl Driver {
    pub(super) fn new(shared: Arc<Shared>, sender: Sender) -> Self {
        Self { shared, sender, leaders: BTreeMap::new(), calls: FuturesUnordered::new() }
    }

    pub(super) async fn run(
        mut self,
        joining: Joining,
        mut events: mpsc::UnboundedReceiver<MemberEvent>,
    ) {
        let shared = self.shared.clone();
        let mut metadata = shared.cluster.watch();
        metadata.mark_changed();
        let topics = Vec::from_iter(joining.subscription.topics().map(str::to_owned));
        let mut join = pin!(join(&shared, joining).fuse());
        let mut warning = pin!(warn_of_missing_state(&shared, topics).fuse());
        let mut has_had_partitions = false;
        let (mut timer, mut calls) = (pin!(sleep_until(Instant::now())), Vec::new());
        let mut timer_is_set = false;
        let deadline = loop {
            let (next, closing, has_sessions) = shared.with_core(|core| {
                (core.poll(&mut calls), core.closing_deadline(), core.has_sessions())
            });
            calls.drain(..).for_each(|(broker, call)| self.start(broker, call));
            if let Some(deadline) = closing.filter(|&at| !has_sessions || at <= Instant::now()) {
                break deadline;
            }
            // A timer that fires early costs less than setting it anew for each fetch.
            if let Some(next) = next.filter(|&next| !timer_is_set || next < timer.deadline()) {
                timer.as_mut().reset(next);
                timer_is_set = true;
            }
            tokio::select! {
                biased;
                Some(event) = events.recv() => {
                    if let MemberEvent::Assigned { partitions, .. } = &event {
                        has_had_partitions |= !partitions.is_empty();
                    }
                    shared.with_core(|core| core.on_member_event(event));
                }
                () = metadata.changed() => {
                    let metadata = metadata.borrow_and_update().clone();
                    shared.with_core(|core| core.set_metadata(metadata));
                }
                Some(ended) = self.calls.next() => {
                    ended.into_iter().for_each(|(broker, event)| self.on_event(broker, event));
                }
                () = shared.wake_driver.notified() => {}
                () = &mut timer, if timer_is_set => timer_is_set = false,
                () = &mut join => {}
                () = &mut warning, if !has_had_partitions => {}
            }
        };
        let timed_out = Error::new(ErrorKind::Timeout, "no answer before the close");
        let acknowledged = shared.with_core(|core| core.end(timed_out));
        self.leaders.clear();
        shared.closed.set(acknowledged.and(shared.member.leave(deadline).await));
    }

    fn start(&mut self, broker: i32, call: Call) {
        if let Call::Disconnect = call {
            return drop(self.leaders.remove(&broker));
        }
        let (cluster, settings) = (&self.shared.cluster, &self.shared.settings);
        let new = || Leader { link: cluster.link(broker), connection: None, call: None };
        let leader = self.leaders.entry(broker).or_insert_with(new);
        let timeout = cluster.settings().request_timeout;
        let future = match (call, &leader.connection) {
            (Call::Fetch(fetch), Some((connection, version))) => {
                let timeout = timeout + fetch.max_wait;
                let reply = connection.send(&self.sender.fetch(fetch, settings), *version, timeout);
                reply.map(move |it| (broker, Event::Fetched(it))).boxed()
            }
            (Call::Acknowledge { epoch, acks, renews }, Some((connection, version))) => {
                let request = self.sender.acknowledge(epoch, acks, renews);
                let reply = connection.send(&request, *version, timeout);
                reply.map(move |it| (broker, Event::Acknowledged(it))).boxed()
            }
            _ => connect(leader.link.clone()).map(move |it| (broker, Event::Connected(it))).boxed(),
        };
        let (future, handle) = abortable(future);
        leader.call = Some(handle);
        self.calls.push(future);
    }

    fn on_event(&mut self, broker: i32, event: Event) {
        let (shared, Some(leader)) = (&self.shared, self.leaders.get_mut(&broker)) else { return };
        let answer = match event {
            Event::Connected(connected) => {
                leader.connection = connected.as_ref().ok().cloned();
                let can_renew = connected.map(|(_, version)| version >= FIRST_WITH_RENEWAL);
                return shared.with_core(|core| core.on_connected(broker, can_renew));
            }
            Event::Fetched(response) => response.and_then(|it| messages::read_fetch(it, shared)),
            Event::Acknowledged(response) => {
                response.and_then(|it| messages::read_acknowledge(it, shared))
            }
        };
        let at_broker = |error: Error| match &leader.connection {
            Some((connection, _)) => error.at_broker(connection.endpoint()),
            None => error,
        };
        // Kafka fails a whole request this way if it names a topic that has just been deleted.
        let may_pass = |error: Error| match error.has_code(ErrorCode::UNKNOWN_SERVER_ERROR) {
            true => error.retriable(true),
            false => error.or_needs_share_groups(),
        };
        let answer = answer.map_err(may_pass).map_err(at_broker);
        shared.with_core(|core| core.on_answer(broker, answer));
    }
}

/// If the task dies, those who wait for it are told.
impl Drop for Driver {
    fn drop(&mut self) {
        let error = Error::task_ended(std::thread::panicking());
        let _told = self.shared.with_core(|core| core.end(error.clone()));
        self.shared.closed.set(Err(error));
    }
}

async fn connect(link: BrokerLink) -> Result<(Connection, i16)> {
    let connection = link.connection().await?;
    let version = connection
        .version::<ShareFetch>()
        .and_then(|version| Ok(version.min(connection.version::<ShareAcknowledge>()?)));
    Ok((connection, version.map_err(Error::or_needs_share_groups)?))
}

/// For a member that gets no partitions, though its topics exist.
async fn warn_of_missing_state(shared: &Shared, topics: Vec<String>) {
    let cluster = &shared.cluster;
    // The brokers try to create their topic only once a member has joined for a topic that exists.
    cluster.watch().wait_for(|known| topics.iter().any(|topic| known.topic(topic).is_some())).await;
    tokio::time::sleep(TIME_TO_CREATE).await;
    if cluster.lacks_share_state().await {
        let advice = StateTopic::SHARE_GROUPS.advice(cluster.metadata().brokers().count());
        tracing::warn!(group = shared.group, "the share group assigns no partitions; {advice}");
    }
}

/// The group's config must be in place before the first fetch, which fixes where the group starts.
async fn join(shared: &Shared, Joining { client, subscription, reset }: Joining) {
    if let Some(reset) = reset {
        let (mut backoff, started) = (shared.cluster.backoff(), Instant::now());
        let mut report_at = Some(started + shared.cluster.settings().api_timeout);
        while let Err(error) = group_config::set_reset(&client, &shared.group, &reset).await {
            *lock(&shared.start_failure) = Some((started, error.clone()));
            let is_final = !error.is_retriable();
            if is_final || report_at.take_if(|at| *at <= Instant::now()).is_some() {
                let error = if is_final { error.fatal() } else { error };
                shared.with_core(|core| core.on_member_event(MemberEvent::Failed(error)));
            }
            if is_final {
                return;
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
        *lock(&shared.start_failure) = None;
    }
    shared.member.subscribe(subscription);
}
