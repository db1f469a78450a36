//! What a share group has left to do, as its coordinator has stored it.

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut};

use crate::socket::{Socket, no_error, take};

/// It has only versions with compact lengths and tagged fields.
const DESCRIBE_SHARE_GROUP_OFFSETS: (i16, i16) = (90, 1);
const NO_TAGS: u8 = 0;

/// How many records the group has not acknowledged, in the one topic that it has read.
pub(crate) fn lag(socket: &mut Socket, group: &str) -> Result<i64> {
    ensure!(group.len() < 127, "the group's name is too long");
    let response = socket.ask(DESCRIBE_SHARE_GROUP_OFFSETS, |out| {
        out.put_u8(NO_TAGS);
        out.put_u8(1 + 1); // One group.
        out.put_u8(1 + group.len() as u8);
        out.put_slice(group.as_bytes());
        out.put_u8(0); // All its topics.
        out.put_slice(&[NO_TAGS; 2]);
    })?;
    let response = &mut &response[..];
    take(response, 1 + 4 + 1)?; // Tags, throttle time, and the count of groups.
    skip_string(response)?;
    ensure!(length(response)? == 1, "the broker did not answer about one topic");
    skip_string(response)?;
    take(response, 16)?; // Its id.
    let mut total = 0;
    for _ in 0..length(response)? {
        take(response, 4 + 8 + 4)?; // The partition's number, start offset and leader epoch.
        let lag = response.try_get_i64()?;
        no_error(response)?;
        ensure!(lag >= 0, "the broker does not know a partition's lag");
        total += lag;
        skip_string(response)?; // The error's message.
        take(response, 1)?; // Tags.
    }
    Ok(total)
}

/// A compact length of one byte, which makes that of a null 0.
fn length(bytes: &mut &[u8]) -> Result<usize> {
    let byte = bytes.try_get_u8()?;
    ensure!(byte < 0x80, "the answer has too many partitions or too long a name");
    Ok(byte.saturating_sub(1).into())
}

fn skip_string(bytes: &mut &[u8]) -> Result<()> {
    let length = length(bytes)?;
    take(bytes, length).map(drop)
}
