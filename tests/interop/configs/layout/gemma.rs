//! Gemma 3 and Gemma 4.

use super::attention::Heads;
use super::{Layout, PROJECTIONS, Values};

const FEED_FORWARD_NORMS: &[&str] = &["pre_feedforward_layernorm", "post_feedforward_layernorm"];

pub(super) fn gemma3(layout: &mut Layout) {
    // The published config leaves these to the class.
    layout.is_tied = true;
    for (key, size) in
        [("num_attention_heads", 8), ("num_key_value_heads", 4), ("head_dim", 256), ("vocab_size", 262_208)]
    {
        layout.text[key] = layout.stated(key).unwrap_or(size).into();
    }
    layout.tower("vision_tower.vision_model.embeddings.position_embedding");
    layout.tower("multi_modal_projector.mm_soft_emb_norm");
    layout.decoder("language_model.model", "language_model.lm_head", |layout, layer, _| {
        let attention = format!("{layer}.self_attn");
        layout.attention(&attention);
        layout.qk_norms(&attention, layout.heads().size);
        layout.norms(layer, FEED_FORWARD_NORMS);
        layout.dense(layer);
    });
}

pub(super) fn gemma4(layout: &mut Layout) {
    const ROOT: &str = "model.language_model";
    let layers = layout.size("num_hidden_layers");
    let first_sharing = layers - layout.stated("num_kv_shared_layers").unwrap_or(0);
    let layer_input = layout.stated("hidden_size_per_layer_input");
    for tower in ["vision_tower.patch_embedder.input_proj", "audio_tower.output_proj"] {
        layout.tower(&format!("model.{tower}"));
    }
    ["vision", "audio"].iter().for_each(|sense| layout.tower(&format!("model.embed_{sense}.embedding_projection")));
    if let Some(size) = layer_input {
        let tokens = layout.size("vocab_size_per_layer_input");
        layout.plain(&format!("{ROOT}.embed_tokens_per_layer"), &[tokens, layers * size]);
        layout.plain(&format!("{ROOT}.per_layer_model_projection"), &[layers * size, layout.width]);
        layout.norm(&format!("{ROOT}.per_layer_projection_norm"), size);
    }
    layout.decoder(ROOT, "lm_head", |layout, layer, index| {
        attention(layout, &format!("{layer}.self_attn"), layout.text["layer_types"][index] == "full_attention");
        layout.norms(layer, FEED_FORWARD_NORMS);
        let factor = if index >= first_sharing && layout.text["use_double_wide_mlp"] == true { 2 } else { 1 };
        layout.gated(&format!("{layer}.mlp"), PROJECTIONS, factor * layout.size("intermediate_size"));
        if layout.text["enable_moe_block"] == true {
            experts(layout, layer);
        }
        if let Some(size) = layer_input {
            layout.matrix(&format!("{layer}.per_layer_input_gate"), size, layout.width);
            layout.matrix(&format!("{layer}.per_layer_projection"), layout.width, size);
            layout.norms(layer, &["post_per_layer_input_norm"]);
        }
        layout.add(format!("{layer}.layer_scalar"), Values::Gains, &[1]);
    });
}

/// A layer that shares another's cache is stored with keys and values too, which transformers drops as it loads.
fn attention(layout: &mut Layout, module: &str, is_full: bool) {
    let usual = layout.heads();
    let has_keys_as_values = is_full && layout.text["attention_k_eq_v"] == true;
    let heads = Heads {
        size: if is_full { layout.size("global_head_dim") } else { usual.size },
        kv: if has_keys_as_values { layout.size("num_global_key_value_heads") } else { usual.kv },
        ..usual
    };
    layout.projections(module, heads, if has_keys_as_values { &["q", "k", "o"] } else { &["q", "k", "v", "o"] });
    layout.qk_norms(module, heads.size);
}

fn experts(layout: &mut Layout, layer: &str) {
    let experts = layout.size("num_experts");
    layout
        .norms(layer, &["pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2"]);
    layout.plain(&format!("{layer}.router.proj"), &[experts, layout.width]);
    layout.add(format!("{layer}.router.scale"), Values::Gains, &[layout.width]);
    layout.add(format!("{layer}.router.per_expert_scale"), Values::Gains, &[experts]);
    layout.stacks(layer, experts, layout.size("moe_intermediate_size"));
}
