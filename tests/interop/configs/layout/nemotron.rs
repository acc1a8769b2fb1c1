//! Nemotron-H and Nemotron 3, whose layers have one block each.

use super::{Layout, Values};

pub(super) fn nemotron(layout: &mut Layout) {
    for end in ["backbone.embeddings", "lm_head"] {
        layout.plain(end, &[layout.size("vocab_size"), layout.width]);
    }
    layout.norms("backbone", &["norm_f"]);
    let kinds = match layout.text["hybrid_override_pattern"].as_str() {
        Some(letters) => letters.chars().map(String::from).collect(),
        None => words(layout, "layers_block_type"),
    };
    layers(layout, "backbone", &kinds);

    if layout.stated("num_nextn_predict_layers").is_some() {
        let kinds = words(layout, "mtp_layers_block_type");
        layers(layout, "mtp", &kinds);
        layout.norms("mtp.layers.0", &["enorm", "hnorm"]);
        layout.plain("mtp.layers.0.eh_proj", &[layout.width, 2 * layout.width]);
        layout.norms(&format!("mtp.layers.{}", kinds.len() - 1), &["final_layernorm"]);
    }
}

fn words(layout: &Layout, key: &str) -> Vec<String> {
    serde_json::from_value(layout.text[key].clone()).unwrap()
}

fn layers(layout: &mut Layout, root: &str, kinds: &[String]) {
    for (index, kind) in kinds.iter().enumerate() {
        layout.norms(&format!("{root}.layers.{index}"), &["norm"]);
        let mixer = format!("{root}.layers.{index}.mixer");
        match kind.as_str() {
            "M" | "mamba" => mamba(layout, &mixer),
            "*" | "attention" => layout.attention(&mixer),
            "E" | "moe" => experts(layout, &mixer),
            "-" => ungated(layout, &mixer, layout.width, layout.size("intermediate_size")),
            other => panic!("a layer is of the kind {other}"),
        }
    }
}

fn mamba(layout: &mut Layout, module: &str) {
    let heads = layout.size("mamba_num_heads");
    let inner = heads * layout.size("mamba_head_dim");
    let channels = inner + 2 * layout.size("n_groups") * layout.size("ssm_state_size");
    layout.matrix(&format!("{module}.in_proj"), inner + channels + heads, layout.width);
    layout.plain(&format!("{module}.conv1d"), &[channels, 1, layout.size("conv_kernel")]);
    layout.add(format!("{module}.conv1d.bias"), Values::Bf16, &[channels]);
    ["A_log", "D", "dt_bias"].iter().for_each(|name| layout.add(format!("{module}.{name}"), Values::Bf16, &[heads]));
    layout.norm(&format!("{module}.norm"), inner);
    layout.matrix(&format!("{module}.out_proj"), layout.width, inner);
}

fn ungated(layout: &mut Layout, module: &str, outer: usize, inner: usize) {
    layout.matrix(&format!("{module}.up_proj"), inner, outer);
    layout.matrix(&format!("{module}.down_proj"), outer, inner);
}

fn experts(layout: &mut Layout, module: &str) {
    let experts = layout.size("n_routed_experts");
    let width = layout.width;
    let latent = layout.stated("moe_latent_size");
    layout.add(format!("{module}.gate.weight"), Values::F32, &[experts, width]);
    layout.add(format!("{module}.gate.e_score_correction_bias"), Values::F32, &[experts]);
    if let Some(latent) = latent {
        layout.matrix(&format!("{module}.fc1_latent_proj"), latent, width);
        layout.matrix(&format!("{module}.fc2_latent_proj"), width, latent);
    }
    let inner = layout.size("moe_intermediate_size");
    for expert in 0..experts {
        ungated(layout, &format!("{module}.experts.{expert}"), latent.unwrap_or(width), inner);
    }
    ungated(layout, &format!("{module}.shared_experts"), width, layout.size("moe_shared_expert_intermediate_size"));
}
