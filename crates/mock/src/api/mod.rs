//! Takes a request from its bytes, through the injected faults and its handler, to its answer.

mod api_versions;
mod classic_group;
mod configs;
mod consumer_group;
mod describe_share_offsets;
mod fetch;
mod fetch_response;
mod find_coordinator;
mod group_admin;
mod identity;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_commit_by_id;
mod offset_fetch;
mod produce;
mod share_acknowledge;
mod share_fetch;
mod share_group;
mod share_offsets;
mod share_v2;
mod table;
mod topic_admin;
mod transaction;

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use tokio::time::Instant;

pub use table::Api;

use crate::fault::{Loss, OMITTED, Phase, Strikes};
use crate::net::Frame;
use crate::state::{Locked, Shared, State, to_millis};
use crate::{Code, Request, TopicPartition, shape};

/// The receiving end of a request.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub(crate) broker: i32,
    pub(crate) connection: u64,
}

/// Why a connection gets no further answer.
pub(crate) enum Unanswered {
    Lost(Loss),
    Invalid(String),
}

/// The bytes to write, and how long to ignore the connection afterwards.
type Answer = Result<(Frame, Duration), Unanswered>;

trait Handler {
    type Response: Response;

    /// Decodes a body that has passed the shape check.
    fn read(body: &mut Bytes, version: i16) -> Option<Self>
    where
        Self: Decodable,
    {
        Self::decode(body, version).ok()
    }

    /// The partitions that it names, for faults and the request log.
    fn partitions(&self, _state: &State, _broker: i32) -> Vec<TopicPartition> {
        Vec::new()
    }

    /// The partitions for which it acknowledges a share group's records, for faults.
    fn acknowledged(&self, _state: &State) -> Vec<TopicPartition> {
        Vec::new()
    }

    async fn handle(&self, cx: &Context<'_>) -> Self::Response;

    /// Whether the client is sent this response, or nothing.
    fn sends(&self, _response: &Self::Response) -> Result<bool, Loss> {
        Ok(true)
    }
}

trait Response {
    /// Writes what follows the correlation id.
    fn write(self, frame: &mut Frame, version: i16) -> Result<(), String>;
}

impl<R: Encodable + HeaderVersion> Response for R {
    fn write(self, frame: &mut Frame, version: i16) -> Result<(), String> {
        if R::header_version(version) > 0 {
            frame.tail.put_u8(0);
        }
        self.encode(&mut frame.tail, version).map_err(|error| error.to_string())
    }
}

/// What a handler knows besides the decoded request.
struct Context<'a> {
    shared: &'a Shared,
    broker: i32,
    connection: u64,
    version: i16,
    client_id: &'a str,
    /// For the fields that `kafka-protocol` lacks.
    body: &'a Bytes,
    strikes: &'a Strikes,
}

impl Context<'_> {
    fn state(&self) -> Locked<'_> {
        self.shared.lock()
    }

    fn throttle_ms(&self) -> i32 {
        to_millis(self.strikes.throttle())
    }

    /// Does a request's work, unless an injected error comes before it or replaces its result.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T, Code>) -> Result<T, Code> {
        self.strikes.check(Phase::BeforeApplying, None)?;
        let result = work();
        self.strikes.check(Phase::AfterApplying, None).and(result)
    }

    /// The same for one partition's share of the work.
    fn attempt_on<T, E: From<Code>>(
        &self,
        topic: &str,
        partition: i32,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.strikes.check(Phase::BeforeApplying, Some((topic, partition)))?;
        let result = work();
        self.strikes.check(Phase::AfterApplying, Some((topic, partition)))?;
        result
    }
}

pub(crate) async fn dispatch(shared: &Shared, peer: Peer, frame: Bytes) -> Answer {
    let Some(&[k0, k1, v0, v1, ref correlation_id @ ..]) = frame.first_chunk::<8>() else {
        return Err(Unanswered::Invalid("a request is shorter than its header".into()));
    };
    let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
    let offered = |api| {
        let (min, max) = api_versions::offered(&shared.lock(), peer.broker, api);
        (min..=max).contains(&version)
    };
    match Api::from_key(key) {
        Some(api @ Api::ApiVersions) if version == identity::VERSION && offered(api) => {
            let decoded = identity::decode(frame).ok_or_else(|| malformed(api, version))?;
            respond(shared, peer, api, decoded).await
        }
        Some(api) if offered(api) => api.serve(shared, peer, version, frame).await,
        Some(api @ Api::ApiVersions) => {
            let correlation_id = i32::from_be_bytes(*correlation_id);
            let strikes = receive(shared, request(peer, api, version, "", Bytes::new()));
            strikes.pass(Phase::BeforeApplying, shared).await.map_err(Unanswered::Lost)?;
            let refusal = api_versions::refusal(&shared.lock(), peer.broker);
            strikes.pass(Phase::AfterApplying, shared).await.map_err(Unanswered::Lost)?;
            Ok((frame_of(refusal, correlation_id, 0)?, Duration::ZERO))
        }
        _ => Err(Unanswered::Invalid(format!("version {version} of API {key} is not offered"))),
    }
}

/// A request as its handler needs it.
struct Decoded<R> {
    header: RequestHeader,
    body: R,
    /// The bytes of the body, for the request log.
    bytes: Bytes,
}

fn malformed(api: Api, version: i16) -> Unanswered {
    Unanswered::Invalid(format!("a {api:?} v{version} request is malformed"))
}

async fn exchange<R: Handler + Decodable + HeaderVersion>(
    shared: &Shared,
    peer: Peer,
    api: Api,
    version: i16,
    mut frame: Bytes,
) -> Answer {
    let malformed = || malformed(api, version);
    if !shape::is_sound(&frame, api as i16, version) {
        return Err(malformed());
    }
    let header =
        RequestHeader::decode(&mut frame, R::header_version(version)).map_err(|_| malformed())?;
    let bytes = frame.clone();
    let body = R::read(&mut frame, version).ok_or_else(malformed)?;
    respond(shared, peer, api, Decoded { header, body, bytes }).await
}

async fn respond<R: Handler>(shared: &Shared, peer: Peer, api: Api, decoded: Decoded<R>) -> Answer {
    let Decoded { header, body, bytes } = decoded;
    let version = header.request_api_version;
    let client_id = header.client_id.as_deref().unwrap_or_default();
    let mut entry = request(peer, api, version, client_id, bytes.clone());
    entry.partitions = body.partitions(&shared.lock(), peer.broker);
    entry.acknowledged = body.acknowledged(&shared.lock());
    let strikes = receive(shared, entry);

    strikes.pass(Phase::BeforeApplying, shared).await.map_err(Unanswered::Lost)?;
    let Peer { broker, connection } = peer;
    let cx =
        Context { shared, broker, connection, version, client_id, body: &bytes, strikes: &strikes };
    let response = body.handle(&cx).await;
    strikes.pass(Phase::AfterApplying, shared).await.map_err(Unanswered::Lost)?;

    let frame = if body.sends(&response).map_err(Unanswered::Lost)? {
        frame_of(response, header.correlation_id, version)?
    } else {
        Frame::default()
    };
    Ok((frame, strikes.throttle()))
}

fn request(peer: Peer, api: Api, version: i16, client_id: &str, body: Bytes) -> Request {
    let Peer { broker, connection } = peer;
    let (client_id, time) = (client_id.to_owned(), Instant::now());
    let (partitions, acknowledged) = Default::default();
    Request { api, version, broker, connection, client_id, time, partitions, acknowledged, body }
}

fn receive(shared: &Shared, request: Request) -> Strikes {
    let mut state = shared.lock();
    let strikes = state.faults.strike(&request);
    state.requests.push(request);
    strikes
}

fn frame_of(body: impl Response, correlation_id: i32, version: i16) -> Result<Frame, Unanswered> {
    let mut frame = Frame::default();
    frame.tail.put_i32(correlation_id);
    body.write(&mut frame, version).map_err(Unanswered::Invalid)?;
    Ok(frame.finish())
}

fn text<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from_string(string.to_owned()).into()
}

fn nullable(string: Option<&str>) -> Option<StrBytes> {
    string.map(text)
}

fn code_of<T>(result: &Result<T, Code>) -> i16 {
    result.as_ref().map_or_else(Code::code, |_| 0)
}

/// False for a partition that a fault leaves out of the answer.
fn is_listed(error_code: i16) -> bool {
    error_code != OMITTED.code()
}

/// Drops repeats, with which a small request could ask for an enormous answer.
fn distinct<T: Ord>(items: &[T]) -> impl Iterator<Item = &T> {
    let mut seen = BTreeSet::new();
    items.iter().filter(move |&item| seen.insert(item))
}

fn named(topic: &str, partitions: impl Iterator<Item = i32>) -> Vec<TopicPartition> {
    // No topic has a longer name, and copying one for each partition could take gigabytes.
    let topic = if topic.len() <= crate::layout::MAX_NAME_BYTES { topic } else { "" };
    partitions.map(|partition| (topic.to_owned(), partition)).collect()
}
