//! GPT-2's alphabet, which spells every byte as one visible character.
//!
//! Visible Latin-1 bytes stand for themselves. The other 68 take U+0100 onwards, in order.

/// The character for `byte`.
pub fn letter(byte: u8) -> char {
    let code = match u32::from(byte) {
        low @ 0..=0x20 => 0x100 + low,
        middle @ 0x7f..=0xa0 => 0x121 + (middle - 0x7f),
        0xad => 0x143,
        visible => visible,
    };
    char::from_u32(code).expect("codes below 0x144 are characters")
}

fn byte(letter: char) -> Option<u8> {
    match u32::from(letter) {
        visible @ 0..=0xff => Some(visible as u8),
        low @ 0x100..=0x120 => Some((low - 0x100) as u8),
        middle @ 0x121..=0x142 => Some((middle - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// The bytes that a token's text spells. A character outside the alphabet stands for itself.
pub fn decode(text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for letter in String::from_utf8_lossy(text).chars() {
        match byte(letter) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}
