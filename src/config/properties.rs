//! Properties files, as Java's tools and librdkafka's write them.
//!
//! The two differ over backslashes, which Java takes for escapes and librdkafka's tools keep. A
//! Java parser would spoil Windows paths and passwords in the second kind, so this reads both.

use super::Config;
use super::foreign::is_security;

/// One `key=value`, with the line on which it starts.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) line: usize,
    pub(super) key: String,
    pub(super) value: String,
}

/// Java has no such keys, so their values were not written with its escapes.
const VERBATIM_KEYS: [&str; 2] = ["sasl.username", "sasl.password"];

/// Reads UTF-8, UTF-16 behind a byte order mark, or else Latin-1, which is Java's own. The mark
/// is left out.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.trim_start_matches('\u{feff}').to_owned(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    }
}

/// An error is the number of a line that is no entry. Its text may be part of a secret.
pub(super) fn parse(text: &str) -> Vec<Result<Entry, usize>> {
    let text = text.replace("\r\n", "\n");
    // Joined files have byte order marks in the middle, and DOS tools end a file with Ctrl-Z.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{1a}');
    let lines = text.split(['\n', '\r']).map(|line| line.trim_matches(is_padding));
    let mut lines = (1..).zip(lines).peekable();

    let mut entries = Vec::new();
    while let Some((number, line)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let Some((key, value)) = split(line) else {
            entries.push(Err(number));
            continue;
        };
        let mut value = value.to_owned();
        if !VERBATIM_KEYS.contains(&key) && !is_windows_path(&value) {
            let mut last = value.as_str();
            let mut joined = String::new();
            while let Some(start) = before_continuation(last)
                && !lines.peek().is_some_and(|(_, next)| stands_alone(next, key))
            {
                joined.push_str(start);
                last = lines.next().map_or("", |(_, line)| line);
            }
            joined.push_str(last);
            value = unescape(&joined).unwrap_or(joined);
        }
        entries.push(Ok(Entry { line: number, key: key.to_owned(), value }));
    }
    entries
}

/// Java also allows `key: value` and `key value`.
fn split(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_at(line.find(|c: char| "=:".contains(c) || c.is_whitespace())?);
    let rest = rest.trim_start();
    let value = match rest.strip_prefix(['=', ':']) {
        Some(value) => value.trim_start(),
        None if key.contains('.') => rest,
        None => return None,
    };
    (!key.is_empty()).then_some((key, value))
}

fn is_windows_path(value: &str) -> bool {
    matches!(value.as_bytes(), [drive, b':', b'\\', next, ..]
        if drive.is_ascii_alphabetic() && *next != b'\\')
}

fn before_continuation(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

/// A stray backslash, as at the end of a folder's name, must not swallow a wish for protection. Only a
/// login module has options that are named like security properties.
fn stands_alone(line: &str, key_before: &str) -> bool {
    !key_before.ends_with("jaas.config")
        && split(line).is_some_and(|(key, _)| is_security(key) && Config::knows(key))
}

/// `None` where a backslash starts no escape that Java writes, so that the value is meant as it is.
fn unescape(value: &str) -> Option<String> {
    let mut units: Vec<u16> = Vec::new();
    let mut chars = value.chars();
    while let Some(c) = chars.next() {
        let c = match (c, (c == '\\').then(|| chars.next())) {
            (c, None) => c,
            (_, Some(Some('n'))) => '\n',
            (_, Some(Some('r'))) => '\r',
            (_, Some(Some('t'))) => '\t',
            (_, Some(Some(c @ ('\\' | '=' | ':' | '#' | '!' | ' ')))) => c,
            (_, Some(Some('u'))) => {
                let (digits, rest) = chars.as_str().split_at_checked(4)?;
                units.push(u16::from_str_radix(digits, 16).ok()?);
                chars = rest.chars();
                continue;
            }
            _ => return None,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text)
            .into_iter()
            .map(Result::unwrap)
            .map(|entry| format!("{}={}", entry.key, entry.value))
            .collect()
    }

    #[test]
    fn reads_a_file_saved_on_windows() {
        let text =
            "\u{feff}# note\r\n\r\n a.b = 1 \r\n! note\\\r\nc: x \\ \r\n   y\r\nd.e 3\rf=\r\n";
        assert_eq!(pairs(text), ["a.b=1", "c=x y", "d.e=3", "f="]);
        assert_eq!(parse(text)[2].as_ref().unwrap().line, 7);
    }

    #[test]
    fn reads_every_usual_encoding() {
        let text = "a=é";
        let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            "\u{feff}a=é".encode_utf16().flat_map(unit).collect()
        };
        assert_eq!(decode(&utf16(u16::to_le_bytes)), text);
        assert_eq!(decode(&utf16(u16::to_be_bytes)), text);
        assert_eq!(decode(b"a=\xE9"), text);
        assert_eq!(decode(text.as_bytes()), text);
    }

    #[test]
    fn javas_escapes_are_undone() {
        let text = r"a=C\:\\certs\\ca.pem
            b=host\:9092
            c=\u00e9\ud83d\ude00\n.";
        assert_eq!(pairs(text), [r"a=C:\certs\ca.pem", "b=host:9092", "c=é😀\n."]);
    }

    #[test]
    fn other_backslashes_are_kept() {
        for line in [r"a=C:\temp\new\", r"a=certs\ca.pem", r"sasl.password=a\\n=b#c\", r"a=\users"]
        {
            assert_eq!(pairs(&format!("{line}\nb=1")), [line, "b=1"]);
        }
    }

    #[test]
    fn a_backslash_does_not_swallow_a_security_property() {
        assert_eq!(pairs("a=b\\\nsecurity.protocol=SSL"), [r"a=b\", "security.protocol=SSL"]);
        assert_eq!(pairs("a=b,\\\nssl.kafka.test:1"), ["a=b,ssl.kafka.test:1"]);
        assert_eq!(pairs("sasl.jaas.config=M \\\nssl.protocol=x;").len(), 1);
    }

    #[test]
    fn a_line_that_is_no_entry_is_named() {
        assert_eq!(parse("a=1\nhunter2\n=1")[1..], [Err(2), Err(3)]);
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_parse_or_fail(bytes: Vec<u8>, text in r"[a.=:\\u0-9 \n\ré#]*") {
            for text in [decode(&bytes), text] {
                let lines = text.matches(['\n', '\r']).count() + 1;
                for entry in parse(&text) {
                    assert!(entry.map_or_else(|line| line, |entry| entry.line) <= lines);
                }
            }
        }
    }
}
