//! The settings of a group that its members cannot choose.

use anyhow::Result;
use bytes::BufMut;

use crate::socket::{Socket, no_error, put_string, take};

const INCREMENTAL_ALTER_CONFIGS: (i16, i16) = (44, 0);

pub(crate) fn configure(socket: &mut Socket, group: &str, key: &str, value: &str) -> Result<()> {
    let response = socket.ask(INCREMENTAL_ALTER_CONFIGS, |out| {
        out.put_i32(1);
        out.put_u8(32); // A group.
        put_string(out, group);
        out.put_i32(1);
        put_string(out, key);
        out.put_u8(0); // Set it.
        put_string(out, value);
        out.put_u8(0); // Not a dry run.
    })?;
    let response = &mut &response[..];
    take(response, 4 + 4)?; // Throttle time, and the count of answers.
    no_error(response)
}
