//! Reads, checksums and walks. There is no group, no commit and no queue.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bench_harness::{PARTITION_FETCH_BYTES, Tally};
use bytes::{Buf, BufMut};

use crate::batch::Batch;
use crate::socket::{Socket, no_error, put_topic, skip_topic, take};

const FETCH: (i16, i16) = (1, 10);
/// Less than the others may fetch, because a buffer that stays in the cache is cheaper.
const FETCH_BYTES: usize = 4 * PARTITION_FETCH_BYTES;

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) tally: Tally,
    pub(crate) batches: usize,
    pub(crate) bytes: usize,
    /// A transaction leaves one in each of its partitions.
    pub(crate) markers: usize,
    pub(crate) records_by_codec: [u64; 8],
}

/// Reads a range of offsets from each partition.
pub(crate) fn read(
    socket: &mut Socket,
    topic: &str,
    ranges: impl Iterator<Item = Range<i64>>,
) -> Result<Found> {
    let (mut unread, mut buffer, mut found) = (Vec::from_iter(ranges), vec![], Found::default());
    let mut is_fetching = fetch(socket, topic, &unread)?;
    while is_fetching {
        let batches = batches(socket.receive(&mut buffer)?, &mut unread)?;
        ensure!(!batches.is_empty(), "a fetch brought nothing");
        is_fetching = fetch(socket, topic, &unread)?;
        for batch in batches {
            if batch.is_marker() {
                found.markers += 1;
                continue;
            }
            batch.walk(&mut found.tally)?;
            found.batches += 1;
            found.bytes += batch.size();
            found.records_by_codec[batch.codec()] += batch.count();
        }
    }
    Ok(found)
}

/// Asks for more, and says whether there was any to ask for.
fn fetch(socket: &mut Socket, topic: &str, unread: &[Range<i64>]) -> Result<bool> {
    let wanted: Vec<_> = (0..).zip(unread).filter(|(_, range)| !range.is_empty()).collect();
    if wanted.is_empty() {
        return Ok(false);
    }
    socket.send(FETCH, |out| {
        out.put_i32(-1); // Not a replica.
        out.put_i32(500); // The longest wait.
        out.put_i32(1); // The fewest bytes.
        out.put_i32(FETCH_BYTES as i32);
        out.put_u8(1); // Committed records only.
        out.put_i32(0); // No session,
        out.put_i32(-1); // and none wanted.
        put_topic(out, topic);
        out.put_i32(wanted.len() as i32);
        for (partition, range) in wanted {
            out.put_i32(partition);
            out.put_i32(-1); // Leader epoch.
            out.put_i64(range.start);
            out.put_i64(-1); // Log start.
            out.put_i32(PARTITION_FETCH_BYTES as i32);
        }
        out.put_i32(0); // Forgotten topics.
    })?;
    Ok(true)
}

/// The whole batches in a response. `unread` moves past them.
fn batches<'a>(mut response: &'a [u8], unread: &mut [Range<i64>]) -> Result<Vec<Batch<'a>>> {
    let (response, mut batches) = (&mut response, Vec::new());
    take(response, 4)?; // Throttle time.
    no_error(response)?;
    take(response, 4)?; // Session.
    skip_topic(response)?;
    for _ in 0..response.try_get_i32()? {
        let range = unread.get_mut(response.try_get_u32()? as usize);
        let range = range.context("the broker sent another partition")?;
        no_error(response)?;
        take(response, 3 * 8)?; // Watermarks.
        ensure!(response.try_get_i32()? <= 0, "the topic has aborted transactions");
        let size = response.try_get_i32()?.max(0);
        let mut records = take(response, size as usize)?;
        while let Some(batch) = Batch::split_off(&mut records) {
            range.start = batch.next_offset();
            batches.push(batch);
        }
    }
    Ok(batches)
}
