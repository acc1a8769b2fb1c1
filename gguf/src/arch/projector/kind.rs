//! The terms in which a type of projector is described: its tensors, their shapes and their names in transformers.

use super::Modality;

/// One of llama.cpp's projector types.
#[derive(Debug)]
pub(crate) struct Kind {
    /// The value of `clip.projector_type`.
    pub name: &'static str,
    pub modality: Modality,
    /// The modules outside the layers, in groups that types share.
    pub ends: &'static [&'static [Module]],
    /// What precedes a layer's number in transformers.
    pub stored_layers: &'static str,
    /// A layer's modules, in groups that types share.
    pub layer: &'static [&'static [Module]],
    /// The modules that follow each deepstack layer.
    pub deepstack: &'static [Module],
    /// The setting that says how many patches on a side become one token, and its value if it is absent.
    pub merge: (&'static str, u32),
    /// Further integer settings that llama.cpp insists on.
    pub required: &'static [&'static str],
    /// The tensor and the axis that give the width of its embeddings.
    pub output: (&'static str, usize),
    /// If it takes images of any size: the tokens on a side of the one that llama.cpp reserves memory for.
    pub reserved_side: Option<u64>,
    /// The tokens that llama.cpp puts around an input.
    pub markers: &'static [&'static str],
    /// Whether the text model must give its tokens positions by row and column.
    pub needs_rope_sections: bool,
    /// Whether early files exchange the names `ffn_up` and `ffn_down`, which llama.cpp undoes.
    pub may_be_swapped: bool,
}

impl Kind {
    pub fn modules(&self) -> impl Iterator<Item = &'static Module> {
        self.ends.iter().chain(self.layer).copied().flatten().chain(self.deepstack)
    }
}

/// A weight, with any bias.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Module {
    /// Its name in transformers, within the vision tower if it is part of that.
    pub stored: &'static str,
    /// Its name in GGUF.
    pub name: &'static str,
    /// Of the weight, row length first. A bias has the last of these sizes.
    pub shape: &'static [Size],
    pub is_required: bool,
    pub bias: Bias,
    /// Whether `name` is the weight's whole name, to which `.weight` is not added.
    pub is_whole: bool,
    pub precision: Precision,
    pub change: Change,
}

/// One dimension of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Size {
    Fixed(u64),
    Width,
    /// A multiple of the width.
    Widths(u64),
    Head,
    /// The width of all the patches that become one token.
    Merged,
    /// The side of a patch.
    Patch,
    /// The patches in an image of the native size.
    Patches,
    /// A size that llama.cpp takes from the tensors. All that have the same label must agree.
    Free(&'static str),
}

/// Published files state this size wrongly, or as zero.
pub(super) const HIDDEN: Size = Size::Free("feed-forward");
/// Between two matrices that lead to the text model.
pub(super) const INNER: Size = Size::Free("inner");
/// The text model's width.
pub(super) const OUTPUT: Size = Size::Free("output");
/// A convolution over a patch's three colours.
pub(super) const PATCH_KERNEL: &[Size] = &[Size::Patch, Size::Patch, Size::Fixed(3), Size::Width];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bias {
    Absent,
    Optional,
    Required,
}

/// The type that a weight has, as llama.cpp's converter gives it. Vectors are always F32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    /// That of the file.
    Any,
    /// F16 in an F16 file, and otherwise F32: convolutions take no other type.
    Kernel,
    /// F32.
    Single,
    /// F16, for a matrix that llama.cpp transposes as it runs.
    Half,
}

/// What conversion does to a stored weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    None,
    PlusOne,
    Softplus,
    /// Takes the queries, keys or values from a matrix or bias that holds all three.
    Third(u64),
    /// Takes one of the two frames of a kernel `[width, 3, 2, patch, patch]`.
    Frame(u64),
    /// From a matrix `[width, patch × patch × 3]` to a kernel `[width, 3, patch, patch]`.
    ColoursFirst,
    /// From rope that pairs the halves of a head to rope that pairs neighbours.
    RopePairs,
    /// From `[channels, 1, length]` to `[channels, length]`.
    Depthwise,
}

/// A weight that must be there, without a bias.
pub(super) const fn module(stored: &'static str, name: &'static str, shape: &'static [Size]) -> Module {
    Module {
        stored,
        name,
        shape,
        is_required: true,
        bias: Bias::Absent,
        is_whole: false,
        precision: Precision::Any,
        change: Change::None,
    }
}

/// A weight and a bias that must both be there.
pub(super) const fn biased(stored: &'static str, name: &'static str, shape: &'static [Size]) -> Module {
    Module { bias: Bias::Required, ..module(stored, name, shape) }
}

impl Module {
    pub(super) const fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }

    pub(super) const fn optional_bias(self) -> Self {
        Self { bias: Bias::Optional, ..self }
    }

    pub(super) const fn whole(self) -> Self {
        Self { is_whole: true, ..self }
    }

    pub(super) const fn kept(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    pub(super) const fn changed(self, change: Change) -> Self {
        Self { change, ..self }
    }

    pub fn weight_name(&self) -> String {
        if self.is_whole { self.name.into() } else { format!("{}.weight", self.name) }
    }
}
