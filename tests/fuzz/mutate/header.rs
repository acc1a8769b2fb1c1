//! Changes to a GGUF header.

use fastrand::Rng;
use ggufkit_gguf::arch::FAMILIES;

use super::{float, integer, word};

/// Where the key count lies, and where the first key starts.
const KEY_COUNT: usize = 16;
const KEYS: usize = 24;

/// One time in three, puts a new key first, and spoils the name of any that it would repeat.
pub fn add_key(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (start, rest) = input.split_at_checked(KEYS).filter(|_| input.starts_with(b"GGUF") && random.u8(..3) == 0)?;
    let find = |text: &str| {
        let stored = string(text);
        rest.windows(stored.len()).position(|bytes| bytes == stored)
    };
    let key = match random.bool().then(|| FAMILIES.iter().find(|family| find(family.name).is_some())).flatten() {
        Some(family) => family.key(word(random)),
        None => word(random).into(),
    };
    let count = u64::from_le_bytes(*start.last_chunk()?).wrapping_add(1);
    let mut output = [&start[..KEY_COUNT], &count.to_le_bytes(), &string(&key)].concat();
    let ty = random.u32(..13);
    output.extend(ty.to_le_bytes());
    value(ty, random, &mut output);
    let moved = output.len();
    output.extend(rest);
    if let Some(position) = find(&key).filter(|_| !key.is_empty()) {
        output[moved + position + 8] = random.lowercase() as u8;
    }
    Some(output)
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// Appends a value of the type with the id `ty`.
fn value(ty: u32, random: &mut Rng, output: &mut Vec<u8>) {
    let bytes = integer(random).to_le_bytes();
    match ty {
        0 | 1 | 7 => output.extend(&bytes[..1]),
        2 | 3 => output.extend(&bytes[..2]),
        4 | 5 => output.extend(&bytes[..4]),
        6 => output.extend((float(random) as f32).to_le_bytes()),
        8 => output.extend(string(word(random))),
        9 => {
            let (element, len) = (random.u32(..13), random.u64(..10));
            output.extend(element.to_le_bytes());
            output.extend(len.to_le_bytes());
            (0..len).for_each(|_| value(element, random, output));
        }
        12 => output.extend(float(random).to_le_bytes()),
        _ => output.extend(bytes),
    }
}
