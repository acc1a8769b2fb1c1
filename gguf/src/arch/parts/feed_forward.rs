//! The tensors of feed-forward blocks.

use super::*;

pub(crate) const fn plain_feed_forward(bias: Need) -> [Part; 2] {
    each(When::Dense, [part("ffn_up", &[Width, FeedForward], bias), part("ffn_down", &[FeedForward, Width], bias)])
}

pub(crate) const fn gated_feed_forward(bias: Need) -> [Part; 3] {
    let [up, down] = plain_feed_forward(bias);
    each(When::Dense, [part("ffn_gate", &[Width, FeedForward], bias), up, down])
}

/// `ffn_up` holds the gate's rows, then its own.
pub(crate) const FUSED_FEED_FORWARD: [Part; 2] = each(
    When::Dense,
    [weight("ffn_up", &[Width, Times(&[Number(2), FeedForward])]), weight("ffn_down", &[FeedForward, Width])],
);

pub(crate) const fn experts(bias: Need) -> [Part; 5] {
    let parts = [
        part("ffn_gate_inp", &[Width, ExpertCount], bias),
        unless("ffn_gate_up_exps", part("ffn_gate_exps", &[ExpertInput, ExpertWidth, ExpertCount], bias)),
        unless("ffn_gate_up_exps", part("ffn_up_exps", &[ExpertInput, ExpertWidth, ExpertCount], bias)),
        optional(weight("ffn_gate_up_exps", &[ExpertInput, Times(&[Number(2), ExpertWidth]), ExpertCount])),
        part("ffn_down_exps", &[ExpertWidth, ExpertInput, ExpertCount], bias),
    ];
    each(When::Experts, parts)
}

/// Experts without gates, and a shared one without a gate.
pub(crate) const PLAIN_EXPERTS: [Part; 5] = {
    let [router, _, up, _, down] = experts(Absent);
    let [_, shared_up, shared_down] = SHARED_MATRICES;
    each(When::Experts, [router, up, down, shared_up, shared_down])
};

/// What takes experts' inputs to a narrower space, and their results back.
pub(crate) const NARROWING: [Part; 2] = each(
    When::NarrowExperts,
    [weight("ffn_latent_down", &[Width, ExpertInput]), weight("ffn_latent_up", &[ExpertInput, Width])],
);

/// What is added to the router's weights when it chooses.
pub(crate) const fn selection_bias(need: Need) -> [Part; 1] {
    each(When::NoExpertTable, [Part { weight: need, ..named("exp_probs_b.bias", &[ExpertCount]) }])
}

/// The experts of each token.
pub(crate) const EXPERT_TABLE: [Part; 1] =
    each(When::ExpertTable, [weight("ffn_gate_tid2eid", &[UsedExperts, Vocabulary])]);

/// The norms of experts that stand beside a dense block: the router's, their input's, and those of the two results.
pub(crate) const NORMS_BESIDE_DENSE: [Part; 4] = each(
    When::Experts,
    [
        named("ffn_gate_inp.scale", &[Width]),
        weight("pre_ffw_norm_2", &[Width]),
        weight("post_ffw_norm_1", &[Width]),
        weight("post_ffw_norm_2", &[Width]),
    ],
);

const SHARED_MATRICES: [Part; 3] = [
    weight("ffn_gate_shexp", &[Width, SharedWidth]),
    weight("ffn_up_shexp", &[Width, SharedWidth]),
    weight("ffn_down_shexp", &[SharedWidth, Width]),
];

/// A shared expert, if the settings give it a width.
pub(crate) const SHARED_EXPERT: [Part; 3] = each(When::SharedExpert, SHARED_MATRICES);

/// A shared expert that llama.cpp cannot do without.
pub(crate) const REQUIRED_SHARED_EXPERT: [Part; 3] = each(When::Experts, SHARED_MATRICES);

/// The same, weighted by a gate of its own.
pub(crate) const GATED_SHARED_EXPERT: [Part; 4] = {
    let [gate, up, down] = SHARED_MATRICES;
    each(When::Experts, [gate, up, down, weight("ffn_gate_inp_shexp", &[Width])])
};
