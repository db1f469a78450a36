//! Creating, measuring and deleting a topic.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, BufMut};

use crate::socket::{Socket, TIMEOUT_MS, no_error, put_topic, skip_string, skip_topic, take};

const LIST_OFFSETS: (i16, i16) = (2, 1);
const METADATA: (i16, i16) = (3, 4);
const CREATE_TOPICS: (i16, i16) = (19, 2);
const DELETE_TOPICS: (i16, i16) = (20, 1);

pub(crate) fn create(socket: &mut Socket, name: &str, partitions: i32) -> Result<()> {
    outcome(&socket.ask(CREATE_TOPICS, |out| {
        put_topic(out, name);
        out.put_i32(partitions);
        out.put_i16(1); // Replicas.
        out.put_bytes(0, 8); // No assignments, and no configuration.
        out.put_i32(TIMEOUT_MS);
        out.put_u8(0); // Not a dry run.
    })?)?;
    // The broker takes a moment to open the new logs, which no contender should pay for.
    let mut attempts = 0..TIMEOUT_MS / 10;
    while let Err(error) = ends(socket, name) {
        attempts.next().ok_or(error)?;
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

pub(crate) fn delete(socket: &mut Socket, name: &str) -> Result<()> {
    outcome(&socket.ask(DELETE_TOPICS, |out| {
        put_topic(out, name);
        out.put_i32(TIMEOUT_MS);
    })?)
}

fn outcome(mut response: &[u8]) -> Result<()> {
    take(&mut response, 4)?; // Throttle time.
    skip_topic(&mut response)?;
    no_error(&mut response)
}

/// The offset at which each partition ends.
pub(crate) fn ends(socket: &mut Socket, name: &str) -> Result<Vec<i64>> {
    let partitions = partition_count(socket, name)?;
    let response = socket.ask(LIST_OFFSETS, |out| {
        out.put_i32(-1); // Not a replica.
        put_topic(out, name);
        out.put_i32(partitions);
        for partition in 0..partitions {
            out.put_i32(partition);
            out.put_i64(-1); // The latest.
        }
    })?;
    let mut response = &response[..];
    skip_topic(&mut response)?;
    let mut ends = Vec::new();
    for _ in 0..response.try_get_i32()? {
        let partition = response.try_get_i32()?;
        no_error(&mut response)?;
        take(&mut response, 8)?; // Timestamp.
        ends.push((partition, response.try_get_i64()?));
    }
    ends.sort_unstable();
    Ok(ends.into_iter().map(|(_, end)| end).collect())
}

fn partition_count(socket: &mut Socket, name: &str) -> Result<i32> {
    let response = socket.ask(METADATA, |out| {
        put_topic(out, name);
        out.put_u8(0); // Do not create it.
    })?;
    let response = &mut &response[..];
    take(response, 4)?; // Throttle time.
    for _broker in 0..response.try_get_i32()? {
        take(response, 4)?; // Id.
        skip_string(response)?; // Host.
        take(response, 4)?; // Port.
        skip_string(response)?; // Rack.
    }
    skip_string(response)?; // Cluster id.
    take(response, 4 + 4)?; // Controller, and the count of topics.
    no_error(response)?;
    skip_string(response)?; // Name.
    take(response, 1)?; // Whether it is internal.
    Ok(response.try_get_i32()?)
}
