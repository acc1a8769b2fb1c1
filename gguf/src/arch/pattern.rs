//! How llama.cpp tells a layer's kind from its number.

/// Which layers of an architecture differ from full attention with rope.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    /// Without this, a supported family ignores any window that a header states.
    pub sliding: Option<Sliding>,
    /// Of every so many layers, all but the last are recurrent, unless the header states another period.
    pub recurrent_period: Option<usize>,
    /// What a layer without key/value heads is.
    pub headless: Option<Headless>,
    /// Which layers of a model with experts have a dense block.
    pub dense: DenseLayers,
    /// Of every [`Pattern::ROPE_PERIOD`] layers, the one at this place has no rope. No key can change that.
    pub without_rope: Option<Place>,
    /// llama.cpp knows the models of these depths, and gives them attention of their own.
    pub special_depths: &'static [usize],
}

/// The mixer of a layer for which the header states no key/value heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Headless {
    Convolution,
    StateSpace,
    /// Every layer is one block: a feed-forward block if the header gives it a width, and otherwise a mixer.
    StateSpaceOrNothing,
}

/// The layers that have a dense feed-forward block, in a model with experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DenseLayers {
    None,
    /// The first `leading_dense_block_count`.
    Leading,
    /// All but the last of every `interleave_moe_layer_step`.
    Interleaved,
    /// All, beside their experts.
    All,
}

/// Of every `period` layers, one sees the whole context and the others a window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sliding {
    /// Unless the header states another. With zero, every layer slides.
    pub period: usize,
    /// The place of the layer that sees everything.
    pub full: Place,
    /// The window of a header that states none. With zero, no layer of such a model slides.
    pub default_window: usize,
    /// The window that is used in place of any that the header states.
    pub fixed_window: Option<usize>,
    /// Whether the header may list the layers that slide. If not, llama.cpp passes over a list.
    pub takes_list: bool,
    /// Only a model of this depth has a window.
    pub only_at_depth: Option<usize>,
    pub rope: SlidingRope,
}

/// How sliding layers rotate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SlidingRope {
    /// As the other layers do.
    Same,
    /// They alone rotate.
    Alone,
    /// At the same base, without any scaling for a longer context.
    Unscaled,
    /// Unscaled, at the base that the header states for them or else at this one.
    OwnBase(f32),
    /// Unscaled, with a base and a number of dimensions that the header states for them.
    Own,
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
    pub const UNIFORM: Self = Self {
        sliding: None,
        recurrent_period: None,
        headless: None,
        dense: DenseLayers::None,
        without_rope: None,
        special_depths: &[],
    };
    pub const LEADING_DENSE: Self = Self { dense: DenseLayers::Leading, ..Self::UNIFORM };

    pub const fn sliding(sliding: Sliding) -> Self {
        Self { sliding: Some(sliding), ..Self::UNIFORM }
    }

    pub const fn recurrent(period: usize) -> Self {
        Self { recurrent_period: Some(period), ..Self::UNIFORM }
    }

    pub const fn headless(mixer: Headless) -> Self {
        Self { headless: Some(mixer), ..Self::UNIFORM }
    }

    pub fn has_rope(&self, layer: usize) -> bool {
        !self.without_rope.is_some_and(|place| place.holds(layer, Self::ROPE_PERIOD))
    }
}

impl Sliding {
    /// The last of every `period` layers sees the whole context.
    pub const fn every(period: usize) -> Self {
        Self {
            period,
            full: Place::Last,
            default_window: 0,
            fixed_window: None,
            takes_list: false,
            only_at_depth: None,
            rope: SlidingRope::Same,
        }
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
