//! The rows of the architecture table.

use super::demands::Demands;
use super::parts::Need::{Absent, Optional, Required};
use super::parts::When::{Attention, Dense, Experts, Recurrent, SharedExpert};
use super::parts::*;
use super::{Activation, Family, Norm, Pattern, Position, Scaling};

/// Every supported family.
pub static FAMILIES: &[Family] =
    &[LLAMA, GPT2, GPT_NEOX, GPT_OSS, PHI3, QWEN2, QWEN3, QWEN3_MOE, QWEN35, QWEN35_MOE, GEMMA3, GRANITE, GRANITE_MOE];

const DENSE: Demands = Demands { keys: &[], whole_rope: true, square_attention: false, experts: Absent };

const LLAMA: Family = Family {
    name: "llama",
    norm: Norm::Rms,
    position: Position::RopeAdjacent,
    activation: Activation::Silu,
    gated_queries: false,
    pattern: Pattern::Uniform,
    scaling: Scaling::None,
    demands: Demands { experts: Optional, ..DENSE },
    parts: &[
        &ends(Optional, Absent),
        &ROPE_FACTORS,
        &norms(["attn_norm", "ffn_norm"], Absent),
        &attention(Optional),
        &only(Dense, gated_feed_forward(Optional)),
        &only(Experts, experts(Absent)),
    ],
};

const GPT2: Family = Family {
    name: "gpt2",
    norm: Norm::Layer,
    position: Position::Learned,
    demands: Demands { square_attention: true, ..DENSE },
    activation: Activation::Gelu,
    parts: &[
        &ends(Optional, Required),
        &POSITIONS,
        &norms(["attn_norm", "ffn_norm"], Required),
        &fused_attention(Required),
        &plain_feed_forward(Required),
    ],
    ..LLAMA
};

const GPT_NEOX: Family = Family {
    name: "gptneox",
    demands: Demands { keys: &["use_parallel_residual"], whole_rope: false, ..GPT2.demands },
    position: Position::RopeHalves,
    parts: &[
        &ends(Required, Required),
        &norms(["attn_norm", "ffn_norm"], Required),
        &fused_attention(Required),
        &plain_feed_forward(Required),
    ],
    ..GPT2
};

const GPT_OSS: Family = Family {
    name: "gpt-oss",
    demands: Demands { keys: &["expert_feed_forward_length", "attention.sliding_window"], experts: Required, ..DENSE },
    activation: Activation::ClampedSwiglu,
    pattern: Pattern::Sliding { period: 2, own_rope: false },
    parts: &[
        &ends(Required, Absent),
        &norms(["attn_norm", "post_attention_norm"], Absent),
        &attention(Optional),
        &SINKS,
        &experts(Required),
    ],
    ..QWEN2
};

const PHI3: Family = Family {
    name: "phi3",
    demands: Demands { whole_rope: false, square_attention: true, ..DENSE },
    parts: &[
        &ends(Optional, Absent),
        &ROPE_FACTORS,
        &norms(["attn_norm", "ffn_norm"], Absent),
        &attention(Absent),
        &FUSED_FEED_FORWARD,
    ],
    ..QWEN2
};

const QWEN2: Family = Family {
    name: "qwen2",
    demands: Demands { square_attention: true, ..DENSE },
    position: Position::RopeHalves,
    parts: &[
        &ends(Optional, Absent),
        &norms(["attn_norm", "ffn_norm"], Absent),
        &attention(Optional),
        &gated_feed_forward(Absent),
    ],
    ..LLAMA
};

const QWEN3: Family = Family {
    name: "qwen3",
    demands: DENSE,
    parts: &[
        &ends(Optional, Absent),
        &norms(["attn_norm", "ffn_norm"], Absent),
        &attention(Optional),
        &HEAD_NORMS,
        &only(Dense, gated_feed_forward(Absent)),
        &only(Experts, experts(Absent)),
    ],
    ..QWEN2
};

const QWEN3_MOE: Family = Family { name: "qwen3moe", demands: Demands { experts: Required, ..DENSE }, ..QWEN3 };

const QWEN35: Family = Family {
    name: "qwen35",
    demands: Demands { keys: &["rope.dimension_sections"], whole_rope: false, ..DENSE },
    gated_queries: true,
    pattern: Pattern::Recurrent { period: 4 },
    parts: &[
        &ends(Optional, Absent),
        &norms(["attn_norm", "post_attention_norm"], Absent),
        &only(Attention, attention(Absent)),
        &only(Attention, HEAD_NORMS),
        &only(Recurrent, GATED_DELTA),
        &only(Dense, gated_feed_forward(Absent)),
        &only(Experts, experts(Absent)),
        &only(Experts, SHARED_EXPERT),
        &only(Experts, SHARED_EXPERT_GATE),
    ],
    ..QWEN2
};

const QWEN35_MOE: Family =
    Family { name: "qwen35moe", demands: Demands { experts: Required, ..QWEN35.demands }, ..QWEN35 };

const GEMMA3: Family = Family {
    name: "gemma3",
    demands: Demands { whole_rope: false, ..DENSE },
    activation: Activation::Gelu,
    pattern: Pattern::Sliding { period: 6, own_rope: true },
    scaling: Scaling::Gemma,
    parts: &[
        &ends(Optional, Absent),
        &norms(["attn_norm", "ffn_norm"], Absent),
        &norms(["post_attention_norm", "post_ffw_norm"], Absent),
        &attention(Absent),
        &HEAD_NORMS,
        &gated_feed_forward(Absent),
    ],
    ..QWEN2
};

const GRANITE: Family = Family {
    name: "granite",
    demands: Demands { keys: &["logit_scale"], ..LLAMA.demands },
    scaling: Scaling::Granite,
    parts: &[
        &ends(Optional, Absent),
        &ROPE_FACTORS,
        &norms(["attn_norm", "ffn_norm"], Absent),
        &attention(Optional),
        &only(Dense, gated_feed_forward(Optional)),
        &only(Experts, experts(Absent)),
        &only(SharedExpert, SHARED_EXPERT),
    ],
    ..LLAMA
};

const GRANITE_MOE: Family = Family { name: "granitemoe", ..GRANITE };
