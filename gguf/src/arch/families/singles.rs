//! Makers with one family each: Seed-OSS, ERNIE 4.5, Hunyuan, EXAONE 4 and MiniMax-M2.

use super::llama::{LLAMA, PLAIN_PARTS, UNPAIRED, UNPAIRED_DIALECT};
use super::terms::names::{ATTENTION, FEED_FORWARD, NORMS, QK_NORMS};
use super::terms::settings::{NO_ATTENTION_BIAS, NO_FEED_FORWARD_BIAS, SILU};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[SEED_OSS, ERNIE, HUNYUAN, EXAONE4, MINIMAX_M2];

const SEED_OSS: Family = Family {
    name: "seed_oss",
    dialects: &[SEED_OSS_DIALECT],
    norms: Norms::BEFORE_AS_POST_ATTENTION,
    parts: PLAIN_PARTS,
    ..UNPAIRED
};

const SEED_OSS_DIALECT: Dialect = Dialect {
    classes: &["SeedOssForCausalLM"],
    model_types: &["seed_oss"],
    layer_names: &[names::POST_ATTENTION_NORMS, ATTENTION, FEED_FORWARD],
    defaults: r#"{"head_dim": 128, "num_key_value_heads": 8}"#,
    fixed: &[SILU, NO_FEED_FORWARD_BIAS, ("attention_out_bias", &["false"])],
    ..UNPAIRED_DIALECT
};

const ERNIE: Family =
    Family { name: "ernie4_5", dialects: &[ERNIE_DIALECT], parts: PLAIN_PARTS, demands: Demands::DENSE, ..LLAMA };

/// transformers pairs neighbours too, so no rows move.
const ERNIE_DIALECT: Dialect = Dialect {
    classes: &["Ernie4_5ForCausalLM", "Ernie4_5_ForCausalLM"],
    model_types: &["ernie4_5"],
    defaults: r#"{
        "head_dim": 128, "num_key_value_heads": 2, "rope_theta": 5e5, "rms_norm_eps": 1e-5, "tie_word_embeddings": true
    }"#,
    fixed: &[SILU, ("use_bias", &["false"])],
    ..UNPAIRED_DIALECT
};

const HUNYUAN: Family = Family {
    name: "hunyuan-dense",
    dialects: &[HUNYUAN_DIALECT],
    qk_norm: Some(QkNorm::EachHeadAfterRope),
    parts: PLAIN_PARTS,
    adjust: |model, keys| {
        let alpha = keys.factor("rope.scaling.alpha", 1.0)?;
        model.ropes_mut().for_each(|rope| rope.base = crate::arch::rope::stretched_base(rope.base, alpha, rope.dims));
        Ok(())
    },
    ..UNPAIRED
};

const HUNYUAN_DIALECT: Dialect = Dialect {
    classes: &["HunYuanDenseV1ForCausalLM"],
    model_types: &["hunyuan_v1_dense"],
    layer_names: &[
        NORMS,
        ATTENTION,
        FEED_FORWARD,
        &[("self_attn.query_layernorm", "attn_q_norm", &[]), ("self_attn.key_layernorm", "attn_k_norm", &[])],
    ],
    defaults: r#"{"rms_norm_eps": 1e-5}"#,
    fixed: &[
        SILU,
        NO_ATTENTION_BIAS,
        ("use_qk_norm", &["true"]),
        ("use_cla", &["false"]),
        ("norm_type", &[r#""rms""#]),
    ],
    ropes: &["linear", "yarn", "dynamic"],
    finish: |translation| {
        let others = ["attention_head_dim", "cla_share_factor", "dense_list", "org_vocab_size", "pool_type"];
        translation.config.ignore(&others);
        translation.config.ignore(&["add_classification_head", "class_num", "use_rotary_pos_emb", "pad_id"]);
        Ok(())
    },
    ..UNPAIRED_DIALECT
};

/// llama.cpp gives a window only to the 32B model, which it knows by its depth.
const SLIDING_EXAONE_LAYERS: usize = 64;

const EXAONE4: Family = Family {
    name: "exaone4",
    dialects: &[EXAONE4_DIALECT, SLIDING_EXAONE4_DIALECT],
    norms: Norms::AFTER,
    qk_norm: Some(QkNorm::EachHead),
    pattern: Pattern {
        special_depths: &[SLIDING_EXAONE_LAYERS],
        ..Pattern::sliding(Sliding {
            default_window: 4096,
            only_at_depth: Some(SLIDING_EXAONE_LAYERS),
            rope: SlidingRope::Alone,
            ..Sliding::every(4)
        })
    },
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Optional, Absent),
        &parts::gated_feed_forward(Absent),
    ],
    demands: Demands { square_attention: true, ..Demands::DENSE },
    ..UNPAIRED
};

const EXAONE4_DIALECT: Dialect = Dialect {
    classes: &["Exaone4ForCausalLM"],
    model_types: &["exaone4"],
    applies: |config| config.root.get("sliding_window").is_some_and(|window| window.is_null()),
    layer_names: &[names::NORMS_AFTER, ATTENTION, QK_NORMS, FEED_FORWARD],
    defaults: r#"{"rms_norm_eps": 1e-5, "sliding_window": 4096}"#,
    ropes: &["linear", "yarn", "llama3"],
    prepare: |translation| {
        translation.config.ignore(&["sliding_window_pattern"]);
        let layers = translation.layers()?;
        match (translation.dialect.slides, layers == SLIDING_EXAONE_LAYERS) {
            (true, false) => Err(translation.refuse(format!("it has a sliding window and {layers} layers"))),
            (false, true) => Err(translation.refuse(format!("it has {layers} layers and no sliding window"))),
            _ => Ok(()),
        }
    },
    ..UNPAIRED_DIALECT
};

const SLIDING_EXAONE4_DIALECT: Dialect =
    Dialect { applies: |config| !(EXAONE4_DIALECT.applies)(config), slides: true, ..EXAONE4_DIALECT };

const MINIMAX_M2: Family = Family {
    name: "minimax-m2",
    dialects: &[MINIMAX_M2_DIALECT],
    qk_norm: Some(QkNorm::AllHeads),
    router: Router::SIGMOID,
    router_keys: &[keys::GATING],
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::attention(Absent, Absent),
        &parts::experts(Absent),
        &parts::selection_bias(Required),
    ],
    demands: Demands { keys: &[keys::GATING, keys::EXPERT_WIDTH], whole_rope: false, ..Demands::EXPERTS },
    ..UNPAIRED
};

const MINIMAX_M2_DIALECT: Dialect = Dialect {
    classes: &["MiniMaxM2ForCausalLM"],
    model_types: &["minimax_m2"],
    layer_names: &[
        NORMS,
        ATTENTION,
        QK_NORMS,
        names::SPARSE_BLOCK,
        names::EXPERTS,
        &[
            ("block_sparse_moe.e_score_correction_bias", "exp_probs_b.bias", &[]),
            ("mlp.e_score_correction_bias", "exp_probs_b.bias", &[]),
        ],
    ],
    defaults: r#"{"head_dim": 128, "num_key_value_heads": 8, "rope_theta": 5e6}"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        settings::RMS_NORM,
        settings::ROUTING,
        settings::EXPERT_WIDTH_AS_DENSE,
        settings::SIGMOID_GATING,
        &[(keys::ROPE_DIMS, Source::Count(&["rotary_dim"], Fallback::Omitted))],
    ],
    fixed: &[
        SILU,
        settings::SIGMOID_SCORES,
        ("use_qk_norm", &["true"]),
        ("qk_norm_type", &[r#""per_layer""#]),
        ("use_routing_bias", &["true"]),
        ("shared_intermediate_size", &["0"]),
    ],
    partial_rope: true,
    finish: |translation| {
        // The releases promise draft modules and hold none.
        translation.config.ignore(&["use_mtp", "num_mtp_modules", "attn_type_list"]);
        Ok(())
    },
    ..UNPAIRED_DIALECT
};
