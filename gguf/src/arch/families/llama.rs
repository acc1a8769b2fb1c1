//! Llama, and the models that keep its layers: Mistral, Mixtral and SmolLM3. Other lineages start from these rows.

use super::mistral;
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[LLAMA, SMOLLM3];

pub(super) const LLAMA: Family = Family {
    name: "llama",
    dialects: &[LLAMA_DIALECT, MIXTRAL_DIALECT, mistral::NATIVE_LLAMA, mistral::NATIVE_MIXTRAL],
    stacks: Stacks::Decoder,
    norm: NormKind::Rms,
    norm_bias: Absent,
    norms: Norms::BEFORE,
    position: Position::RopeAdjacent,
    activation: Activation::Silu,
    gated_queries: false,
    qk_norm: None,
    router: Router::SOFTMAX,
    router_keys: &[],
    pattern: Pattern::UNIFORM,
    drafts: Drafts::Refused,
    parts: &[
        &parts::embedding_and_head(Optional),
        &parts::ROPE_FACTORS,
        &parts::attention(Optional, Optional),
        &parts::gated_feed_forward(Optional),
        &parts::experts(Absent),
    ],
    demands: Demands { experts: Optional, ..Demands::DENSE },
    adjust: |_, _| Ok(()),
};

pub(super) const LLAMA_DIALECT: Dialect = Dialect {
    classes: &["LlamaForCausalLM", "LLaMAForCausalLM", "MistralForCausalLM"],
    model_types: &["llama", "mistral"],
    applies: |_| true,
    layers: "layers.",
    global_names: names::ENDS,
    layer_names: &[names::NORMS, names::PAIRED_ATTENTION, names::FEED_FORWARD],
    decoder_names: &[],
    skipped: &[],
    centred_norms: false,
    defaults: "{}",
    settings: &[settings::SIZES, settings::DENSE, settings::RMS_NORM],
    fixed: &[settings::SILU, ("rope_interleaved", &["false"])],
    ropes: &["linear", "yarn", "llama3"],
    partial_rope: false,
    slides: false,
    lists_layers: false,
    states_window: false,
    tokenizer_class: TokenizerClass::Stated,
    prepare: |_| Ok(()),
    finish: |_| Ok(()),
};

pub(super) const MIXTRAL_DIALECT: Dialect = Dialect {
    classes: &["MixtralForCausalLM"],
    model_types: &["mixtral"],
    layer_names: &[names::NORMS, names::PAIRED_ATTENTION, names::SPARSE_BLOCK, names::EXPERTS],
    defaults: r#"{"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8, "num_experts_per_tok": 2}"#,
    settings: &[settings::SIZES, settings::DENSE, settings::RMS_NORM, settings::ROUTING],
    ..LLAMA_DIALECT
};

const SMOLLM3: Family = Family {
    name: "smollm3",
    dialects: &[SMOLLM3_DIALECT],
    pattern: Pattern { without_rope: Some(Place::Last), ..Pattern::UNIFORM },
    parts: PLAIN_PARTS,
    demands: Demands::DENSE,
    ..LLAMA
};

const SMOLLM3_DIALECT: Dialect = Dialect {
    classes: &["SmolLM3ForCausalLM"],
    model_types: &["smollm3"],
    defaults: r#"{"rope_theta": 2e6, "num_key_value_heads": 4, "tie_word_embeddings": true, "use_sliding_window": false}"#,
    fixed: &[settings::SILU, settings::NO_ATTENTION_BIAS, settings::NO_FEED_FORWARD_BIAS],
    ropes: &["linear", "yarn"],
    finish: refuse_window,
    ..LLAMA_DIALECT
};

/// transformers masks by `layer_types`, and asks `use_sliding_window` only to fill in a missing list.
fn refuse_window(translation: &mut Translation) -> Result<()> {
    let config = translation.config;
    let slides = match config.list("layer_types") {
        [] => config.flag("use_sliding_window")? == Some(true),
        kinds => kinds.iter().any(|kind| kind == "sliding_attention"),
    };
    if slides && let Some(window) = config.count("sliding_window")? {
        return Err(
            config.error(format!("sliding_window is {window} in some layers, but GGUF's smollm3 has no window"))
        );
    }
    Ok(())
}

/// What most dense families load: a head that may be tied, and biases only for queries, keys and values.
pub(super) const PLAIN_PARTS: &[&[parts::Part]] =
    &[&parts::embedding_and_head(Optional), &parts::attention(Optional, Absent), &parts::gated_feed_forward(Absent)];

/// Llama's layers as transformers holds them: rope pairs the two halves of a head, so no rows move.
pub(super) const UNPAIRED: Family = Family { position: Position::RopeHalves, demands: Demands::DENSE, ..LLAMA };

pub(super) const UNPAIRED_DIALECT: Dialect = Dialect {
    layer_names: &[names::NORMS, names::ATTENTION, names::FEED_FORWARD],
    fixed: &[settings::SILU],
    ropes: &["linear", "yarn"],
    ..LLAMA_DIALECT
};
