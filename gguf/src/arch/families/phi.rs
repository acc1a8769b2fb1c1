//! Phi-3 and Phi-4.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[PHI3];

const PHI3: Family = Family {
    name: "phi3",
    dialects: &[PHI3_DIALECT],
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Absent),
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
