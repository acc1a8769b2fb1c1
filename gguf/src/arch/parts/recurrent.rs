//! The tensors of recurrent mixers.

use super::*;

pub(crate) const GATED_DELTA: [Part; 9] = each(
    When::Delta,
    [
        weight("attn_qkv", &[Width, Channels]),
        weight("attn_gate", &[Width, StateValues]),
        weight("ssm_alpha", &[Width, StateHeads]),
        weight("ssm_beta", &[Width, StateHeads]),
        weight("ssm_conv1d", &[Kernel, Channels]),
        named("ssm_dt.bias", &[StateHeads]),
        named("ssm_a", &[StateHeads]),
        weight("ssm_norm", &[StateSize]),
        weight("ssm_out", &[StateValues, Width]),
    ],
);

/// The same with beta and alpha in one matrix. Early files also have the first two in one.
pub(crate) const GROUPED_DELTA: [Part; 9] = {
    let mut parts = GATED_DELTA;
    parts[0].unless = Some("ssm_in");
    parts[1].unless = Some("ssm_in");
    parts[2] = optional(weight("ssm_in", &[Width, Sum(&[Channels, StateValues])]));
    parts[3] = weight("ssm_ba", &[Width, Times(&[Number(2), StateHeads])]);
    each(When::Delta, parts)
};

/// `ssm_in` gives the gate, the convolution's input and the time steps.
pub(crate) const STATE_SPACE: [Part; 7] = each(
    When::StateSpace,
    [
        weight("ssm_in", &[Width, Sum(&[StateValues, Channels, StateHeads])]),
        part("ssm_conv1d", &[Kernel, Channels], Optional),
        named("ssm_dt.bias", &[StateHeads]),
        named("ssm_a", &[Number(1), StateHeads]),
        named("ssm_d", &[Number(1), StateHeads]),
        weight("ssm_norm", &[GroupValues, StateGroups]),
        weight("ssm_out", &[StateValues, Width]),
    ],
);

/// `in_proj` gives the first gate, the second gate and the convolution's input.
pub(crate) const SHORT_CONVOLUTION: [Part; 3] = each(
    When::Convolution,
    [
        weight("shortconv.in_proj", &[Width, Times(&[Number(3), Width])]),
        weight("shortconv.conv", &[Kernel, Width]),
        weight("shortconv.out_proj", &[Width, Width]),
    ],
);
