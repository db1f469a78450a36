//! Input cut into lines, in bounded memory.

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Large, because each read of standard input is a trip to another thread.
const READ_SIZE: usize = 256 * 1024;

/// Lines are any bytes up to a newline or the end of the input.
pub(super) struct Lines<R> {
    input: R,
    max_size: usize,
    buffer: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// How far the buffer is known to have no newline after `start`.
    searched: usize,
    ended: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(input: R, max_size: usize) -> Self {
        Self { input, max_size, buffer: Vec::new(), start: 0, searched: 0, ended: false }
    }

    /// The next line that has been read whole, without its newline.
    pub(super) fn next_buffered(&mut self) -> Option<&[u8]> {
        let start = self.start;
        let Some(distance) = memchr::memchr(b'\n', &self.buffer[self.searched..]) else {
            self.searched = self.buffer.len();
            return None;
        };
        let end = self.searched + distance;
        (self.start, self.searched) = (end + 1, end + 1);
        Some(&self.buffer[start..end])
    }

    /// Reads more, once the buffered lines are used up. Returns false at the end of the input.
    pub(super) async fn fill(&mut self) -> Result<bool> {
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        if self.buffer.len() > self.max_size {
            bail!(
                "it is longer than {} bytes; to send it, raise -X max.request.size and the topic's \
                 max.message.bytes",
                self.max_size
            );
        }
        // A terminal would wait for more after its end-of-file key.
        if self.ended {
            return Ok(false);
        }
        self.buffer.reserve(READ_SIZE);
        let size = self.input.read_buf(&mut self.buffer).await.context("cannot read the input")?;
        self.ended = size == 0;
        if self.ended && !self.buffer.is_empty() {
            self.buffer.push(b'\n');
        }
        Ok(!self.buffer.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(input: impl AsyncRead + Unpin, max_size: usize) -> Result<Vec<Vec<u8>>> {
        let (mut lines, mut all) = (Lines::new(input, max_size), Vec::new());
        while lines.fill().await? {
            all.extend(std::iter::from_fn(|| lines.next_buffered().map(Vec::from)));
        }
        Ok(all)
    }

    #[tokio::test]
    async fn lines_are_the_same_wherever_reads_end() {
        let input = b"one\r\n\n\xff\0\nlast";
        for cut in 0..=input.len() {
            let lines = read(input[..cut].chain(&input[cut..]), 4).await.unwrap();
            assert_eq!(lines, [&b"one\r"[..], b"", b"\xff\0", b"last"]);
        }
    }

    #[tokio::test]
    async fn a_last_newline_starts_no_line() {
        assert_eq!(read(&b"one\n"[..], 10).await.unwrap(), [b"one"]);
        assert!(read(&b""[..], 10).await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn an_endless_line_is_an_error() {
        let error = read(tokio::io::repeat(b'x'), 1_000_000).await.unwrap_err();
        assert!(error.to_string().contains("longer than 1000000 bytes"), "{error}");
    }
}
