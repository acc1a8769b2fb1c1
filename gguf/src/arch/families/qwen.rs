//! Qwen2, Qwen3 and Qwen3.5.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::names::{ATTENTION, EXPERTS, FEED_FORWARD, GATED_DELTA, NORMS, POST_ATTENTION_NORMS, QK_NORMS};
use super::terms::settings::{DENSE, NO_DENSE_LAYERS, QWEN_EXPERTS, RECURRENCE, RMS_NORM, ROUTING, SILU, SIZES};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[QWEN2, QWEN3, QWEN3_MOE, QWEN35, QWEN35_MOE];

const QWEN2: Family = Family {
    name: "qwen2",
    dialects: &[QWEN2_DIALECT],
    parts: &[&parts::embedding_and_head(Optional), &parts::attention(Optional), &parts::gated_feed_forward(Absent)],
    demands: Demands { square_attention: true, ..Demands::DENSE },
    ..UNPAIRED
};

const QWEN2_DIALECT: Dialect = Dialect {
    classes: &["Qwen2ForCausalLM"],
    model_types: &["qwen2"],
    defaults: r#"{"use_sliding_window": false}"#,
    tokenizer_class: TokenizerClass::Always("Qwen2Tokenizer"),
    ..UNPAIRED_DIALECT
};

const QWEN3: Family = Family {
    name: "qwen3",
    dialects: &[QWEN3_DIALECT],
    qk_norm: Some(QkNorm::EachHead),
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Optional),
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
    ],
    ..UNPAIRED
};

const QWEN3_DIALECT: Dialect = Dialect {
    classes: &["Qwen3ForCausalLM"],
    model_types: &["qwen3"],
    layer_names: &[NORMS, ATTENTION, QK_NORMS, FEED_FORWARD],
    defaults: r#"{"use_sliding_window": false, "head_dim": 128}"#,
    tokenizer_class: TokenizerClass::Usually("Qwen2Tokenizer"),
    ..UNPAIRED_DIALECT
};

const QWEN3_MOE: Family = Family {
    name: "qwen3moe",
    dialects: &[QWEN3_MOE_DIALECT],
    demands: Demands { experts: Required, ..Demands::DENSE },
    ..QWEN3
};

const QWEN3_MOE_DIALECT: Dialect = Dialect {
    classes: &["Qwen3MoeForCausalLM"],
    model_types: &["qwen3_moe"],
    layer_names: &[NORMS, ATTENTION, QK_NORMS, EXPERTS],
    defaults: r#"{"use_sliding_window": false, "norm_topk_prob": false}"#,
    settings: &[SIZES, RMS_NORM, ROUTING, QWEN_EXPERTS],
    fixed: &[SILU, NO_DENSE_LAYERS, ("decoder_sparse_step", &["1"])],
    ..QWEN3_DIALECT
};

const QWEN35: Family = Family {
    name: "qwen35",
    dialects: &[QWEN35_DIALECT],
    norms: Norms::BEFORE_AS_POST_ATTENTION,
    gated_queries: true,
    pattern: Pattern::recurrent(4),
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Absent),
        &parts::GATED_DELTA,
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::GATED_SHARED_EXPERT,
    ],
    demands: Demands { keys: &["rope.dimension_sections"], whole_rope: false, ..Demands::DENSE },
    ..QWEN3
};

const QWEN35_DIALECT: Dialect = Dialect {
    classes: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
    model_types: &["qwen3_5", "qwen3_5_text"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, QK_NORMS, GATED_DELTA, FEED_FORWARD],
    centred_norms: true,
    defaults: r#"{"partial_rotary_factor": 0.25, "head_dim": 256}"#,
    settings: &[SIZES, DENSE, RMS_NORM, RECURRENCE],
    fixed: &[SILU, NO_DENSE_LAYERS, ("attn_output_gate", &["true"]), ("output_gate_type", SILU.1)],
    partial_rope: true,
    tokenizer_class: TokenizerClass::Always("Qwen3_5Tokenizer"),
    ..UNPAIRED_DIALECT
};

const QWEN35_MOE: Family = Family {
    name: "qwen35moe",
    dialects: &[QWEN35_MOE_DIALECT],
    demands: Demands { experts: Required, ..QWEN35.demands },
    ..QWEN35
};

const QWEN35_MOE_DIALECT: Dialect = Dialect {
    classes: &["Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"],
    model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, QK_NORMS, GATED_DELTA, EXPERTS, names::SHARED_EXPERT],
    settings: &[SIZES, RMS_NORM, RECURRENCE, ROUTING, QWEN_EXPERTS, settings::SHARED_WIDTH],
    ..QWEN35_DIALECT
};
