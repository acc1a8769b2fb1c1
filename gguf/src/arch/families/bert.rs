//! BERT and its heirs: DistilBERT, RoBERTa, XLM-R, Nomic's BERT and ModernBERT.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::Fallback::{Quotient, Times};
use super::terms::Source::{Count, Float};
use super::terms::*;

pub(super) const FAMILIES: &[Family] = &[BERT, NOMIC_BERT, MODERN_BERT];

const BERT: Family = Family {
    name: "bert",
    dialects: &[BERT_DIALECT, BERT_RANKER, ROBERTA, ROBERTA_RANKER, DISTILBERT, DISTILBERT_RANKER],
    stacks: Stacks::Encoder,
    norm: NormKind::Layer,
    norm_bias: Required,
    norms: Norms {
        before_mixer: None,
        after_mixer: Some("attn_output_norm"),
        before_feed_forward: None,
        after_feed_forward: Some("layer_output_norm"),
        are_of_sums: true,
    },
    position: Position::Learned,
    activation: Activation::Gelu,
    parts: &[
        &parts::embedding_and_head(Absent),
        &parts::TOKEN_TYPES,
        &parts::POSITIONS,
        &parts::attention(Optional, Optional),
        &parts::plain_feed_forward(Optional),
        &parts::BERT_RANKING,
    ],
    demands: Demands { square_attention: true, ..Demands::DENSE },
    adjust: |model, keys| {
        model.first_norm = Some("token_embd_norm");
        model.final_norm = None;
        match keys.metadata.optional::<u32>(TOKEN_TYPES)? {
            Some(1..) => Ok(()),
            _ => Err(KeyError::new(TOKEN_TYPES, "must be above zero")),
        }
    },
    ..UNPAIRED
};

const TOKEN_TYPES: &str = "tokenizer.ggml.token_type_count";
const EPSILON: &str = "attention.layer_norm_epsilon";

const WORDS: Name = ("embeddings.word_embeddings", "token_embd", &[]);
const TYPES: Name = ("embeddings.token_type_embeddings", "token_types", &[]);
const FIRST_NORM: Name = ("embeddings.LayerNorm", "token_embd_norm", &[]);
const POSITIONS: Name = ("embeddings.position_embeddings", "position_embd", &[]);
/// RoBERTa numbers positions from just after its padding token's id.
const OFFSET_POSITIONS: Name = (POSITIONS.0, POSITIONS.1, &[Rearrangement::LastRows(keys::CONTEXT)]);

/// Buffers, and the heads of pretraining.
const UNUSED: &[&str] =
    &["embeddings.position_ids", "embeddings.token_type_ids", "cls.", "lm_head.", "vocab_", "pooler."];
/// The same, without the pooler.
const UNUSED_BY_RANKER: &[&str] = UNUSED.split_at(UNUSED.len() - 1).0;

const BERT_DIALECT: Dialect = Dialect {
    classes: &["BertModel", "BertForMaskedLM", "BertForPreTraining"],
    model_types: &["bert"],
    layers: "encoder.layer.",
    global_names: &[WORDS, TYPES, POSITIONS, FIRST_NORM],
    layer_names: &[&[
        ("attention.self.query", "attn_q", &[]),
        ("attention.self.key", "attn_k", &[]),
        ("attention.self.value", "attn_v", &[]),
        ("attention.output.dense", "attn_output", &[]),
        ("attention.output.LayerNorm", "attn_output_norm", &[]),
        ("intermediate.dense", "ffn_up", &[]),
        ("output.dense", "ffn_down", &[]),
        ("output.LayerNorm", "layer_output_norm", &[]),
    ]],
    skipped: UNUSED,
    defaults: r#"{"type_vocab_size": 2, "layer_norm_eps": 1e-12}"#,
    settings: &[settings::SIZES, settings::DENSE, settings::LAYER_NORM],
    fixed: &[settings::ANY_GELU, ("position_embedding_type", &[r#""absolute""#]), ("is_decoder", &["false"])],
    ropes: &[],
    tokenizer_class: TokenizerClass::Usually("BertTokenizer"),
    finish: count_token_types,
    ..UNPAIRED_DIALECT
};

const BERT_RANKER: Dialect = Dialect {
    classes: &["BertForSequenceClassification"],
    model_types: &[],
    global_names: &[
        WORDS,
        TYPES,
        POSITIONS,
        FIRST_NORM,
        ("pooler.dense", "cls", &[]),
        ("classifier", "cls.output", &[]),
    ],
    skipped: UNUSED_BY_RANKER,
    ..BERT_DIALECT
};

const ROBERTA: Dialect = Dialect {
    classes: &[
        "RobertaModel",
        "RobertaForMaskedLM",
        "XLMRobertaModel",
        "XLMRobertaForMaskedLM",
        "CamembertModel",
        "CamembertForMaskedLM",
    ],
    model_types: &["roberta", "xlm-roberta", "camembert"],
    global_names: &[WORDS, TYPES, OFFSET_POSITIONS, FIRST_NORM],
    defaults: r#"{"type_vocab_size": 2, "layer_norm_eps": 1e-12, "pad_token_id": 1}"#,
    tokenizer_class: TokenizerClass::Usually("RobertaTokenizer"),
    prepare: |translation| {
        let unused = u64::from(translation.natural("pad_token_id")?) + 1;
        translation.set(keys::CONTEXT, translation.count(keys::CONTEXT).saturating_sub(unused) as u32);
        Ok(())
    },
    ..BERT_DIALECT
};

const ROBERTA_RANKER: Dialect = Dialect {
    classes: &[
        "RobertaForSequenceClassification",
        "XLMRobertaForSequenceClassification",
        "CamembertForSequenceClassification",
    ],
    model_types: &[],
    global_names: &[
        WORDS,
        TYPES,
        OFFSET_POSITIONS,
        FIRST_NORM,
        ("classifier.dense", "cls", &[]),
        ("classifier.out_proj", "cls.output", &[]),
    ],
    ..ROBERTA
};

const DISTILBERT: Dialect = Dialect {
    classes: &["DistilBertModel", "DistilBertForMaskedLM"],
    model_types: &["distilbert"],
    layers: "layer.",
    layer_names: &[&[
        ("attention.q_lin", "attn_q", &[]),
        ("attention.k_lin", "attn_k", &[]),
        ("attention.v_lin", "attn_v", &[]),
        ("attention.out_lin", "attn_output", &[]),
        ("sa_layer_norm", "attn_output_norm", &[]),
        ("ffn.lin1", "ffn_up", &[]),
        ("ffn.lin2", "ffn_down", &[]),
        ("output_layer_norm", "layer_output_norm", &[]),
    ]],
    defaults: r#"{"type_vocab_size": 1, "layer_norm_eps": 1e-12, "sinusoidal_pos_embds": false}"#,
    settings: &[
        &[
            (keys::LAYERS, Count(&["n_layers"], Fallback::Required)),
            (keys::CONTEXT, Count(&["max_position_embeddings"], Fallback::Required)),
            (keys::WIDTH, Count(&["dim"], Fallback::Required)),
            (keys::FEED_FORWARD, Count(&["hidden_dim"], Fallback::Required)),
            (keys::HEADS, Count(&["n_heads"], Fallback::Required)),
        ],
        settings::LAYER_NORM,
    ],
    fixed: &[("activation", settings::ANY_GELU.1)],
    ..BERT_DIALECT
};

const DISTILBERT_RANKER: Dialect = Dialect {
    classes: &["DistilBertForSequenceClassification"],
    model_types: &[],
    prepare: |translation| Err(translation.refuse("DistilBERT's classifier has a ReLU in place of BERT's tanh")),
    ..DISTILBERT
};

fn count_token_types(translation: &mut Translation) -> Result<()> {
    let count = translation.config.count("type_vocab_size")?.unwrap_or(1);
    translation.other_keys.set(TOKEN_TYPES, count);
    Ok(())
}

const NOMIC_BERT: Family = Family {
    name: "nomic-bert",
    dialects: &[NOMIC_DIALECT],
    position: Position::RopeHalves,
    activation: Activation::Silu,
    parts: &[
        &parts::embedding_and_head(Absent),
        &parts::TOKEN_TYPES,
        &parts::attention(Optional, Optional),
        &parts::gated_feed_forward(Optional),
    ],
    ..BERT
};

/// Nomic's own code names its settings after GPT-2's, and transformers after BERT's.
const NOMIC_DIALECT: Dialect = Dialect {
    classes: &["NomicBertModel", "NomicBertForMaskedLM", "NomicBertForPreTraining"],
    model_types: &["nomic_bert"],
    layers: "encoder.layers.",
    global_names: &[WORDS, TYPES, ("emb_ln", "token_embd_norm", &[])],
    layer_names: &[&[
        ("attn.Wqkv", "attn_qkv", &[]),
        ("attn.out_proj", "attn_output", &[]),
        ("norm1", "attn_output_norm", &[]),
        ("mlp.fc11", "ffn_up", &[]),
        ("mlp.fc12", "ffn_gate", &[]),
        ("mlp.fc2", "ffn_down", &[]),
        ("norm2", "layer_output_norm", &[]),
    ]],
    defaults: r#"{"type_vocab_size": 2, "rotary_emb_base": 1000}"#,
    settings: &[&[
        (keys::LAYERS, Count(&["num_hidden_layers", "n_layer"], Fallback::Required)),
        (
            keys::CONTEXT,
            Count(&["max_trained_positions", "max_position_embeddings", "n_positions"], Fallback::Required),
        ),
        (keys::WIDTH, Count(&["hidden_size", "n_embd"], Fallback::Required)),
        (keys::FEED_FORWARD, Count(&["intermediate_size", "n_inner"], Times(4, keys::WIDTH))),
        (keys::HEADS, Count(&["num_attention_heads", "n_head"], Fallback::Required)),
        (keys::HEAD_SIZE, Count(&["head_dim"], Quotient(keys::WIDTH, keys::HEADS))),
        (keys::VALUE_SIZE, Count(&[], Times(1, keys::HEAD_SIZE))),
        (EPSILON, Float("layer_norm_epsilon", Some(1e-12))),
        (EPSILON, Float("layer_norm_eps", None)),
    ]],
    fixed: &[
        settings::SILU,
        ("activation_function", &[r#""swiglu""#]),
        ("rotary_emb_fraction", &["1", "1.0"]),
        ("rotary_emb_interleaved", &["false"]),
        ("prenorm", &["false"]),
        ("causal", &["false"]),
        ("use_rms_norm", &["false"]),
        ("moe_every_n_layers", &["0"]),
    ],
    ropes: &["linear"],
    ..BERT_DIALECT
};

const MODERN_BERT: Family = Family {
    name: "modern-bert",
    dialects: &[MODERN_DIALECT, MODERN_RANKER],
    norm_bias: Absent,
    norms: Norms::BEFORE,
    position: Position::RopeHalves,
    pattern: Pattern::sliding(Sliding {
        full: Place::First,
        rope: SlidingRope::OwnBase(10_000.0),
        ..Sliding::every(3)
    }),
    parts: &[
        &parts::embedding_and_head(Absent),
        &parts::fused_attention(Absent),
        &parts::FUSED_FEED_FORWARD,
        &parts::MODERN_RANKING,
    ],
    adjust: |model, _| {
        model.first_norm = Some("token_embd_norm");
        model.layers[0].norms.before_mixer = None;
        model.ranking = Ranking::ModernBert;
        Ok(())
    },
    ..BERT
};

const MODERN_ENDS: [Name; 3] = [
    ("embeddings.tok_embeddings", "token_embd", &[]),
    ("embeddings.norm", "token_embd_norm", &[]),
    ("final_norm", "output_norm", &[]),
];

const MODERN_DIALECT: Dialect = Dialect {
    classes: &["ModernBertModel", "ModernBertForMaskedLM"],
    model_types: &["modernbert"],
    global_names: &MODERN_ENDS,
    layer_names: &[&[
        ("attn_norm", "attn_norm", &[]),
        ("attn.Wqkv", "attn_qkv", &[]),
        ("attn.Wo", "attn_output", &[]),
        ("mlp_norm", "ffn_norm", &[]),
        ("mlp.Wi", "ffn_up", &[]),
        ("mlp.Wo", "ffn_down", &[]),
    ]],
    skipped: &["head.", "decoder."],
    defaults: r#"{
        "local_attention": 128, "global_attn_every_n_layers": 3, "global_rope_theta": 160000, "local_rope_theta": 10000,
        "classifier_pooling": "cls"
    }"#,
    settings: &[
        settings::SIZES,
        settings::DENSE,
        &[
            (EPSILON, Float("norm_eps", Some(1e-5))),
            (keys::WINDOW, Count(&["local_attention"], Fallback::Required)),
            (keys::WINDOW_PERIOD, Count(&["global_attn_every_n_layers"], Fallback::Required)),
            ("rope.freq_base", Float("global_rope_theta", None)),
            ("rope.freq_base", Float("rope_parameters.full_attention.rope_theta", None)),
            ("rope.freq_base_swa", Float("global_rope_theta", None)),
            ("rope.freq_base_swa", Float("local_rope_theta", None)),
            ("rope.freq_base_swa", Float("rope_parameters.sliding_attention.rope_theta", None)),
        ],
    ],
    fixed: &[
        ("hidden_activation", settings::ANY_GELU.1),
        ("rope_parameters.full_attention.rope_type", &[r#""default""#]),
        ("rope_parameters.sliding_attention.rope_type", &[r#""default""#]),
    ],
    ropes: &[],
    lists_layers: true,
    finish: check_modern_layers,
    ..UNPAIRED_DIALECT
};

const MODERN_RANKER: Dialect = Dialect {
    classes: &["ModernBertForSequenceClassification"],
    model_types: &[],
    global_names: &[
        MODERN_ENDS[0],
        MODERN_ENDS[1],
        MODERN_ENDS[2],
        ("head.dense", "cls", &[]),
        ("head.norm", "cls.norm", &[]),
        ("classifier", "cls.output", &[]),
    ],
    skipped: &[],
    prepare: |translation| match (
        translation.config.text("classifier_pooling")?,
        translation.config.text("classifier_activation")?,
    ) {
        (Some("mean"), None | Some("gelu")) => Ok(()),
        (Some("mean"), Some(other)) => Err(translation.refuse(format!("classifier_activation is {other}"))),
        _ => Err(translation.refuse("classifier_pooling is not mean")),
    },
    ..MODERN_DIALECT
};

fn check_modern_layers(translation: &mut Translation) -> Result<()> {
    if translation.config.list("layer_types").is_empty() {
        return Ok(());
    }
    let are_full = translation.kinds("layer_types", &[("full_attention", true), ("sliding_attention", false)])?;
    let period = are_full.iter().skip(1).position(|&is_full| is_full).map_or(are_full.len(), |layer| layer + 1);
    if are_full.iter().enumerate().any(|(layer, &is_full)| is_full != Place::First.holds(layer, period)) {
        return Err(translation.refuse("layer_types has full attention at irregular places"));
    }
    translation.set(keys::WINDOW_PERIOD, period as u32);
    Ok(())
}
