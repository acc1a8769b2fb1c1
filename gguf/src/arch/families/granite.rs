//! Granite: Llama's layers with four constant factors, and from Granite 4 on mostly Mamba-2 in place of attention.

use super::llama::{LLAMA, LLAMA_DIALECT};
use super::nemotron::check_time_steps;
use super::terms::Rearrangement::*;
use super::terms::settings::{DENSE, GRANITE_SCALES, RMS_NORM, ROUTING, SHARED_WIDTH, SIZES};
use super::terms::*;
use crate::document::Document;

pub(super) const FAMILIES: &[Family] = &[GRANITE, GRANITE_MOE, GRANITE_HYBRID];

const GRANITE: Family = Family {
    name: "granite",
    dialects: &[
        GRANITE_DIALECT,
        Dialect { applies: |config| !has_state_space(config) && !has_experts(config), ..DENSE_FOURTH },
    ],
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Optional, Optional),
        &parts::gated_feed_forward(Optional),
        &parts::experts(Absent),
        &parts::SHARED_EXPERT,
    ],
    demands: Demands { keys: &["logit_scale"], ..LLAMA.demands },
    adjust: set_scales,
    ..LLAMA
};

const GRANITE_DIALECT: Dialect = Dialect {
    classes: &["GraniteForCausalLM"],
    model_types: &["granite"],
    settings: &[SIZES, DENSE, RMS_NORM, GRANITE_SCALES],
    ..LLAMA_DIALECT
};

const GRANITE_MOE: Family = Family {
    name: "granitemoe",
    dialects: &[
        GRANITE_MOE_DIALECT,
        Dialect { applies: |config| !has_state_space(config) && has_experts(config), ..FOURTH },
    ],
    ..GRANITE
};

const GRANITE_MOE_DIALECT: Dialect = Dialect {
    classes: &["GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM"],
    model_types: &["granitemoe", "granitemoeshared"],
    layer_names: &[names::NORMS, names::PAIRED_ATTENTION, names::SPARSE_BLOCK, names::GRANITE_SHARED_EXPERT],
    settings: &[SIZES, DENSE, RMS_NORM, GRANITE_SCALES, ROUTING, SHARED_WIDTH],
    ..LLAMA_DIALECT
};

const GRANITE_HYBRID: Family = Family {
    name: "granitehybrid",
    dialects: &[FOURTH, DENSE_FOURTH],
    pattern: Pattern::headless(Headless::StateSpace),
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Optional, Optional),
        &parts::STATE_SPACE,
        &parts::gated_feed_forward(Optional),
        &parts::experts(Absent),
        &parts::SHARED_EXPERT,
    ],
    demands: Demands { whole_rope: false, experts: Optional, uneven: true, ..Demands::DENSE },
    adjust: |model, keys| {
        let is_double =
            model.layers.iter().filter_map(|layer| layer.state_space()).all(|it| it.inner() == 2 * model.width);
        keys.check("ssm.inner_size", is_double, "must be twice the embedding length")?;
        set_scales(model, keys)
    },
    ..LLAMA
};

/// Granite 4's one class, with experts. Without a state space it is an earlier family.
const FOURTH: Dialect = Dialect {
    classes: &["GraniteMoeHybridForCausalLM"],
    model_types: &["granitemoehybrid"],
    applies: |config| has_state_space(config) && has_experts(config),
    layer_names: &[names::NORMS, names::PAIRED_ATTENTION, MAMBA, names::SPARSE_BLOCK, names::GRANITE_SHARED_EXPERT],
    defaults: r#"{"num_local_experts": 8, "num_experts_per_tok": 2, "shared_intermediate_size": 1024}"#,
    fixed: &[settings::SILU, ("mamba_proj_bias", &["false"]), ("normalization_function", &[r#""rmsnorm""#])],
    lists_layers: true,
    finish: describe_mixers,
    ..GRANITE_MOE_DIALECT
};

/// Without experts, the shared one is the dense block.
const DENSE_FOURTH: Dialect = Dialect {
    applies: |config| has_state_space(config) && !has_experts(config),
    layer_names: &[
        names::NORMS,
        names::PAIRED_ATTENTION,
        MAMBA,
        &[
            ("shared_mlp.input_linear", "ffn_gate", &[Half(0)]),
            ("shared_mlp.input_linear", "ffn_up", &[Half(1)]),
            ("shared_mlp.output_linear", "ffn_down", &[]),
        ],
    ],
    settings: &[
        SIZES,
        &[(keys::FEED_FORWARD, Source::Count(&["shared_intermediate_size", "intermediate_size"], Fallback::Required))],
        RMS_NORM,
        GRANITE_SCALES,
    ],
    ..FOURTH
};

const MAMBA: &[Name] = &[
    ("mamba.in_proj", "ssm_in", &[]),
    ("mamba.conv1d.weight", "ssm_conv1d", &[Squeeze(1)]),
    ("mamba.conv1d.bias", "ssm_conv1d.bias", &[]),
    ("mamba.dt", "ssm_dt", &[]),
    ("mamba.A_log", "ssm_a", &[NegatedExp, IntoRows(keys::VALUE_HEADS)]),
    ("mamba.D", "ssm_d", &[IntoRows(keys::VALUE_HEADS)]),
    ("mamba.norm", "ssm_norm", &[IntoRows(keys::KEY_HEADS)]),
    ("mamba.out_proj", "ssm_out", &[]),
];

const MAMBA_SIZES: &[Setting] = &[
    ("ssm.conv_kernel", Source::Count(&["mamba_d_conv"], Fallback::Required)),
    ("ssm.state_size", Source::Count(&["mamba_d_state"], Fallback::Required)),
    (keys::KEY_HEADS, Source::Count(&["mamba_n_groups"], Fallback::Required)),
    (keys::VALUE_HEADS, Source::Count(&["mamba_n_heads"], Fallback::Required)),
    ("ssm.inner_size", Source::Product("mamba_expand", keys::WIDTH)),
];

/// Each word for a layer, and whether it attends.
const MIXERS: &[(&str, bool)] =
    &[("attention", true), ("full_attention", true), ("mamba", false), ("linear_attention", false)];

fn has_state_space(config: &Document) -> bool {
    let kinds = config.list("layer_types");
    kinds.is_empty() || kinds.iter().any(|kind| !MIXERS.iter().any(|(word, attends)| *attends && kind == word))
}

fn has_experts(config: &Document) -> bool {
    config.get("num_local_experts").is_none_or(|count| count != 0)
}

fn describe_mixers(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let attends = translation.kinds("layer_types", MIXERS)?;
    translation.set("rope.scaling.finetuned", config.text("position_embedding_type")? == Some("rope"));
    config.ignore(&["num_experts_per_tok", "mamba_d_head"]);
    if !attends.contains(&false) {
        config.ignore(&[
            "mamba_d_conv",
            "mamba_d_state",
            "mamba_n_groups",
            "mamba_n_heads",
            "mamba_expand",
            "time_step_limit",
        ]);
        return Ok(());
    }
    translation.apply(MAMBA_SIZES)?;
    if translation.count(keys::KEY_HEADS) > 1 {
        translation
            .warn("mamba_n_groups is above one, and GGUF runtimes normalise each group by itself: results differ");
    }
    let kv_heads = translation.count(keys::KV_HEADS);
    translation.set_each(keys::KV_HEADS, attends.into_iter().map(|attends| if attends { kv_heads } else { 0 }))?;
    check_time_steps(translation)
}

fn set_scales(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    model.scales.embedding = keys.factor("embedding_scale", 1.0)?;
    model.scales.residual = keys.factor("residual_scale", 1.0)?;
    model.scales.logits = keys.factor("logit_scale", 1.0)?.recip();
    // llama.cpp borrows this key to turn rope off.
    let rotates = keys.typed("rope.scaling.finetuned")?.unwrap_or(true);
    for attention in model.attentions_mut() {
        attention.rope = attention.rope.filter(|_| rotates);
        attention.scale = keys.factor("attention.scale", attention.scale)?;
    }
    Ok(())
}
