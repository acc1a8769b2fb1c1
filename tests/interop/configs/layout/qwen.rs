//! Qwen2-VL, Qwen3, Qwen3-VL and Qwen3.5.

use super::attention::Heads;
use super::{Layout, PROJECTIONS, Values};

pub(super) fn qwen2_vl(layout: &mut Layout) {
    layout.tower("visual.merger.mlp.2");
    layout.decoder("model", "lm_head", |layout, layer, _| {
        let attention = format!("{layer}.self_attn");
        layout.attention(&attention);
        layout.biases(&attention, &["q", "k", "v"]);
        layout.dense(layer);
    });
}

pub(super) fn qwen3(layout: &mut Layout) {
    layout.decoder("model", "lm_head", |layout, layer, _| {
        normalised_attention(layout, layer);
        match layout.stated("num_experts") {
            Some(experts) => single_experts(layout, layer, experts),
            None => layout.dense(layer),
        }
    });
}

pub(super) fn qwen3_vl(layout: &mut Layout) {
    layout.tower("model.visual.deepstack_merger_list.0.linear_fc2");
    layout.decoder("model.language_model", "lm_head", |layout, layer, _| {
        normalised_attention(layout, layer);
        let Some(experts) = layout.stated("num_experts") else { return layout.dense(layer) };
        layout.plain(&format!("{layer}.mlp.gate"), &[experts, layout.width]);
        layout.transposed_stacks(&format!("{layer}.mlp"), experts, layout.size("moe_intermediate_size"));
    });
}

/// The layers' experts are stacked, and the draft block's are not.
pub(super) fn qwen35(layout: &mut Layout) {
    layout.tower("model.visual.merger.linear_fc2");
    layout.decoder("model.language_model", "lm_head", |layout, layer, index| {
        if layout.text["layer_types"][index] == "linear_attention" {
            gated_delta(layout, &format!("{layer}.linear_attn"));
        } else {
            gated_attention(layout, layer);
        }
        let Some(experts) = layout.stated("num_experts") else { return layout.dense(layer) };
        layout.plain(&format!("{layer}.mlp.gate"), &[experts, layout.width]);
        layout.stacks(&format!("{layer}.mlp"), experts, layout.size("moe_intermediate_size"));
        shared_expert(layout, layer);
    });

    layout.plain("mtp.fc", &[layout.width, 2 * layout.width]);
    layout.norms("mtp", &["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"]);
    layout.layers("mtp", layout.size("mtp_num_hidden_layers"), |layout, layer, _| {
        gated_attention(layout, layer);
        let Some(experts) = layout.stated("num_experts") else { return layout.dense(layer) };
        single_experts(layout, layer, experts);
        shared_expert(layout, layer);
    });
}

fn normalised_attention(layout: &mut Layout, layer: &str) {
    let module = format!("{layer}.self_attn");
    layout.attention(&module);
    layout.qk_norms(&module, layout.heads().size);
}

/// Each query has a gate beside it.
fn gated_attention(layout: &mut Layout, layer: &str) {
    let module = format!("{layer}.self_attn");
    let heads = layout.heads();
    layout.projections(&module, Heads { size: 2 * heads.size, ..heads }, &["q"]);
    layout.projections(&module, heads, &["k", "v", "o"]);
    layout.qk_norms(&module, heads.size);
}

fn gated_delta(layout: &mut Layout, module: &str) {
    let heads = layout.size("linear_num_value_heads");
    let head_size = layout.size("linear_value_head_dim");
    let values = heads * head_size;
    let channels = 2 * layout.size("linear_num_key_heads") * layout.size("linear_key_head_dim") + values;
    for (name, rows) in [("qkv", channels), ("z", values), ("a", heads), ("b", heads)] {
        layout.matrix(&format!("{module}.in_proj_{name}"), rows, layout.width);
    }
    layout.matrix(&format!("{module}.out_proj"), layout.width, values);
    layout.plain(&format!("{module}.conv1d"), &[channels, 1, layout.size("linear_conv_kernel_dim")]);
    layout.add(format!("{module}.A_log"), Values::F32, &[heads]);
    layout.add(format!("{module}.dt_bias"), Values::Bf16, &[heads]);
    layout.norm(&format!("{module}.norm"), head_size);
}

fn single_experts(layout: &mut Layout, layer: &str, experts: usize) {
    layout.experts(&format!("{layer}.mlp"), PROJECTIONS, experts, layout.size("moe_intermediate_size"));
}

fn shared_expert(layout: &mut Layout, layer: &str) {
    layout.gated(&format!("{layer}.mlp.shared_expert"), PROJECTIONS, layout.size("shared_expert_intermediate_size"));
    layout.plain(&format!("{layer}.mlp.shared_expert_gate"), &[1, layout.width]);
}
