//! The protocol-buffer wire format, as far as reading tokenizer.model needs it.
//!
//! A message is a run of fields. Each starts with a varint: the field's number times eight, plus
//! its wire type. Values borrow from the input, so no length in the file causes an allocation.

/// A field's value, by wire type.
#[derive(Clone, Copy)]
pub(in crate::checkpoint) enum Field<'a> {
    Integer(u64),
    Float(f32),
    /// A string, a nested message, or a 64-bit number.
    Bytes(&'a [u8]),
}

/// Calls `visit` with the number and value of each field. `None` if either finds the message malformed.
pub(in crate::checkpoint) fn read<'a>(
    mut message: &'a [u8],
    mut visit: impl FnMut(u64, Field<'a>) -> Option<()>,
) -> Option<()> {
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let field = match tag & 7 {
            0 => Field::Integer(varint(&mut message)?),
            1 => Field::Bytes(message.split_off(..8)?),
            2 => {
                let len = usize::try_from(varint(&mut message)?).ok()?;
                Field::Bytes(message.split_off(..len)?)
            }
            5 => Field::Float(f32::from_le_bytes(message.split_off(..4)?.try_into().ok()?)),
            _ => return None,
        };
        visit(tag >> 3, field)?;
    }
    Some(())
}

/// Seven bits a byte, lowest first; the top bit says that more follow.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let len = 1 + bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(bytes.split_off(..len)?.iter().rev().fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)))
}
