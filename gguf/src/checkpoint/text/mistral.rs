//! Mistral's own `params.json`, restated as the config that transformers would have.

use serde_json::{Map, Value as Json, json};

use crate::arch::NATIVE_CLASS;
use crate::checkpoint::folder::Folder;
use crate::document::Document;
use crate::error::Result;

/// Keys under Mistral's name and transformers'. Any other keeps its name.
const NAMES: &[(&str, &str)] = &[
    ("dim", "hidden_size"),
    ("n_layers", "num_hidden_layers"),
    ("n_heads", "num_attention_heads"),
    ("n_kv_heads", "num_key_value_heads"),
    ("hidden_dim", "intermediate_size"),
    ("norm_eps", "rms_norm_eps"),
    ("tied_embeddings", "tie_word_embeddings"),
    ("activation", "hidden_act"),
    ("max_seq_len", "max_sequence_length"),
    ("vision_encoder", "vision_config"),
    ("num_experts", "n_routed_experts"),
    ("num_shared_experts", "n_shared_experts"),
    ("expert_hidden_dim", "moe_intermediate_size"),
    ("routed_scale", "routed_scaling_factor"),
    ("route_every_n", "moe_layer_freq"),
    ("num_expert_groups", "n_group"),
    ("num_expert_groups_per_tok", "topk_group"),
];

/// Sections that are restated whole, and keys that only say how a server should run the model.
const RESTATED: &[&str] =
    &["moe", "yarn", "llama_4_scaling", "quantization", "expert_parallel", "expert_model_parallel"];

/// The context of the first releases, which state none.
const FIRST_CONTEXT: u32 = 32_768;

pub(super) fn read(folder: &mut Folder) -> Result<Document> {
    let mut params = folder.json(NATIVE_CLASS)?;
    let sections = [Some(&params.root), params.get("moe")];
    let mut keys = Map::new();
    for (key, value) in sections.into_iter().flatten().filter_map(Json::as_object).flatten() {
        if !value.is_null() && !RESTATED.contains(&key.as_str()) {
            let name = NAMES.iter().find(|(own, _)| own == key).map_or(key.as_str(), |(_, name)| name);
            keys.insert(name.into(), value.clone());
        }
    }
    keys.entry("max_sequence_length").or_insert(FIRST_CONTEXT.into());
    keys.insert("architectures".into(), NATIVE_CLASS.into());
    keys.insert("model_type".into(), model_type(&params).into());
    keys.insert("rope_parameters".into(), rope(&params)?);
    if params.get("kv_lora_rank").is_some() {
        keys.entry("q_lora_rank").or_insert(Json::Null);
    }
    if let Some(format) = params.text("quantization.qformat_weight")? {
        let method = if format == "fp8_e4m3" { "fp8" } else { format };
        keys.insert("quantization_config".into(), json!({"quant_method": method}));
    }
    params.root = keys.into();
    Ok(params)
}

fn model_type(params: &Document) -> &'static str {
    let has = |key| params.get(key).is_some();
    if has("kv_lora_rank") {
        "mistral4"
    } else if has("moe") {
        "mixtral"
    } else if has("llama_4_scaling") || has("yarn") {
        "ministral3"
    } else {
        "mistral"
    }
}

fn rope(params: &Document) -> Result<Json> {
    let original =
        params.first_of(&["yarn.original_max_position_embeddings", "llama_4_scaling.original_max_position_embeddings"]);
    // With equal multipliers, YaRN leaves the magnitude alone.
    let multiplier = (params.flag("yarn.apply_scale")? == Some(false)).then_some(1.0);
    Ok(json!({
        "rope_type": params.get("yarn").map(|_| "yarn"),
        "factor": params.get("yarn.factor"),
        "beta_fast": params.get("yarn.beta"),
        "beta_slow": params.get("yarn.alpha"),
        "mscale": multiplier,
        "mscale_all_dim": multiplier,
        "original_max_position_embeddings": params.get(original),
        "llama_4_scaling_beta": params.get("llama_4_scaling.beta"),
    }))
}
