//! A peer that a test scripts byte by byte, for what no broker would say.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, MetadataResponse, TopicName};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use milena::{Client, ClientBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

/// The one address of a scripted peer.
pub(crate) const ADDRESS: &str = "peer.test:9092";

/// A client for which `script` plays the far end of each connection.
pub(crate) fn scripted<F>(script: impl Fn(Peer) -> F + Send + Sync + 'static) -> ClientBuilder
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    let script = Arc::new(script);
    Client::builder().brokers(ADDRESS).seed(1).connector(move |_, _| {
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(script(Peer(far)));
        std::future::ready(Ok(near))
    })
}

/// Each step gives `None` once the client has closed the connection.
pub(crate) struct Peer(DuplexStream);

pub(crate) struct Request {
    pub(crate) api: ApiKey,
    pub(crate) version: i16,
    pub(crate) id: i32,
}

impl Peer {
    pub(crate) async fn request(&mut self) -> Option<Request> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.ok()?;
        let mut frame = Bytes::from(frame);
        let api = ApiKey::try_from(frame.get_i16()).unwrap();
        Some(Request { api, version: frame.get_i16(), id: frame.get_i32() })
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Option<()> {
        self.0.write_all(bytes).await.ok()
    }

    /// Sends `body` as it is, behind a size and the request's correlation id.
    pub(crate) async fn answer_raw(&mut self, request: &Request, body: &[u8]) -> Option<()> {
        let size = body.len() as i32 + 4;
        self.write(&[&size.to_be_bytes(), &request.id.to_be_bytes(), body].concat()).await
    }

    pub(crate) async fn answer<R>(&mut self, request: &Request, response: &R) -> Option<()>
    where
        R: Encodable + HeaderVersion,
    {
        let mut body = BytesMut::new();
        if R::header_version(request.version) >= 1 {
            body.put_u8(0);
        }
        response.encode(&mut body, request.version).unwrap();
        self.answer_raw(request, &body).await
    }

    /// Answers ApiVersions with an offer of Metadata up to this version.
    pub(crate) async fn offer_metadata(&mut self, request: &Request, version: i16) -> Option<()> {
        assert_eq!(request.api, ApiKey::ApiVersions);
        let api =
            ApiVersion::default().with_api_key(ApiKey::Metadata as i16).with_max_version(version);
        self.answer(request, &ApiVersionsResponse::default().with_api_keys(vec![api])).await
    }

    /// Answers every further request as the only broker of a cluster without topics.
    pub(crate) async fn serve_metadata(&mut self) -> Option<()> {
        loop {
            let request = self.request().await?;
            self.answer(&request, &alone()).await?;
        }
    }

    /// Leads the one partition of the topic "t", and returns the next request of `api` unanswered.
    pub(crate) async fn lead_until(&mut self, api: ApiKey) -> Option<Request> {
        let apis = [ApiKey::Metadata, api]
            .map(|api| ApiVersion::default().with_api_key(api as i16).with_max_version(9));
        let versions = ApiVersionsResponse::default().with_api_keys(apis.into());
        let topic = MetadataResponseTopic::default()
            .with_name(Some(TopicName("t".into())))
            .with_partitions(vec![MetadataResponsePartition::default()]);
        let metadata = alone().with_topics(vec![topic]);
        loop {
            let request = self.request().await?;
            match request.api {
                ApiKey::ApiVersions => self.answer(&request, &versions).await?,
                ApiKey::Metadata => self.answer(&request, &metadata).await?,
                _ => return Some(request),
            }
        }
    }

    /// Reads on and says nothing.
    pub(crate) async fn fall_silent(&mut self) -> Option<()> {
        loop {
            self.request().await?;
        }
    }
}

fn alone() -> MetadataResponse {
    let broker = MetadataResponseBroker::default().with_host("peer.test".into()).with_port(9092);
    MetadataResponse::default().with_brokers(vec![broker])
}
