//! One rung of a ladder: a preset, a tier or a size.

use ggufkit_gguf::{FileType, TensorType};
use ggufkit_quant::{Recipe, Target};

/// The names that publishers give to a preset whose embedding and head are in Q8_0.
const TIERS: [(&str, FileType); 5] = [
    ("Q2_K_L", FileType::Q2_K),
    ("Q3_K_XL", FileType::Q3_K_L),
    ("Q4_K_L", FileType::Q4_K_M),
    ("Q5_K_L", FileType::Q5_K_M),
    ("Q6_K_L", FileType::Q6_K),
];
const LADDER: [FileType; 6] =
    [FileType::Q3_K_M, FileType::IQ4_XS, FileType::Q4_K_M, FileType::Q5_K_M, FileType::Q6_K, FileType::Q8_0];
/// Encoders are small, and are mostly run with many bits.
const ENCODER_LADDER: [FileType; 5] =
    [FileType::Q4_K_M, FileType::Q5_K_M, FileType::Q6_K, FileType::Q8_0, FileType::F16];

/// One quant of a [`Release`](super::Release).
#[derive(Clone, Debug, PartialEq)]
pub struct Quant {
    tag: String,
    preset: Option<FileType>,
    has_wide_ends: bool,
    size: Option<u64>,
}

impl Quant {
    /// llama-quantize's mix of types.
    pub fn preset(preset: FileType) -> Self {
        Self { tag: preset.name().into(), preset: Some(preset), has_wide_ends: false, size: None }
    }

    /// The types that make the best model of at most `bytes`. Its tag is the size, as in `4.5GB`.
    pub fn size(bytes: u64) -> Self {
        let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "KB")];
        let (unit, name) = units.into_iter().find(|&(unit, _)| bytes as f64 >= unit).unwrap_or((1.0, "B"));
        let rounded = (bytes as f64 / unit * 100.0).round() / 100.0;
        Self { tag: format!("{rounded}{name}"), preset: None, has_wide_ends: false, size: Some(bytes) }
    }

    /// The preset or the tier of this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        if let Some((tag, preset)) = TIERS.into_iter().find(|(tag, _)| tag.eq_ignore_ascii_case(name)) {
            return Some(Self { tag: tag.into(), has_wide_ends: true, ..Self::preset(preset) });
        }
        // A bare number would be a preset's id.
        let preset = FileType::parse(name).filter(|_| name.parse::<u64>().is_err())?;
        Recipe::presets().any(|known| known == preset).then(|| Self::preset(preset))
    }

    /// The names of the tiers: presets with the embedding and the head in Q8_0.
    pub fn tiers() -> impl Iterator<Item = &'static str> {
        TIERS.into_iter().map(|(tag, _)| tag)
    }

    /// What stands for it in file names, and after the colon of llama.cpp's `-hf`.
    pub fn tag(&self) -> &str {
        &self.tag
    }

    pub(super) fn ladder(predicts_tokens: bool) -> Vec<Self> {
        let presets: &[_] = if predicts_tokens { &LADDER } else { &ENCODER_LADDER };
        presets.iter().copied().map(Self::preset).collect()
    }

    pub(super) fn target(&self) -> Option<Target> {
        self.size.map(Target::Bytes)
    }

    pub(super) fn is_of_floats(&self) -> bool {
        matches!(self.preset, Some(FileType::F32 | FileType::F16 | FileType::BF16))
    }

    pub(super) fn most_bytes(&self) -> Option<u64> {
        self.size
    }

    /// Its recipe, before any statistics. A checkpoint's blocks are its trained weights, and are kept.
    pub(super) fn recipe(&self, is_of_checkpoint: bool) -> Recipe {
        let mut recipe = Recipe::new(self.preset);
        recipe.keep_mxfp4 = is_of_checkpoint;
        recipe.keep_blocks = is_of_checkpoint;
        recipe.embedding_type = self.has_wide_ends.then_some(TensorType::Q8_0);
        recipe.output_type = recipe.embedding_type;
        recipe
    }
}
