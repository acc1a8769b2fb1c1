//! Granite: Llama's layers, with four constant factors.

use super::llama::{LLAMA, LLAMA_DIALECT};
use super::terms::settings::{DENSE, GRANITE_SCALES, RMS_NORM, ROUTING, SHARED_WIDTH, SIZES};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GRANITE, GRANITE_MOE];

const GRANITE: Family = Family {
    name: "granite",
    dialects: &[GRANITE_DIALECT],
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Optional),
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

const GRANITE_MOE: Family = Family { name: "granitemoe", dialects: &[GRANITE_MOE_DIALECT], ..GRANITE };

const GRANITE_MOE_DIALECT: Dialect = Dialect {
    classes: &["GraniteMoeForCausalLM", "GraniteMoeSharedForCausalLM"],
    model_types: &["granitemoe", "granitemoeshared"],
    layer_names: &[names::NORMS, names::PAIRED_ATTENTION, names::SPARSE_BLOCK, names::GRANITE_SHARED_EXPERT],
    settings: &[SIZES, DENSE, RMS_NORM, GRANITE_SCALES, ROUTING, SHARED_WIDTH],
    ..LLAMA_DIALECT
};

fn set_scales(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    model.scales.embedding = keys.factor("embedding_scale", 1.0)?;
    model.scales.residual = keys.factor("residual_scale", 1.0)?;
    model.scales.logits = keys.factor("logit_scale", 1.0)?.recip();
    for attention in model.attentions_mut() {
        attention.scale = keys.factor("attention.scale", attention.scale)?;
    }
    Ok(())
}
