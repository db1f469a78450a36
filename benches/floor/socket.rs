//! Requests and responses, in old versions that have no tagged fields.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut};

/// How long the broker may take, as a request tells it.
pub(crate) const TIMEOUT_MS: i32 = 60_000;

pub(crate) struct Socket {
    stream: TcpStream,
    request: Vec<u8>,
}

impl Socket {
    pub(crate) fn open(broker: &str) -> Result<Self> {
        let stream = TcpStream::connect(broker).with_context(|| format!("dialling {broker}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_millis(2 * TIMEOUT_MS as u64)))?;
        Ok(Self { stream, request: Vec::new() })
    }

    /// Sends a request of the API with this key and version.
    pub(crate) fn send(&mut self, api: (i16, i16), body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.request.clear();
        put_sized(&mut self.request, |out| {
            out.put_i16(api.0);
            out.put_i16(api.1);
            out.put_i32(0); // Correlation id: the answers come in order.
            put_string(out, "floor");
            body(out);
        });
        Ok(self.stream.write_all(&self.request)?)
    }

    /// Reads the next response into `buffer`, and returns its body.
    pub(crate) fn receive<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size)?;
        let size = u32::from_be_bytes(size) as usize;
        if buffer.len() < size {
            // Fresh zeroed pages cost nothing until they are used.
            *buffer = vec![0; 2 * size];
        }
        self.stream.read_exact(&mut buffer[..size])?;
        let mut response = &buffer[..size];
        take(&mut response, 4)?; // Correlation id.
        Ok(response)
    }

    pub(crate) fn ask(
        &mut self,
        api: (i16, i16),
        body: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Vec<u8>> {
        self.send(api, body)?;
        Ok(self.receive(&mut Vec::new())?.to_vec())
    }
}

/// Writes what `content` writes, after its length.
pub(crate) fn put_sized(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_i32(0);
    content(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

pub(crate) fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

/// Starts an array of one topic.
pub(crate) fn put_topic(out: &mut Vec<u8>, name: &str) {
    out.put_i32(1);
    put_string(out, name);
}

#[inline]
pub(crate) fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes.split_off(..count).context("the data ends too soon")
}

pub(crate) fn skip_string(bytes: &mut &[u8]) -> Result<()> {
    let length = bytes.try_get_i16()?.max(0);
    take(bytes, length as usize).map(drop)
}

/// Passes the start of an array of one topic.
pub(crate) fn skip_topic(bytes: &mut &[u8]) -> Result<()> {
    ensure!(bytes.try_get_i32()? == 1, "the broker did not answer about one topic");
    skip_string(bytes)
}

pub(crate) fn no_error(bytes: &mut &[u8]) -> Result<()> {
    let code = bytes.try_get_i16()?;
    ensure!(code == 0, "the broker answered with error {code}");
    Ok(())
}
