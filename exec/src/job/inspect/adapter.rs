//! What the first screen says of a LoRA file.

use std::collections::BTreeSet;

use ggufkit_gguf::internal::{lora, split_layer};
use ggufkit_gguf::{Metadata, TensorInfo, Value};
use serde::Serialize;

/// What an adapter changes. The lists are empty if its tensors make no pairs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AdapterSummary {
    /// Its `adapter.type`.
    pub r#type: Option<String>,
    /// Each product is scaled by this over its rank.
    pub alpha: Option<f64>,
    /// The ranks that occur, in rising order.
    pub ranks: Vec<u64>,
    /// How many tensors of the base it adapts.
    pub pairs: usize,
    /// Their names, without layer or `.weight`.
    pub targets: Vec<String>,
    /// The base model that its card names.
    pub base_model: Option<String>,
}

impl AdapterSummary {
    pub(super) fn read(metadata: &Metadata, tensors: &[TensorInfo]) -> Option<Self> {
        if !lora::is_adapter(metadata) {
            return None;
        }
        let pairs = lora::pairs(tensors).unwrap_or_default();
        let module = |name: &str| split_layer(name).map_or(name, |(_, rest)| rest).trim_end_matches(".weight").into();
        let base = |field: &str| metadata.text(&format!("general.base_model.0.{field}"));
        Some(Self {
            r#type: metadata.text(lora::KIND).map(String::from),
            alpha: metadata.get(lora::ALPHA).and_then(Value::as_f64),
            ranks: Vec::from_iter(pairs.iter().map(|pair| pair.rank).collect::<BTreeSet<_>>()),
            pairs: pairs.len(),
            targets: Vec::from_iter(pairs.iter().map(|pair| module(&pair.target)).collect::<BTreeSet<String>>()),
            base_model: base("repo_url").or(base("name")).map(String::from),
        })
    }
}
