//! Llama, and the families that differ from it mostly in their experts.

use safetensors::Dtype;

use super::{Layout, NUMBERED, PROJECTIONS, Values};

pub(super) fn llama(layout: &mut Layout) {
    layout.decoder("model", "lm_head", |layout, layer, _| {
        layout.attention(&format!("{layer}.self_attn"));
        layout.dense(layer);
    });
}

pub(super) fn mixtral(layout: &mut Layout) {
    layout.decoder("model", "lm_head", |layout, layer, _| mixtral_blocks(layout, layer));
}

fn mixtral_blocks(layout: &mut Layout, layer: &str) {
    layout.attention(&format!("{layer}.self_attn"));
    let experts = layout.size("num_local_experts");
    layout.experts(&format!("{layer}.block_sparse_moe"), NUMBERED, experts, layout.size("intermediate_size"));
}

/// Its config promises draft modules, and its files hold none.
pub(super) fn minimax(layout: &mut Layout) {
    let heads = layout.heads();
    let experts = layout.size("num_local_experts");
    layout.decoder("model", "lm_head", |layout, layer, _| {
        mixtral_blocks(layout, layer);
        layout.norm(&format!("{layer}.self_attn.q_norm"), heads.queries * heads.size);
        layout.norm(&format!("{layer}.self_attn.k_norm"), heads.kv * heads.size);
        layout.add(format!("{layer}.block_sparse_moe.e_score_correction_bias"), Values::F32, &[experts]);
    });
}

/// Scout, in which every layer has experts.
pub(super) fn llama4(layout: &mut Layout) {
    let experts = layout.size("num_local_experts");
    let inner = layout.size("intermediate_size");
    layout.tower("vision_model.patch_embedding.linear");
    layout.tower("multi_modal_projector.linear_1");
    layout.decoder("language_model.model", "language_model.lm_head", |layout, layer, _| {
        layout.attention(&format!("{layer}.self_attn"));
        let module = format!("{layer}.feed_forward");
        layout.plain(&format!("{module}.router"), &[experts, layout.width]);
        layout.transposed_stacks(&module, experts, inner);
        layout.gated(&format!("{module}.shared_expert"), PROJECTIONS, inner);
    });
}

pub(super) fn gpt_oss(layout: &mut Layout) {
    let experts = layout.size("num_local_experts");
    let inner = layout.size("intermediate_size");
    let width = layout.width;
    layout.decoder("model", "lm_head", |layout, layer, _| {
        let attention = format!("{layer}.self_attn");
        layout.attention(&attention);
        layout.biases(&attention, &["q", "k", "v", "o"]);
        layout.add(format!("{attention}.sinks"), Values::Bf16, &[layout.heads().queries]);

        layout.plain(&format!("{layer}.mlp.router"), &[experts, width]);
        layout.add(format!("{layer}.mlp.router.bias"), Values::Bf16, &[experts]);
        for (name, rows, columns) in [("gate_up", 2 * inner, width), ("down", width, inner)] {
            let stack = format!("{layer}.mlp.experts.{name}_proj");
            layout.add(format!("{stack}_blocks"), Values::Fp4Pairs(Dtype::U8), &[experts, rows, columns / 32, 16]);
            layout.add(format!("{stack}_scales"), Values::Exponents(Dtype::U8), &[experts, rows, columns / 32]);
            layout.add(format!("{stack}_bias"), Values::Bf16, &[experts, rows]);
        }
    });
}
