//! The answer to a Fetch. It has an encoder of its own, because `kafka-protocol`'s would need each
//! partition's batches in one buffer, and would then copy that.

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};

use super::Response;
use crate::Code;
use crate::layout::Broker;
use crate::log::{Aborted, Slice};
use crate::net::{Frame, put_unsigned_varint};
use crate::session::Key;

#[derive(Default)]
pub(super) struct Fetched {
    pub(super) throttle_ms: i32,
    pub(super) error_code: i16,
    pub(super) session_id: i32,
    pub(super) partitions: Vec<(Key, PartitionData)>,
    /// The brokers that the partitions name as their new leaders.
    pub(super) leaders: BTreeMap<i32, Broker>,
}

#[derive(Default)]
pub(super) struct PartitionData {
    pub(super) error_code: i16,
    pub(super) high_watermark: i64,
    pub(super) last_stable: i64,
    pub(super) log_start: i64,
    pub(super) aborted: Option<Vec<Aborted>>,
    pub(super) preferred_replica: Option<i32>,
    pub(super) records: Slice,
    /// An epoch and its end offset.
    pub(super) diverging: Option<(i32, i64)>,
    /// A broker and its epoch.
    pub(super) leader: Option<(i32, i32)>,
}

impl PartitionData {
    pub(super) fn failed(code: Code, leader: Option<(i32, i32)>) -> Self {
        let unknown =
            Self { high_watermark: -1, last_stable: -1, log_start: -1, ..Self::default() };
        Self { error_code: code.code(), leader, ..unknown }
    }

    /// Whether it says something that the client must act on.
    pub(super) fn is_urgent(&self) -> bool {
        self.error_code != 0 || self.preferred_replica.is_some() || self.diverging.is_some()
    }

    fn write(&self, frame: &mut Frame, encoding: Encoding) {
        let out = &mut frame.tail;
        out.put_i16(self.error_code);
        out.put_i64(self.high_watermark);
        out.put_i64(self.last_stable);
        if encoding.version >= 5 {
            out.put_i64(self.log_start);
        }
        encoding.length(out, self.aborted.as_ref().map(Vec::len));
        for aborted in self.aborted.iter().flatten() {
            out.put_i64(aborted.producer_id);
            out.put_i64(aborted.first_offset);
            encoding.tags(out, &[]);
        }
        if encoding.version >= 11 {
            out.put_i32(self.preferred_replica.unwrap_or(-1));
        }
        encoding.length(out, Some(self.records.bytes));
        self.records.chunks.iter().for_each(|chunk| frame.share(chunk.clone()));

        // Each of these is a struct, which ends in its own empty list of tags.
        let diverging = self
            .diverging
            .map(|(epoch, end)| [&epoch.to_be_bytes()[..], &end.to_be_bytes(), &[0]].concat());
        let leader = self
            .leader
            .map(|(id, epoch)| [&id.to_be_bytes()[..], &epoch.to_be_bytes(), &[0]].concat());
        encoding.tags(&mut frame.tail, &[diverging.as_deref(), leader.as_deref()]);
    }
}

impl Response for Fetched {
    fn write(self, frame: &mut Frame, version: i16) -> Result<(), String> {
        let encoding = Encoding { version };
        // The header's tags.
        encoding.tags(&mut frame.tail, &[]);
        frame.tail.put_i32(self.throttle_ms);
        if version >= 7 {
            frame.tail.put_i16(self.error_code);
            frame.tail.put_i32(self.session_id);
        }
        let topics = || self.partitions.chunk_by(|(a, _), (b, _)| a.id == b.id && a.name == b.name);
        encoding.length(&mut frame.tail, Some(topics().count()));
        for partitions in topics() {
            let Key { name, id, .. } = &partitions[0].0;
            if version >= 13 {
                frame.tail.put_slice(id.as_bytes());
            } else {
                encoding.string(&mut frame.tail, Some(name));
            }
            encoding.length(&mut frame.tail, Some(partitions.len()));
            for (key, data) in partitions {
                frame.tail.put_i32(key.partition);
                data.write(frame, encoding);
            }
            encoding.tags(&mut frame.tail, &[]);
        }

        let mut endpoints = BytesMut::new();
        encoding.length(&mut endpoints, Some(self.leaders.len()));
        for (&id, broker) in &self.leaders {
            endpoints.put_i32(id);
            encoding.string(&mut endpoints, Some(&broker.host));
            endpoints.put_i32(broker.port.into());
            encoding.string(&mut endpoints, broker.rack.as_deref());
            encoding.tags(&mut endpoints, &[]);
        }
        encoding.tags(&mut frame.tail, &[(!self.leaders.is_empty()).then_some(&endpoints[..])]);
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Encoding {
    version: i16,
}

impl Encoding {
    fn is_flexible(self) -> bool {
        self.version >= 12
    }

    fn length(self, out: &mut BytesMut, length: Option<usize>) {
        if self.is_flexible() {
            put_unsigned_varint(out, length.map_or(0, |length| length as u64 + 1));
        } else {
            out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    fn string(self, out: &mut BytesMut, string: Option<&str>) {
        if self.is_flexible() {
            self.length(out, string.map(str::len));
        } else {
            out.put_i16(string.map_or(-1, |string| string.len() as i16));
        }
        out.put_slice(string.unwrap_or_default().as_bytes());
    }

    /// A field's place in `fields` is its tag.
    fn tags(self, out: &mut BytesMut, fields: &[Option<&[u8]>]) {
        if self.is_flexible() {
            out.put_u8(fields.iter().flatten().count() as u8);
            for (tag, field) in (0..).zip(fields).filter_map(|(tag, field)| Some((tag, (*field)?)))
            {
                out.put_u8(tag);
                put_unsigned_varint(out, field.len() as u64);
                out.put_slice(field);
            }
        }
    }
}
