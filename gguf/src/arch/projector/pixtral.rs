//! Pixtral's encoder, as Mistral Small 3 and Ministral 3 have it.

use super::Modality;
use super::kind::Size::{Merged, Width};
use super::kind::{Change, HIDDEN, INNER, Kind, OUTPUT, PATCH_KERNEL, Precision, module};

/// The text model's embedding of `[IMG_BREAK]`, which ends each row of an image. Conversion files it under this name.
pub(crate) const IMAGE_BREAK: &str = "v.token_embd.img_break";

pub(crate) const PIXTRAL: Kind = Kind {
    name: "pixtral",
    modality: Modality::Vision,
    ends: &[&[
        module("patch_conv", "v.patch_embd", PATCH_KERNEL).kept(Precision::Kernel),
        module("ln_pre", "v.pre_ln", &[Width]),
        // Pixtral 12B merges no patches.
        module("multi_modal_projector.norm", "mm.input_norm", &[Width]).optional(),
        module("multi_modal_projector.patch_merger.merging_layer", "mm.patch_merger", &[Merged, Width])
            .optional()
            .kept(Precision::Kernel),
        module("multi_modal_projector.linear_1", "mm.1", &[Width, INNER]).optional_bias(),
        module("multi_modal_projector.linear_2", "mm.2", &[INNER, OUTPUT]).optional_bias(),
        module(IMAGE_BREAK, IMAGE_BREAK, &[OUTPUT]).whole(),
    ]],
    stored_layers: "transformer.layers.",
    layer: &[&[
        module("attention_norm", "ln1", &[Width]),
        module("attention.q_proj", "attn_q", &[Width, Width]).changed(Change::RopePairs),
        module("attention.k_proj", "attn_k", &[Width, Width]).changed(Change::RopePairs),
        module("attention.v_proj", "attn_v", &[Width, Width]),
        module("attention.o_proj", "attn_out", &[Width, Width]),
        module("ffn_norm", "ln2", &[Width]),
        module("feed_forward.gate_proj", "ffn_gate", &[Width, HIDDEN]),
        module("feed_forward.up_proj", "ffn_up", &[Width, HIDDEN]),
        module("feed_forward.down_proj", "ffn_down", &[HIDDEN, Width]),
    ]],
    deepstack: &[],
    merge: ("spatial_merge_size", 1),
    required: &[],
    output: ("mm.2.weight", 1),
    reserved_side: Some(16),
    markers: &["[IMG_END]"],
    needs_rope_sections: false,
    may_be_swapped: false,
};
