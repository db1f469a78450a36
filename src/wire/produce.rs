//! The body of a Produce request. `kafka-protocol`'s encoder would copy every batch.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::HeaderVersion;

use super::Request;
use super::frame::Frame;
use crate::error::Result;

const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// A request whose batches need not be in one piece.
pub(crate) struct PagedProduce {
    /// Each partition's `records` is the start of its batch.
    pub(crate) request: ProduceRequest,
    /// The rest of each batch, in the order of the request's partitions.
    pub(crate) pages: Vec<Vec<Bytes>>,
}

impl HeaderVersion for PagedProduce {
    fn header_version(version: i16) -> i16 {
        ProduceRequest::header_version(version)
    }
}

impl Request for PagedProduce {
    const KEY: ApiKey = ApiKey::Produce;
    const NAME: &'static str = ProduceRequest::NAME;
    const VERSIONS: RangeInclusive<i16> = ProduceRequest::VERSIONS;

    type Response = ProduceResponse;

    fn throttle(response: &ProduceResponse, version: i16) -> Duration {
        ProduceRequest::throttle(response, version)
    }

    fn write_body(&self, frame: &mut Frame, version: i16) -> Result<()> {
        write_paged(&self.request, &self.pages, frame, version)
    }
}

pub(super) fn write(request: &ProduceRequest, frame: &mut Frame, version: i16) -> Result<()> {
    write_paged(request, &[], frame, version)
}

fn write_paged(
    request: &ProduceRequest,
    pages: &[Vec<Bytes>],
    frame: &mut Frame,
    version: i16,
) -> Result<()> {
    let mut pages = pages.iter();
    let flexible = version >= FIRST_FLEXIBLE;
    frame.put_string(request.transactional_id.as_ref().map(|id| id.as_str()), flexible)?;
    frame.buffer.put_i16(request.acks);
    frame.buffer.put_i32(request.timeout_ms);
    frame.put_len(Some(request.topic_data.len()), flexible)?;
    for topic in &request.topic_data {
        if version >= FIRST_WITH_TOPIC_IDS {
            frame.buffer.put_slice(topic.topic_id.as_bytes());
        } else {
            frame.put_string(Some(topic.name.as_str()), flexible)?;
        }
        frame.put_len(Some(topic.partition_data.len()), flexible)?;
        for partition in &topic.partition_data {
            frame.buffer.put_i32(partition.index);
            let pieces = partition.records.iter().chain(pages.next().into_iter().flatten());
            let size = pieces.clone().map(Bytes::len).sum();
            frame.put_len(partition.records.is_some().then_some(size), flexible)?;
            pieces.for_each(|piece| frame.splice(piece.clone()));
            frame.put_no_tags(flexible);
        }
        frame.put_no_tags(flexible);
    }
    frame.put_no_tags(flexible);
    Ok(())
}
