//! What a header says about memory. Any architecture is read, whether or not ggufkit can run it.

mod keys;
mod layers;
mod windows;

use std::borrow::Cow;

use ggufkit_gguf::arch::Family;
use ggufkit_gguf::{KeyError, Metadata, TensorInfo, Totals, Value, limits};

use self::keys::Keys;
pub(super) use self::layers::{Attention, Layer};
use super::placement::is_expert;

/// The dimensions of a language model, or of a projector or adapter that is loaded with one.
#[derive(Clone, Debug)]
pub struct Shape {
    pub(super) architecture: String,
    pub(super) tensors: Vec<TensorInfo>,
    /// Layers in the file. The last may be draft layers, which are not in `layers`.
    pub(super) blocks: usize,
    /// The layers that run. A projector or adapter has none.
    pub(super) layers: Vec<Layer>,
    pub(super) width: u64,
    pub(super) experts_used: u64,
    pub(super) is_causal: bool,
    pub(super) parallel_residual: bool,
    /// Of a projector.
    pub(super) encoders: Vec<Encoder>,
    pub(super) doubts: Vec<String>,
    trained_context: u64,
}

/// The transformer in a projector, which takes a whole image or clip at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct Encoder {
    pub positions: u64,
    pub width: u64,
    pub feed_forward: u64,
    pub heads: u64,
}

impl Shape {
    /// Reads the header of a model, a projector or an adapter.
    pub fn read(metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Self, KeyError> {
        let architecture: Cow<str> = metadata.required(ggufkit_gguf::keys::ARCHITECTURE)?;
        let keys = Keys { metadata, architecture: &architecture };
        let mut shape = Self {
            architecture: architecture.to_string(),
            tensors: tensors.into(),
            blocks: 0,
            layers: Vec::new(),
            width: 0,
            experts_used: keys.or("expert_used_count", 1)?,
            is_causal: layers::is_causal(&keys),
            parallel_residual: keys.get("use_parallel_residual").and_then(Value::as_bool).unwrap_or(false),
            encoders: Vec::new(),
            doubts: Vec::new(),
            trained_context: 0,
        };
        if architecture == "clip" {
            shape.encoders = Encoder::read_all(&keys)?;
            shape.doubts.push("A projector's working buffer is estimated for one input of its native size.".into());
        } else if metadata.text("general.type").as_deref() != Some("adapter") {
            shape.read_layers(&keys)?;
        }
        Ok(shape)
    }

    fn read_layers(&mut self, keys: &Keys) -> Result<(), KeyError> {
        let (blocks, drafts) = (keys.positive("block_count")?, keys.or("nextn_predict_layers", 0)?);
        if blocks > limits::LAYERS {
            return Err(keys.error("block_count", format!("is above the limit of {} layers", limits::LAYERS)));
        }
        if drafts >= blocks {
            return Err(keys.error("nextn_predict_layers", "must be below the block count"));
        }
        if Family::named(&self.architecture).is_none() {
            let name = &self.architecture;
            self.doubts.push(format!("The working buffers of {name} are taken to be those of a usual transformer."));
        }
        self.blocks = blocks as usize;
        self.width = keys.positive("embedding_length")?;
        self.trained_context = keys.positive("context_length")?;
        self.layers = layers::read(keys, &self.tensors, (blocks - drafts) as usize, self.width, &mut self.doubts)?;
        Ok(())
    }

    /// The value of `general.architecture`.
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    /// Whether this is a language model, and not a projector or an adapter.
    pub fn is_model(&self) -> bool {
        !self.layers.is_empty()
    }

    /// The context that the model was trained for, which is llama.cpp's default.
    pub fn trained_context(&self) -> u64 {
        self.trained_context
    }

    /// The longest context that can run. Only learned positions set a hard limit.
    pub fn max_context(&self) -> Option<u64> {
        self.find("position_embd.weight").map(|_| self.trained_context)
    }

    /// The bytes of all tensors, each counted once.
    pub fn weight_bytes(&self) -> u64 {
        Totals::of(&self.tensors).bytes
    }

    pub(super) fn has_experts(&self) -> bool {
        self.tensors.iter().any(is_expert)
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.tensors.iter().position(|tensor| tensor.name() == name)
    }
}

impl Encoder {
    /// Audio encoders descend from Whisper's, which takes 30 seconds as this many frames.
    const AUDIO_FRAMES: u64 = 1500;

    fn read_all(keys: &Keys) -> Result<Vec<Self>, KeyError> {
        let side = keys.or("vision.image_size", 0)? / keys.or("vision.patch_size", 1)?.max(1);
        let read = |(kind, positions)| {
            let get = |name| keys.or(&format!("{kind}.{name}"), 0);
            let (width, feed_forward) = (get("embedding_length")?, get("feed_forward_length")?);
            Ok(Self { positions, width, feed_forward, heads: get("attention.head_count")? })
        };
        [("vision", side * side), ("audio", Self::AUDIO_FRAMES)].into_iter().map(read).collect()
    }
}
