//! Changes that keep an input well formed, so that it gets past the first checks of its parser.

mod header;
mod json;

use std::fs;
use std::sync::LazyLock;

use fastrand::Rng;

pub use self::header::add_key as header;
pub use self::json::change as json;

/// Gives a changed input, or `None` for one that it cannot read.
type Mutator = fn(&[u8], &mut Rng) -> Option<Vec<u8>>;

/// Changes the first `len` bytes of `data` by `mutator` or by libFuzzer's own means, and returns the new length.
pub fn apply(mutator: Mutator, data: &mut [u8], len: usize, longest: usize, seed: u32) -> usize {
    match mutator(&data[..len], &mut Rng::with_seed(seed.into())).filter(|changed| changed.len() <= longest) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, len, longest),
    }
}

/// A word of the dictionary.
fn word(random: &mut Rng) -> &'static str {
    static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let text = crate::state().and_then(|state| fs::read_to_string(state.join("dictionary")).ok());
        text.unwrap_or_default().lines().map(|line| line.trim_matches('"').into()).collect()
    });
    random.choice(WORDS.iter()).map_or("", String::as_str)
}

/// A small number, or one beside a power of two.
fn integer(random: &mut Rng) -> u64 {
    let power: u64 = match random.u8(..4) {
        0 => 1 << random.u8(..64),
        1 => [0, 1 << 16, 1 << 31, 1 << 32, 1 << 63][random.usize(..5)],
        _ => return random.u64(..=16),
    };
    power.wrapping_add_signed(random.i64(-1..=1))
}

/// Includes numbers that overflow an f32, or vanish in one.
fn float(random: &mut Rng) -> f64 {
    [0.0, 0.25, 0.5, 1.0, 8.0, -1.0, 1e-45, 1e-300, 3e38, 1e300][random.usize(..10)]
}
