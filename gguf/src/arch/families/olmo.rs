//! OLMo 2 and Olmo 3, which normalise each block's result and not its input.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[OLMO2];

const OLMO2: Family = Family {
    name: "olmo2",
    dialects: &[OLMO2_DIALECT, OLMO3_DIALECT],
    norms: Norms::AFTER,
    qk_norm: Some(QkNorm::AllHeads),
    // Only Olmo 3 states a window.
    pattern: Pattern::sliding(Sliding { rope: SlidingRope::Unscaled, ..Sliding::every(4) }),
    parts: &[&parts::embedding_and_head(Required), &parts::attention(Absent), &parts::gated_feed_forward(Absent)],
    demands: Demands { square_attention: true, ..Demands::DENSE },
    ..UNPAIRED
};

const OLMO2_DIALECT: Dialect = Dialect {
    classes: &["Olmo2ForCausalLM"],
    model_types: &["olmo2"],
    layer_names: &[
        &[
            ("post_attention_layernorm", "post_attention_norm", &[]),
            ("post_feedforward_layernorm", "post_ffw_norm", &[]),
        ],
        names::ATTENTION,
        names::QK_NORMS,
        names::FEED_FORWARD,
    ],
    defaults: r#"{"rms_norm_eps": 1e-5}"#,
    ..UNPAIRED_DIALECT
};

const OLMO3_DIALECT: Dialect = Dialect {
    classes: &["Olmo3ForCausalLM"],
    model_types: &["olmo3"],
    defaults: r#"{"rms_norm_eps": 1e-5, "sliding_window": 4096, "rope_theta": 5e5}"#,
    slides: true,
    ..OLMO2_DIALECT
};
