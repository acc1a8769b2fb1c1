//! Projectors: the files of architecture `clip`, which turn images and sound into a text model's embeddings.
//!
//! A file holds a [`Tower`] for each kind of input. Conversion, validation, recipes and memory plans all read its
//! [`Kind`], which lists the tensors.

mod gemma4;
pub(crate) mod kind;
mod mismatches;
mod pixtral;
mod qwen;
mod siglip;

use self::kind::{Kind, Precision};
pub(crate) use self::mismatches::Mismatch;
use crate::keys;
use crate::metadata::{KeyError, Metadata};
use crate::tensor::{TensorInfo, TensorType};
use crate::value::Value;

pub(crate) use self::gemma4::{GEMMA4_AUDIO, GEMMA4_VISION};
pub(crate) use self::pixtral::{IMAGE_BREAK, PIXTRAL};
pub(crate) use self::qwen::{QWEN2, QWEN3, QWEN25};
pub(crate) use self::siglip::{GEMMA3, IDEFICS3, LFM2};

/// The value of `general.architecture` in a projector.
pub const PROJECTOR_ARCHITECTURE: &str = "clip";

const KINDS: &[&Kind] = &[&GEMMA3, &GEMMA4_AUDIO, &GEMMA4_VISION, &IDEFICS3, &LFM2, &PIXTRAL, &QWEN2, &QWEN25, &QWEN3];

/// How the names end of the scalars that bound a matrix's inputs and outputs. They may be infinite.
pub const CLAMPS: [&str; 4] = [".input_min", ".input_max", ".output_min", ".output_max"];

/// What a tower takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modality {
    /// Images.
    Vision,
    /// Sound.
    Audio,
}

impl Modality {
    /// Those for which a projector has a tower, whatever its type. Any other file has none.
    pub fn all_in(metadata: &Metadata) -> Vec<Self> {
        let is_projector = metadata.text(keys::ARCHITECTURE).is_some_and(|name| name == PROJECTOR_ARCHITECTURE);
        let is_present =
            |modality: &Self| metadata.get(&modality.presence_key()).and_then(Value::as_bool) == Some(true);
        [Self::Vision, Self::Audio].into_iter().filter(|_| is_projector).filter(is_present).collect()
    }

    /// Its word in keys.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vision => "vision",
            Self::Audio => "audio",
        }
    }

    /// The full key of one of its tower's settings.
    pub fn key(self, setting: &str) -> String {
        format!("clip.{}.{setting}", self.name())
    }

    pub(crate) fn presence_key(self) -> String {
        format!("clip.has_{}_encoder", self.name())
    }

    /// The type of its tower. A file with a single tower usually states one type for the whole.
    pub fn projector_type(self, metadata: &Metadata) -> Option<String> {
        metadata.text("clip.projector_type").or_else(|| metadata.text(&self.key("projector_type"))).map(String::from)
    }

    /// The start of the names of the tensors in a layer.
    pub(crate) fn layer_prefix(self, layer: u32) -> String {
        format!("{}.blk.{layer}.", &self.name()[..1])
    }

    pub(crate) fn kind(self, metadata: &Metadata) -> Option<&'static Kind> {
        let name = self.projector_type(metadata)?;
        KINDS.iter().copied().find(|kind| kind.name == name && kind.modality == self)
    }
}

/// An encoder, and the layers that take its output to the text model's width.
#[derive(Clone, Debug)]
pub struct Tower {
    pub(crate) kind: &'static Kind,
    pub(crate) layers: u32,
    pub(crate) width: u64,
    pub(crate) heads: u64,
    /// The sides of a patch and of an image of the native size, in pixels. Both are 1 for sound.
    pub(crate) patch_size: u64,
    pub(crate) image_size: u64,
    /// The side of the square of patches that becomes one token.
    pub(crate) merge: u64,
    /// The layers after which features are also taken, for the first layers of the text model.
    pub(crate) deepstack: Vec<u32>,
}

impl Tower {
    /// The tower for `modality`, if the file has one of a known type.
    pub fn read(modality: Modality, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Option<Self>, KeyError> {
        let Some(kind) = modality.kind(metadata) else { return Ok(None) };
        let count = |setting: &str| positive(metadata, &modality.key(setting));
        let layers = count("block_count")?;
        if layers as usize > tensors.len() {
            let problem = format!("is {layers}, but the file has only {} tensors", tensors.len());
            return Err(KeyError::new(&modality.key("block_count"), problem));
        }
        let width = count("embedding_length")?;
        let heads = count("attention.head_count")?;
        if !width.is_multiple_of(heads) {
            let problem = format!("is {heads}, which does not divide the width of {width}");
            return Err(KeyError::new(&modality.key("attention.head_count"), problem));
        }
        let side = |setting| if modality == Modality::Vision { count(setting).map(u64::from) } else { Ok(1) };
        let (merge_setting, usual_merge) = kind.merge;
        let has_merge = metadata.get(&modality.key(merge_setting)).is_some();
        let merge = if has_merge { count(merge_setting)? } else { usual_merge };
        Ok(Some(Self {
            kind,
            layers,
            width: width.into(),
            heads: heads.into(),
            patch_size: side("patch_size")?,
            image_size: side("image_size")?,
            merge: merge.into(),
            deepstack: if kind.deepstack.is_empty() { Vec::new() } else { deepstack_layers(metadata, layers) },
        }))
    }

    /// The patches of the image for which llama.cpp reserves its working buffer.
    pub fn reserved_patches(&self) -> u64 {
        let side = match self.kind.reserved_side {
            Some(tokens) => tokens * self.merge,
            None => self.image_size / self.patch_size,
        };
        side.saturating_mul(side)
    }

    /// The width of the embeddings that it gives, without the deepstack features that follow each.
    pub fn output_width(&self, tensors: &[TensorInfo]) -> Option<u64> {
        let (name, axis) = self.kind.output;
        tensors.iter().find(|tensor| tensor.name() == name)?.shape().get(axis).copied()
    }
}

fn positive(metadata: &Metadata, key: &str) -> Result<u32, KeyError> {
    match metadata.required(key)? {
        0 => Err(KeyError::new(key, "must be above zero")),
        count => Ok(count),
    }
}

pub(crate) const DEEPSTACK_KEY: &str = "clip.vision.is_deepstack_layers";

fn deepstack_layers(metadata: &Metadata, layers: u32) -> Vec<u32> {
    let flags = metadata.get(DEEPSTACK_KEY).and_then(Value::as_array).into_iter().flat_map(|flags| flags.iter());
    (0..layers).zip(flags).filter(|(_, flag)| flag.as_bool() == Some(true)).map(|(layer, _)| layer).collect()
}

/// The types that llama.cpp needs for some tensors of a projector, whatever the preset.
#[derive(Clone, Debug)]
pub struct FixedTypes(Vec<&'static Kind>);

impl FixedTypes {
    /// `None` unless `metadata` is that of a projector whose towers are all of known types.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let kinds = Modality::all_in(metadata).into_iter().map(|modality| modality.kind(metadata));
        kinds.collect::<Option<Vec<_>>>().filter(|kinds| !kinds.is_empty()).map(Self)
    }

    /// The type of `tensor` in a file whose matrices are mainly of type `main`, unless it is free to follow them.
    pub fn get(&self, tensor: &TensorInfo, main: TensorType) -> Option<TensorType> {
        let in_layer = tensor.name().split_once(".blk.").and_then(|(_, rest)| rest.split_once('.'));
        let name = in_layer.map_or(tensor.name(), |(_, name)| name);
        let mut modules = self.0.iter().flat_map(|kind| kind.modules());
        let module = modules.find(|module| module.weight_name() == name)?;
        match module.precision {
            Precision::Any => None,
            Precision::Kernel if main == TensorType::F16 => Some(TensorType::F16),
            Precision::Kernel | Precision::Single => Some(TensorType::F32),
            Precision::Half => Some(TensorType::F16),
        }
    }
}
