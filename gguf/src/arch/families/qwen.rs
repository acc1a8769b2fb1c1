//! Qwen2, Qwen3, Qwen3-Next and Qwen3.5, with their forms for experts and for images.

use super::llama::{PLAIN_PARTS, UNPAIRED, UNPAIRED_DIALECT};
use super::terms::Rearrangement::*;
use super::terms::names::{
    ATTENTION, DRAFT, EXPERTS, FEED_FORWARD, GATED_DELTA, NORMS, POST_ATTENTION_NORMS, QK_NORMS,
};
use super::terms::settings::{DENSE, NO_DENSE_LAYERS, QWEN_EXPERTS, RECURRENCE, RMS_NORM, ROUTING, SILU, SIZES};
use super::terms::*;

pub(super) const FAMILIES: &[Family] =
    &[QWEN2, QWEN2_MOE, QWEN2_VL, QWEN3, QWEN3_MOE, QWEN3_VL, QWEN3_VL_MOE, QWEN3_NEXT, QWEN35, QWEN35_MOE];

const QWEN2: Family = Family {
    name: "qwen2",
    dialects: &[QWEN2_DIALECT],
    parts: PLAIN_PARTS,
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

const QWEN2_MOE: Family = Family {
    name: "qwen2moe",
    dialects: &[QWEN2_MOE_DIALECT],
    router: Router::SOFTMAX.unnormalised(),
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::attention(Optional, Absent),
        &parts::experts(Absent),
        &parts::GATED_SHARED_EXPERT,
    ],
    demands: Demands { square_attention: true, ..Demands::EXPERTS },
    adjust: assume_expert_widths,
    ..UNPAIRED
};

const QWEN2_MOE_DIALECT: Dialect = Dialect {
    classes: &["Qwen2MoeForCausalLM"],
    model_types: &["qwen2_moe"],
    layer_names: &[NORMS, ATTENTION, EXPERTS, names::SHARED_EXPERT],
    settings: &[SIZES, RMS_NORM, ROUTING, QWEN_EXPERTS, settings::SHARED_WIDTH],
    defaults: QWEN3_MOE_DIALECT.defaults,
    fixed: QWEN3_MOE_DIALECT.fixed,
    ..QWEN2_DIALECT
};

/// The first files stated only a dense block's width, from which llama.cpp derives the others.
fn assume_expert_widths(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    let dense_width = keys.count_or(keys::FEED_FORWARD, 0)?;
    let states_width = keys.count_or(keys::EXPERT_WIDTH, 0)? > 0;
    for experts in model.experts_mut() {
        if !states_width {
            experts.width = dense_width / experts.used;
        }
        if experts.shared_width == 0 {
            experts.shared_width = dense_width;
        }
    }
    Ok(())
}

const QWEN2_VL: Family = Family {
    name: "qwen2vl",
    dialects: &[QWEN2_VL_DIALECT],
    demands: Demands { keys: &[keys::SECTIONS], ..QWEN2.demands },
    ..QWEN2
};

const QWEN2_VL_DIALECT: Dialect = Dialect {
    classes: &["Qwen2VLForConditionalGeneration", "Qwen2_5_VLForConditionalGeneration"],
    model_types: &["qwen2_vl", "qwen2_5_vl"],
    defaults: r#"{"use_sliding_window": false, "rope_theta": 1e6, "rms_norm_eps": 1e-5, "mrope_section": [16, 24, 24]}"#,
    ..QWEN2_DIALECT
};

const QWEN3: Family = Family {
    name: "qwen3",
    dialects: &[QWEN3_DIALECT],
    qk_norm: Some(QkNorm::EachHead),
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::OTHER_HEADS,
        &parts::attention(Optional, Optional),
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
    ],
    adjust: |model, _| {
        model.ranking = Ranking::Qwen;
        Ok(())
    },
    ..UNPAIRED
};

const QWEN3_DIALECT: Dialect = Dialect {
    classes: &["Qwen3ForCausalLM", "Qwen3Model", "Qwen3ForSequenceClassification"],
    model_types: &["qwen3"],
    global_names: &[names::ENDS[0], names::ENDS[1], names::ENDS[2], ("score", "cls.output", &[])],
    layer_names: &[NORMS, ATTENTION, QK_NORMS, FEED_FORWARD],
    defaults: r#"{"use_sliding_window": false, "head_dim": 128}"#,
    tokenizer_class: TokenizerClass::Usually("Qwen2Tokenizer"),
    ..UNPAIRED_DIALECT
};

const QWEN3_MOE: Family =
    Family { name: "qwen3moe", dialects: &[QWEN3_MOE_DIALECT], demands: Demands::EXPERTS, ..QWEN3 };

const QWEN3_MOE_DIALECT: Dialect = Dialect {
    classes: &["Qwen3MoeForCausalLM"],
    model_types: &["qwen3_moe"],
    layer_names: &[NORMS, ATTENTION, QK_NORMS, EXPERTS],
    defaults: r#"{"use_sliding_window": false, "norm_topk_prob": false}"#,
    settings: &[SIZES, RMS_NORM, ROUTING, QWEN_EXPERTS],
    fixed: &[SILU, NO_DENSE_LAYERS, ("decoder_sparse_step", &["1"])],
    finish: accept_restatements,
    ..QWEN3_DIALECT
};

/// Qwen3-Coder's config states two things that the class settles. Any other value of theirs goes unused.
fn accept_restatements(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    if config.root["use_qk_norm"] == true {
        config.ignore(&["use_qk_norm"]);
    }
    if config.root["shared_expert_intermediate_size"] == 0 {
        config.ignore(&["shared_expert_intermediate_size"]);
    }
    Ok(())
}

const QWEN3_VL: Family = Family {
    name: "qwen3vl",
    dialects: &[QWEN3_VL_DIALECT],
    demands: Demands { keys: &[keys::SECTIONS], ..Demands::DENSE },
    ..QWEN3
};

const QWEN3_VL_DIALECT: Dialect = Dialect {
    classes: &["Qwen3VLForConditionalGeneration"],
    model_types: &["qwen3_vl"],
    defaults: r#"{"head_dim": 128, "rope_theta": 5e5, "mrope_section": [24, 20, 20]}"#,
    finish: count_deepstack_layers,
    ..QWEN3_DIALECT
};

const QWEN3_VL_MOE: Family = Family {
    name: "qwen3vlmoe",
    dialects: &[QWEN3_VL_MOE_DIALECT],
    demands: Demands { keys: &[keys::SECTIONS], ..Demands::EXPERTS },
    ..QWEN3
};

const QWEN3_VL_MOE_DIALECT: Dialect = Dialect {
    classes: &["Qwen3VLMoeForConditionalGeneration"],
    model_types: &["qwen3_vl_moe"],
    layer_names: &[NORMS, ATTENTION, QK_NORMS, names::SINGLE_EXPERTS, STACKS_EITHER_WAY],
    defaults: r#"{"rope_theta": 5e5, "mrope_section": [24, 20, 20]}"#,
    finish: count_deepstack_layers,
    ..QWEN3_MOE_DIALECT
};

/// The published stacks are transposed, and those that transformers 5 saves are not.
const STACKS_EITHER_WAY: &[Name] = &[
    ("mlp.experts.gate_up_proj", "ffn_gate_exps", &[TransposeTo(keys::WIDTH), Half(0)]),
    ("mlp.experts.gate_up_proj", "ffn_up_exps", &[TransposeTo(keys::WIDTH), Half(1)]),
    ("mlp.experts.down_proj", "ffn_down_exps", &[TransposeTo(keys::EXPERT_WIDTH)]),
];

/// The first layers add features of an image, for which a runtime must make room.
fn count_deepstack_layers(translation: &mut Translation) -> Result<()> {
    let stated = translation.config.get("vision_config.deepstack_visual_indexes").and_then(|layers| layers.as_array());
    translation.set("n_deepstack_layers", stated.map_or(3, |layers| layers.len() as u32));
    Ok(())
}

const QWEN3_NEXT: Family = Family {
    name: "qwen3next",
    dialects: &[QWEN3_NEXT_DIALECT],
    drafts: Drafts::Later,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Absent, Absent),
        &parts::GROUPED_DELTA,
        &parts::experts(Absent),
        &parts::GATED_SHARED_EXPERT,
    ],
    demands: Demands { whole_rope: false, ..Demands::EXPERTS },
    adjust: |model, keys| {
        for layer in &mut model.layers {
            if let Mixer::Delta(delta) = &mut layer.mixer {
                delta.is_grouped = true;
            }
        }
        assume_expert_widths(model, keys)
    },
    ..QWEN35
};

const QWEN3_NEXT_DIALECT: Dialect = Dialect {
    classes: &["Qwen3NextForCausalLM"],
    model_types: &["qwen3_next"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, QK_NORMS, GROUPED_DELTA, EXPERTS, names::SHARED_EXPERT, DRAFT],
    defaults: r#"{"partial_rotary_factor": 0.25, "head_dim": 256, "num_key_value_heads": 2}"#,
    fixed: QWEN3_MOE_DIALECT.fixed,
    tokenizer_class: TokenizerClass::Usually("Qwen2Tokenizer"),
    ..QWEN35_MOE_DIALECT
};

const GROUPED_DELTA: &[Name] = &[
    ("linear_attn.in_proj_qkvz", "attn_qkv", &[UngroupChannels]),
    ("linear_attn.in_proj_qkvz", "attn_gate", &[UngroupGates]),
    ("linear_attn.in_proj_ba", "ssm_ba", &[]),
    ("linear_attn.conv1d", "ssm_conv1d", &[Squeeze(1)]),
    ("linear_attn.dt", "ssm_dt", &[]),
    ("linear_attn.A_log", "ssm_a", &[NegatedExp]),
    ("linear_attn.norm", "ssm_norm", &[]),
    ("linear_attn.out_proj", "ssm_out", &[]),
];

const QWEN35: Family = Family {
    name: "qwen35",
    dialects: &[QWEN35_DIALECT],
    norms: Norms::BEFORE_AS_POST_ATTENTION,
    gated_queries: true,
    pattern: Pattern::recurrent(4),
    drafts: Drafts::Taken,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Absent, Absent),
        &parts::GATED_DELTA,
        &parts::gated_feed_forward(Absent),
        &parts::experts(Absent),
        &parts::GATED_SHARED_EXPERT,
    ],
    demands: Demands { keys: &[keys::SECTIONS], whole_rope: false, ..Demands::DENSE },
    ..QWEN3
};

const QWEN35_DIALECT: Dialect = Dialect {
    classes: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
    model_types: &["qwen3_5", "qwen3_5_text"],
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, QK_NORMS, GATED_DELTA, FEED_FORWARD, DRAFT],
    centred_norms: true,
    defaults: r#"{"partial_rotary_factor": 0.25, "head_dim": 256, "mrope_section": [11, 11, 10]}"#,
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
    layer_names: &[POST_ATTENTION_NORMS, ATTENTION, QK_NORMS, GATED_DELTA, EXPERTS, names::SHARED_EXPERT, DRAFT],
    settings: &[SIZES, RMS_NORM, RECURRENCE, ROUTING, QWEN_EXPERTS, settings::SHARED_WIDTH],
    ..QWEN35_DIALECT
};
