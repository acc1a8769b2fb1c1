//! Phi-1 to Phi-4.

use super::gpt::GPT2;
use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[PHI2, PHI3];

const PHI2: Family = Family {
    name: "phi2",
    dialects: &[PHI2_DIALECT],
    norms: Norms::SHARED,
    position: Position::RopeHalves,
    parts: &[
        &parts::embedding_and_biased_head(Required, Required),
        &parts::attention(Optional, Required),
        &parts::plain_feed_forward(Required),
    ],
    demands: PHI3.demands,
    ..GPT2
};

const PHI2_DIALECT: Dialect = Dialect {
    classes: &["PhiForCausalLM"],
    model_types: &["phi"],
    global_names: &[
        ("embed_tokens", "token_embd", &[]),
        ("final_layernorm", "output_norm", &[]),
        ("lm_head", "output", &[]),
    ],
    layer_names: &[
        names::NORMS,
        names::ATTENTION,
        &[("self_attn.dense", "attn_output", &[]), ("mlp.fc1", "ffn_up", &[]), ("mlp.fc2", "ffn_down", &[])],
    ],
    defaults: r#"{"partial_rotary_factor": 0.5}"#,
    settings: &[settings::SIZES, settings::DENSE, settings::LAYER_NORM],
    fixed: &[settings::ANY_GELU, ("qk_layernorm", &["false"])],
    partial_rope: true,
    tokenizer_class: TokenizerClass::Usually("GPT2Tokenizer"),
    finish: |translation| translation.warn_of_exact_gelu(),
    ..UNPAIRED_DIALECT
};

const PHI3: Family = Family {
    name: "phi3",
    dialects: &[PHI3_DIALECT],
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Absent, Absent),
        &parts::FUSED_FEED_FORWARD,
    ],
    demands: Demands { whole_rope: false, square_attention: true, ..Demands::DENSE },
    ..UNPAIRED
};

const PHI3_DIALECT: Dialect = Dialect {
    classes: &["Phi3ForCausalLM"],
    model_types: &["phi3"],
    layer_names: &[names::NORMS, names::PHI3_LAYER],
    defaults: r#"{"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096}"#,
    ropes: &["longrope"],
    partial_rope: true,
    states_window: true,
    ..UNPAIRED_DIALECT
};
