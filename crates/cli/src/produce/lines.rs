//! Input cut into lines, in bounded memory.

use std::fmt;
use std::io::{ErrorKind, Read};

use anyhow::{Context, Result, ensure};
use memchr::memmem::Finder;

/// Large, because each read is a trip to another thread.
const READ_SIZE: usize = 256 * 1024;

/// Lines are any bytes up to a delimiter or the end of the input.
pub(super) struct Lines<R> {
    input: R,
    /// Without one, the whole input is a single line, even if it is empty.
    delimiter: Option<Finder<'static>>,
    max_size: usize,
    buffer: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// No delimiter starts between `start` and here.
    searched: usize,
    /// How much of the buffer is input.
    filled: usize,
    ended: bool,
    /// The input has ended, and what follows its last delimiter is a line that is yet to be taken.
    has_last_line: bool,
}

/// A line is over this many bytes.
#[derive(Debug)]
pub(super) struct TooLong(usize);

impl fmt::Display for TooLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "it is longer than {} bytes; to send it, raise -X max.request.size and the topic's \
             max.message.bytes",
            self.0
        )
    }
}

impl<R: Read> Lines<R> {
    pub(super) fn new(input: R, delimiter: Option<&[u8]>, max_size: usize) -> Self {
        Self {
            input,
            delimiter: delimiter.map(|delimiter| Finder::new(delimiter).into_owned()),
            max_size,
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            filled: 0,
            ended: false,
            has_last_line: false,
        }
    }

    /// The next line that has been read whole, without its delimiter.
    #[inline]
    pub(super) fn next_buffered(&mut self) -> Option<&[u8]> {
        let start = self.start;
        if let Some(delimiter) = &self.delimiter {
            let size = delimiter.needle().len();
            if let Some(distance) = delimiter.find(&self.buffer[self.searched..self.filled]) {
                let end = self.searched + distance;
                (self.start, self.searched) = (end + size, end + size);
                return Some(&self.buffer[start..end]);
            }
            // The next read may complete a delimiter that has begun.
            self.searched = (self.filled + 1).saturating_sub(size).max(start);
        }
        std::mem::take(&mut self.has_last_line).then(|| &self.buffer[start..self.filled])
    }

    /// Whether the input has ended, so that the buffered lines are its last.
    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Reads more, once the buffered lines are used up, and gives its size. It blocks.
    pub(super) fn fill(&mut self) -> Result<usize> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.filled, 0);
            self.filled -= self.start;
            self.searched -= std::mem::take(&mut self.start);
        }
        let certain_size = if self.delimiter.is_some() { self.searched } else { self.filled };
        ensure!(certain_size <= self.max_size, TooLong(self.max_size));
        if self.buffer.len() < self.filled + READ_SIZE {
            self.buffer.resize(self.filled + READ_SIZE, 0);
        }
        let size = loop {
            match self.input.read(&mut self.buffer[self.filled..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => break outcome.context("cannot read the input")?,
            }
        };
        self.filled += size;
        self.ended = size == 0;
        self.has_last_line = self.ended && (self.filled > 0 || self.delimiter.is_none());
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEWLINE: Option<&[u8]> = Some(b"\n");

    fn read(input: impl Read, delimiter: Option<&[u8]>, max_size: usize) -> Result<Vec<Vec<u8>>> {
        let (mut lines, mut all) = (Lines::new(input, delimiter, max_size), Vec::new());
        while !lines.has_ended() {
            lines.fill()?;
            all.extend(std::iter::from_fn(|| lines.next_buffered().map(Vec::from)));
        }
        Ok(all)
    }

    /// Tries each way to take the input in three reads, with no room to spare for a line.
    #[track_caller]
    fn assert_lines(input: &[u8], delimiter: Option<&[u8]>, expected: &[&[u8]]) {
        let longest = expected.iter().map(|line| line.len()).max().unwrap_or(0);
        for second in 0..=input.len() {
            for first in 0..=second {
                let reads = input[..first].chain(&input[first..second]).chain(&input[second..]);
                assert_eq!(read(reads, delimiter, longest).unwrap(), expected);
            }
        }
    }

    #[test]
    fn lines_are_the_same_wherever_reads_end() {
        assert_lines(b"one\r\n\n\xff\0\nlast", NEWLINE, &[b"one\r", b"", b"\xff\0", b"last"]);
        assert_lines(b"1aaabaab2aaab3aa", Some(b"aab"), &[b"1a", b"", b"2a", b"3aa"]);
        assert_lines(b"1;;;2;", Some(b";;"), &[b"1", b";2;"]);
        assert_lines(b"one\ntwo\n", None, &[b"one\ntwo\n"]);
    }

    #[test]
    fn a_last_delimiter_starts_no_line_but_an_empty_whole_is_one() {
        assert_lines(b"one\n", NEWLINE, &[b"one"]);
        assert_lines(b"", NEWLINE, &[]);
        assert_lines(b"", None, &[b""]);
    }

    #[test]
    fn an_endless_line_is_an_error() {
        for delimiter in [NEWLINE, Some(b"xxy"), None] {
            let error = read(std::io::repeat(b'x'), delimiter, 1_000_000).unwrap_err();
            assert!(error.to_string().contains("longer than 1000000 bytes"), "{error}");
        }
    }
}
