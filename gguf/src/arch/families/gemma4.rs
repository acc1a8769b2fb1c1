//! Gemma 4. Its layers differ in size and may share caches, and each may have an embedding of its own.

use super::gemma::{GEMMA, USUAL_LOGIT_CAP, set_scales};
use super::llama::UNPAIRED_DIALECT;
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[GEMMA4];

const LAYER_INPUT_WIDTH: &str = "embedding_length_per_layer_input";
const SLIDING_VALUE_SIZE: &str = "attention.value_length_swa";

const GEMMA4: Family = Family {
    name: "gemma4",
    dialects: &[GEMMA4_DIALECT],
    norms: Norms::AROUND,
    qk_norm: Some(QkNorm::EachHead),
    pattern: Pattern {
        dense: DenseLayers::All,
        ..Pattern::sliding(Sliding { takes_list: true, rope: SlidingRope::Own, ..Sliding::every(6) })
    },
    parts: &[
        &parts::embedding_and_head(Optional),
        &[parts::Part { weight: Required, ..parts::ROPE_FACTORS[0] }],
        &parts::LAYER_INPUT_SOURCES,
        &parts::SHARING_ATTENTION,
        &parts::gated_feed_forward(Absent),
        &parts::NORMS_BESIDE_DENSE,
        &parts::experts(Absent),
        &parts::LAYER_INPUT,
        &parts::LAYER_SCALE,
    ],
    demands: Demands {
        keys: &[keys::WINDOW, keys::WINDOW_PERIOD, LAYER_INPUT_WIDTH, keys::SLIDING_HEAD_SIZE, SLIDING_VALUE_SIZE],
        experts: Optional,
        uneven: true,
        ..GEMMA.demands
    },
    adjust,
    ..GEMMA
};

const GEMMA4_DIALECT: Dialect = Dialect {
    classes: &["Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"],
    model_types: &["gemma4", "gemma4_text"],
    global_names: &[
        ("embed_tokens", "token_embd", &[]),
        ("norm", "output_norm", &[]),
        ("lm_head", "output", &[]),
        ("embed_tokens_per_layer", "per_layer_token_embd", &[]),
        ("per_layer_model_projection", "per_layer_model_proj", &[]),
        ("per_layer_projection_norm", "per_layer_proj_norm", &[]),
    ],
    layer_names: &[
        names::POST_ATTENTION_NORMS,
        names::FEED_FORWARD_NORMS,
        names::ATTENTION,
        names::QK_NORMS,
        names::FEED_FORWARD,
        OWN_NAMES,
    ],
    defaults: r#"{
        "head_dim": 256, "global_head_dim": 512, "num_key_value_heads": 4, "max_position_embeddings": 131072,
        "sliding_window": 512, "hidden_size_per_layer_input": 256, "tie_word_embeddings": true,
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}
        }
    }"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        settings::RMS_NORM,
        &[
            (keys::SLIDING_HEAD_SIZE, Source::Count(&[], Fallback::Times(1, keys::HEAD_SIZE))),
            (SLIDING_VALUE_SIZE, Source::Count(&[], Fallback::Times(1, keys::HEAD_SIZE))),
            (keys::SHARING_LAYERS, Source::Natural("num_kv_shared_layers")),
            (LAYER_INPUT_WIDTH, Source::Natural("hidden_size_per_layer_input")),
        ],
    ],
    // Images see each other both ways; text stays causal.
    fixed: &[("hidden_activation", settings::TANH_GELU), ("use_bidirectional_attention", &[r#""vision""#])],
    ropes: &["proportional"],
    partial_rope: true,
    slides: true,
    prepare: describe_layers,
    ..UNPAIRED_DIALECT
};

const OWN_NAMES: &[Name] = &[
    ("layer_scalar", "layer_output_scale", &[]),
    ("per_layer_input_gate", "inp_gate", &[]),
    ("per_layer_projection", "proj", &[]),
    ("post_per_layer_input_norm", "post_norm", &[]),
    ("pre_feedforward_layernorm_2", "pre_ffw_norm_2", &[]),
    ("post_feedforward_layernorm_1", "post_ffw_norm_1", &[]),
    ("post_feedforward_layernorm_2", "post_ffw_norm_2", &[]),
    ("router.proj", "ffn_gate_inp", &[]),
    ("router.scale", "ffn_gate_inp.scale", &[]),
    ("router.per_expert_scale", "ffn_down_exps.scale", &[]),
    ("experts.gate_up_proj", "ffn_gate_up_exps", &[]),
    ("experts.down_proj", "ffn_down_exps", &[]),
    ("experts.*.gate_proj", "ffn_gate_exps", &[]),
    ("experts.*.up_proj", "ffn_up_exps", &[]),
    ("experts.*.down_proj", "ffn_down_exps", &[]),
];

fn adjust(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    set_scales(model);
    model.scales.logit_cap =
        Some(keys.float("final_logit_softcapping")?.unwrap_or(USUAL_LOGIT_CAP)).filter(|&cap| cap > 0.0);
    model.layer_input_width = keys.count_or(LAYER_INPUT_WIDTH, 0)?;

    // llama.cpp takes the last layer with a cache to be a full one, and the one before it to slide.
    let owners: Vec<_> = model.attentions().filter(|attention| attention.has_cache).collect();
    for attention in model.attentions_mut() {
        attention.scale = 1.0;
        attention.normalises_values = true;
        if !attention.has_cache {
            let is_alike = |&owner: &usize| {
                (owners[owner].window, owners[owner].kv_heads) == (attention.window, attention.kv_heads)
            };
            attention.cache_of = owners.len().checked_sub(1 + usize::from(attention.window.is_some())).filter(is_alike);
            let problem = "must leave a sliding layer and then a full one as the last with caches of their own";
            keys.check(keys::SHARING_LAYERS, attention.cache_of.is_some(), problem)?;
        }
    }
    Ok(())
}

fn describe_layers(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let layers = translation.layers()?;
    let mut slides = match config.list("layer_types") {
        [] => (0..layers).map(|layer| !Place::Last.holds(layer, 6)).collect(),
        _ => translation.kinds("layer_types", &[("sliding_attention", true), ("full_attention", false)])?,
    };
    // transformers overrules the list here.
    slides[layers - 1] = false;
    translation.set(keys::WINDOW_PERIOD, crate::Array::from(slides.as_slice()));

    let (head_size, full_kv_heads) = full_attention(translation, &slides)?;
    translation.set(keys::HEAD_SIZE, head_size);
    translation.set(keys::VALUE_SIZE, head_size);
    if let Some(full) = full_kv_heads.map(u64::from) {
        let usual = translation.count(keys::KV_HEADS);
        translation.set_each(keys::KV_HEADS, slides.iter().map(|&slides| if slides { usual } else { full }))?;
    }
    if config.flag("use_double_wide_mlp")? == Some(true) {
        let width = translation.count(keys::FEED_FORWARD);
        let owners = layers.saturating_sub(translation.count(keys::SHARING_LAYERS) as usize);
        let widths = (0..layers).map(|layer| if layer < owners { width } else { 2 * width });
        translation.set_each(keys::FEED_FORWARD, widths)?;
    }
    if config.flag("enable_moe_block")? == Some(true) {
        translation.apply(settings::ROUTING)?;
        let width = Source::Count(&["moe_intermediate_size", "expert_intermediate_size"], Fallback::Required);
        translation.apply(&[(keys::EXPERT_WIDTH, width)])?;
    }
    // Without the key, llama.cpp caps logits.
    translation.set("final_logit_softcapping", translation.number("final_logit_softcapping")?);
    Ok(())
}

/// The head size of the full layers, and their key/value heads if those differ from the other layers'.
fn full_attention(translation: &Translation, slides: &[bool]) -> Result<(u32, Option<u32>)> {
    let config = translation.config;
    let size = config.count("global_head_dim")?;
    let kv_heads = config.count("num_global_key_value_heads")?;
    let has_keys_as_values = config.flag("attention_k_eq_v")? == Some(true);
    let usual_size = translation.count(keys::HEAD_SIZE) as u32;
    let Some(changes) = config.get("per_layer_config") else {
        return Ok((size.unwrap_or(usual_size), kv_heads.filter(|_| has_keys_as_values)));
    };

    // transformers 5 saves what each layer changes, under the layer's number, which may have leading zeros.
    let mut by_layer = vec![None; slides.len()];
    for (number, change) in changes.as_object().into_iter().flatten() {
        let layer = number.parse().ok().and_then(|layer: usize| by_layer.get_mut(layer));
        *layer.ok_or_else(|| config.error(format!("per_layer_config names a layer {number}")))? =
            Some((number, change));
    }
    let Some((number, last)) = by_layer[slides.len() - 1] else {
        let is_empty = by_layer.iter().all(Option::is_none);
        return if is_empty { Ok((usual_size, None)) } else { Err(translation.refuse(UNEVEN)) };
    };
    let is_known = |key: &String| ["head_dim", "num_key_value_heads"].contains(&key.as_str());
    let is_even =
        by_layer.iter().zip(slides).all(|(change, &slides)| change.map(|it| it.1) == (!slides).then_some(last));
    if !is_even || !last.as_object().is_some_and(|change| change.keys().all(is_known)) {
        return Err(translation.refuse(UNEVEN));
    }
    let count = |name| config.count(&format!("per_layer_config.{number}.{name}"));
    Ok((count("head_dim")?.unwrap_or(usual_size), count("num_key_value_heads")?))
}

const UNEVEN: &str = "per_layer_config changes more than the heads of all full attention layers alike";
