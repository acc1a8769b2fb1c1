//! Nemotron-H. Each layer is one block: Mamba-2, attention without rope, or a feed-forward block.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::Rearrangement::*;
use super::terms::*;
use crate::document::Document;

pub(super) const FAMILIES: &[Family] = &[NEMOTRON_H, NEMOTRON_H_MOE];

const NEMOTRON_H: Family = Family {
    name: "nemotron_h",
    dialects: &[DIALECT],
    position: Position::Unencoded,
    activation: Activation::ReluSquared,
    router: Router::SIGMOID,
    router_keys: &[keys::RENORMALISES],
    pattern: Pattern::headless(Headless::StateSpaceOrNothing),
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Optional, Optional),
        &parts::STATE_SPACE,
        &parts::plain_feed_forward(Optional),
        &parts::PLAIN_EXPERTS,
        &parts::NARROWING,
        &parts::selection_bias(Required),
    ],
    demands: Demands { experts: Optional, uneven: true, ..Demands::DENSE },
    adjust: |model, keys| {
        model.expert_input_width = keys.count("moe_latent_size")?.filter(|&width| width > 0);
        Ok(())
    },
    ..UNPAIRED
};

const NEMOTRON_H_MOE: Family =
    Family { name: "nemotron_h_moe", dialects: &[Dialect { applies: has_experts, ..DIALECT }], ..NEMOTRON_H };

const DIALECT: Dialect = Dialect {
    classes: &["NemotronHForCausalLM"],
    model_types: &["nemotron_h"],
    applies: |config| !has_experts(config),
    global_names: &[("embeddings", "token_embd", &[]), ("norm_f", "output_norm", &[]), ("lm_head", "output", &[])],
    layer_names: &[BLOCKS],
    defaults: r#"{
        "num_key_value_heads": 8, "max_position_embeddings": 4096, "ssm_state_size": 128, "mamba_num_heads": 128,
        "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "n_shared_experts": 1
    }"#,
    settings: &[SIZES],
    fixed: &[
        ("mlp_hidden_act", &[r#""relu2""#]),
        ("mamba_hidden_act", settings::SILU.1),
        ("mamba_proj_bias", &["false"]),
        ("use_bias", &["false"]),
        ("sliding_window", &["null"]),
    ],
    ropes: &[],
    lists_layers: true,
    finish: describe_blocks,
    ..UNPAIRED_DIALECT
};

const BLOCKS: &[Name] = &[
    ("norm", "attn_norm", &[]),
    ("mixer.q_proj", "attn_q", &[]),
    ("mixer.k_proj", "attn_k", &[]),
    ("mixer.v_proj", "attn_v", &[]),
    ("mixer.o_proj", "attn_output", &[]),
    ("mixer.in_proj", "ssm_in", &[]),
    ("mixer.conv1d.weight", "ssm_conv1d", &[Squeeze(1)]),
    ("mixer.conv1d.bias", "ssm_conv1d.bias", &[]),
    ("mixer.dt", "ssm_dt", &[]),
    ("mixer.A_log", "ssm_a", &[NegatedExp, IntoRows(keys::VALUE_HEADS)]),
    ("mixer.D", "ssm_d", &[IntoRows(keys::VALUE_HEADS)]),
    ("mixer.norm", "ssm_norm", &[IntoRows(keys::KEY_HEADS)]),
    ("mixer.out_proj", "ssm_out", &[]),
    ("mixer.up_proj", "ffn_up", &[]),
    ("mixer.down_proj", "ffn_down", &[]),
    ("mixer.gate", "ffn_gate_inp", &[]),
    ("mixer.gate.e_score_correction_bias", "exp_probs_b.bias", &[]),
    ("mixer.experts.*.up_proj", "ffn_up_exps", &[]),
    ("mixer.experts.*.down_proj", "ffn_down_exps", &[]),
    ("mixer.experts.up_proj", "ffn_up_exps", &[]),
    ("mixer.experts.down_proj", "ffn_down_exps", &[]),
    ("mixer.shared_experts.up_proj", "ffn_up_shexp", &[]),
    ("mixer.shared_experts.down_proj", "ffn_down_shexp", &[]),
    ("mixer.fc1_latent_proj", "ffn_latent_down", &[]),
    ("mixer.fc2_latent_proj", "ffn_latent_up", &[]),
];

const SIZES: &[Setting] = &[
    (keys::CONTEXT, Source::Count(&["max_position_embeddings"], Fallback::Required)),
    (keys::WIDTH, Source::Count(&["hidden_size"], Fallback::Required)),
    (keys::HEADS, Source::Count(&["num_attention_heads"], Fallback::Required)),
    (keys::KV_HEADS, Source::Count(&["num_key_value_heads"], Fallback::Times(1, keys::HEADS))),
    (keys::HEAD_SIZE, Source::Count(&["head_dim", "attention_head_dim"], Fallback::Quotient(keys::WIDTH, keys::HEADS))),
    (keys::VALUE_SIZE, Source::Count(&[], Fallback::Times(1, keys::HEAD_SIZE))),
    (keys::FEED_FORWARD, Source::Count(&["intermediate_size"], Fallback::Omitted)),
    (keys::VOCABULARY, Source::Count(&["vocab_size"], Fallback::Required)),
    ("attention.layer_norm_rms_epsilon", Source::Float("layer_norm_epsilon", Some(1e-5))),
    // Builds after 9222 refuse a file without this one.
    ("attention.layer_norm_epsilon", Source::Float("layer_norm_epsilon", Some(1e-5))),
    ("ssm.conv_kernel", Source::Count(&["mamba_d_conv", "conv_kernel"], Fallback::Required)),
    ("ssm.state_size", Source::Count(&["ssm_state_size"], Fallback::Required)),
    (keys::KEY_HEADS, Source::Count(&["mamba_n_groups", "n_groups"], Fallback::Required)),
    (keys::VALUE_HEADS, Source::Count(&["mamba_num_heads"], Fallback::Required)),
    ("ssm.inner_size", Source::Product("mamba_head_dim", keys::VALUE_HEADS)),
];

const EXPERT_SIZES: &[Setting] = &[
    ("expert_shared_feed_forward_length", Source::Count(&["moe_shared_expert_intermediate_size"], Fallback::Required)),
    ("moe_latent_size", Source::Count(&["moe_latent_size"], Fallback::Omitted)),
];

/// Keys that transformers saves for experts, whether or not there are any.
#[rustfmt::skip]
const EXPERT_KEYS: &[&str] = &[
    "n_routed_experts", "n_shared_experts", "num_experts_per_tok", "moe_intermediate_size", "moe_shared_expert_intermediate_size",
    "routed_scaling_factor", "n_group", "topk_group",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Block {
    Mamba,
    Attention,
    Dense,
    Experts,
}

/// The letters of `hybrid_override_pattern`, and the words of `layers_block_type`.
const WORDS: &[(&str, Block)] = &[
    ("M", Block::Mamba),
    ("*", Block::Attention),
    ("-", Block::Dense),
    ("E", Block::Experts),
    ("mamba", Block::Mamba),
    ("linear_attention", Block::Mamba),
    ("attention", Block::Attention),
    ("full_attention", Block::Attention),
    ("mlp", Block::Dense),
    ("moe", Block::Experts),
];

/// Each layer's word, as a config has it. A list overrules a pattern of letters.
fn words(config: &Document) -> Vec<String> {
    let pattern = config.get("hybrid_override_pattern").and_then(|pattern| pattern.as_str()).unwrap_or_default();
    match config.list(config.first_of(&["layers_block_type", "layer_types"])) {
        [] => pattern.chars().map(String::from).collect(),
        listed => listed.iter().map(|word| word.as_str().map_or_else(|| word.to_string(), String::from)).collect(),
    }
}

fn block(word: &str) -> Option<Block> {
    WORDS.iter().find(|(known, _)| *known == word).map(|&(_, block)| block)
}

fn has_experts(config: &Document) -> bool {
    words(config).iter().any(|word| block(word) == Some(Block::Experts))
}

fn describe_blocks(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let known = |word: &String| block(word).ok_or_else(|| translation.refuse(format!("a layer is of the kind {word}")));
    let blocks: Vec<_> = words(config).iter().map(known).collect::<Result<_>>()?;
    if blocks.is_empty() {
        return Err(config.error("hybrid_override_pattern and layers_block_type are both missing"));
    }
    translation.set(keys::LAYERS, blocks.len() as u32);

    let mut width = translation.count(keys::FEED_FORWARD);
    if blocks.contains(&Block::Experts) {
        if blocks.contains(&Block::Dense) {
            return Err(translation.refuse("it has both dense blocks and experts"));
        }
        for settings in [settings::ROUTING, settings::DEEPSEEK_EXPERTS, EXPERT_SIZES] {
            translation.apply(settings)?;
        }
        translation.describe_groups()?;
        width = translation.count(keys::EXPERT_WIDTH);
    }
    let kv_heads = translation.count(keys::KV_HEADS);
    let is_mixer = |block| matches!(block, Block::Mamba | Block::Attention);
    translation.set_each(keys::KV_HEADS, blocks.iter().map(|&it| if it == Block::Attention { kv_heads } else { 0 }))?;
    translation.set_each(keys::FEED_FORWARD, blocks.iter().map(|&it| if is_mixer(it) { 0 } else { width }))?;

    config.ignore(EXPERT_KEYS);
    config.ignore(&["num_hidden_layers", "expand", "norm_eps", "rms_norm_eps", "time_step_rank"]);
    config.ignore(&["rope_theta", "partial_rotary_factor", "rope_parameters.rope_theta", "rope_parameters.rope_type"]);
    check_time_steps(translation)
}

/// GGUF has no key for limits on Mamba's time steps. Infinity has several spellings, none of them a small number.
pub(super) fn check_time_steps(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let is_limited = match config.list(config.first_of(&["mamba_dt_limit", "time_step_limit"])) {
        [least, most] => least.as_f64() > Some(0.0) || most.as_f64().is_some_and(|most| most < f32::MAX.into()),
        _ => false,
    };
    if is_limited {
        translation.warn("config.json sets time_step_limit, and GGUF runtimes apply none: results differ");
    }
    Ok(())
}
