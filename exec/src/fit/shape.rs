//! What a header says about memory. Any architecture is read, whether or not ggufkit can run it.

use std::borrow::Cow;
use std::collections::HashMap;

use ggufkit_gguf::internal::{Attention, Description, FeedForwardPart, Keys, Modality, Tower, split_layer};
use ggufkit_gguf::{KeyError, Metadata, TensorInfo, Totals};

/// The architectures whose predicted working buffers have been compared with llama.cpp's own figures.
const RECORDED: &[&str] = &[
    "deepseek2",
    "gemma2",
    "gemma3",
    "gemma4",
    "gpt-oss",
    "gpt2",
    "gptneox",
    "granite",
    "granitehybrid",
    "granitemoe",
    "lfm2",
    "llama",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen35",
    "qwen35moe",
    "qwen3moe",
];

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
    pub(super) is_causal: bool,
    /// Of a projector.
    pub(super) encoders: Vec<Encoder>,
    pub(super) doubts: Vec<String>,
    trained_context: u64,
}

/// A layer of the description, with its tensors. It may attend, hold a state, do both or do neither.
#[derive(Clone, Debug)]
pub(super) struct Layer {
    /// The index of each of its tensors, by the name after `blk.N.`.
    pub parts: HashMap<String, usize>,
    pub attention: Option<Attention>,
    /// Values of recurrent state.
    pub state: u64,
    pub experts_used: u64,
    pub is_parallel: bool,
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
            is_causal: true,
            encoders: Vec::new(),
            doubts: Vec::new(),
            trained_context: 0,
        };
        if architecture == "clip" {
            shape.encoders = Encoder::read_all(&keys, tensors)?;
            shape
                .doubts
                .push("A projector's working buffer is estimated for the input that llama.cpp warms up with.".into());
        } else if metadata.text("general.type").as_deref() != Some("adapter") {
            shape.take_layers(&Description::outline(metadata, tensors)?, &keys)?;
        }
        Ok(shape)
    }

    fn take_layers(&mut self, model: &Description, keys: &Keys) -> Result<(), KeyError> {
        keys.check_positive("embedding_length", model.width)?;
        keys.check_positive("context_length", model.trained_context)?;
        if model.attentions().all(|attention| attention.heads == 0) && !model.is_recurrent() {
            return Err(keys.error("attention.head_count", "is missing or zero, and no layer has a recurrent state"));
        }
        if !RECORDED.contains(&&*model.architecture) {
            let name = &model.architecture;
            self.doubts.push(format!("The working buffers of {name} are taken to be those of a usual transformer."));
        }
        if model.attentions().any(|attention| attention.indexer.is_some() && attention.compression.is_none()) {
            self.doubts
                .push("Builds after 9222 run the indexer, and also cache a key of its own for each token.".into());
        }
        if model.has_unplaced_window {
            let doubt = "The header does not say which layers use its sliding window, so all are counted in full.";
            self.doubts.push(doubt.into());
        }
        self.blocks = model.blocks();
        self.width = model.width as u64;
        self.trained_context = model.trained_context as u64;
        self.is_causal = model.is_causal;
        for layer in &model.layers {
            self.layers.push(Layer {
                parts: HashMap::new(),
                attention: layer.attention(),
                state: layer.state_values(),
                experts_used: layer.experts().map_or(1, |experts| experts.used.max(1) as u64),
                is_parallel: layer.is_parallel,
            });
        }
        for (index, tensor) in self.tensors.iter().enumerate() {
            if let Some((number, part)) = split_layer(tensor.name())
                && let Some(layer) = self.layers.get_mut(number)
            {
                layer.parts.insert(part.into(), index);
            }
        }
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
        self.tensors.iter().any(|tensor| FeedForwardPart::of(tensor) == Some(FeedForwardPart::Routed))
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.tensors.iter().position(|tensor| tensor.name() == name)
    }
}

impl Encoder {
    /// Audio encoders descend from Whisper's, which takes 30 seconds as this many frames.
    const AUDIO_FRAMES: u64 = 1500;

    fn read_all(keys: &Keys, tensors: &[TensorInfo]) -> Result<Vec<Self>, KeyError> {
        let side = (keys.count_or("vision.image_size", 0)? / keys.count_or("vision.patch_size", 1)?.max(1)) as u64;
        let tower = Tower::read(Modality::Vision, keys.metadata, tensors).ok().flatten();
        let patches = tower.map_or(side * side, |tower| tower.reserved_patches());
        let read = |(kind, positions): (&str, u64)| {
            let get = |name| keys.count_or(&format!("{kind}.{name}"), 0).map(|count| count as u64);
            let width = get("embedding_length")?;
            // Some files misstate it, and llama.cpp goes by the tensors.
            let up = tensors.iter().find(|tensor| tensor.name() == format!("{}.blk.0.ffn_up.weight", &kind[..1]));
            let feed_forward = match up {
                Some(up) => up.rows().max(up.row_len()).min(u32::MAX.into()),
                None => get("feed_forward_length")?,
            };
            Ok(Self { positions, width, feed_forward, heads: get("attention.head_count")? })
        };
        [("vision", patches), ("audio", Self::AUDIO_FRAMES)].into_iter().map(read).collect()
    }
}
