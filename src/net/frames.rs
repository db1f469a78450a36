//! Whole frames to and from a byte stream. All progress is kept here, so a poll can stop anywhere.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::buffers::BufferPool;
use super::connector::Stream;
use crate::error::{Error, ErrorKind, Result};

/// Small responses arrive whole, often several together, in one read of this size.
const READ_AHEAD: usize = 4096;
/// The size and the correlation id.
const PREFIX: usize = 8;
/// The most that Linux and the BSDs take in one vectored write.
const MAX_SLICES: usize = 1024;

pub(super) struct FrameReader {
    ahead: BytesMut,
    /// The frame being read, and its full size.
    frame: Option<(Vec<u8>, usize)>,
    pool: BufferPool,
    max_size: usize,
}

impl FrameReader {
    pub(super) fn new(max_size: usize) -> Self {
        Self { ahead: BytesMut::new(), frame: None, pool: BufferPool::default(), max_size }
    }

    /// The next frame's correlation id, and all its bytes after the size. No memory is reserved
    /// for a frame until `is_expected` has accepted its id.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
        is_expected: impl Fn(i32) -> bool,
    ) -> Poll<Result<(i32, Bytes)>> {
        loop {
            match &mut self.frame {
                Some((frame, size)) if frame.len() < *size => {
                    let missing = *size - frame.len();
                    ready!(poll_read(cx, stream, &mut frame.limit(missing)))?;
                }
                Some((frame, _)) => {
                    let frame = self.pool.share(std::mem::take(frame));
                    self.frame = None;
                    return Poll::Ready(Ok(((&frame[..]).get_i32(), frame)));
                }
                None => {
                    if let Some(error) = other_protocol(&self.ahead) {
                        return Poll::Ready(Err(error));
                    }
                    if self.ahead.len() >= PREFIX {
                        self.begin_frame(&is_expected)?;
                    } else {
                        self.ahead.reserve(READ_AHEAD);
                        ready!(poll_read(cx, stream, &mut self.ahead))?;
                    }
                }
            }
        }
    }

    /// How much has arrived of a frame that is not whole yet.
    pub(super) fn partial_bytes(&self) -> Option<usize> {
        self.frame.as_ref().map(|(frame, _)| frame.len())
    }

    fn begin_frame(&mut self, is_expected: impl Fn(i32) -> bool) -> Result<()> {
        let mut prefix = &self.ahead[..PREFIX];
        let (size, id) = (prefix.get_i32(), prefix.get_i32());
        let Some(size) = usize::try_from(size).ok().filter(|&size| size >= 4 && is_expected(id))
        else {
            return Err(Error::protocol(format!(
                "the peer sent \"{}\", which is not a Kafka response to any request",
                self.ahead[..self.ahead.len().min(24)].escape_ascii()
            ))
            .advise("check that the address is a Kafka listener"));
        };
        if size > self.max_size {
            return Err(Error::protocol(format!(
                "a response of {size} bytes is over the limit of {}",
                self.max_size
            ))
            .advise("raise receive.message.max.bytes if it is real"));
        }
        self.ahead.advance(4);
        let mut frame = self.pool.take(size)?;
        frame.put((&mut self.ahead).take(size));
        self.frame = Some((frame, size));
        Ok(())
    }
}

/// Recognises an HTTP or TLS peer. Read as a Kafka frame's size, either start would be over 350 MB,
/// which no broker sends.
fn other_protocol(first_bytes: &[u8]) -> Option<Error> {
    match first_bytes {
        [b'H', b'T', b'T', b'P', ..] => {
            Some(Error::protocol("the peer answered in HTTP").advise("use a Kafka listener's port"))
        }
        [0x15 | 0x16, 3, 0..=4, ..] => Some(
            Error::new(ErrorKind::Tls, "the peer answered in TLS")
                .advise("set security.protocol to SSL or SASL_SSL"),
        ),
        _ => None,
    }
}

fn poll_read(
    cx: &mut Context<'_>,
    stream: &mut Stream,
    into: &mut impl BufMut,
) -> Poll<Result<()>> {
    match ready!(pin!(stream.read_buf(into)).poll(cx)).map_err(broken)? {
        0 => Poll::Ready(Err(Error::new(ErrorKind::Connection, "the peer closed the connection"))),
        _ => Poll::Ready(Ok(())),
    }
}

fn broken(cause: io::Error) -> Error {
    // In TLS 1.3, a broker's rejection of the client's certificate arrives after the handshake.
    #[cfg(feature = "tls")]
    if let Some(refusal) = super::tls::refusal_of_client(&cause) {
        return refusal;
    }
    Error::new(ErrorKind::Connection, "the connection broke").caused_by(cause)
}

#[derive(Default)]
pub(super) struct FrameWriter {
    chunks: VecDeque<Bytes>,
    unflushed: bool,
}

impl FrameWriter {
    pub(super) fn push(&mut self, frame: Vec<Bytes>) {
        self.chunks.extend(frame.into_iter().filter(|chunk| !chunk.is_empty()));
        self.unflushed = true;
    }

    /// Ready once the stream has taken and flushed everything.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<Result<()>> {
        while !self.chunks.is_empty() {
            let slices: Vec<IoSlice<'_>> =
                self.chunks.iter().take(MAX_SLICES).map(|chunk| IoSlice::new(chunk)).collect();
            match ready!(Pin::new(&mut *stream).poll_write_vectored(cx, &slices)).map_err(broken)? {
                0 => return Poll::Ready(Err(broken(io::ErrorKind::WriteZero.into()))),
                written => self.advance(written),
            }
        }
        if self.unflushed {
            ready!(Pin::new(stream).poll_flush(cx)).map_err(broken)?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut written: usize) {
        while let Some(chunk) = self.chunks.front_mut() {
            if written < chunk.len() {
                return chunk.advance(written);
            }
            written -= chunk.len();
            self.chunks.pop_front();
        }
    }
}
