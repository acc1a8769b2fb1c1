//! Which layers attend over a sliding window. Most headers give the window and leave the pattern to llama.cpp.

use ggufkit_gguf::KeyError;
use ggufkit_gguf::arch::Family;

use super::keys::Keys;

const WINDOW: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";

/// One layer in every `period` sees the whole context.
#[derive(Clone, Copy)]
struct Cycle {
    period: u64,
    /// That layer starts the cycle, where it usually ends it.
    full_first: bool,
    /// The window of a header that names none.
    window: u64,
    /// The window that is used in place of any that the header names.
    fixed: Option<u64>,
}

const fn every(period: u64) -> Cycle {
    Cycle { period, full_first: false, window: 0, fixed: None }
}

/// What llama.cpp assumes for architectures outside our own table.
const CYCLES: &[(&str, Cycle)] = &[
    ("afmoe", every(4)),
    ("cohere2", every(4)),
    ("exaone-moe", every(4)),
    ("exaone4", every(4)),
    ("gemma2", Cycle { window: 4096, ..every(2) }),
    ("gemma3n", every(5)),
    ("llama4", Cycle { window: 8192, fixed: Some(8192), ..every(4) }),
    ("olmo2", every(4)),
    ("plamo3", every(8)),
    ("smallthinker", Cycle { full_first: true, fixed: Some(4096), ..every(4) }),
];

/// Each layer's window, if it has one. `None` if the header has a window and nothing says where.
pub(super) fn read(keys: &Keys, layers: usize) -> Result<Option<Vec<Option<u64>>>, KeyError> {
    let cycle = match Family::named(keys.architecture).map(Family::sliding_period) {
        Some(Some(period)) => Some(every(period as u64)),
        // Phi-3 names a window, and llama.cpp does not use it.
        Some(None) => return Ok(Some(vec![None; layers])),
        None => CYCLES.iter().find(|row| row.0 == keys.architecture).map(|row| row.1),
    };
    let window = keys.or(WINDOW, cycle.map_or(0, |cycle| cycle.window))?;
    if window == 0 {
        return Ok(Some(vec![None; layers]));
    }
    let window = cycle.and_then(|cycle| cycle.fixed).unwrap_or(window);
    if keys.get(PATTERN).is_some_and(|pattern| pattern.as_array().is_some()) {
        let listed = keys.per_layer(PATTERN, layers)?.unwrap_or_default();
        return Ok(Some(listed.iter().map(|&slides| (slides != 0).then_some(window)).collect()));
    }
    let Some(period) = keys.optional(PATTERN)?.or(cycle.map(|cycle| cycle.period)) else { return Ok(None) };
    let offset = u64::from(!cycle.is_some_and(|cycle| cycle.full_first));
    let is_full = |layer: u64| period > 0 && (layer + offset).is_multiple_of(period);
    Ok(Some((0..layers as u64).map(|layer| (!is_full(layer)).then_some(window)).collect()))
}
