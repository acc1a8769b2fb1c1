//! The first tokens of a text, without the work of encoding all of it.

use super::{EncodeOptions, Tokenizer, TokenizerError};

/// The first guess at the bytes in a token.
const BYTES_PER_TOKEN: usize = 6;
/// Longer than any special token, so that two cuts cannot both fall inside one.
const LEAST_BYTES: usize = 4096;

impl Tokenizer {
    /// The first `count` ids that [`encode`](Self::encode) gives, or all of them if there are fewer.
    pub fn encode_start(&self, text: &[u8], count: usize, options: EncodeOptions) -> Result<Vec<u32>, TokenizerError> {
        first_ids(text, count, |start| self.encode(start, options))
    }
}

/// A cut changes the tokens just before it. So ids count only once a start twice as long gives them too.
fn first_ids<E>(
    text: &[u8],
    count: usize,
    mut encode: impl FnMut(&[u8]) -> Result<Vec<u32>, E>,
) -> Result<Vec<u32>, E> {
    let mut len = count.saturating_mul(BYTES_PER_TOKEN).max(LEAST_BYTES);
    // Two rounds over most of the text would take longer than one over all.
    if len >= text.len() / 3 {
        len = text.len();
    }
    let mut earlier = None;
    loop {
        let end = (len..text.len()).find(|&at| !is_continuation(text[at])).unwrap_or(text.len());
        let mut ids = encode(&text[..end])?;
        ids.truncate(count);
        if end == text.len() || (ids.len() == count && earlier.as_ref() == Some(&ids)) {
            return Ok(ids);
        }
        earlier = Some(ids);
        len = end.saturating_mul(2);
    }
}

/// Whether a byte of UTF-8 lies inside a character.
fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An id for each word: its length. A cut inside a character is an error.
    fn word_lengths(text: &[u8]) -> Result<Vec<u32>, std::str::Utf8Error> {
        Ok(str::from_utf8(text)?.split(' ').map(|word| word.len() as u32).collect())
    }

    #[test]
    fn the_ids_are_those_of_the_whole_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for longest in [3, 40, 5000] {
            let text: String = (0..200_000 / longest).map(|_| "世".repeat(random.usize(..longest)) + " ").collect();
            let whole = word_lengths(text.as_bytes()).unwrap();
            for count in [0, 1, 2, 7, 30, 1000, whole.len(), usize::MAX] {
                let found = first_ids(text.as_bytes(), count, word_lengths).unwrap();
                assert_eq!(found, whole[..count.min(whole.len())], "{count} words of up to {longest} characters");
            }
        }
    }

    #[test]
    fn two_chunks_of_44_megabytes_take_a_few_kilobytes() {
        let text = "word ".repeat(44_000_000 / 5);
        let mut encoded = 0;
        let counting = |start: &[u8]| {
            encoded += start.len();
            word_lengths(start)
        };
        assert_eq!(first_ids(text.as_bytes(), 1024, counting).unwrap(), [4; 1024]);
        assert!(encoded < 20_000, "{encoded} bytes");
    }
}
