//! ShareFetch.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse};
use tokio::time::{Instant, sleep, timeout_at};

use super::fetch::MAX_BYTES;
use super::share_acknowledge::{
    Acknowledgements, Leaders, acknowledge, check_topic_ids, injected, names, session_key,
};
use super::share_v2::{self, Added, ShareFetched};
use super::{Api, Context, Handler, code_of, is_listed, nullable, text};
use crate::fault::Phase;
use crate::share::{
    Acknowledgement, Acquired, CLOSING_EPOCH, Demand, OPENING_EPOCH, PartitionId, SessionKey,
};
use crate::state::{State, millis};
use crate::{Code, TopicPartition};

/// The acquire mode of KIP-1206. The other is batch-optimized.
const RECORD_LIMIT: u8 = 1;

type Fetched = Vec<(PartitionId, Result<Acquired, Code>)>;

impl Handler for ShareFetchRequest {
    type Response = ShareFetched;

    fn read(body: &mut Bytes, version: i16) -> Option<Self> {
        share_v2::read(Api::ShareFetch, body, version)
    }

    fn partitions(&self, state: &State, broker: i32) -> Vec<TopicPartition> {
        let key = session_key(self.group_id.as_ref(), self.member_id.as_ref()).ok();
        let key = key.filter(|_| self.share_session_epoch > OPENING_EPOCH);
        let session = key.and_then(|key| state.nodes.get(&broker)?.share_sessions.get(&key));
        let kept = session.iter().flat_map(|it| &it.partitions).map(|it| it.0).collect();
        let mut ids: BTreeSet<_> = &kept - &forgotten(self);
        ids.extend(named(self));
        names(&state.layout, ids.into_iter())
    }

    fn acknowledged(&self, state: &State) -> Vec<TopicPartition> {
        let carrying = acknowledgements(self).into_iter().filter(|it| !it.1.is_empty());
        names(&state.layout, carrying.map(|it| it.0))
    }

    async fn handle(&self, cx: &Context<'_>) -> ShareFetched {
        let result = match injected(cx, Phase::BeforeApplying) {
            Ok(()) => answer(self, cx).await,
            Err(code) => Err(code),
        };
        let response = injected(cx, Phase::AfterApplying)
            .and(result)
            .unwrap_or_else(|code| ShareFetchResponse::default().with_error_code(code.code()));
        ShareFetched(response.with_throttle_time_ms(cx.throttle_ms()))
    }
}

fn named(request: &ShareFetchRequest) -> impl Iterator<Item = PartitionId> {
    let topics = request.topics.iter();
    topics.flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it.partition_index)))
}

fn forgotten(request: &ShareFetchRequest) -> BTreeSet<PartitionId> {
    let topics = request.forgotten_topics_data.iter();
    topics.flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index))).collect()
}

/// Once one partition has acknowledgements, every named one is answered as if it had.
fn acknowledgements(request: &ShareFetchRequest) -> Acknowledgements<'_> {
    let partitions = request.topics.iter().flat_map(|topic| &topic.partitions).map(|partition| {
        let batches = partition.acknowledgement_batches.iter().map(|it| Acknowledgement {
            first: it.first_offset,
            last: it.last_offset,
            types: &it.acknowledge_types,
        });
        batches.collect()
    });
    let all: Acknowledgements<'_> = named(request).zip(partitions).collect();
    if all.values().all(Vec::is_empty) { BTreeMap::new() } else { all }
}

async fn answer(request: &ShareFetchRequest, cx: &Context<'_>) -> Result<ShareFetchResponse, Code> {
    let key = session_key(request.group_id.as_ref(), request.member_id.as_ref())?;
    let added = Added::of(Api::ShareFetch, cx.body, cx.version);
    let acknowledgements = acknowledgements(request);
    let sizes = [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records];
    if (added.is_renew_ack && sizes != [0; 4])
        || (request.share_session_epoch == OPENING_EPOCH && !acknowledgements.is_empty())
    {
        return Err(Code::InvalidRequest);
    }
    let begun = begin(request, &mut cx.state(), cx, &key);
    if begun == Err(Code::ShareSessionLimitReached) {
        sleep(millis(request.max_wait_ms)).await;
    }
    let mut wanted = begun?;
    check_topic_ids(&cx.state().layout, named(request))?;
    let acknowledged = acknowledgements.iter().map(|(&id, batches)| {
        (id, acknowledge(&mut cx.state(), cx, &key, id, batches, added.is_renew_ack))
    });
    let acknowledged = acknowledged.collect();
    if added.is_renew_ack || cx.throttle_ms() > 0 {
        wanted.clear();
    }

    let deadline = Instant::now() + millis(request.max_wait_ms);
    loop {
        let logs_changed = cx.shared.logs_changed.notified();
        {
            let state = &mut *cx.state();
            if is_ready(request, state, cx, &key, &wanted) || Instant::now() >= deadline {
                let fetched = acquire_all(request, state, cx, &key, &wanted, &added);
                let fetched = finish(request, state, cx, &key, fetched);
                return Ok(response(state, &key, fetched, acknowledged));
            }
        }
        _ = timeout_at(deadline, logs_changed).await;
    }
}

/// Opens or advances the session, and gives the partitions to fetch.
fn begin(
    request: &ShareFetchRequest,
    state: &mut State,
    cx: &Context<'_>,
    key: &SessionKey,
) -> Result<Vec<PartitionId>, Code> {
    let node = state.nodes.get_mut(&cx.broker).ok_or(Code::BrokerNotAvailable)?;
    let (session, forgotten) = match request.share_session_epoch {
        OPENING_EPOCH => (node.share_sessions.open(key, cx.connection)?, BTreeSet::new()),
        CLOSING_EPOCH => {
            return node.share_sessions.advance(key, CLOSING_EPOCH).map(|_| Vec::new());
        }
        epoch => (node.share_sessions.advance(key, epoch)?, forgotten(request)),
    };
    session.update(named(request), &forgotten);
    Ok(session.partitions.iter().map(|it| it.0).collect())
}

/// Unlike a Fetch, it goes on waiting after an error for as long as one partition has none.
fn is_ready(
    request: &ShareFetchRequest,
    state: &mut State,
    cx: &Context<'_>,
    key: &SessionKey,
    wanted: &[PartitionId],
) -> bool {
    let enough = request.min_bytes.min(request.max_bytes).clamp(0, MAX_BYTES) as usize;
    let backlogs = wanted.iter().filter_map(|&id| {
        let topic = state.layout.name_of(id.0).unwrap_or_default();
        cx.strikes.check(Phase::BeforeApplying, Some((topic, id.1))).ok()?;
        state.share_backlog(cx.broker, &key.0, id, enough).ok()
    });
    let backlogs: Vec<Option<usize>> = backlogs.collect();
    let bytes = backlogs.iter().flatten().copied().reduce(usize::saturating_add);
    backlogs.is_empty() || bytes.is_some_and(|bytes| bytes >= enough)
}

fn acquire_all(
    request: &ShareFetchRequest,
    state: &mut State,
    cx: &Context<'_>,
    key: &SessionKey,
    wanted: &[PartitionId],
    added: &Added,
) -> Fetched {
    let mut demand = Demand {
        member_id: &key.1,
        max_records: request.max_records.into(),
        record_limit: added.acquire_mode == RECORD_LIMIT,
        batch_size: request.batch_size.into(),
        max_bytes: request.max_bytes.clamp(0, MAX_BYTES) as usize / wanted.len().max(1),
        oversized: true,
    };
    let results = wanted.iter().map(|&id| {
        let topic = state.layout.name_of(id.0).unwrap_or_default().to_owned();
        let result = cx.attempt_on(&topic, id.1, || {
            let acquired = state.acquire(cx.broker, &key.0, id, demand)?;
            demand.max_records -= acquired.count();
            demand.oversized &= acquired.batches.is_empty();
            Ok(acquired)
        });
        (id, result)
    });
    results.collect()
}

/// Brings the session up to date, and keeps the results that the answer must list.
fn finish(
    request: &ShareFetchRequest,
    state: &mut State,
    cx: &Context<'_>,
    key: &SessionKey,
    fetched: Fetched,
) -> Fetched {
    if request.share_session_epoch == CLOSING_EPOCH {
        state.close_share_session(cx.broker, key);
    }
    let node = state.nodes.get_mut(&cx.broker);
    let Some(session) = node.and_then(|node| node.share_sessions.get_mut(key)) else {
        return fetched;
    };
    let mut results: BTreeMap<_, _> = fetched.into_iter().collect();
    let (mut listed, mut served) = (Vec::new(), BTreeSet::new());
    for (id, must_list) in &mut session.partitions {
        let Some(result) = results.remove(id) else { continue };
        let has_records = result.as_ref().is_ok_and(|it| !it.ranges.is_empty());
        served.extend(has_records.then_some(*id));
        if std::mem::replace(must_list, result.is_err()) || result.is_err() || has_records {
            listed.push((*id, result));
        }
    }
    // Going to the back is what keeps a busy partition from starving the others.
    session.partitions.sort_by_key(|(id, _)| served.contains(id));
    listed
}

fn response(
    state: &State,
    key: &SessionKey,
    fetched: Fetched,
    acknowledged: Vec<(PartitionId, Result<(), Code>)>,
) -> ShareFetchResponse {
    let blank = |index| PartitionData::default().with_partition_index(index);
    let (mut partitions, mut leaders) = (BTreeMap::new(), Leaders::default());
    for (id, result) in fetched {
        let (leader, epoch) = leaders.hint(&state.layout, id, result.as_ref().err().copied());
        let leader = LeaderIdAndEpoch::default().with_leader_id(leader).with_leader_epoch(epoch);
        let data = blank(id.1).with_error_code(code_of(&result)).with_current_leader(leader);
        let Acquired { ranges, batches } = result.unwrap_or_default();
        let ranges = ranges.into_iter().map(|(offsets, delivery_count)| {
            AcquiredRecords::default()
                .with_first_offset(offsets.start)
                .with_last_offset(offsets.end - 1)
                .with_delivery_count(delivery_count)
        });
        let data = data.with_records(Some(batches.concat().into()));
        partitions.insert(id, data.with_acquired_records(ranges.collect()));
    }
    for (id, result) in acknowledged {
        let data = partitions.entry(id).or_insert_with(|| blank(id.1));
        data.acknowledge_error_code = code_of(&result);
    }
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (id, data) in partitions.into_iter().filter(|it| is_listed(it.1.error_code)) {
        topics.entry(id.0).or_default().push(data);
    }
    let topics = topics.into_iter().map(|(id, partitions)| {
        ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let endpoints = leaders.0.iter().map(|(&id, broker)| {
        NodeEndpoint::default()
            .with_node_id(id.into())
            .with_host(text(&broker.host))
            .with_port(broker.port.into())
            .with_rack(nullable(broker.rack.as_deref()))
    });
    ShareFetchResponse::default()
        .with_acquisition_lock_timeout_ms(state.group_config(&key.0).lock_duration_ms())
        .with_responses(topics.collect())
        .with_node_endpoints(endpoints.collect())
}
