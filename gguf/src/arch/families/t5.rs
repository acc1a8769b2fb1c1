//! T5, whole or as its encoder alone.

use super::llama::{UNPAIRED, UNPAIRED_DIALECT};
use super::terms::Source::{Count, Float, Natural};
use super::terms::*;
use crate::arch::dialect::ENCODER_LAYERS;
use crate::limits;

pub(super) const FAMILIES: &[Family] = &[T5_ENCODER, T5];

const BUCKETS: &str = "attention.relative_buckets_count";
const DECODER_LAYERS: &str = "decoder_block_count";

const T5_ENCODER: Family = Family {
    name: "t5encoder",
    dialects: &[ENCODER_DIALECT],
    stacks: Stacks::FirstOfTwo,
    position: Position::Unencoded,
    // A block without a gate has a ReLU.
    activation: Activation::Gelu,
    parts: &[&parts::embedding_and_head(Optional), &parts::T5_LAYER],
    adjust: adjust_encoder,
    ..UNPAIRED
};

const T5: Family = Family {
    name: "t5",
    dialects: &[T5_DIALECT],
    stacks: Stacks::EncoderAndDecoder,
    parts: &[&parts::embedding_and_head(Optional), &parts::T5_LAYER, &parts::CROSS_ATTENTION, &parts::DECODER_NORM],
    adjust: |model, keys| {
        model.decoder_layers = keys.count_or(DECODER_LAYERS, model.layers.len())?;
        keys.check(DECODER_LAYERS, model.decoder_layers as u64 <= limits::LAYERS, "is above the limit")?;
        adjust_encoder(model, keys)
    },
    ..T5_ENCODER
};

fn adjust_encoder(model: &mut Description, keys: &Keys) -> Result<(), KeyError> {
    let buckets = keys.positive(BUCKETS)?;
    keys.check(BUCKETS, (4..512).contains(&buckets), "must be from 4 to 511")?;
    model.final_norm = Some("enc.output_norm");
    for attention in model.attentions_mut() {
        attention.scale = 1.0;
        attention.distance_buckets = buckets;
    }
    Ok(())
}

const SELF_ATTENTION: &[Name] = &[
    ("layer.0.layer_norm", "attn_norm", &[]),
    ("layer.0.SelfAttention.q", "attn_q", &[]),
    ("layer.0.SelfAttention.k", "attn_k", &[]),
    ("layer.0.SelfAttention.v", "attn_v", &[]),
    ("layer.0.SelfAttention.o", "attn_o", &[]),
    ("layer.0.SelfAttention.relative_attention_bias", "attn_rel_b", &[]),
];

const ENCODER_FEED_FORWARD: &[Name] = &[
    ("layer.1.layer_norm", "ffn_norm", &[]),
    ("layer.1.DenseReluDense.wi", "ffn_up", &[]),
    ("layer.1.DenseReluDense.wi_0", "ffn_gate", &[]),
    ("layer.1.DenseReluDense.wi_1", "ffn_up", &[]),
    ("layer.1.DenseReluDense.wo", "ffn_down", &[]),
];

const REST_OF_DECODER: &[Name] = &[
    ("layer.1.layer_norm", "cross_attn_norm", &[]),
    ("layer.1.EncDecAttention.q", "cross_attn_q", &[]),
    ("layer.1.EncDecAttention.k", "cross_attn_k", &[]),
    ("layer.1.EncDecAttention.v", "cross_attn_v", &[]),
    ("layer.1.EncDecAttention.o", "cross_attn_o", &[]),
    ("layer.2.layer_norm", "ffn_norm", &[]),
    ("layer.2.DenseReluDense.wi", "ffn_up", &[]),
    ("layer.2.DenseReluDense.wi_0", "ffn_gate", &[]),
    ("layer.2.DenseReluDense.wi_1", "ffn_up", &[]),
    ("layer.2.DenseReluDense.wo", "ffn_down", &[]),
];

const SIZES: &[Setting] = &[
    (keys::LAYERS, Count(&["num_layers"], Fallback::Required)),
    (keys::CONTEXT, Count(&["n_positions"], Fallback::Required)),
    (keys::WIDTH, Count(&["d_model"], Fallback::Required)),
    (keys::FEED_FORWARD, Count(&["d_ff"], Fallback::Required)),
    (keys::HEADS, Count(&["num_heads"], Fallback::Required)),
    (keys::HEAD_SIZE, Count(&["d_kv"], Fallback::Required)),
    (keys::VALUE_SIZE, Count(&["d_kv"], Fallback::Required)),
    (BUCKETS, Count(&["relative_attention_num_buckets"], Fallback::Required)),
    ("attention.layer_norm_epsilon", Float("layer_norm_epsilon", Some(1e-6))),
    ("attention.layer_norm_rms_epsilon", Float("layer_norm_epsilon", Some(1e-6))),
];

const ENDS: &[Name] = &[
    ("shared", "token_embd", &[]),
    ("encoder.embed_tokens", "token_embd", &[]),
    ("encoder.final_layer_norm", "enc.output_norm", &[]),
    ("decoder.embed_tokens", "token_embd", &[]),
    ("decoder.final_layer_norm", "dec.output_norm", &[]),
    ("lm_head", "output", &[]),
];

const ENCODER_DIALECT: Dialect = Dialect {
    classes: &["T5EncoderModel", "MT5EncoderModel", "UMT5EncoderModel"],
    model_types: &[],
    layers: ENCODER_LAYERS,
    global_names: ENDS,
    layer_names: &[SELF_ATTENTION, ENCODER_FEED_FORWARD],
    skipped: &["decoder.", "lm_head."],
    defaults: r#"{"n_positions": 512, "d_kv": 64, "relative_attention_num_buckets": 32, "tie_word_embeddings": true}"#,
    settings: &[SIZES],
    fixed: &[("feed_forward_proj", &[r#""relu""#, r#""gated-gelu""#]), ("relative_attention_max_distance", &["128"])],
    ropes: &[],
    tokenizer_class: TokenizerClass::Usually("T5Tokenizer"),
    ..UNPAIRED_DIALECT
};

const T5_DIALECT: Dialect = Dialect {
    classes: &[
        "T5ForConditionalGeneration",
        "T5WithLMHeadModel",
        "MT5ForConditionalGeneration",
        "UMT5ForConditionalGeneration",
    ],
    model_types: &["t5", "mt5", "umt5"],
    decoder_names: &[SELF_ATTENTION, REST_OF_DECODER],
    // The first releases hold this, and nothing ever read it.
    skipped: &["decoder.block.0.layer.1.EncDecAttention.relative_attention_bias."],
    settings: &[
        SIZES,
        &[
            (DECODER_LAYERS, Count(&["num_decoder_layers"], Fallback::Times(1, keys::LAYERS))),
            ("decoder_start_token_id", Natural("decoder_start_token_id")),
        ],
    ],
    ..ENCODER_DIALECT
};
