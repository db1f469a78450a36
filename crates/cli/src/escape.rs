//! Backslash escapes: read from arguments, and written in place of bytes that a terminal would obey.

/// Reads `\n`, `\r`, `\t`, `\0`, `\\` and `\xHH`. Any other backslash stands for itself.
pub(crate) fn parse(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    while let Some(&first) = rest.first() {
        let (byte, size) = leading_escape(rest).unwrap_or((first, 1));
        bytes.push(byte);
        rest = &rest[size..];
    }
    bytes
}

fn leading_escape(text: &[u8]) -> Option<(u8, usize)> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    match *text.strip_prefix(b"\\")? {
        [b'n', ..] => Some((b'\n', 2)),
        [b'r', ..] => Some((b'\r', 2)),
        [b't', ..] => Some((b'\t', 2)),
        [b'0', ..] => Some((0, 2)),
        [b'\\', ..] => Some((b'\\', 2)),
        [b'x', high, low, ..] => Some((digit(high)? << 4 | digit(low)?, 4)),
        _ => None,
    }
}

/// Appends `bytes`, with escapes for what is not UTF-8 and for every control character but newline
/// and tab.
pub(crate) fn for_terminal(output: &mut Vec<u8>, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let encoded = character.encode_utf8(&mut buffer).as_bytes();
            if character.is_control() && !matches!(character, '\n' | '\t') {
                output.extend(encoded.escape_ascii());
            } else {
                output.extend(encoded);
            }
        }
        output.extend(chunk.invalid().escape_ascii());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_may_spell_any_byte() {
        assert_eq!(parse(r"a\t\n\r\0\\\xfF"), b"a\t\n\r\0\\\xff");
        assert_eq!(parse(r"\q\xZ1\x1\"), br"\q\xZ1\x1\");
    }

    #[test]
    fn no_control_character_reaches_a_terminal() {
        let mut output = Vec::new();
        for_terminal(&mut output, b"\x1b[2J \xc2\x9b \x9b \r\x07\x7f \xc3\xa9\t\n");
        assert_eq!(str::from_utf8(&output), Ok("\\x1b[2J \\xc2\\x9b \\x9b \\r\\x07\\x7f é\t\n"));
    }
}
