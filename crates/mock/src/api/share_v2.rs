//! Version 2 of ShareFetch and ShareAcknowledge, which `kafka-protocol` lacks. It only adds fields
//! of a fixed size, which are cut out of a request and put into a response of version 1.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{ShareAcknowledgeResponse, ShareFetchResponse};
use kafka_protocol::protocol::Decodable;

use super::offset_commit_by_id::string;
use super::{Api, Response};
use crate::net::Frame;

/// A request's body before, of and after the fields that version 2 adds.
fn split(api: Api, body: &Bytes, version: i16) -> Option<(&[u8], &[u8], &[u8])> {
    let (numbers, added) = if api == Api::ShareFetch { (24, 2) } else { (4, 1) };
    let mut rest = body.clone();
    let (_group_id, _member_id) = (string(&mut rest)?, string(&mut rest)?);
    let (before, rest) = body.split_at_checked(body.len() - rest.len() + numbers)?;
    let (added, after) = rest.split_at_checked(if version >= 2 { added } else { 0 })?;
    Some((before, added, after))
}

pub(super) fn read<R: Decodable>(api: Api, body: &Bytes, version: i16) -> Option<R> {
    let (before, _, after) = split(api, body, version)?;
    R::decode(&mut Bytes::from([before, after].concat()), 1).ok()
}

/// The fields that version 2 adds to a request.
#[derive(Default)]
pub(super) struct Added {
    pub(super) acquire_mode: u8,
    pub(super) is_renew_ack: bool,
}

impl Added {
    pub(super) fn of(api: Api, body: &Bytes, version: i16) -> Self {
        match split(api, body, version).map(|parts| parts.1) {
            Some(&[acquire_mode, renew]) => Self { acquire_mode, is_renew_ack: renew != 0 },
            Some(&[renew]) => Self { acquire_mode: 0, is_renew_ack: renew != 0 },
            _ => Self::default(),
        }
    }
}

pub(super) struct ShareFetched(pub(super) ShareFetchResponse);

impl Response for ShareFetched {
    fn write(self, frame: &mut Frame, _: i16) -> Result<(), String> {
        self.0.write(frame, 1)
    }
}

pub(super) struct ShareAcknowledged {
    /// It has no error message.
    pub(super) response: ShareAcknowledgeResponse,
    pub(super) lock_duration_ms: i32,
}

impl Response for ShareAcknowledged {
    fn write(self, frame: &mut Frame, version: i16) -> Result<(), String> {
        // The header's tags, the throttle time, the error code and the null message come first.
        let place = frame.tail.len() + 8;
        self.response.write(frame, 1)?;
        if version >= 2 {
            let rest = frame.tail.split_off(place);
            frame.tail.put_i32(self.lock_duration_ms);
            frame.tail.put(rest);
        }
        Ok(())
    }
}
