//! Copies, checksums and writes, with acks=all. Each partition gets a full batch in its turn, so
//! there is no partitioner, no clock, no sequence number and nothing kept for a retry.

use std::collections::VecDeque;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use bench_harness::{Corpus, Job, Tally};
use bytes::{Buf, BufMut};

use crate::batch;
use crate::socket::{Socket, TIMEOUT_MS, no_error, put_sized, put_topic, skip_topic, take};

const PRODUCE: (i16, i16) = (0, 3);
/// As many as idempotence allows the others.
const IN_FLIGHT: usize = 5;

/// Returns the count of the records that were acknowledged.
pub(crate) fn write(
    socket: &mut Socket,
    job: &Job,
    partitions: usize,
    corpus: &Corpus,
) -> Result<Tally> {
    let timestamp = UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let (mut records, mut turns) =
        (corpus.records(job.records).peekable(), (0..partitions as i32).cycle());
    let (mut in_flight, mut buffer, mut tally) = (VecDeque::new(), Vec::new(), Tally::default());
    loop {
        while in_flight.len() < IN_FLIGHT && records.peek().is_some() {
            socket.send(PRODUCE, |out| {
                out.put_i16(-1); // No transaction.
                out.put_i16(-1); // acks=all.
                out.put_i32(TIMEOUT_MS);
                put_topic(out, &job.topic);
                out.put_i32(1); // One batch, which is still in the cache when it is written.
                out.put_i32(turns.next().unwrap_or(0));
                put_sized(out, |out| {
                    in_flight.push_back(batch::put(out, &mut records, job.batch_bytes, timestamp));
                });
            })?;
        }
        let Some(count) = in_flight.pop_front() else { return Ok(tally) };
        let response = &mut socket.receive(&mut buffer)?;
        skip_topic(response)?;
        ensure!(response.try_get_i32()? == 1, "the broker did not answer about one partition");
        take(response, 4)?; // Its number.
        no_error(response)?;
        tally.records += count as u64;
    }
}
