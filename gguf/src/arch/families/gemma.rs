//! Gemma 1 to 3, and EmbeddingGemma.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GEMMA, GEMMA2, GEMMA3, EMBEDDING_GEMMA];

pub(super) const GEMMA: Family = Family {
    name: "gemma",
    dialects: &[GEMMA_DIALECT],
    activation: Activation::Gelu,
    parts: &[&parts::embedding_and_head(Absent), &parts::attention(Absent, Absent), &parts::gated_feed_forward(Absent)],
    demands: Demands { whole_rope: false, ..Demands::DENSE },
    adjust: |model, _| {
        set_scales(model);
        Ok(())
    },
    ..UNPAIRED
};

const GEMMA_DIALECT: Dialect = Dialect {
    classes: &["GemmaForCausalLM"],
    model_types: &["gemma"],
    centred_norms: true,
    defaults: r#"{"head_dim": 256, "num_key_value_heads": 16, "tie_word_embeddings": true}"#,
    // The first releases say "gelu" and mean its tanh form, as transformers knows.
    fixed: &[settings::ANY_GELU, ("hidden_activation", settings::TANH_GELU), CAUSAL],
    ..UNPAIRED_DIALECT
};

const CAUSAL: settings::Fixed = ("use_bidirectional_attention", &["false"]);

const GEMMA2: Family = Family {
    name: "gemma2",
    dialects: &[GEMMA2_DIALECT],
    norms: Norms::AROUND,
    pattern: Pattern {
        special_depths: &[46],
        ..Pattern::sliding(Sliding { default_window: 4096, ..Sliding::every(2) })
    },
    adjust: |model, keys| {
        set_scales(model);
        model.scales.logit_cap = Some(keys.factor("final_logit_softcapping", USUAL_LOGIT_CAP)?);
        let cap = keys.factor("attn_logit_softcapping", 50.0)?;
        model.attentions_mut().for_each(|attention| attention.score_cap = Some(cap));
        Ok(())
    },
    ..GEMMA
};

/// What llama.cpp takes for a header that states none, in Gemma 2 and Gemma 4.
pub(super) const USUAL_LOGIT_CAP: f32 = 30.0;

const GEMMA2_DIALECT: Dialect = Dialect {
    classes: &["Gemma2ForCausalLM"],
    model_types: &["gemma2"],
    defaults: r#"{
        "head_dim": 256, "num_key_value_heads": 4, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "final_logit_softcapping": 30, "attn_logit_softcapping": 50, "tie_word_embeddings": true
    }"#,
    fixed: &[settings::ANY_GELU, ("hidden_activation", settings::TANH_GELU), CAUSAL],
    finish: |translation| {
        for key in ["attn_logit_softcapping", "final_logit_softcapping"] {
            let cap = translation.config.float(key)?.ok_or_else(|| translation.refuse(format!("{key} is null")))?;
            translation.set(key, cap);
        }
        check_attention_scale(translation)
    },
    applies: |_| true,
    ..GEMMA3_DIALECT
};

const GEMMA3: Family = Family {
    name: "gemma3",
    dialects: &[GEMMA3_DIALECT],
    norms: Norms::AROUND,
    qk_norm: Some(QkNorm::EachHead),
    pattern: Pattern {
        special_depths: &[62],
        ..Pattern::sliding(Sliding { rope: SlidingRope::OwnBase(10_000.0), ..Sliding::every(6) })
    },
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::attention(Absent, Absent),
        &parts::gated_feed_forward(Absent),
    ],
    adjust: |model, keys| {
        set_scales(model);
        model.scales.logit_cap = keys.float("final_logit_softcapping")?.filter(|&cap| cap > 0.0);
        Ok(())
    },
    ..GEMMA
};

const GEMMA3_DIALECT: Dialect = Dialect {
    classes: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration", "Gemma3TextModel"],
    model_types: &["gemma3", "gemma3_text"],
    applies: |config| !is_bidirectional(config),
    layer_names: &[
        names::POST_ATTENTION_NORMS,
        names::FEED_FORWARD_NORMS,
        names::ATTENTION,
        names::QK_NORMS,
        names::FEED_FORWARD,
    ],
    centred_norms: true,
    // The multimodal releases state only what differs from these.
    defaults: r#"{
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131072, "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
        "tie_word_embeddings": true
    }"#,
    settings: &[settings::SIZES, settings::DENSE, settings::RMS_NORM, settings::LOGIT_CAP],
    fixed: &[("hidden_activation", settings::TANH_GELU), CAUSAL],
    slides: true,
    finish: check_attention_scale,
    ..UNPAIRED_DIALECT
};

const EMBEDDING_GEMMA: Family = Family {
    name: "gemma-embedding",
    dialects: &[EMBEDDING_DIALECT],
    stacks: Stacks::Encoder,
    pattern: Pattern { special_depths: &[], ..GEMMA3.pattern },
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::DENSE_MODULES,
        &parts::attention(Absent, Absent),
        &parts::gated_feed_forward(Absent),
    ],
    demands: Demands { keys: &[keys::WINDOW], ..GEMMA.demands },
    ..GEMMA3
};

const EMBEDDING_DIALECT: Dialect = Dialect {
    applies: is_bidirectional,
    skipped: &["lm_head."],
    fixed: &[("hidden_activation", settings::TANH_GELU)],
    ..GEMMA3_DIALECT
};

fn is_bidirectional(config: &crate::document::Document) -> bool {
    config.get(CAUSAL.0).is_some_and(|flag| flag == true)
}

/// Embeddings grow by √width. The 27B models, which llama.cpp knows by their depth, scale their scores differently.
pub(super) fn set_scales(model: &mut Description) {
    let width = model.width;
    model.scales.embedding = (width as f32).sqrt();
    if model.family.is_some_and(|family| family.pattern.special_depths.contains(&model.blocks())) {
        for attention in model.attentions_mut() {
            attention.scale = ((width / attention.heads) as f32).sqrt().recip();
        }
    }
}

/// GGUF has no key for the divisor of attention scores, so it must be the one that runtimes assume.
fn check_attention_scale(translation: &mut Translation) -> Result<()> {
    let Some(stated) = translation.config.float("query_pre_attn_scalar")? else { return Ok(()) };
    let assumed = if translation.family.pattern.special_depths.contains(&translation.layers()?) {
        translation.count(keys::WIDTH) / translation.count(keys::HEADS)
    } else {
        translation.count(keys::HEAD_SIZE)
    };
    if stated != assumed as f32 {
        let problem = format!("query_pre_attn_scalar is {stated}, but GGUF runtimes use {assumed} for this model");
        return Err(translation.config.error(problem));
    }
    Ok(())
}
