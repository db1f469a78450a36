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
use crate::wire::Frame;

/// Small responses arrive whole, often several together, in one read of this size.
const READ_AHEAD: usize = 4096;
/// The size and the correlation id.
const PREFIX: usize = 8;
/// The most that Linux and the BSDs take in one vectored write.
const MAX_SLICES: usize = 1024;
/// A list of fewer is kept on the stack.
const FEW_SLICES: usize = 16;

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
    frames: VecDeque<Frame>,
    /// How much of the first has been written.
    written: usize,
    unflushed: bool,
}

impl FrameWriter {
    pub(super) fn push(&mut self, frame: Frame) {
        self.frames.push_back(frame);
        self.unflushed = true;
    }

    /// Ready once the stream has taken and flushed everything.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<Result<()>> {
        while !self.frames.is_empty() {
            match ready!(self.poll_write_some(cx, stream)).map_err(broken)? {
                0 => return Poll::Ready(Err(broken(io::ErrorKind::WriteZero.into()))),
                written => self.written += written,
            }
            while let Some(size) = self.frames.front().map(Frame::size)
                && size <= self.written
            {
                self.frames.pop_front();
                self.written -= size;
            }
        }
        if self.unflushed {
            ready!(Pin::new(stream).poll_flush(cx)).map_err(broken)?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write_some(
        &self,
        cx: &mut Context<'_>,
        stream: &mut Stream,
    ) -> Poll<io::Result<usize>> {
        let (stream, mut written) = (Pin::new(stream), self.written);
        let mut unwritten = self.frames.iter().flat_map(Frame::pieces).filter_map(|piece| {
            let rest = piece.get(written..).filter(|rest| !rest.is_empty());
            written = written.saturating_sub(piece.len());
            rest.map(IoSlice::new)
        });
        let mut few = [IoSlice::new(&[]); FEW_SLICES];
        let count = few.iter_mut().zip(&mut unwritten).map(|(slot, piece)| *slot = piece).count();
        match count {
            // The kernel does less for this than for a vectored write.
            1 => stream.poll_write(cx, &few[0]),
            ..FEW_SLICES => stream.poll_write_vectored(cx, &few[..count]),
            _ => {
                let many: Vec<_> = few.into_iter().chain(unwritten).take(MAX_SLICES).collect();
                stream.poll_write_vectored(cx, &many)
            }
        }
    }
}
