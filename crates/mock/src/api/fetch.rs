//! Fetch.

use kafka_protocol::messages::FetchRequest;
use tokio::time::{Instant, timeout_at};

use super::fetch_response::{Fetched, PartitionData};
use super::{Context, Handler, code_of, is_listed, named};
use crate::fault::Phase;
use crate::layout::{Layout, Placement};
use crate::session::{Wanted, is_incremental};
use crate::state::{State, millis};
use crate::{Code, TopicPartition};

/// The broker's `fetch.max.bytes`.
pub(super) const MAX_BYTES: i32 = 55 << 20;

impl Handler for FetchRequest {
    type Response = Fetched;

    fn partitions(&self, state: &State, broker: i32) -> Vec<TopicPartition> {
        let wanted = state.nodes.get(&broker).map(|node| node.sessions.wanted(self));
        let partitions = wanted.into_iter().flatten().flat_map(|Wanted { key, .. }| {
            let name = state.layout.resolve(&key.name, key.id).unwrap_or_default();
            named(name, [key.partition].into_iter())
        });
        partitions.collect()
    }

    async fn handle(&self, cx: &Context<'_>) -> Fetched {
        let mut response = Fetched { throttle_ms: cx.throttle_ms(), ..Fetched::default() };
        let begun = begin(self, cx);
        response.error_code = code_of(&begun);
        let Ok((session_id, wanted)) = begun else { return response };
        response.session_id = session_id;
        if response.throttle_ms > 0 {
            return response;
        }

        let deadline = Instant::now() + millis(self.max_wait_ms);
        let results = loop {
            let logs_changed = cx.shared.logs_changed.notified();
            let results = read_all(self, &cx.state(), cx, &wanted);
            if is_enough(self, &results) || Instant::now() >= deadline {
                break results;
            }
            _ = timeout_at(deadline, logs_changed).await;
        };

        let mut state = cx.state();
        let (mut idle, mut served) = (Vec::new(), Vec::new());
        for (mut wanted, data) in wanted.into_iter().zip(results) {
            let told = (data.error_code == 0).then_some((data.high_watermark, data.log_start));
            let news = std::mem::replace(&mut wanted.told, told) != told || data.is_urgent();
            let has_records = data.records.bytes > 0;
            if let Some((id, _)) = data.leader {
                response.leaders.extend(state.layout.brokers.get(&id).map(|it| (id, it.clone())));
            }
            if (news || has_records) && is_listed(data.error_code) {
                response.partitions.push((wanted.key.clone(), data));
            }
            // Going to the back is what keeps a busy partition from starving the others.
            if has_records && is_incremental(self) { &mut served } else { &mut idle }.push(wanted);
        }
        idle.append(&mut served);
        if let Some(node) = state.nodes.get_mut(&cx.broker) {
            node.sessions.finish(session_id, self.session_epoch, idle);
        }
        response
    }
}

fn begin(request: &FetchRequest, cx: &Context<'_>) -> Result<(i32, Vec<Wanted>), Code> {
    if let Some(
        code @ (Code::FetchSessionIdNotFound
        | Code::InvalidFetchSessionEpoch
        | Code::FetchSessionTopicIdError),
    ) = cx.strikes.error()
    {
        return Err(code);
    }
    let mut state = cx.state();
    let node = state.nodes.get_mut(&cx.broker).ok_or(Code::BrokerNotAvailable)?;
    node.sessions.begin(request, cx.version >= 13, cx.throttle_ms() == 0)
}

fn is_enough(request: &FetchRequest, results: &[PartitionData]) -> bool {
    let bytes: usize = results.iter().map(|data| data.records.bytes).sum();
    let enough = bytes >= request.min_bytes.max(0) as usize;
    enough || results.is_empty() || results.iter().any(PartitionData::is_urgent)
}

fn read_all(
    request: &FetchRequest,
    state: &State,
    cx: &Context<'_>,
    wanted: &[Wanted],
) -> Vec<PartitionData> {
    let mut bytes = 0;
    let results = wanted.iter().map(|wanted| {
        let name = state.layout.resolve(&wanted.key.name, wanted.key.id);
        let partition = (name.unwrap_or_default(), wanted.key.partition);
        let result = cx
            .strikes
            .check(Phase::BeforeApplying, Some(partition))
            .and(cx.strikes.check(Phase::AfterApplying, Some(partition)))
            .and_then(|()| read(request, state, cx, name?, wanted, bytes));
        let data = result.unwrap_or_else(|code| {
            let moved = matches!(code, Code::NotLeaderOrFollower | Code::FencedLeaderEpoch);
            let leader = state.layout.leader_hint(partition.0, partition.1);
            PartitionData::failed(code, leader.filter(|_| moved && cx.version >= 16))
        });
        bytes += data.records.bytes;
        data
    });
    results.collect()
}

fn read(
    request: &FetchRequest,
    state: &State,
    cx: &Context<'_>,
    topic: &str,
    wanted: &Wanted,
    bytes_so_far: usize,
) -> Result<PartitionData, Code> {
    let placement = state.layout.placement(topic, wanted.key.partition)?;
    if cx.version >= 11 && placement.leader.is_some() {
        placement.check_replica(cx.broker, wanted.leader_epoch)?;
    } else {
        placement.check_leader(cx.broker, wanted.leader_epoch)?;
    }
    let log = state.log(topic, wanted.key.partition)?;
    let limits = Some(&placement.following).filter(|_| placement.leader != Some(cx.broker));
    let start = limits.and_then(|it| it.start).map_or(log.start(), |it| it.max(log.start()));
    let high = limits.and_then(|it| it.end).map_or(log.end(), |it| it.min(log.end()));
    let mut data = PartitionData {
        high_watermark: high,
        last_stable: log.last_stable().min(high),
        log_start: start,
        ..PartitionData::default()
    };
    if wanted.last_fetched_epoch >= 0 {
        let (epoch, end) =
            log.end_of_epoch(wanted.last_fetched_epoch).ok_or(Code::OffsetOutOfRange)?;
        if epoch < wanted.last_fetched_epoch || end < wanted.offset {
            return Ok(PartitionData { diverging: Some((epoch, end)), ..data });
        }
    }
    if !(start..=log.end()).contains(&wanted.offset) {
        return Err(Code::OffsetOutOfRange);
    }
    if wanted.offset > high {
        return Err(Code::OffsetNotAvailable);
    }
    data.preferred_replica = nearer_replica(&state.layout, placement, cx.broker, &request.rack_id);
    if data.preferred_replica.is_some() {
        return Ok(data);
    }
    let read_committed = request.isolation_level == 1;
    let room = (request.max_bytes.clamp(0, MAX_BYTES) as usize).saturating_sub(bytes_so_far);
    let limit = room.min(wanted.max_bytes.max(0) as usize);
    let until = log.visible_end(read_committed).min(high);
    data.records = log.read(wanted.offset, until, limit, bytes_so_far == 0);
    data.aborted = read_committed
        .then(|| log.producers.aborted(wanted.offset, data.records.next_offset).collect());
    Ok(data)
}

/// The follower that a leader sends a client on to, as `RackAwareReplicaSelector` would.
fn nearer_replica(layout: &Layout, placement: &Placement, broker: i32, rack: &str) -> Option<i32> {
    let near = |id: &i32| layout.brokers.get(id).is_some_and(|it| it.rack.as_deref() == Some(rack));
    match placement.following.preferred {
        _ if placement.leader != Some(broker) => None,
        Some(preferred) => layout.in_sync(placement).find(|&id| id == preferred && id != broker),
        None if near(&broker) => None,
        None => layout.in_sync(placement).find(near),
    }
}
