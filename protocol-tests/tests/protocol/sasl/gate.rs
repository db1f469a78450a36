//! A SASL listener in front of the mock cluster, which keeps Kafka's rules for sessions.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, RequestHeader, SaslAuthenticateRequest, SaslAuthenticateResponse,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use milena::ClientBuilder;
use milena_mock::MockCluster;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::{Instant, sleep, timeout};

use crate::support::client_builder;

const MECHANISMS: [&str; 4] = ["PLAIN", "OAUTHBEARER", "SCRAM-SHA-256", "TICKET"];
/// Long enough for requests to queue up behind one another.
const LATENCY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Gate {
    cluster: MockCluster,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) lifetime: Option<Duration>,
    pub(super) refuses_renewals: bool,
    /// Whether it sends null for a challenge that is empty, as Event Hubs does.
    pub(super) sends_null: bool,
    /// A message with this in it is refused.
    pub(super) refused_text: Option<&'static str>,
    /// How many more logins are refused as MSK refuses them when they come too fast.
    pub(super) throttled: usize,
    /// Every SASL message so far.
    pub(super) messages: Vec<String>,
    pub(super) connections: usize,
    pub(super) renewals: usize,
    /// Rules that a client broke.
    pub(super) offences: Vec<&'static str>,
}

impl Gate {
    pub(super) fn new(cluster: &MockCluster, lifetime: Option<Duration>) -> Self {
        let state = State { lifetime, ..State::default() };
        Self { cluster: cluster.clone(), state: Arc::new(Mutex::new(state)) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn client_builder(&self) -> ClientBuilder {
        let gate = self.clone();
        client_builder(&self.cluster).connector(move |host: String, port| {
            let (near, far) = tokio::io::duplex(1 << 20);
            let opened = gate.cluster.connect(&host, port).map(|broker| {
                tokio::spawn(gate.clone().serve(BufReader::new(far), broker));
                near
            });
            std::future::ready(opened)
        })
    }

    async fn serve(
        self,
        mut client: BufReader<DuplexStream>,
        mut broker: DuplexStream,
    ) -> Option<()> {
        self.state().connections += 1;
        let mut authenticated: Option<Instant> = None;
        let mut last_renewal: Option<Instant> = None;
        loop {
            let frame = read_frame(&mut client).await?;
            let (api, version) =
                (ApiKey::try_from((&frame[..]).get_i16()).unwrap(), frame[3].into());
            let mut body = frame.clone();
            let header = RequestHeader::decode(&mut body, api.request_header_version(version));
            let id = header.unwrap().correlation_id;
            let response = match api {
                // Kafka does not look at the ids of version 5 until the client has logged in.
                ApiKey::ApiVersions if version == 5 && authenticated.is_none() => {
                    return self.offence("named its broker before the login");
                }
                ApiKey::ApiVersions => with_sasl(relay(&mut broker, &frame).await?, version.min(4)),
                ApiKey::SaslHandshake => {
                    if authenticated.is_some() {
                        self.state().renewals += 1;
                        if last_renewal
                            .replace(Instant::now())
                            .is_some_and(|at| at.elapsed().as_secs() < 1)
                        {
                            return self.offence("renewed twice in a second");
                        }
                    }
                    let known = MECHANISMS.iter().any(|name| body.ends_with(name.as_bytes()));
                    let response = SaslHandshakeResponse::default()
                        .with_error_code(if known { 0 } else { 33 })
                        .with_mechanisms(MECHANISMS.map(Into::into).into());
                    encode(id, &response, version)
                }
                ApiKey::SaslAuthenticate => {
                    let request = SaslAuthenticateRequest::decode(&mut body, version).unwrap();
                    let response = self.judge(&request.auth_bytes, last_renewal.is_some());
                    authenticated = (response.error_code == 0).then(Instant::now);
                    let mut frame = BytesMut::from(encode(id, &response, version));
                    if self.state().sends_null && response.auth_bytes.is_empty() {
                        // The length comes before the lifetime and the count of tagged fields.
                        let length = frame.len() - 10;
                        frame[length] = 0;
                    }
                    frame.freeze()
                }
                _ => {
                    let (age, lifetime) = (authenticated?.elapsed(), self.state().lifetime);
                    if lifetime.is_some_and(|lifetime| age > lifetime) {
                        return self.offence("used an expired session");
                    }
                    let response = relay(&mut broker, &frame).await?;
                    sleep(LATENCY).await;
                    if let Ok(Ok([_, _, _, _, 0, 17, ..])) =
                        timeout(Duration::ZERO, client.fill_buf()).await
                    {
                        return self.offence("began a renewal with a request in flight");
                    }
                    response
                }
            };
            write_frame(&mut client, &response).await?;
        }
    }

    /// Answers a ticket and a SCRAM opening with a challenge, and anything else with nothing.
    fn judge(&self, message: &[u8], is_renewal: bool) -> SaslAuthenticateResponse {
        let message = String::from_utf8_lossy(message).into_owned();
        let mut state = self.state();
        if state.throttled > 0 {
            state.throttled -= 1;
            let reason = Some("[0d5e3c1a]: Too many connects".into());
            return SaslAuthenticateResponse::default()
                .with_error_code(58)
                .with_error_message(reason);
        }
        let refused = state.refused_text.is_some_and(|text| message.contains(text))
            || (is_renewal && state.refuses_renewals);
        let challenge = match message.split_once(",r=") {
            Some((_, nonce)) if message.starts_with("n,,") => {
                format!("r={nonce}x,s=c2FsdA==,i=4096")
            }
            None if message == "hello" => "challenge".to_owned(),
            _ => String::new(),
        };
        state.messages.push(message);
        SaslAuthenticateResponse::default()
            .with_error_code(if refused { 58 } else { 0 })
            .with_auth_bytes(challenge.into())
            .with_session_lifetime_ms(state.lifetime.map_or(0, |time| time.as_millis() as i64))
    }

    fn offence(&self, what: &'static str) -> Option<()> {
        self.state().offences.push(what);
        None
    }
}

fn with_sasl(mut frame: Bytes, version: i16) -> Bytes {
    let id = frame.clone().get_i32();
    let Ok(mut response) = ApiVersionsResponse::decode(&mut frame.split_off(4), version) else {
        panic!("the mock refused ApiVersions v{version}");
    };
    for (key, max) in [(ApiKey::SaslHandshake, 1), (ApiKey::SaslAuthenticate, 2)] {
        response
            .api_keys
            .push(ApiVersion::default().with_api_key(key as i16).with_max_version(max));
    }
    encode(id, &response, version)
}

fn encode<R: Encodable + HeaderVersion>(id: i32, response: &R, version: i16) -> Bytes {
    let mut frame = BytesMut::from(&id.to_be_bytes()[..]);
    frame.put_bytes(0, usize::from(R::header_version(version) >= 1));
    response.encode(&mut frame, version).unwrap();
    frame.freeze()
}

async fn relay(broker: &mut DuplexStream, request: &[u8]) -> Option<Bytes> {
    write_frame(broker, request).await?;
    read_frame(broker).await
}

async fn read_frame(stream: &mut (impl AsyncReadExt + Unpin)) -> Option<Bytes> {
    let mut frame = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut frame).await.ok()?;
    Some(frame.into())
}

async fn write_frame(stream: &mut (impl AsyncWriteExt + Unpin), frame: &[u8]) -> Option<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await.ok()
}
