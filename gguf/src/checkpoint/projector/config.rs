//! From config.json to a projector's keys: the steps that the [lineages](super::lineages) share.

use serde_json::{Map, Value as Json};

use super::lineages;
use super::preprocessor::Preprocessor;
use crate::arch::projector::Modality;
use crate::arch::projector::kind::Kind;
use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::tensor::TensorInfo;
use crate::value::Value;

/// A projector's settings, as far as they have been translated.
pub(super) struct Translation {
    /// With transformers' defaults filled in.
    pub config: Document,
    pub preprocessor: Preprocessor,
    pub metadata: Metadata,
    pub towers: Vec<StoredTower>,
    /// The layer that each of the stored deepstack mergers follows.
    pub deepstack: Vec<u32>,
    /// Flags of the config, each with a tensor that is there exactly if the flag is set.
    pub switches: Vec<(&'static str, &'static str)>,
}

/// What the config says of one tower's weights.
pub(super) struct StoredTower {
    pub kind: &'static Kind,
    pub layers: u32,
    pub heads: u32,
}

/// The sizes that every tower states.
pub(super) struct Sizes {
    pub width: u32,
    pub feed_forward: u32,
    pub layers: u32,
    pub heads: u32,
    pub epsilon: f32,
}

impl Translation {
    pub fn read(folder: &mut Folder) -> Result<Self> {
        if folder.has_mistral_format() {
            return Err(folder.error(
                "a projector cannot be converted from Mistral's own format; use the release that has config.json and \
                 model.safetensors",
            ));
        }
        let mut config = folder.config()?;
        let lineage = lineages::identify(&config)?;
        fill_defaults(&mut config.root, serde_json::from_str(lineage.defaults).expect("the defaults are valid JSON"));
        let mut translation = Self {
            config,
            preprocessor: Preprocessor::read(folder)?,
            metadata: Metadata::default(),
            towers: Vec::new(),
            deepstack: Vec::new(),
            switches: Vec::new(),
        };
        (lineage.translate)(&mut translation)?;
        for StoredTower { kind, .. } in &translation.towers {
            let key =
                if lineage.has_audio { kind.modality.key("projector_type") } else { "clip.projector_type".into() };
            translation.metadata.set(key, kind.name);
        }
        Ok(translation)
    }

    pub fn count(&self, key: &str) -> Result<u32> {
        self.config.count(key)?.ok_or_else(|| self.config.error(format!("{key} is missing")))
    }

    pub fn float(&self, key: &str) -> Result<f32> {
        self.config.float(key)?.ok_or_else(|| self.config.error(format!("{key} is missing")))
    }

    /// Refuses a setting that llama.cpp has no key for, unless it is absent or has the value that llama.cpp assumes.
    pub fn demand(&self, key: &str, assumed: impl Into<Json>) -> Result<()> {
        let assumed = assumed.into();
        match self.config.get(key) {
            Some(stated)
                if *stated != assumed && (stated.as_f64().is_none() || stated.as_f64() != assumed.as_f64()) =>
            {
                Err(self
                    .config
                    .error(format!("{key} is {stated}, and llama.cpp runs this projector only with {assumed}")))
            }
            _ => Ok(()),
        }
    }

    pub fn demand_rope_base(&self, base: u32) -> Result<()> {
        self.demand("vision_config.rope_theta", base)?;
        self.demand("vision_config.rope_parameters.rope_theta", base)
    }

    pub fn set_vision(&mut self, setting: &str, value: impl Into<Value>) {
        self.metadata.set(Modality::Vision.key(setting), value);
    }

    /// The sizes under their usual names in `vision_config`.
    pub fn usual_sizes(&self, epsilon: f32) -> Result<Sizes> {
        Ok(Sizes {
            width: self.count("vision_config.hidden_size")?,
            feed_forward: self.count("vision_config.intermediate_size")?,
            layers: self.count("vision_config.num_hidden_layers")?,
            heads: self.count("vision_config.num_attention_heads")?,
            epsilon,
        })
    }

    pub fn add_tower(&mut self, kind: &'static Kind, sizes: &Sizes) -> Result<()> {
        let text_width = self.count(self.config.first_of(&["text_config.hidden_size", "hidden_size"]))?;
        let modality = kind.modality;
        self.metadata.set(modality.presence_key(), true);
        self.metadata.set(modality.key("projection_dim"), text_width);
        self.metadata.set(modality.key("embedding_length"), sizes.width);
        self.metadata.set(modality.key("feed_forward_length"), sizes.feed_forward);
        self.metadata.set(modality.key("block_count"), sizes.layers);
        self.metadata.set(modality.key("attention.head_count"), sizes.heads);
        self.metadata.set(modality.key("attention.layer_norm_epsilon"), sizes.epsilon);
        self.towers.push(StoredTower { kind, layers: sizes.layers, heads: sizes.heads });
        Ok(())
    }

    pub fn add_vision_tower(&mut self, kind: &'static Kind, sizes: &Sizes, image_size: u32) -> Result<()> {
        self.add_tower(kind, sizes)?;
        self.set_vision("image_size", image_size);
        self.set_vision("patch_size", self.count("vision_config.patch_size")?);
        let [mean, deviation] = self.preprocessor.normalisation()?;
        self.set_vision("image_mean", mean);
        self.set_vision("image_std", deviation);
        Ok(())
    }

    pub fn state_activation(&mut self) -> Result<()> {
        const KEY: &str = "vision_config.hidden_act";
        match self.config.text(KEY)?.unwrap_or_default() {
            "gelu" | "gelu_new" | "gelu_pytorch_tanh" => self.metadata.set("clip.use_gelu", true),
            "silu" => self.metadata.set("clip.use_silu", true),
            "quick_gelu" => {}
            other => {
                return Err(self.config.error(format!("{KEY} is {other}; llama.cpp has gelu, quick_gelu and silu")));
            }
        }
        Ok(())
    }

    /// llama.cpp applies these tensors if it finds them, and transformers if the config says so.
    pub fn check_switches(&self, tensors: &[TensorInfo]) -> Result<()> {
        for &(key, name) in &self.switches {
            let is_set = self.config.flag(key)?.unwrap_or(false);
            if is_set != tensors.iter().any(|tensor| tensor.name() == name) {
                let state = if is_set { "missing" } else { "present" };
                return Err(self.config.error(format!("{key} is {is_set}, but the weights for {name} are {state}")));
            }
        }
        Ok(())
    }
}

/// Adds what `config` leaves out, also inside its sections. An absent section stays absent.
fn fill_defaults(config: &mut Json, defaults: Map<String, Json>) {
    let Some(keys) = config.as_object_mut() else { return };
    for (key, default) in defaults {
        let value = keys.entry(key).or_insert(Json::Null);
        match default {
            Json::Object(section) => fill_defaults(value, section),
            default if value.is_null() => *value = default,
            _ => {}
        }
    }
}
