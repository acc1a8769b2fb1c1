//! Command R and its successors, whose two blocks work side by side on one layer norm.

use super::llama::{LLAMA, UNPAIRED_DIALECT};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[COMMAND_R, COHERE2];

/// From this depth on, llama.cpp takes a model to be Command R+, which normalises queries and keys.
const LAYERS_OF_PLUS: usize = 64;

const COMMAND_R: Family = Family {
    name: "command-r",
    dialects: &[COMMAND_R_DIALECT],
    norm: NormKind::Layer,
    norms: Norms::SHARED,
    pattern: Pattern { special_depths: &[LAYERS_OF_PLUS], ..Pattern::UNIFORM },
    parts: &[
        &parts::embedding_and_head(Absent),
        &parts::attention(Optional, Absent),
        &parts::gated_feed_forward(Absent),
    ],
    demands: Demands { whole_rope: false, square_attention: true, ..Demands::DENSE },
    adjust: |model, keys| {
        if model.blocks() >= LAYERS_OF_PLUS {
            model.attentions_mut().for_each(|attention| attention.qk_norm = Some(QkNorm::OwnWeights));
        }
        scale_logits(model, keys)
    },
    ..LLAMA
};

/// transformers pairs neighbours too in these models, so no rows move.
const COMMAND_R_DIALECT: Dialect = Dialect {
    classes: &["CohereForCausalLM"],
    model_types: &["cohere"],
    layer_names: &[names::NORMS, names::ATTENTION, names::QK_NORMS, names::FEED_FORWARD],
    defaults: r#"{"rope_theta": 5e5, "tie_word_embeddings": true}"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        settings::LAYER_NORM,
        &[
            // The first release states its true context only here.
            (keys::CONTEXT, Source::Count(&["model_max_length"], Fallback::Times(1, keys::CONTEXT))),
            ("logit_scale", Source::Float("logit_scale", Some(0.0625))),
        ],
    ],
    fixed: &[settings::SILU, settings::NO_ATTENTION_BIAS],
    finish: |translation| {
        let has_norms = translation.config.flag("use_qk_norm")? == Some(true);
        let layers = translation.layers()?;
        if has_norms != (layers >= LAYERS_OF_PLUS) {
            return Err(translation.refuse(format!("use_qk_norm is {has_norms} in a model of {layers} layers")));
        }
        Ok(())
    },
    ..UNPAIRED_DIALECT
};

const COHERE2: Family = Family {
    name: "cohere2",
    dialects: &[COHERE2_DIALECT],
    pattern: Pattern::sliding(Sliding { rope: SlidingRope::Alone, ..Sliding::every(4) }),
    demands: Demands { keys: &["logit_scale", keys::WINDOW], ..COMMAND_R.demands },
    adjust: scale_logits,
    ..COMMAND_R
};

const COHERE2_DIALECT: Dialect = Dialect {
    classes: &["Cohere2ForCausalLM"],
    model_types: &["cohere2"],
    defaults: r#"{"sliding_window": 4096, "tie_word_embeddings": true}"#,
    fixed: &[
        settings::SILU,
        settings::NO_ATTENTION_BIAS,
        ("use_qk_norm", &["false"]),
        ("use_parallel_block", &["true"]),
        ("use_gated_activation", &["true"]),
        ("use_embedding_sharing", &["true"]),
        ("position_embedding_type", &[r#""rope_gptj""#]),
        ("order_of_interleaved_layers", &[r#""local_attn_first""#]),
    ],
    slides: true,
    finish: |translation| {
        translation.config.ignore(&["layer_switch", "use_parallel_embedding"]);
        Ok(())
    },
    ..COMMAND_R_DIALECT
};

fn scale_logits(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    model.scales.logits = keys.factor("logit_scale", 1.0)?;
    Ok(())
}
