//! The multimodal classes of transformers, and how the config of each becomes a projector's keys.

use serde_json::Value as Json;

use super::config::{Sizes, Translation};
use crate::arch::projector::{
    DEEPSTACK_KEY, GEMMA3, GEMMA4_AUDIO, GEMMA4_VISION, IDEFICS3, LFM2, Modality, PIXTRAL, QWEN2, QWEN3, QWEN25,
};
use crate::document::{Document, as_u32};
use crate::error::Result;
use crate::value::Array;

/// The checkpoints that share a projector and the spelling of its config.
pub(super) struct Lineage {
    /// Values of `architectures`, without their ending `ForConditionalGeneration`.
    classes: &'static [&'static str],
    /// Values of `model_type`, for a config that names no class.
    model_types: &'static [&'static str],
    /// What transformers assumes for keys that a config leaves out, as a JSON object.
    pub defaults: &'static str,
    /// Whether it may have a tower for sound too. Each tower then states its own type.
    pub has_audio: bool,
    pub translate: fn(&mut Translation) -> Result<()>,
}

const CLASS_ENDING: &str = "ForConditionalGeneration";

const LINEAGES: &[Lineage] = &[
    Lineage {
        classes: &["Gemma3"],
        model_types: &["gemma3"],
        defaults: r#"{"mm_tokens_per_image": 256, "text_config": {"hidden_size": 2304}, "vision_config": {
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
            "image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}}"#,
        has_audio: false,
        translate: gemma3,
    },
    Lineage {
        classes: &["Gemma4"],
        model_types: &["gemma4"],
        defaults: r#"{"vision_config": {
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
            "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6}, "audio_config": {
            "hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 8, "rms_norm_eps": 1e-6,
            "use_clipped_linears": true}}"#,
        has_audio: true,
        translate: gemma4,
    },
    Lineage {
        classes: &["Idefics3", "SmolVLM"],
        model_types: &["idefics3", "smolvlm"],
        defaults: r#"{"scale_factor": 2, "text_config": {"hidden_size": 4096}, "vision_config": {
            "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
            "image_size": 224, "patch_size": 32, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}}"#,
        has_audio: false,
        translate: idefics3,
    },
    Lineage {
        classes: &["Lfm2Vl"],
        model_types: &["lfm2_vl", "lfm2-vl"],
        defaults: r#"{"downsample_factor": 2, "projector_use_layernorm": true, "vision_config": {
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
            "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}}"#,
        has_audio: false,
        translate: lfm2,
    },
    Lineage {
        classes: &["Mistral3"],
        model_types: &["mistral3"],
        defaults: r#"{"spatial_merge_size": 2, "vision_config": {
            "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
            "image_size": 1024, "patch_size": 16, "hidden_act": "gelu"}}"#,
        has_audio: false,
        translate: pixtral,
    },
    Lineage {
        classes: &["Qwen2VL"],
        model_types: &["qwen2_vl"],
        defaults: r#"{"vision_config": {
            "embed_dim": 1280, "hidden_size": 3584, "depth": 32, "num_heads": 16, "patch_size": 14,
            "hidden_act": "quick_gelu"}}"#,
        has_audio: false,
        translate: qwen2,
    },
    Lineage {
        classes: &["Qwen2_5_VL"],
        model_types: &["qwen2_5_vl"],
        defaults: r#"{"vision_config": {
            "hidden_size": 3584, "intermediate_size": 3420, "depth": 32, "num_heads": 16, "patch_size": 14,
            "hidden_act": "silu", "fullatt_block_indexes": [7, 15, 23, 31]}}"#,
        has_audio: false,
        translate: qwen25,
    },
    Lineage {
        classes: &["Qwen3VL", "Qwen3VLMoe"],
        model_types: &["qwen3_vl", "qwen3_vl_moe"],
        defaults: QWEN3_DEFAULTS,
        has_audio: false,
        translate: |translation| {
            translation.deepstack = layer_list(translation, "vision_config.deepstack_visual_indexes")?;
            qwen3(translation)
        },
    },
    // Qwen3.5 has no deepstack, whatever its config lists.
    Lineage {
        classes: &["Qwen3_5", "Qwen3_5Moe"],
        model_types: &["qwen3_5", "qwen3_5_moe"],
        defaults: QWEN3_DEFAULTS,
        has_audio: false,
        translate: qwen3,
    },
];

const QWEN3_DEFAULTS: &str = r#"{"vision_config": {
    "hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16, "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh", "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]}}"#;

/// Far above any real encoder. It bounds the lists that are made from a config.
const MAX_LAYERS: u32 = 4096;

pub(super) fn identify(config: &Document) -> Result<&'static Lineage> {
    if !config.get("vision_config").is_some_and(Json::is_object) {
        return Err(config.error("it has no vision_config, so this model has no projector"));
    }
    let class = config.list("architectures").first().and_then(Json::as_str);
    let name = class.or(config.text("model_type")?).unwrap_or("an unnamed class");
    let is_named = |lineage: &&Lineage| match class {
        Some(class) => class.strip_suffix(CLASS_ENDING).is_some_and(|stem| lineage.classes.contains(&stem)),
        None => lineage.model_types.contains(&name),
    };
    LINEAGES.iter().find(is_named).ok_or_else(|| {
        let stems = LINEAGES.iter().flat_map(|lineage| lineage.classes);
        let known: Vec<_> = stems.map(|stem| format!("{stem}{CLASS_ENDING}")).collect();
        config.error(format!(
            "the projector of {name} is not supported; try llama.cpp's convert_hf_to_gguf.py --mmproj. The supported \
             ones are those of {}",
            known.join(", ")
        ))
    })
}

/// How to get the projector of the multimodal checkpoint that has this `config`.
pub(in crate::checkpoint) fn advice(config: &Document) -> &'static str {
    match identify(config) {
        Ok(_) => "`ggufkit convert --mmproj` writes its projector, a second file",
        Err(_) => "ggufkit cannot write its projector; try llama.cpp's convert_hf_to_gguf.py --mmproj",
    }
}

fn siglip_sizes(translation: &Translation) -> Result<Sizes> {
    translation.usual_sizes(translation.float("vision_config.layer_norm_eps")?)
}

/// Refuses a grid of patches that cannot be cut into squares with a side of `merge`.
fn check_grid(translation: &Translation, merge: u32, key: &str) -> Result<()> {
    let side = translation.count("vision_config.image_size")? / translation.count("vision_config.patch_size")?;
    if merge == 0 || !side.is_multiple_of(merge) {
        return Err(translation.config.error(format!("{key} does not fit an image of {side} by {side} patches")));
    }
    Ok(())
}

fn idefics3(translation: &mut Translation) -> Result<()> {
    let image_size = translation.count("vision_config.image_size")?;
    translation.add_vision_tower(&IDEFICS3, &siglip_sizes(translation)?, image_size)?;
    let merge = translation.count("scale_factor")?;
    check_grid(translation, merge, "scale_factor")?;
    translation.set_vision("projector.scale_factor", merge);
    // An image is scaled to this, and then cut into tiles.
    let longest_edge = translation.preprocessor.0.count("size.longest_edge")?;
    translation.set_vision("preproc_image_size", longest_edge.unwrap_or(image_size));
    translation.state_activation()
}

fn gemma3(translation: &mut Translation) -> Result<()> {
    let image_size = translation.count("vision_config.image_size")?;
    translation.add_vision_tower(&GEMMA3, &siglip_sizes(translation)?, image_size)?;
    let side = image_size / translation.count("vision_config.patch_size")?;
    let merge = side / translation.count("mm_tokens_per_image")?.isqrt();
    check_grid(translation, merge, "mm_tokens_per_image")?;
    if merge != GEMMA3.merge.1 {
        translation.set_vision("projector.scale_factor", merge);
    }
    translation.state_activation()
}

fn lfm2(translation: &mut Translation) -> Result<()> {
    const FEATURE_LAYER: &str = "vision_feature_layer";
    let sizes = siglip_sizes(translation)?;
    translation.add_vision_tower(&LFM2, &sizes, 256)?;
    translation.set_vision("projector.scale_factor", translation.count("downsample_factor")?);
    // Counted from the end. The layers after it are stored, and do not run.
    let last = translation.config.get(FEATURE_LAYER).map_or(Some(-1), Json::as_i64);
    let Some(last) = last.filter(|last| (-i64::from(sizes.layers)..0).contains(last)) else {
        return Err(translation.config.error(format!("{FEATURE_LAYER} must be from -{} to -1", sizes.layers)));
    };
    translation.set_vision("block_count", (i64::from(sizes.layers) + 1 + last) as u32);
    translation.demand("projector_hidden_act", "gelu")?;
    translation.demand("projector_bias", true)?;
    translation.switches.push(("projector_use_layernorm", "mm.input_norm.weight"));
    translation.state_activation()
}

fn pixtral(translation: &mut Translation) -> Result<()> {
    translation.demand("vision_config.model_type", "pixtral")?;
    let image_size = translation.count("vision_config.image_size")?;
    translation.add_vision_tower(&PIXTRAL, &translation.usual_sizes(1e-5)?, image_size)?;
    translation.set_vision("spatial_merge_size", translation.count("spatial_merge_size")?);
    translation.demand("vision_feature_layer", -1)?;
    translation.demand("projector_hidden_act", "gelu")?;
    translation.demand_rope_base(10_000)?;
    translation.switches.push(("multimodal_projector_bias", "mm.1.bias"));
    translation.state_activation()
}

/// The encoders of Qwen2 and Qwen2.5 take images of any size. This is the one that llama.cpp's converter states.
const QWEN2_IMAGE_SIZE: u32 = 560;

/// Checks what all Qwen encoders share, and reads the sizes, two of which have these keys.
fn qwen_sizes(translation: &mut Translation, width: &str, feed_forward: &str) -> Result<Sizes> {
    translation.demand("vision_config.spatial_merge_size", 2)?;
    translation.demand("vision_config.temporal_patch_size", 2)?;
    translation.demand_rope_base(10_000)?;
    translation.state_activation()?;
    let layers = translation.count("vision_config.depth")?;
    if layers > MAX_LAYERS {
        return Err(translation.config.error(format!("vision_config.depth is above the limit of {MAX_LAYERS}")));
    }
    Ok(Sizes {
        width: translation.count(width)?,
        feed_forward: translation.count(feed_forward)?,
        layers,
        heads: translation.count("vision_config.num_heads")?,
        epsilon: 1e-6,
    })
}

fn layer_list(translation: &Translation, key: &str) -> Result<Vec<u32>> {
    let depth = translation.count("vision_config.depth")?;
    let layers = translation.config.list(key).iter().map(|layer| as_u32(layer).filter(|&layer| layer < depth));
    let layers = layers.collect::<Option<_>>();
    layers.ok_or_else(|| translation.config.error(format!("{key} must list layers from 0 to {}", depth - 1)))
}

fn qwen2(translation: &mut Translation) -> Result<()> {
    // `hidden_size` is the text model's here. llama.cpp's converter states it as the feed-forward length, which
    // llama.cpp itself takes from the tensors.
    let sizes = qwen_sizes(translation, "vision_config.embed_dim", "vision_config.hidden_size")?;
    translation.add_vision_tower(&QWEN2, &sizes, QWEN2_IMAGE_SIZE)
}

fn qwen25(translation: &mut Translation) -> Result<()> {
    const FULL_LAYERS: &str = "vision_config.fullatt_block_indexes";
    let sizes = qwen_sizes(translation, "vision_config.hidden_size", "vision_config.intermediate_size")?;
    translation.add_vision_tower(&QWEN25, &sizes, QWEN2_IMAGE_SIZE)?;
    translation.demand("vision_config.window_size", 112)?;
    let full = layer_list(translation, FULL_LAYERS)?;
    let period = full.first().map_or(sizes.layers, |&first| first) + 1;
    if !(0..sizes.layers).filter(|layer| (layer + 1).is_multiple_of(period)).eq(full) {
        let problem =
            format!("{FULL_LAYERS} must be evenly spaced from the first layer on, since GGUF states a period");
        return Err(translation.config.error(problem));
    }
    translation.set_vision("n_wa_pattern", period);
    Ok(())
}

fn qwen3(translation: &mut Translation) -> Result<()> {
    let sizes = qwen_sizes(translation, "vision_config.hidden_size", "vision_config.intermediate_size")?;
    let side = translation.count("vision_config.num_position_embeddings")?.isqrt();
    let image_size = side.saturating_mul(translation.count("vision_config.patch_size")?);
    translation.add_vision_tower(&QWEN3, &sizes, image_size)?;
    translation.set_vision("spatial_merge_size", 2u32);
    let flags: Vec<_> = (0..sizes.layers).map(|layer| translation.deepstack.contains(&layer)).collect();
    translation.metadata.set(DEEPSTACK_KEY, Array::from(&flags[..]));
    Ok(())
}

fn gemma4(translation: &mut Translation) -> Result<()> {
    let sizes = translation.usual_sizes(translation.float("vision_config.rms_norm_eps")?)?;
    // It takes images of any size. This is the one that llama.cpp's converter states.
    translation.add_vision_tower(&GEMMA4_VISION, &sizes, 224)?;
    let merge = translation.count("vision_config.pooling_kernel_size")?;
    if merge != GEMMA4_VISION.merge.1 {
        translation.set_vision("projector.scale_factor", merge);
    }
    translation.demand("vision_config.hidden_activation", "gelu_pytorch_tanh")?;
    translation.demand("vision_config.num_key_value_heads", sizes.heads)?;
    translation.demand_rope_base(100)?;
    translation.switches.extend([
        ("vision_config.standardize", "v.std_bias"),
        ("vision_config.standardize", "v.std_scale"),
        ("vision_config.use_clipped_linears", "v.blk.0.attn_q.input_max"),
    ]);
    if translation.config.get("audio_config").is_some() { gemma4_audio(translation) } else { Ok(()) }
}

fn gemma4_audio(translation: &mut Translation) -> Result<()> {
    let width = translation.count("audio_config.hidden_size")?;
    let sizes = Sizes {
        width,
        feed_forward: width.saturating_mul(4),
        layers: translation.count("audio_config.num_hidden_layers")?,
        heads: translation.count("audio_config.num_attention_heads")?,
        epsilon: translation.float("audio_config.rms_norm_eps")?,
    };
    translation.add_tower(&GEMMA4_AUDIO, &sizes)?;
    translation.metadata.set(Modality::Audio.key("num_mel_bins"), 128u32);
    translation.demand("audio_config.hidden_act", "silu")?;
    translation.demand("audio_config.attention_chunk_size", 12)?;
    translation.demand("audio_config.attention_context_left", 13)?;
    translation.demand("audio_config.attention_context_right", 0)?;
    translation.demand("audio_config.attention_logit_cap", 50)?;
    translation.demand("audio_config.residual_weight", 0.5)?;
    translation.switches.push(("audio_config.use_clipped_linears", "a.blk.0.attn_q.input_max"));
    Ok(())
}
