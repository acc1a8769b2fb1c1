//! The encoders of Qwen2-VL, Qwen2.5-VL, and Qwen3-VL and later.

use super::Modality;
use super::kind::Size::{Free, Merged, Width, Widths};
use super::kind::{Change, HIDDEN, Kind, Module, OUTPUT, PATCH_KERNEL, Precision, biased, module};

/// A patch spans two frames of a video, and GGUF has no tensors of five dimensions.
const FIRST_FRAME: Module =
    module("patch_embed.proj", "v.patch_embd", PATCH_KERNEL).kept(Precision::Kernel).changed(Change::Frame(0));
const SECOND_FRAME: Module = Module { name: "v.patch_embd.weight.1", ..FIRST_FRAME }.whole().changed(Change::Frame(1));

const MERGER: &[Module] =
    &[biased("merger.mlp.0", "mm.0", &[Merged, Merged]), biased("merger.mlp.2", "mm.2", &[Merged, OUTPUT])];

const SPLIT_ATTENTION: &[Module] = &[
    biased("attn.qkv", "attn_q", &[Width, Width]).changed(Change::Third(0)),
    biased("attn.qkv", "attn_k", &[Width, Width]).changed(Change::Third(1)),
    biased("attn.qkv", "attn_v", &[Width, Width]).changed(Change::Third(2)),
    biased("attn.proj", "attn_out", &[Width, Width]),
];

const LAYER_NORMS: &[Module] = &[biased("norm1", "ln1", &[Width]), biased("norm2", "ln2", &[Width])];

pub(crate) const QWEN2: Kind = Kind {
    name: "qwen2vl_merger",
    modality: Modality::Vision,
    ends: &[&[FIRST_FRAME, SECOND_FRAME, biased("merger.ln_q", "v.post_ln", &[Width])], MERGER],
    stored_layers: "blocks.",
    layer: &[
        LAYER_NORMS,
        SPLIT_ATTENTION,
        &[biased("mlp.fc1", "ffn_up", &[Width, HIDDEN]), biased("mlp.fc2", "ffn_down", &[HIDDEN, Width])],
    ],
    deepstack: &[],
    merge: ("spatial_merge_size", 2),
    required: &[],
    output: ("mm.2.weight", 1),
    reserved_side: Some(46),
    markers: &["<|vision_start|>", "<|vision_end|>"],
    needs_rope_sections: true,
    may_be_swapped: true,
};

pub(crate) const QWEN25: Kind = Kind {
    name: "qwen2.5vl_merger",
    ends: &[&[FIRST_FRAME, SECOND_FRAME, module("merger.ln_q", "v.post_ln", &[Width])], MERGER],
    layer: &[
        SPLIT_ATTENTION,
        &[
            module("norm1", "ln1", &[Width]),
            module("norm2", "ln2", &[Width]),
            biased("mlp.gate_proj", "ffn_gate", &[Width, HIDDEN]),
            biased("mlp.up_proj", "ffn_up", &[Width, HIDDEN]),
            biased("mlp.down_proj", "ffn_down", &[HIDDEN, Width]),
        ],
    ],
    required: &["n_wa_pattern"],
    ..QWEN2
};

pub(crate) const QWEN3: Kind = Kind {
    name: "qwen3vl_merger",
    ends: &[&[
        biased("patch_embed.proj", "v.patch_embd", PATCH_KERNEL).kept(Precision::Kernel).changed(Change::Frame(0)),
        SECOND_FRAME,
        module("pos_embed", "v.position_embd", &[Width, Free("positions")]).kept(Precision::Single),
        biased("merger.norm", "v.post_ln", &[Width]),
        biased("merger.linear_fc1", "mm.0", &[Merged, Merged]),
        biased("merger.linear_fc2", "mm.2", &[Merged, OUTPUT]),
    ]],
    layer: &[
        LAYER_NORMS,
        &[
            biased("attn.qkv", "attn_qkv", &[Width, Widths(3)]),
            biased("attn.proj", "attn_out", &[Width, Width]),
            biased("mlp.linear_fc1", "ffn_up", &[Width, HIDDEN]),
            biased("mlp.linear_fc2", "ffn_down", &[HIDDEN, Width]),
        ],
    ],
    deepstack: &[
        biased("norm", "norm", &[Merged]),
        biased("linear_fc1", "fc1", &[Merged, Merged]),
        biased("linear_fc2", "fc2", &[Merged, OUTPUT]),
    ],
    may_be_swapped: false,
    ..QWEN2
};
