//! Muse Glimmer. Only its sliding layers have rope, and a sigmoid gates the outputs of its heads.

use super::llama::{LLAMA, LLAMA_DIALECT};
use super::terms::Rearrangement::PlusOne;
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[MUSE_GLIMMER];

const MUSE_GLIMMER: Family = Family {
    name: "muse-glimmer",
    dialects: &[MUSE_GLIMMER_DIALECT],
    norms: Norms::AROUND,
    qk_norm: Some(QkNorm::EachHead),
    pattern: Pattern::sliding(Sliding { takes_list: true, rope: SlidingRope::Alone, ..Sliding::every(4) }),
    parts: &[
        &parts::embedding_and_head(Required),
        &parts::attention(Optional, Absent),
        &parts::OUTPUT_GATE,
        &parts::gated_feed_forward(Absent),
    ],
    demands: Demands { keys: &[keys::WINDOW, keys::WINDOW_PERIOD, "logit_scale"], is_newer: true, ..Demands::DENSE },
    adjust: |model, keys| {
        model.normalises_embedding = true;
        model.after_norm_epsilon = 1e-8;
        model.scales.logits = keys.factor("logit_scale", 1.0)?;
        let cap = keys.float("final_logit_softcapping")?.unwrap_or(super::gemma::USUAL_LOGIT_CAP);
        model.scales.logit_cap = (cap > 0.0).then_some(cap);
        model.attentions_mut().for_each(|attention| attention.output_gate = Some(Activation::Sigmoid));
        Ok(())
    },
    ..LLAMA
};

const MUSE_GLIMMER_DIALECT: Dialect = Dialect {
    classes: &["MuseGlimmerForConditionalGeneration"],
    model_types: &["muse_glimmer"],
    layer_names: &[
        names::PAIRED_ATTENTION,
        names::FEED_FORWARD,
        &[
            ("self_attn.gate_proj", "attn_gate", &[]),
            // The final norm is stored as it is.
            ("input_layernorm", "attn_norm", &[PlusOne]),
            ("post_attention_layernorm", "post_attention_norm", &[PlusOne]),
            ("pre_feedforward_layernorm", "ffn_norm", &[PlusOne]),
            ("post_feedforward_layernorm", "post_ffw_norm", &[PlusOne]),
        ],
    ],
    defaults: r#"{
        "head_dim": 128, "num_key_value_heads": 2, "rms_norm_eps": 1e-5, "sliding_window": 2048,
        "final_logit_softcapping": 20, "qk_scale_factor": 3.87
    }"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        settings::RMS_NORM,
        &[("logit_scale", Source::Float("output_multiplier", Some(0.196_116_13)))],
    ],
    fixed: &[("hidden_activation", settings::SILU.1), settings::NO_ATTENTION_BIAS, ("post_norm_eps", &["1e-8"])],
    ropes: &["linear", "yarn"],
    slides: true,
    prepare: describe_layers,
    finish: check_bases,
    ..LLAMA_DIALECT
};

fn slides(translation: &Translation) -> Result<Vec<bool>> {
    let layers = translation.layers()?;
    match translation.config.list("layer_types") {
        [] => Ok((0..layers).map(|layer| !(layers - 1 - layer).is_multiple_of(4)).collect()),
        _ => translation.kinds("layer_types", &[("sliding_attention", true), ("full_attention", false)]),
    }
}

fn describe_layers(translation: &mut Translation) -> Result<()> {
    let slides = slides(translation)?;
    translation.set(keys::WINDOW_PERIOD, crate::Array::from(slides.as_slice()));
    translation.set("final_logit_softcapping", translation.number("final_logit_softcapping")?);

    // The norms of queries and keys have no weights, and GGUF keeps the queries' factor as one.
    let factor = translation.number("qk_scale_factor")?;
    let size = translation.count(keys::HEAD_SIZE) as usize;
    if size > 1 << 12 {
        return Err(translation.config.error(format!("head_dim is {size}, which is too large")));
    }
    for layer in 0..slides.len() {
        translation.tensors.push((format!("blk.{layer}.attn_q_norm.weight"), vec![factor; size]));
        translation.tensors.push((format!("blk.{layer}.attn_k_norm.weight"), vec![1.0; size]));
    }
    Ok(())
}

fn check_bases(translation: &mut Translation) -> Result<()> {
    let base = translation.float("rope.freq_base");
    let stated = translation.config.list("layer_rope_theta").iter().map(|base| base.as_f64().map(|base| base as f32));
    let is_usual =
        stated.zip(slides(translation)?).all(|(stated, slides)| stated == if slides { base } else { Some(0.0) });
    if is_usual {
        Ok(())
    } else {
        Err(translation.refuse("layer_rope_theta is not one base for the sliding layers alone"))
    }
}
