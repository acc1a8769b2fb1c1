//! Llama 4. Three layers in four attend within chunks; the fourth sees everything, without rope.

use super::llama::{LLAMA, UNPAIRED_DIALECT};
use super::terms::Rearrangement::{Half, Transpose};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[LLAMA4];

const CHUNK: usize = 8192;
const STEP: &str = "interleave_moe_layer_step";
/// llama.cpp knows Maverick, which does not normalise queries and keys, by its experts.
const EXPERTS_OF_MAVERICK: usize = 128;

const LLAMA4: Family = Family {
    name: "llama4",
    dialects: &[LLAMA4_DIALECT],
    router: Router { weighs_input: true, ..Router::SIGMOID.unnormalised() },
    pattern: Pattern {
        dense: DenseLayers::Interleaved,
        without_rope: Some(Place::Last),
        ..Pattern::sliding(Sliding { default_window: CHUNK, fixed_window: Some(CHUNK), ..Sliding::every(4) })
    },
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Optional, Absent),
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::REQUIRED_SHARED_EXPERT,
    ],
    demands: Demands { keys: &[STEP, keys::EXPERT_WIDTH], ..Demands::EXPERTS },
    adjust,
    ..LLAMA
};

fn adjust(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    keys.check(keys::WINDOW, keys.count(keys::WINDOW)? != Some(0), "must be above zero")?;
    model.experts_mut().for_each(|experts| experts.shared_width = experts.width);
    let has_norms = keys.count_or(keys::EXPERTS, 0)? != EXPERTS_OF_MAVERICK;
    for attention in model.attentions_mut() {
        attention.is_chunked = true;
        match attention.rope {
            Some(_) => attention.qk_norm = has_norms.then_some(QkNorm::Unweighted),
            None => attention.temperature = Some(Temperature { scale: 0.1, period: CHUNK, offset: 1 }),
        }
    }
    Ok(())
}

/// transformers pairs neighbours too, so no rows move.
const LLAMA4_DIALECT: Dialect = Dialect {
    classes: &["Llama4ForCausalLM", "Llama4ForConditionalGeneration"],
    model_types: &["llama4", "llama4_text"],
    layer_names: &[names::NORMS, names::ATTENTION, FEED_FORWARD],
    defaults: r#"{
        "head_dim": 128, "num_key_value_heads": 8, "rope_theta": 5e5, "rms_norm_eps": 1e-5, "use_qk_norm": true,
        "interleave_moe_layer_step": 1, "num_experts_per_tok": 1, "num_local_experts": 16
    }"#,
    settings: &[
        settings::SIZES,
        settings::RMS_NORM,
        settings::ROUTING,
        settings::EXPERT_WIDTH_AS_DENSE,
        &[
            (keys::FEED_FORWARD, Source::Count(&["intermediate_size_mlp"], Fallback::Required)),
            (STEP, Source::Count(&[STEP], Fallback::Required)),
        ],
    ],
    fixed: &[
        settings::SILU,
        settings::NO_ATTENTION_BIAS,
        ("attention_chunk_size", &["8192"]),
        ("floor_scale", &["8192"]),
        ("attn_scale", &["0.1"]),
        // The first releases say 4 for true.
        ("attn_temperature_tuning", &["true", "4"]),
    ],
    ropes: &["linear", "yarn", "llama3"],
    lists_layers: true,
    finish: check_layers,
    ..UNPAIRED_DIALECT
};

const FEED_FORWARD: &[Name] = &[
    ("feed_forward.gate_proj", "ffn_gate", &[]),
    ("feed_forward.up_proj", "ffn_up", &[]),
    ("feed_forward.down_proj", "ffn_down", &[]),
    ("feed_forward.router", "ffn_gate_inp", &[]),
    ("feed_forward.experts.gate_up_proj", "ffn_gate_exps", &[Transpose, Half(0)]),
    ("feed_forward.experts.gate_up_proj", "ffn_up_exps", &[Transpose, Half(1)]),
    ("feed_forward.experts.down_proj", "ffn_down_exps", &[Transpose]),
    // FP8 releases store experts one by one.
    ("feed_forward.experts.*.gate_proj", "ffn_gate_exps", &[]),
    ("feed_forward.experts.*.up_proj", "ffn_up_exps", &[]),
    ("feed_forward.experts.*.down_proj", "ffn_down_exps", &[]),
    ("feed_forward.shared_expert.gate_proj", "ffn_gate_shexp", &[]),
    ("feed_forward.shared_expert.up_proj", "ffn_up_shexp", &[]),
    ("feed_forward.shared_expert.down_proj", "ffn_down_shexp", &[]),
];

/// GGUF has no keys for these, so they must be what runtimes assume.
fn check_layers(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    // The tensors show which layers have experts.
    config.ignore(&["moe_layers", "for_llm_compressor"]);
    let has_norms = config.flag("use_qk_norm")? == Some(true);
    let experts = translation.count(keys::EXPERTS);
    if has_norms == (experts == EXPERTS_OF_MAVERICK as u64) {
        return Err(translation.refuse(format!("use_qk_norm is {has_norms} in a model of {experts} experts")));
    }
    if config.get("layer_types").is_none() {
        return Ok(());
    }
    let are_chunked = translation.kinds("layer_types", &[("chunked_attention", true), ("full_attention", false)])?;
    if are_chunked.iter().enumerate().any(|(layer, &is_chunked)| is_chunked != LLAMA4.pattern.has_rope(layer)) {
        return Err(translation.refuse("layer_types has full attention elsewhere than in every fourth layer"));
    }
    Ok(())
}
