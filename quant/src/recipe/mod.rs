//! Which type each tensor gets.

pub(crate) mod assign;
mod rule;
mod stock;
mod target;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use ggufkit_gguf::{FileType, TensorType, Value};

pub use self::rule::{PatternError, Rule};
pub use self::target::Target;
use crate::codec::Codec;
use crate::imatrix::Imatrix;

/// What to make of a model. The fields that choose types stand in order of precedence.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recipe {
    /// Copy `output.weight` as it is.
    pub leave_output: bool,
    /// The type of the token embedding.
    pub embedding_type: Option<TensorType>,
    /// The type of `output.weight`, or of an embedding that stands in for it.
    pub output_type: Option<TensorType>,
    /// Types by pattern. The first match wins, and a rule that matches no matrix is an error.
    pub rules: Vec<Rule>,
    /// Types by exact name, such as those of another file.
    pub types: HashMap<String, TensorType>,
    /// The names of the matrices that get Q8_0 because their source stores them as FP8.
    pub fp8_as_q8: HashSet<String>,
    /// Types by exact name, as [`Target::choose`] sets them.
    pub chosen: HashMap<String, TensorType>,
    /// Give every matrix the preset's main type, without its mix.
    pub pure: bool,
    /// The preset, with llama-quantize's mix of types. `None` keeps every tensor as it is.
    pub preset: Option<FileType>,
    /// Weights the rounding errors of the tensors that it covers. Some presets change their mix with one.
    pub imatrix: Option<Arc<Imatrix>>,
    /// Accept tensors that are quantized already, at the cost of rounding twice.
    pub allow_requantize: bool,
    /// Copy MXFP4 tensors whatever the preset. In a checkpoint they are the trained weights.
    pub keep_mxfp4: bool,
    /// Copy all quantized tensors whatever the preset, unless it is one of floats: that expands them. In a checkpoint
    /// they are the published weights.
    pub keep_blocks: bool,
    /// Layers to drop. The rest are renumbered, and rules see their new names.
    pub pruned_layers: BTreeSet<usize>,
    /// Metadata to set in the output.
    pub overrides: Vec<(String, Value)>,
    /// Marks a plan whose matrices a calibration will round, for [`Plan::write_from`](crate::Plan::write_from).
    /// Presets then have the mix that they have with an importance matrix.
    pub calibration: Option<Calibration>,
    /// How hard that calibration works, for the output's metadata.
    pub effort: Effort,
    /// What [`chosen`](Self::chosen) aims at, for the output's metadata.
    pub target: Option<Target>,
    /// Write the file for a big-endian machine, as in [`Layout::make_big_endian`](ggufkit_gguf::Layout::make_big_endian).
    pub big_endian: bool,
}

/// How hard a calibration works.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// Each matrix is rounded to suit its inputs.
    #[default]
    Normal,
    /// It is also rounded against what its errors cost at the model's output, on text that the model writes.
    High,
}

impl Effort {
    /// Its name in flags and metadata.
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::High => "high",
        }
    }
}

/// What a calibrated file records of its making.
#[derive(Clone, Debug)]
pub struct Calibration {
    /// The name of the text. Any folders are left out of the file.
    pub dataset: String,
    /// The number of chunks.
    pub chunks: usize,
    /// The tokens in a chunk.
    pub context: usize,
    /// Where the model ran. The bytes depend on it.
    pub backend: &'static str,
}

/// Why a tensor gets its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// It is copied: a vector, a norm, a router or the like, or the recipe changes nothing.
    Kept,
    /// The preset's main type.
    Base,
    /// The preset gives this kind of tensor another type.
    Mix,
    /// [`Recipe::leave_output`].
    LeftOutput,
    /// [`Recipe::embedding_type`].
    EmbeddingType,
    /// [`Recipe::output_type`].
    OutputType,
    /// The rule at this index of [`Recipe::rules`].
    Rule(usize),
    /// [`Recipe::types`].
    Listed,
    /// [`Recipe::chosen`].
    Chosen,
    /// Its rows are not a whole number of blocks of this type, which the recipe wanted.
    Fallback(TensorType),
    /// The importance matrix lacks it, and this type, which the preset wanted, is poor without one.
    Uncovered(TensorType),
    /// [`Recipe::fp8_as_q8`].
    Fp8,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept => f.write_str("kept"),
            Self::Base => f.write_str("preset"),
            Self::Mix => f.write_str("preset's mix"),
            Self::LeftOutput => f.write_str("--leave-output-tensor"),
            Self::EmbeddingType => f.write_str("--token-embedding-type"),
            Self::OutputType => f.write_str("--output-tensor-type"),
            Self::Rule(index) => write!(f, "--tensor-type rule {}", index + 1),
            Self::Listed => f.write_str("--recipe-from"),
            Self::Fp8 => f.write_str("--fp8-as-q8"),
            Self::Chosen => f.write_str("measured sensitivity"),
            Self::Fallback(wanted) => {
                write!(f, "fallback from {wanted}: row is not a multiple of {}", wanted.block_len())
            }
            Self::Uncovered(wanted) => write!(f, "raised from {wanted}: not in the importance matrix"),
        }
    }
}

impl Recipe {
    /// A recipe for `preset`; `None` keeps every tensor as it is.
    pub fn new(preset: Option<FileType>) -> Self {
        Self { preset, ..Self::default() }
    }

    /// Whether something will tell which columns matter.
    pub(crate) fn is_informed(&self) -> bool {
        self.imatrix.is_some() || self.calibration.is_some()
    }

    /// Whether a tensor of type `ty` is copied in spite of the preset.
    pub(crate) fn keeps(&self, ty: TensorType) -> bool {
        let wants_floats = self.preset.is_some_and(|preset| preset.base_type().is_float());
        (self.keep_mxfp4 && ty == TensorType::MXFP4) || (self.keep_blocks && ty.is_quantized() && !wants_floats)
    }

    /// The presets whose types can all be written.
    pub fn presets() -> impl Iterator<Item = FileType> {
        FileType::ALL.iter().copied().filter(|preset| Codec::of(preset.base_type()).is_some_and(Codec::can_encode))
    }
}
