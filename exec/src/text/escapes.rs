//! The backslash escapes that llama.cpp's tools read in a text.

/// Replaces `\n`, `\xHH` and the like. Any other backslash stays.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, len) = match *text {
            [] => return bytes,
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted @ (b'\'' | b'"' | b'\\'), ..] => (quoted, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((b'\\', 1), |(high, low)| (high << 4 | low, 4))
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        text = &text[len..];
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_known_escapes_are_replaced() {
        assert_eq!(super::unescape(br#"a\n\r\t\'\"\\n\x4a\xz1\q\"#), b"a\n\r\t'\"\\nJ\\xz1\\q\\");
    }
}
