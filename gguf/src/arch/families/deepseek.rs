//! DeepSeek V2 and V3, and the models that took their latent attention: Kimi K2, GLM-4.7-Flash, GLM-5 and Mistral 4.

use super::llama::{LLAMA, UNPAIRED_DIALECT};
use super::mistral::{self, LOG_MULTIPLIER, correct_magnitude, is_type, yarn_multiplier};
use super::terms::settings::{DEEPSEEK_EXPERTS, DENSE, RMS_NORM, ROUTING, SIZES};
use super::terms::*;
use crate::arch::rope::{RopeScaling, yarn_magnitude, yarn_magnitude_with};

pub(super) const FAMILIES: &[Family] = &[DEEPSEEK2, MISTRAL4, GLM_DSA];

/// A header holds YaRN's multiplier times this.
const STORED_SHARE: f32 = 0.1;
const TEMPERATURE_PERIOD: &str = "attention.temperature_length";

const DEEPSEEK2: Family = Family {
    name: "deepseek2",
    dialects: &[DEEPSEEK2_DIALECT, DEEPSEEK3_DIALECT, GLM_FLASH_DIALECT],
    router_keys: &[keys::GATING, keys::RENORMALISES],
    pattern: Pattern::LEADING_DENSE,
    drafts: Drafts::Later,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::LOW_RANK_QUERIES,
        &parts::LATENT_ATTENTION,
        &parts::TOKEN_INDEXER,
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::selection_bias(Optional),
        &parts::REQUIRED_SHARED_EXPERT,
    ],
    demands: Demands {
        keys: &[keys::EXPERT_WIDTH, "expert_shared_count"],
        whole_rope: false,
        experts: Optional,
        uneven: true,
        ..Demands::DENSE
    },
    adjust: |model, keys| {
        // The first files of GLM-4.7-Flash state no gating, and llama.cpp knows them by their sizes.
        if keys.count_or(keys::GATING, 0)? == 0 && [47, 48].contains(&model.blocks()) && model.vocabulary == 154_880 {
            model.router.gating = Gating::Sigmoid;
        }
        adjust(model, keys)
    },
    ..LLAMA
};

const MISTRAL4: Family = Family {
    name: "mistral4",
    dialects: &[MISTRAL4_DIALECT, mistral::NATIVE_MISTRAL4],
    drafts: Drafts::Refused,
    ..DEEPSEEK2
};

/// Build 9222 loads the indexer and does not run it, so every token sees all earlier ones.
const GLM_DSA: Family = Family {
    name: "glm-dsa",
    dialects: &[GLM_DSA_DIALECT],
    router: Router::SIGMOID,
    drafts: Drafts::Tolerated,
    adjust: |model, _| {
        scale_scores(model, 0.0);
        Ok(())
    },
    ..DEEPSEEK2
};

fn adjust(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    scale_scores(model, keys.factor(LOG_MULTIPLIER, 0.0)? / STORED_SHARE);
    let scale = keys.factor(mistral::TEMPERATURE, 0.0)?;
    if scale > 0.0 {
        let period = keys.positive(TEMPERATURE_PERIOD)?;
        model
            .attentions_mut()
            .for_each(|attention| attention.temperature = Some(Temperature { scale, period, offset: 0 }));
    }
    Ok(())
}

/// What llama.cpp divides YaRN's magnitude by, if its logarithm has this `multiplier`.
fn magnitude_divisor(family: &str, factor: f32, multiplier: f32) -> f32 {
    if family == "deepseek2" && multiplier > 0.0 {
        yarn_magnitude(factor)
    } else {
        yarn_magnitude_with(factor, multiplier)
    }
}

/// Only a part of each head is rotated, so these models put YaRN's magnitude in the scale of the scores.
fn scale_scores(model: &mut Description, multiplier: f32) {
    let family = model.architecture.clone();
    for attention in model.attentions_mut() {
        let (Some(latent), Some(rope)) = (attention.latent, &mut attention.rope) else { continue };
        let in_scores = match rope.scaling {
            RopeScaling::Yarn(factor) => {
                rope.magnitude /= magnitude_divisor(&family, factor, multiplier);
                yarn_magnitude_with(factor, multiplier)
            }
            RopeScaling::Linear(factor) => yarn_magnitude(factor) * yarn_magnitude_with(factor, multiplier),
        };
        attention.scale = (rope.magnitude * in_scores).powi(2) / (latent.key_size as f32).sqrt();
    }
}

/// transformers pairs neighbours too, so no rows move.
const DEEPSEEK3_DIALECT: Dialect = Dialect {
    classes: &["DeepseekV3ForCausalLM", "KimiK25ForConditionalGeneration", "KimiVLForConditionalGeneration"],
    model_types: &["deepseek_v3", "kimi_k2", "kimi_k25"],
    layer_names: &[names::NORMS, LATENT, names::FEED_FORWARD, names::EXPERTS, names::DEEPSEEK_EXTRAS, names::DRAFT],
    defaults: r#"{
        "n_shared_experts": 1, "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "first_k_dense_replace": 3,
        "q_lora_rank": 1536
    }"#,
    settings: &[SIZES, DENSE, RMS_NORM, ROUTING, DEEPSEEK_EXPERTS, settings::SIGMOID_GATING],
    fixed: &[settings::SILU, settings::NO_ATTENTION_BIAS, settings::SIGMOID_SCORES, NEIGHBOURS, EVERY_LAYER],
    ropes: &["yarn"],
    prepare: describe_heads,
    finish: describe_rest,
    ..UNPAIRED_DIALECT
};

const DEEPSEEK2_DIALECT: Dialect = Dialect {
    classes: &["DeepseekV2ForCausalLM"],
    model_types: &["deepseek_v2"],
    defaults: r#"{"n_shared_experts": 2, "topk_method": "greedy", "norm_topk_prob": false, "q_lora_rank": 1536}"#,
    settings: &[SIZES, DENSE, RMS_NORM, ROUTING, DEEPSEEK_EXPERTS, SOFTMAX_GATING],
    fixed: &[settings::SILU, settings::NO_ATTENTION_BIAS, ("scoring_func", &[r#""softmax""#]), NEIGHBOURS, EVERY_LAYER],
    ..DEEPSEEK3_DIALECT
};

const GLM_FLASH_DIALECT: Dialect = Dialect {
    classes: &["Glm4MoeLiteForCausalLM"],
    model_types: &["glm4_moe_lite"],
    defaults: r#"{
        "n_shared_experts": 1, "routed_scaling_factor": 1.8, "first_k_dense_replace": 1, "q_lora_rank": 768,
        "rms_norm_eps": 1e-5
    }"#,
    ..DEEPSEEK3_DIALECT
};

pub(super) const MISTRAL4_DIALECT: Dialect = Dialect {
    classes: &["Mistral4ForCausalLM", "Mistral3ForConditionalGeneration"],
    model_types: &["mistral4", "mistral3"],
    applies: |config| is_type(config, "mistral4"),
    layer_names: &[
        names::NORMS,
        LATENT,
        names::FEED_FORWARD,
        names::SINGLE_EXPERTS,
        names::DEEPSEEK_EXTRAS,
        &[("mlp.experts.gate_up_proj", "ffn_gate_up_exps", &[]), ("mlp.experts.down_proj", "ffn_down_exps", &[])],
    ],
    defaults: r#"{"n_shared_experts": 1, "q_lora_rank": 1024}"#,
    settings: &[SIZES, DENSE, RMS_NORM, ROUTING, DEEPSEEK_EXPERTS, SOFTMAX_GATING],
    fixed: DEEPSEEK2_DIALECT.fixed,
    ..DEEPSEEK3_DIALECT
};

const GLM_DSA_DIALECT: Dialect = Dialect {
    classes: &["GlmMoeDsaForCausalLM"],
    model_types: &["glm_moe_dsa"],
    layer_names: &[
        names::NORMS,
        LATENT,
        INDEXER,
        names::FEED_FORWARD,
        names::EXPERTS,
        names::DEEPSEEK_EXTRAS,
        names::DRAFT,
    ],
    defaults: r#"{
        "n_shared_experts": 1, "routed_scaling_factor": 2.5, "first_k_dense_replace": 3, "q_lora_rank": 2048,
        "rms_norm_eps": 1e-5, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32
    }"#,
    settings: &[SIZES, DENSE, RMS_NORM, ROUTING, DEEPSEEK_EXPERTS, settings::SIGMOID_GATING, INDEXER_SIZES],
    ropes: &["default"],
    lists_layers: true,
    finish: |translation| describe_rest(translation).and_then(|()| describe_indexers(translation)),
    ..DEEPSEEK3_DIALECT
};

const NEIGHBOURS: settings::Fixed = ("rope_interleave", &["true"]);
const EVERY_LAYER: settings::Fixed = ("moe_layer_freq", &["1"]);
const SOFTMAX_GATING: &[Setting] = &[(keys::GATING, Source::Number(Gating::Softmax.number()))];

pub(super) const INDEXER_SIZES: &[Setting] = &[
    ("attention.indexer.head_count", Source::Count(&["index_n_heads"], Fallback::Required)),
    ("attention.indexer.key_length", Source::Count(&["index_head_dim"], Fallback::Required)),
    ("attention.indexer.top_k", Source::Count(&["index_topk"], Fallback::Required)),
];

const LATENT: &[Name] = &[
    ("self_attn.q_proj", "attn_q", &[]),
    ("self_attn.q_a_proj", "attn_q_a", &[]),
    ("self_attn.q_a_layernorm", "attn_q_a_norm", &[]),
    ("self_attn.q_b_proj", "attn_q_b", &[]),
    ("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa", &[]),
    ("self_attn.kv_a_layernorm", "attn_kv_a_norm", &[]),
    ("self_attn.kv_b_proj", "attn_k_b", &[Rearrangement::LatentKeys]),
    ("self_attn.kv_b_proj", "attn_v_b", &[Rearrangement::LatentValues]),
    ("self_attn.o_proj", "attn_output", &[]),
];

const INDEXER: &[Name] = &[
    ("self_attn.indexer.wq_b", "indexer.attn_q_b", &[]),
    ("self_attn.indexer.wk", "indexer.attn_k", &[]),
    ("self_attn.indexer.k_norm", "indexer.k_norm", &[]),
    ("self_attn.indexer.weights_proj", "indexer.proj", &[]),
];

/// GGUF states the one head that is cached, and the expanded heads beside it.
fn describe_heads(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let size = |key: &str| config.count(key)?.ok_or_else(|| config.error(format!("{key} is missing")));
    let rank = size("kv_lora_rank")?;
    let rotated = size("qk_rope_head_dim")?;
    translation.set(keys::KV_HEADS, 1u32);
    translation.set(keys::HEAD_SIZE, rank.saturating_add(rotated));
    translation.set(keys::VALUE_SIZE, rank);
    translation.set("attention.kv_lora_rank", rank);
    // With a rank of zero, llama.cpp loads direct queries at any depth.
    translation.set(keys::QUERY_RANK, translation.natural("q_lora_rank")?);
    translation.set(keys::LATENT_KEY_SIZE, size("qk_nope_head_dim")?.saturating_add(rotated));
    translation.set(keys::LATENT_VALUE_SIZE, size("v_head_dim")?);
    translation.set(keys::ROPE_DIMS, rotated);
    config.ignore(&["qk_head_dim"]);
    Ok(())
}

fn describe_rest(translation: &mut Translation) -> Result<()> {
    translation.describe_dense_layers()?;
    translation.describe_groups()?;
    if let Some(period) = mistral::describe_temperature(translation)? {
        translation.set(TEMPERATURE_PERIOD, period);
    }
    let Some(factor) = translation.float("rope.scaling.factor") else { return Ok(()) };
    let magnitude = match yarn_multiplier(translation)? {
        Some((_, multiplier)) => {
            translation.set(LOG_MULTIPLIER, multiplier * STORED_SHARE);
            let divisor = magnitude_divisor(translation.family.name, factor, multiplier);
            correct_magnitude(translation, divisor) * yarn_magnitude(factor) / divisor
        }
        None => translation.float("rope.scaling.attn_factor").unwrap_or(1.0) * yarn_magnitude(factor),
    };
    if (magnitude - 1.0).abs() > 1e-4 {
        translation.warn(
            "config.json has YaRN scale only the rotated part of a head, and GGUF runtimes scale the scores too: \
             results differ",
        );
    }
    Ok(())
}

fn describe_indexers(translation: &mut Translation) -> Result<()> {
    translation.config.ignore(&["layer_types", "indexer_rope_interleave"]);
    if translation.config.get("indexer_types").is_some() {
        let have_own = translation.kinds("indexer_types", &[("full", true), ("shared", false)])?;
        translation.set("attention.indexer.types", crate::Array::from(have_own.as_slice()));
        translation.config.ignore(&["index_topk_pattern", "index_topk_freq", "index_skip_topk_offset"]);
    }
    let top_k = translation.count("attention.indexer.top_k");
    if top_k < translation.count(keys::CONTEXT) {
        translation.warn(format!(
            "config.json has each token choose {top_k} earlier ones, and llama.cpp 9222 and ggufkit attend to all: \
             results differ beyond {top_k} tokens"
        ));
    }
    Ok(())
}
