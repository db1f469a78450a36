//! Input that is text, in whatever form an editor saved it.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// What the decoder puts in place of damaged UTF-16.
pub(crate) const REPLACEMENT: &str = "\u{fffd}";
pub(crate) const DAMAGE: &str =
    "it has the character U+FFFD, which takes the place of damaged text";

const BUFFER_SIZE: usize = 256 * 1024;

/// Gives UTF-8 without a byte order mark, and with LF for CRLF. Bytes that should have been UTF-8
/// and are not come through as they are, so that [`check`] can refuse them.
pub(crate) fn decode(input: impl Read) -> io::Result<impl Read> {
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build_with_buffer(input, vec![0; BUFFER_SIZE])?;
    Ok(PlainNewlines { input: BufReader::with_capacity(BUFFER_SIZE, decoded), holds_return: false })
}

/// Refuses what [`decode`] gave if the input was in an encoding that it does not know.
pub(crate) fn check(bytes: &[u8]) -> Result<&str> {
    ensure!(
        memchr::memchr(0, bytes).is_none(),
        "it has a zero byte, as binary data and UTF-16 without a byte order mark do; text must be \
         UTF-8, or UTF-16 with the mark"
    );
    str::from_utf8(bytes).map_err(|error| {
        let at = error.valid_up_to() + 1;
        anyhow!("it is not UTF-8 at byte {at}; save it in that encoding, or convert it with iconv")
    })
}

/// Leaves out a carriage return that comes before a newline or ends the input.
struct PlainNewlines<R> {
    input: R,
    /// The last byte was a carriage return, and the next decides what becomes of it.
    holds_return: bool,
}

impl<R: BufRead> Read for PlainNewlines<R> {
    fn read(&mut self, mut output: &mut [u8]) -> io::Result<usize> {
        let room = output.len();
        // Once there is something to give, another read could keep a finished line waiting.
        while room > 0 && output.len() == room {
            let available = self.input.fill_buf()?;
            if available.is_empty() {
                break;
            }
            let mut rest = available;
            while !rest.is_empty() && !output.is_empty() {
                if std::mem::take(&mut self.holds_return) && rest[0] != b'\n' {
                    io::Write::write_all(&mut output, b"\r")?;
                }
                let fitting = &rest[..rest.len().min(output.len())];
                let run = memchr::memchr(b'\r', fitting).unwrap_or(fitting.len());
                io::Write::write_all(&mut output, &fitting[..run])?;
                self.holds_return = run < fitting.len();
                rest = &rest[run + usize::from(self.holds_return)..];
            }
            let used = available.len() - rest.len();
            self.input.consume(used);
        }
        Ok(room - output.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_the_same_in_each_encoding_wherever_reads_end() {
        let saved = "\u{feff}é\r\n\r\n😀\ra\r\r\nlast\r";
        let units = || saved.encode_utf16();
        let encodings: [Vec<u8>; 3] = [
            saved.into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ];
        for input in encodings {
            for (cut, room) in (0..=input.len()).flat_map(|cut| [(cut, 1), (cut, 2), (cut, 99)]) {
                let mut reader = decode(input[..cut].chain(&input[cut..])).unwrap();
                let (mut text, mut part) = (Vec::new(), vec![0; room]);
                while let size @ 1.. = reader.read(&mut part).unwrap() {
                    text.extend(&part[..size]);
                }
                assert_eq!(check(&text).unwrap(), "é\n\n😀\ra\r\nlast");
            }
        }
    }
}
