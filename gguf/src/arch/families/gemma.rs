//! Gemma 3.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GEMMA3];

/// llama.cpp knows the largest Gemma 3, which scales its scores differently, by its depth.
const LAYERS_OF_27B: usize = 62;

const GEMMA3: Family = Family {
    name: "gemma3",
    dialects: &[GEMMA3_DIALECT],
    norms: Norms::AROUND,
    activation: Activation::Gelu,
    qk_norm: Some(QkNorm::EachHead),
    pattern: Pattern {
        special_depths: &[LAYERS_OF_27B],
        ..Pattern::sliding(Sliding { rope: SlidingRope::OwnBase(10_000.0), ..Sliding::every(6) })
    },
    parts: &[&parts::embedding_and_head(Optional), &parts::attention(Absent), &parts::gated_feed_forward(Absent)],
    demands: Demands { whole_rope: false, ..Demands::DENSE },
    adjust: set_scales,
    ..UNPAIRED
};

const GEMMA3_DIALECT: Dialect = Dialect {
    classes: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
    model_types: &["gemma3", "gemma3_text"],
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
    fixed: &[("hidden_activation", settings::TANH_GELU), ("use_bidirectional_attention", &["false"])],
    slides: true,
    finish: check_attention_scale,
    ..UNPAIRED_DIALECT
};

/// Embeddings grow by √width, and logits may be capped.
fn set_scales(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    let width = model.width;
    model.scales.embedding = (width as f32).sqrt();
    model.scales.logit_cap = keys.float("final_logit_softcapping")?.filter(|&cap| cap > 0.0);
    if model.blocks() == LAYERS_OF_27B {
        for attention in model.attentions_mut() {
            attention.scale = ((width / attention.heads) as f32).sqrt().recip();
        }
    }
    Ok(())
}

/// GGUF has no key for the divisor of attention scores, so it must be the one that runtimes assume.
fn check_attention_scale(translation: &mut Translation) -> crate::error::Result<()> {
    let Some(stated) = translation.config.float("query_pre_attn_scalar")? else { return Ok(()) };
    let assumed = if translation.count(keys::LAYERS) == LAYERS_OF_27B as u64 {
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
