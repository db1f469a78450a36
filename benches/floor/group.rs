//! The one setting of a KIP-848 group that its members cannot choose.

use anyhow::Result;
use bytes::BufMut;

use crate::socket::{Socket, no_error, put_string, take};

const INCREMENTAL_ALTER_CONFIGS: (i16, i16) = (44, 0);

pub(crate) fn set_heartbeat(socket: &mut Socket, group: &str, milliseconds: u64) -> Result<()> {
    let response = socket.ask(INCREMENTAL_ALTER_CONFIGS, |out| {
        out.put_i32(1);
        out.put_u8(32); // A group.
        put_string(out, group);
        out.put_i32(1);
        put_string(out, "consumer.heartbeat.interval.ms");
        out.put_u8(0); // Set it.
        put_string(out, &milliseconds.to_string());
        out.put_u8(0); // Not a dry run.
    })?;
    let response = &mut &response[..];
    take(response, 4 + 4)?; // Throttle time, and the count of answers.
    no_error(response)
}
