//! Rotary position settings, and the frequencies that follow from them.

use std::borrow::Cow;
use std::f64::consts::TAU;

use super::Pattern;
use super::settings::Settings;
use crate::metadata::KeyError;

/// YaRN leaves alone the pairs that turn this often within the original context, and scales in
/// full those that turn at most once. llama.cpp takes neither figure from the file.
pub(crate) const YARN_FAST_TURNS: f64 = 32.0;
pub(crate) const YARN_SLOW_TURNS: f64 = 1.0;

/// What YaRN multiplies rotated values by, unless a model says otherwise.
pub(crate) fn yarn_magnitude(factor: f32) -> f32 {
    1.0 + 0.1 * factor.max(1.0).ln()
}

/// How queries and keys are rotated.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
#[non_exhaustive]
pub struct Rope {
    /// How many values of a head are rotated.
    pub dims: usize,
    /// The base of the frequencies.
    pub base: f32,
    /// How rotation is stretched for a longer context.
    pub scaling: RopeScaling,
    /// The context before any stretching. Beyond it, `rope_factors_long` applies.
    pub original_context: usize,
    /// Rotated values are multiplied by this.
    pub magnitude: f32,
}

/// A way to stretch rotary positions, with its factor.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub enum RopeScaling {
    /// Every pair is slowed. A factor of 1 is no scaling.
    Linear(f32),
    /// Slow pairs are slowed further, and fast ones are left alone.
    Yarn(f32),
}

impl Rope {
    pub(super) fn read(settings: &Settings, head_size: usize, context: usize) -> Result<Self, KeyError> {
        let factor = settings.factor("rope.scaling.factor", settings.factor("rope.scale_linear", 1.0)?)?;
        let (scaling, magnitude) = match &*settings.get("rope.scaling.type", Some(Cow::from("linear")))? {
            "none" => (RopeScaling::Linear(1.0), 1.0),
            "linear" | "longrope" => (RopeScaling::Linear(factor), 1.0),
            "yarn" => (RopeScaling::Yarn(factor), yarn_magnitude(factor)),
            other => {
                let problem = format!("is {other}; the known kinds are none, linear, yarn and longrope");
                return Err(KeyError::new(&settings.family.key("rope.scaling.type"), problem));
            }
        };
        let dims = settings.count("rope.dimension_count", Some(head_size))?;
        settings.check("rope.dimension_count", dims <= head_size, "is larger than a head")?;
        Ok(Self {
            dims,
            base: settings.factor("rope.freq_base", 10_000.0)?,
            scaling,
            original_context: settings.count("rope.scaling.original_context_length", Some(context))?,
            magnitude: magnitude * settings.factor("rope.scaling.attn_factor", 1.0)?,
        })
    }

    /// The rotation of sliding layers, in a model whose full layers have this one.
    pub(super) fn of_sliding_layers(self, settings: &Settings) -> Result<Self, KeyError> {
        let rope = match settings.family.pattern {
            // YaRN's own magnitude goes with its scaling, but llama.cpp applies the stated factor to every layer.
            Pattern::Sliding { own_rope: true, .. } => {
                let magnitude = settings.factor("rope.scaling.attn_factor", 1.0)?;
                Self { base: 10_000.0, scaling: RopeScaling::Linear(1.0), magnitude, ..self }
            }
            _ => self,
        };
        Ok(Self { base: settings.factor("rope.freq_base_swa", rope.base)?, ..rope })
    }

    /// The angle by which each pair turns from one position to the next, before any divisors.
    pub fn frequencies(&self) -> Vec<f64> {
        let (base, dims) = (f64::from(self.base), self.dims as f64);
        // The pair that turns so often in the original context. ggml rounds the ramp's ends outward.
        let pair_turning = |turns: f64| dims * (self.original_context as f64 / (turns * TAU)).ln() / (2.0 * base.ln());
        let (first, last) =
            (pair_turning(YARN_FAST_TURNS).floor().max(0.0), pair_turning(YARN_SLOW_TURNS).ceil().min(dims - 1.0));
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
