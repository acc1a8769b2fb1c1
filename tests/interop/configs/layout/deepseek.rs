//! DeepSeek V3, and the models that took its latent attention: Kimi K2 and GLM-5.

use super::{Layout, PROJECTIONS, Values};

/// A draft block has its own copies of the embedding and the head.
pub(super) fn deepseek3(layout: &mut Layout) {
    for layer in decoder(layout, "", |_, _| ()) {
        for copy in ["embed_tokens", "shared_head.head"] {
            layout.plain(&format!("{layer}.{copy}"), &[layout.size("vocab_size"), layout.width]);
        }
    }
}

pub(super) fn kimi25(layout: &mut Layout) {
    layout.tower("vision_tower.encoder.blocks.0.wo");
    layout.tower("mm_projector.proj.2");
    decoder(layout, "language_model.", |_, _| ());
}

pub(super) fn glm5(layout: &mut Layout) {
    decoder(layout, "", |layout, attention| {
        let heads = layout.size("index_n_heads");
        let size = layout.size("index_head_dim");
        layout.matrix(&format!("{attention}.indexer.wq_b"), heads * size, layout.size("q_lora_rank"));
        layout.matrix(&format!("{attention}.indexer.wk"), size, layout.width);
        layout.norm(&format!("{attention}.indexer.k_norm"), size);
        layout.add(format!("{attention}.indexer.k_norm.bias"), Values::Bf16, &[size]);
        layout.plain(&format!("{attention}.indexer.weights_proj"), &[heads, layout.width]);
    });
}

/// Gives the names of the draft blocks, which are numbered on from the layers.
fn decoder(layout: &mut Layout, wrapper: &str, add_to_attention: fn(&mut Layout, &str)) -> Vec<String> {
    let root = format!("{wrapper}model");
    let layers = layout.size("num_hidden_layers");
    let blocks = layers + layout.stated("num_nextn_predict_layers").unwrap_or(0);
    layout.ends(&root, &format!("{wrapper}lm_head"));
    layout.layers(&root, blocks, |layout, layer, index| {
        let attention = format!("{layer}.self_attn");
        latent_attention(layout, &attention);
        add_to_attention(layout, &attention);
        if index < layout.size("first_k_dense_replace") {
            layout.dense(layer);
        } else {
            experts(layout, &format!("{layer}.mlp"));
        }
    });
    let drafts: Vec<_> = (layers..blocks).map(|index| format!("{root}.layers.{index}")).collect();
    for layer in &drafts {
        layout.norms(layer, &["enorm", "hnorm", "shared_head.norm"]);
        layout.plain(&format!("{layer}.eh_proj"), &[layout.width, 2 * layout.width]);
    }
    drafts
}

fn latent_attention(layout: &mut Layout, module: &str) {
    let heads = layout.size("num_attention_heads");
    let query_rank = layout.size("q_lora_rank");
    let rank = layout.size("kv_lora_rank");
    let rotated = layout.size("qk_rope_head_dim");
    let unrotated = layout.size("qk_nope_head_dim");
    let value_size = layout.size("v_head_dim");
    for (name, rows, columns) in [
        ("q_a_proj", query_rank, layout.width),
        ("q_b_proj", heads * (unrotated + rotated), query_rank),
        ("kv_a_proj_with_mqa", rank + rotated, layout.width),
        ("kv_b_proj", heads * (unrotated + value_size), rank),
        ("o_proj", layout.width, heads * value_size),
    ] {
        layout.matrix(&format!("{module}.{name}"), rows, columns);
    }
    layout.norm(&format!("{module}.q_a_layernorm"), query_rank);
    layout.norm(&format!("{module}.kv_a_layernorm"), rank);
}

fn experts(layout: &mut Layout, module: &str) {
    let experts = layout.size("n_routed_experts");
    let inner = layout.size("moe_intermediate_size");
    layout.experts(module, PROJECTIONS, experts, inner);
    layout.add(format!("{module}.gate.e_score_correction_bias"), Values::F32, &[experts]);
    layout.gated(&format!("{module}.shared_experts"), PROJECTIONS, layout.size("n_shared_experts") * inner);
}
