//! Rotary position settings, and the frequencies that follow from them.

use std::borrow::Cow;
use std::f64::consts::TAU;

use super::description::Attention;
use super::family::{Family, Position};
use super::keys::{Keys, ROPE_DIMS};
use super::pattern::SlidingRope;
use crate::metadata::KeyError;

/// YaRN leaves alone the pairs that turn this often within the original context, and scales in
/// full those that turn at most once. llama.cpp takes the two figures from the file only for mistral3.
pub(crate) const YARN_FAST_TURNS: f64 = 32.0;
pub(crate) const YARN_SLOW_TURNS: f64 = 1.0;

pub(crate) const SLIDING_DIMS: &str = "rope.dimension_count_swa";

/// What YaRN multiplies rotated values by, unless a model says otherwise.
pub(crate) fn yarn_magnitude(factor: f32) -> f32 {
    1.0 + 0.1 * factor.max(1.0).ln()
}

/// The same, where the logarithm has a multiplier.
pub(crate) fn yarn_magnitude_with(factor: f32, multiplier: f32) -> f32 {
    1.0 + multiplier * (yarn_magnitude(factor) - 1.0)
}

/// The base under which the slowest of `dims / 2` pairs is `alpha` times as slow, and the fastest is unchanged.
pub(crate) fn stretched_base(base: f32, alpha: f32, dims: usize) -> f32 {
    (f64::from(base) * f64::from(alpha).powf(dims as f64 / (dims.max(3) - 2) as f64)) as f32
}

/// How queries and keys are rotated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    /// How many values of a head are rotated.
    pub dims: usize,
    /// Whether pairs are neighbours, and not half the rotated length apart.
    pub adjacent: bool,
    /// The base of the frequencies.
    pub base: f32,
    /// How rotation is stretched for a longer context.
    pub scaling: RopeScaling,
    /// The context before any stretching. Beyond it, `rope_factors_long` applies.
    pub original_context: usize,
    /// Rotated values are multiplied by this.
    pub magnitude: f32,
    /// Within the original context, YaRN's ramp runs from the pair with the first number of turns to that with the second.
    pub ramp_turns: [f64; 2],
    /// Whether the model's tensor of divisors, if it has one, applies.
    pub takes_divisors: bool,
}

/// A way to stretch rotary positions, with its factor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RopeScaling {
    /// Every pair is slowed. A factor of 1 is no scaling.
    Linear(f32),
    /// Slow pairs are slowed further, and fast ones are left alone.
    Yarn(f32),
}

impl Rope {
    /// Rope on `dims` values, in halves and without any scaling.
    pub fn plain(dims: usize, base: f32, context: usize) -> Self {
        Self {
            dims,
            adjacent: false,
            base,
            scaling: RopeScaling::Linear(1.0),
            original_context: context,
            magnitude: 1.0,
            ramp_turns: [YARN_FAST_TURNS, YARN_SLOW_TURNS],
            takes_divisors: true,
        }
    }

    /// The rope of one layer's `attention`.
    pub(super) fn read(keys: &Keys, family: &Family, attention: &Attention, context: usize) -> Result<Self, KeyError> {
        let factor = keys.factor("rope.scaling.factor", keys.factor("rope.scale_linear", 1.0)?)?;
        let kind: Option<Cow<str>> = keys.typed("rope.scaling.type")?;
        let (scaling, own_magnitude) = match kind.as_deref().unwrap_or("linear") {
            "none" => (RopeScaling::Linear(1.0), 1.0),
            "linear" | "longrope" => (RopeScaling::Linear(factor), 1.0),
            "yarn" => (RopeScaling::Yarn(factor), yarn_magnitude(factor)),
            other => {
                let problem = format!("is {other}; the known kinds are none, linear, yarn and longrope");
                return Err(keys.error("rope.scaling.type", problem));
            }
        };
        let sliding = family.pattern.sliding.filter(|_| attention.window.is_some());
        let has_own_dims = sliding.is_some_and(|it| it.rope == SlidingRope::Own) && keys.value(SLIDING_DIMS).is_some();
        let dims_key = if has_own_dims { SLIDING_DIMS } else { ROPE_DIMS };
        let dims = keys.count_or(dims_key, attention.key_size)?;
        keys.check_positive(dims_key, dims)?;
        keys.check(dims_key, dims <= attention.key_size, "is larger than a head")?;
        let original_context = keys.count_or("rope.scaling.original_context_length", context)?;
        keys.check_positive("rope.scaling.original_context_length", original_context)?;
        let stated_magnitude = keys.factor("rope.scaling.attn_factor", 1.0)?;
        let rope = Self {
            adjacent: family.position == Position::RopeAdjacent,
            scaling,
            magnitude: own_magnitude * stated_magnitude,
            ..Self::plain(dims, keys.factor("rope.freq_base", 10_000.0)?, original_context)
        };

        let Some(sliding) = sliding else { return Ok(rope) };
        let sliding_base = |default| keys.factor("rope.freq_base_swa", default);
        let unscaled = Self { scaling: RopeScaling::Linear(1.0), magnitude: 1.0, ..rope };
        Ok(match sliding.rope {
            SlidingRope::Same => Self { base: sliding_base(rope.base)?, ..rope },
            SlidingRope::Alone => rope,
            SlidingRope::Unscaled => unscaled,
            SlidingRope::Own => Self { base: sliding_base(rope.base)?, takes_divisors: false, ..unscaled },
            // YaRN's own magnitude goes with its scaling, but llama.cpp applies the stated factor to these layers too.
            SlidingRope::OwnBase(base) => Self { base: sliding_base(base)?, magnitude: stated_magnitude, ..unscaled },
        })
    }

    /// The angle by which each pair turns from one position to the next, before any divisors.
    pub fn frequencies(&self) -> Vec<f64> {
        let base = f64::from(self.base);
        let dims = self.dims as f64;
        // The pair that turns so often in the original context. ggml rounds the ramp's ends outward.
        let pair_turning = |turns: f64| dims * (self.original_context as f64 / (turns * TAU)).ln() / (2.0 * base.ln());
        let first = pair_turning(self.ramp_turns[0]).floor().max(0.0);
        let last = pair_turning(self.ramp_turns[1]).ceil().min(dims - 1.0);
        let frequency = |pair: f64| {
            let (factor, share) = match self.scaling {
                RopeScaling::Linear(factor) => (factor, 1.0),
                RopeScaling::Yarn(factor) => (factor, ((pair - first) / (last - first).max(0.001)).clamp(0.0, 1.0)),
            };
            base.powf(-2.0 * pair / dims) * (share / f64::from(factor) + 1.0 - share)
        };
        (0..self.dims / 2).map(|pair| frequency(pair as f64)).collect()
    }
}
