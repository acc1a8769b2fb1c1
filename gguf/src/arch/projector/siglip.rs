//! The projectors over a SigLIP encoder: Idefics3 and SmolVLM, Gemma 3, and LFM2-VL.

use super::Modality;
use super::kind::Size::{Free, Merged, Patches, Width};
use super::kind::{Change, HIDDEN, INNER, Kind, Module, OUTPUT, PATCH_KERNEL, Precision, biased, module};

const LAYER: &[Module] = &[
    biased("layer_norm1", "ln1", &[Width]),
    biased("self_attn.q_proj", "attn_q", &[Width, Width]),
    biased("self_attn.k_proj", "attn_k", &[Width, Width]),
    biased("self_attn.v_proj", "attn_v", &[Width, Width]),
    biased("self_attn.out_proj", "attn_out", &[Width, Width]),
    biased("layer_norm2", "ln2", &[Width]),
    biased("mlp.fc1", "ffn_up", &[Width, HIDDEN]),
    biased("mlp.fc2", "ffn_down", &[HIDDEN, Width]),
];

/// Around the layers of an encoder for images of one size.
const ENDS: &[Module] = &[
    biased("embeddings.patch_embedding", "v.patch_embd", PATCH_KERNEL).kept(Precision::Single),
    module("embeddings.position_embedding", "v.position_embd", &[Width, Patches]).kept(Precision::Single),
    biased("post_layernorm", "v.post_ln", &[Width]),
];

pub(crate) const IDEFICS3: Kind = Kind {
    name: "idefics3",
    modality: Modality::Vision,
    ends: &[ENDS, &[module("connector.modality_projection.proj", "mm.model.fc", &[Merged, OUTPUT])]],
    stored_layers: "encoder.layers.",
    layer: &[LAYER],
    deepstack: &[],
    merge: ("projector.scale_factor", 1),
    required: &["projector.scale_factor"],
    output: ("mm.model.fc.weight", 1),
    reserved_side: None,
    markers: &["<fake_token_around_image>"],
    needs_rope_sections: false,
    may_be_swapped: true,
};

pub(crate) const GEMMA3: Kind = Kind {
    name: "gemma3",
    ends: &[
        ENDS,
        &[
            module("multi_modal_projector.mm_soft_emb_norm", "mm.soft_emb_norm", &[Width]).changed(Change::PlusOne),
            module("multi_modal_projector.mm_input_projection_weight", "mm.input_projection", &[OUTPUT, Width])
                .kept(Precision::Half),
        ],
    ],
    merge: ("projector.scale_factor", 4),
    required: &[],
    output: ("mm.input_projection.weight", 0),
    markers: &["<start_of_image>", "<end_of_image>"],
    ..IDEFICS3
};

pub(crate) const LFM2: Kind = Kind {
    name: "lfm2",
    ends: &[&[
        biased("embeddings.patch_embedding", "v.patch_embd", PATCH_KERNEL)
            .kept(Precision::Kernel)
            .changed(Change::ColoursFirst),
        module("embeddings.position_embedding", "v.position_embd", &[Width, Free("positions")]).kept(Precision::Single),
        biased("post_layernorm", "v.post_ln", &[Width]),
        biased("multi_modal_projector.layer_norm", "mm.input_norm", &[Merged]).optional(),
        biased("multi_modal_projector.linear_1", "mm.1", &[Merged, INNER]),
        biased("multi_modal_projector.linear_2", "mm.2", &[INNER, OUTPUT]),
    ]],
    output: ("mm.2.weight", 1),
    reserved_side: Some(16),
    markers: &["<|image_start|>", "<|image_end|>"],
    may_be_swapped: false,
    ..IDEFICS3
};
