//! A published config made small.

use serde_json::Value as Json;

use super::published::text_config;

const WIDTH: usize = 256;
const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const EXPERTS: usize = 4;

/// The most that each size may be. Heads keep their published size, on which rope's settings depend.
const LIMITS: &[(&str, usize)] = &[
    ("hidden_size", WIDTH),
    ("intermediate_size", WIDTH),
    ("intermediate_size_mlp", 2 * WIDTH),
    // Experts' matrices are not square, so that a transposed one shows.
    ("moe_intermediate_size", 2 * WIDTH),
    ("shared_expert_intermediate_size", WIDTH),
    ("moe_shared_expert_intermediate_size", WIDTH),
    ("moe_latent_size", WIDTH),
    ("num_experts_per_tok", 2),
    ("experts_per_token", 2),
    ("top_k_experts", 2),
    ("num_global_key_value_heads", 1),
    ("q_lora_rank", WIDTH),
    ("o_lora_rank", WIDTH),
    ("o_groups", 2),
    ("index_n_heads", HEADS),
    ("linear_num_key_heads", KV_HEADS),
    ("linear_num_value_heads", HEADS),
    ("linear_key_head_dim", 32),
    ("linear_value_head_dim", 32),
    ("mamba_num_heads", 8),
];

/// Makes the sizes small and the vocabulary that of `tokens` rows. Every other key stays as it was published.
pub fn shrink(config: &mut Json, tokens: usize) {
    let text = text_config(config);
    LIMITS.iter().for_each(|&(key, most)| limit(text, key, most));
    // A group of experts is ranked by its best two.
    let experts = EXPERTS.max(2 * count(text, "n_group").unwrap_or(1));
    ["num_experts", "num_local_experts", "n_routed_experts"].iter().for_each(|key| limit(text, key, experts));
    text["vocab_size"] = tokens.into();
    limit(text, "vocab_size_per_layer_input", tokens);
    shrink_heads(text);
    shrink_layers(text);
}

fn count(text: &Json, key: &str) -> Option<usize> {
    text[key].as_u64().map(|count| count as usize)
}

fn limit(text: &mut Json, key: &str, most: usize) {
    if let Some(published) = count(text, key) {
        text[key] = published.min(most).into();
    }
}

fn shrink_heads(text: &mut Json) {
    let (heads, kv_heads) = match text["model_type"].as_str().unwrap() {
        // These state no head size, and their rope's sections add up to one of 128.
        "qwen2_vl" | "qwen2_5_vl" => (WIDTH / 128, 1),
        _ if text.get("kv_lora_rank").is_some() => (HEADS, HEADS),
        _ => (HEADS, KV_HEADS.min(count(text, "num_key_value_heads").unwrap_or(KV_HEADS))),
    };
    text["num_attention_heads"] = heads.into();
    text["num_key_value_heads"] = kv_heads.into();
}

/// Keeps the first layers, up to where each kind has come once.
fn shrink_layers(text: &mut Json) {
    let through = |key: &str, kind: &str| Some(text[key].as_array()?.iter().position(|it| it == kind)? + 1);
    let mut layers = match text["model_type"].as_str().unwrap() {
        "gemma3_text" => 6,
        // Three layers take image features, and the last must not.
        "qwen3_vl_text" | "qwen3_vl_moe_text" => 4,
        "llama4_text" | "deepseek_v4" | "deepseek_ref" => 4,
        _ => through("layer_types", "full_attention")
            .or(through("layers_block_type", "attention"))
            .or(text["hybrid_override_pattern"].as_str().map(|letters| letters.find('*').unwrap() + 1))
            .or(count(text, "first_k_dense_replace").map(|dense| dense + 1))
            .unwrap_or(2),
    };
    // A second period shares the caches of the first.
    if count(text, "num_kv_shared_layers") > Some(0) {
        text["num_kv_shared_layers"] = layers.into();
        layers *= 2;
    }
    let published = count(text, "num_hidden_layers").unwrap_or(usize::MAX);
    limit(text, "num_hidden_layers", layers);
    for key in ["layer_types", "layers_block_type", "compress_ratios"] {
        if let Some(kinds) = text.get_mut(key).and_then(Json::as_array_mut) {
            // What follows the layers is for draft blocks.
            kinds.drain(layers..published.min(kinds.len()));
        }
    }
    if let Some(Json::String(letters)) = text.get_mut("hybrid_override_pattern") {
        letters.truncate(layers);
    }
}
