//! Gemma 4's encoder for images, and its conformer for sound. Any of their matrices may have [clamps](super::CLAMPS).

use super::Modality;
use super::kind::Precision::{Kernel, Single};
use super::kind::Size::{Fixed, Free, Head, Width, Widths};
use super::kind::{Change, HIDDEN, INNER, Kind, OUTPUT, PATCH_KERNEL, biased, module};

pub(crate) const GEMMA4_VISION: Kind = Kind {
    name: "gemma4v",
    modality: Modality::Vision,
    ends: &[&[
        module("patch_embedder.input_proj", "v.patch_embd", PATCH_KERNEL).kept(Kernel).changed(Change::ColoursFirst),
        // One table for columns and one for rows.
        module("patch_embedder.position_embedding_table", "v.position_embd", &[Width, Free("positions"), Fixed(2)])
            .kept(Single),
        module("std_bias", "v.std_bias", &[Width]).whole().optional(),
        module("std_scale", "v.std_scale", &[Width]).whole().optional(),
        module("embed_vision.embedding_projection", "mm.input_projection", &[Width, OUTPUT]),
    ]],
    stored_layers: "encoder.layers.",
    layer: &[&[
        module("input_layernorm", "ln1", &[Width]),
        module("self_attn.q_proj", "attn_q", &[Width, Width]),
        module("self_attn.k_proj", "attn_k", &[Width, Width]),
        module("self_attn.v_proj", "attn_v", &[Width, Width]),
        module("self_attn.q_norm", "attn_q_norm", &[Head]),
        module("self_attn.k_norm", "attn_k_norm", &[Head]),
        module("self_attn.o_proj", "attn_out", &[Width, Width]),
        module("post_attention_layernorm", "attn_post_norm", &[Width]),
        module("pre_feedforward_layernorm", "ln2", &[Width]),
        module("mlp.gate_proj", "ffn_gate", &[Width, HIDDEN]),
        module("mlp.up_proj", "ffn_up", &[Width, HIDDEN]),
        module("mlp.down_proj", "ffn_down", &[HIDDEN, Width]),
        module("post_feedforward_layernorm", "ffn_post_norm", &[Width]),
        module("layer_scalar", "out_scale", &[Fixed(1)]).optional(),
    ]],
    deepstack: &[],
    merge: ("projector.scale_factor", 3),
    required: &[],
    output: ("mm.input_projection.weight", 1),
    reserved_side: Some(16),
    markers: &["<|image>", "<image|>"],
    needs_rope_sections: false,
    may_be_swapped: false,
};

pub(crate) const GEMMA4_AUDIO: Kind = Kind {
    name: "gemma4a",
    modality: Modality::Audio,
    ends: &[&[
        module(
            "audio_tower.subsample_conv_projection.layer0.conv",
            "a.conv1d.0",
            &[Fixed(3), Fixed(3), Fixed(1), Free("first channels")],
        )
        .kept(Single),
        module("audio_tower.subsample_conv_projection.layer0.norm", "a.conv1d.0.norm", &[Free("first channels")]),
        module(
            "audio_tower.subsample_conv_projection.layer1.conv",
            "a.conv1d.1",
            &[Fixed(3), Fixed(3), Free("first channels"), Free("second channels")],
        )
        .kept(Single),
        module("audio_tower.subsample_conv_projection.layer1.norm", "a.conv1d.1.norm", &[Free("second channels")]),
        module(
            "audio_tower.subsample_conv_projection.input_proj_linear",
            "a.input_projection",
            &[Free("features"), Width],
        )
        .kept(Single),
        biased("audio_tower.output_proj", "a.pre_encode.out", &[Width, INNER]),
        module("embed_audio.embedding_projection", "mm.a.input_projection", &[INNER, OUTPUT]),
    ]],
    stored_layers: "audio_tower.layers.",
    layer: &[&[
        module("feed_forward1.pre_layer_norm", "ffn_norm", &[Width]),
        module("feed_forward1.ffw_layer_1", "ffn_up", &[Width, HIDDEN]),
        module("feed_forward1.ffw_layer_2", "ffn_down", &[HIDDEN, Width]),
        module("feed_forward1.post_layer_norm", "ffn_post_norm", &[Width]),
        module("norm_pre_attn", "attn_pre_norm", &[Width]),
        module("self_attn.q_proj", "attn_q", &[Width, Width]),
        module("self_attn.k_proj", "attn_k", &[Width, Width]),
        module("self_attn.v_proj", "attn_v", &[Width, Width]),
        module("self_attn.relative_k_proj", "attn_k_rel", &[Width, Width]),
        module("self_attn.per_dim_scale", "per_dim_scale", &[Head]).changed(Change::Softplus),
        module("self_attn.post", "attn_out", &[Width, Width]),
        module("norm_post_attn", "attn_post_norm", &[Width]),
        module("lconv1d.pre_layer_norm", "conv_norm", &[Width]),
        module("lconv1d.linear_start", "conv_pw1", &[Width, Widths(2)]),
        module("lconv1d.depthwise_conv1d", "conv_dw", &[Fixed(5), Width]).kept(Single).changed(Change::Depthwise),
        module("lconv1d.conv_norm", "norm_conv", &[Width]),
        module("lconv1d.linear_end", "conv_pw2", &[Width, Width]),
        module("feed_forward2.pre_layer_norm", "ffn_norm_1", &[Width]),
        module("feed_forward2.ffw_layer_1", "ffn_up_1", &[Width, HIDDEN]),
        module("feed_forward2.ffw_layer_2", "ffn_down_1", &[HIDDEN, Width]),
        module("feed_forward2.post_layer_norm", "ffn_post_norm_1", &[Width]),
        module("norm_out", "ln2", &[Width]),
    ]],
    required: &["num_mel_bins"],
    output: ("mm.a.input_projection.weight", 1),
    reserved_side: None,
    markers: &["<|audio>", "<audio|>"],
    ..GEMMA4_VISION
};
