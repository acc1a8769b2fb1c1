//! How llama.cpp tells a layer's kind from its number.

/// Which layers of an architecture differ from full attention with rope.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    /// Without this, a supported family ignores any window that a header states.
    pub sliding: Option<Sliding>,
    /// Of every so many layers, all but the last are recurrent, unless the header states another period.
    pub recurrent_period: Option<usize>,
    /// Of every [`Pattern::ROPE_PERIOD`] layers, the one at this place has no rope. No key can change that.
    pub without_rope: Option<Place>,
    /// llama.cpp knows the models of these depths, and gives them attention of their own.
    pub special_depths: &'static [usize],
}

/// Of every `period` layers, one sees the whole context and the others a window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sliding {
    /// Unless the header states another.
    pub period: usize,
    /// The place of the layer that sees everything.
    pub full: Place,
    /// The window of a header that states none. With zero, no layer of such a model slides.
    pub default_window: usize,
    /// The window that is used in place of any that the header states.
    pub fixed_window: Option<usize>,
    pub rope: SlidingRope,
}

/// How sliding layers rotate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SlidingRope {
    /// As the other layers do.
    Same,
    /// At the same base, without any scaling for a longer context.
    Unscaled,
    /// Unscaled, at the base that the header states for them or else at this one.
    OwnBase(f32),
}

/// One layer of each period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    First,
    Second,
    Last,
}

impl Pattern {
    pub const ROPE_PERIOD: usize = 4;
    pub const UNIFORM: Self = Self { sliding: None, recurrent_period: None, without_rope: None, special_depths: &[] };

    pub const fn sliding(sliding: Sliding) -> Self {
        Self { sliding: Some(sliding), ..Self::UNIFORM }
    }

    pub const fn recurrent(period: usize) -> Self {
        Self { recurrent_period: Some(period), ..Self::UNIFORM }
    }

    pub fn has_rope(&self, layer: usize) -> bool {
        !self.without_rope.is_some_and(|place| place.holds(layer, Self::ROPE_PERIOD))
    }
}

impl Sliding {
    /// The last of every `period` layers sees the whole context.
    pub const fn every(period: usize) -> Self {
        Self { period, full: Place::Last, default_window: 0, fixed_window: None, rope: SlidingRope::Same }
    }
}

impl Place {
    /// Whether `layer` has this place in its period. With a period of zero, none has.
    pub fn holds(self, layer: usize, period: usize) -> bool {
        let index = match self {
            Self::First => 0,
            Self::Second => 1,
            Self::Last => period.saturating_sub(1),
        };
        layer.checked_rem(period) == Some(index)
    }
}
