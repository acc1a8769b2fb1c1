//! Rounding keys and values to the levels of a quantized type. A NaN stays one.

use ggufkit_quant::internal::IQ4_LEVELS;
use half::{bf16, f16};

use super::{Call, Work, for_pieces};
use crate::program::op::{Round, Rounding};

impl Work {
    pub(super) fn round(&mut self, call: Call, op: &Round) {
        call.output(&mut self.buffers, op.values, |values, _| {
            for_pieces(values, op.values.width, |_, token| {
                token.chunks_exact_mut(op.run()).for_each(|run| round_run(op.rounding, op.rotation.is_some(), run));
            });
        });
    }
}

fn round_run(rounding: Rounding, rotates: bool, run: &mut [f32]) {
    if rotates {
        hadamard(run);
    }
    run.chunks_exact_mut(rounding.block()).for_each(|block| round_block(rounding, block));
    if rotates {
        hadamard(run);
    }
}

/// The orthonormal Walsh-Hadamard transform in Sylvester's order, which is its own inverse.
fn hadamard(run: &mut [f32]) {
    for half in (0..run.len().ilog2()).map(|power| 1 << power) {
        for pairs in run.chunks_exact_mut(2 * half) {
            let (first, second) = pairs.split_at_mut(half);
            first.iter_mut().zip(second).for_each(|(a, b)| [*a, *b] = [*a + *b, *a - *b]);
        }
    }
    let factor = (run.len() as f32).sqrt().recip();
    run.iter_mut().for_each(|value| *value *= factor);
}

/// Levels are chosen with the exact scale, and read back with the one that is stored.
fn round_block(rounding: Rounding, block: &mut [f32]) {
    let extreme = block.iter().fold(0f32, |most, &value| if value.abs() > most.abs() { value } else { most });
    match rounding {
        Rounding::Bf16 => block.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32()),
        Rounding::Bytes => {
            let step = Step::new(extreme.abs() / 127.0);
            block.iter_mut().for_each(|value| *value = (*value * step.inverse).round() * step.stored);
        }
        Rounding::Signed(levels) => {
            let zero = (levels / 2) as f32;
            let step = Step::new(extreme / -zero);
            for value in block {
                let level = (*value * step.inverse + (zero + 0.5)).floor().clamp(0.0, (levels - 1) as f32);
                *value = (level - zero) * step.stored;
            }
        }
        Rounding::Offset(levels) => {
            let least = block.iter().copied().fold(f32::INFINITY, f32::min);
            let greatest = block.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let step = Step::new((greatest - least) / (levels - 1) as f32);
            let offset = as_half(least);
            for value in block {
                *value = ((*value - least) * step.inverse + 0.5).floor() * step.stored + offset;
            }
        }
        Rounding::Tabled => round_to_table(extreme, block),
    }
}

/// The scale is that of least squares, with each value weighted by its own square.
fn round_to_table(extreme: f32, block: &mut [f32]) {
    let inverse = Step::new(extreme / f32::from(IQ4_LEVELS[0])).inverse;
    let mut products = 0.0;
    let mut squares = 0.0;
    for value in block.iter_mut() {
        let is_passed = |pair: &&[i8]| 2.0 * *value * inverse >= f32::from(pair[0]) + f32::from(pair[1]);
        let level = f32::from(IQ4_LEVELS[IQ4_LEVELS.windows(2).filter(is_passed).count()]);
        let weight = *value * *value;
        products += weight * level * *value;
        squares += weight * level * level;
        *value = level;
    }
    let scale = if squares == 0.0 { 0.0 } else { as_half(products / squares) };
    block.iter_mut().for_each(|level| *level *= scale);
}

/// The distance between two levels.
struct Step {
    inverse: f32,
    stored: f32,
}

impl Step {
    fn new(step: f32) -> Self {
        Self { inverse: if step.abs() < f32::MIN_POSITIVE { 0.0 } else { step.recip() }, stored: as_half(step) }
    }
}

fn as_half(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

#[cfg(test)]
mod tests {
    use ggufkit_gguf::TensorType;

    use super::*;
    use crate::program::CacheTypes;

    fn roundings() -> impl Iterator<Item = Rounding> {
        CacheTypes::TYPES.into_iter().filter_map(Rounding::of)
    }

    /// `tests/cache/make_rounded.py` records these from ggml's library.
    #[test]
    fn every_type_rounds_as_ggml_does() {
        let recorded = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cache/rounded.json"));
        let mut recorded: std::collections::BTreeMap<String, Vec<f32>> = serde_json::from_str(recorded).unwrap();
        let input = recorded.remove("input").unwrap();
        assert_eq!(recorded.len(), 2 * roundings().count() - 1);
        for (name, expected) in recorded {
            let ty = TensorType::from_name(name.trim_end_matches(" rotated")).unwrap();
            let mut found = input.clone();
            round_run(Rounding::of(ty).unwrap(), name.ends_with("rotated"), &mut found);
            assert_eq!(found.len(), expected.len());
            assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 5e-6), "{name}: {found:?}");
        }
    }

    #[test]
    fn zeros_stay_zeros_and_a_nan_is_not_hidden() {
        for rounding in roundings() {
            let mut run = [0.0; 64];
            round_run(rounding, false, &mut run);
            assert_eq!(run, [0.0; 64], "{rounding:?}");
            run[3] = f32::NAN;
            round_run(rounding, false, &mut run);
            assert!(run[3].is_nan(), "{rounding:?}");
        }
    }
}
