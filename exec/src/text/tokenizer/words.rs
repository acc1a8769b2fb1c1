//! Encoding each distinct word once.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

/// Appends the ids of `words`. Most words recur, so a word's ids are copied from its first appearance.
pub fn encode_words<W: Copy + Eq + Hash, E>(
    words: impl IntoIterator<Item = W>,
    ids: &mut Vec<u32>,
    mut encode: impl FnMut(W, &mut Vec<u32>) -> Result<(), E>,
) -> Result<(), E> {
    let mut seen: HashMap<W, Range<usize>> = HashMap::new();
    for word in words {
        if let Some(earlier) = seen.get(&word) {
            ids.extend_from_within(earlier.clone());
        } else {
            let start = ids.len();
            encode(word, ids)?;
            seen.insert(word, start..ids.len());
        }
    }
    Ok(())
}
