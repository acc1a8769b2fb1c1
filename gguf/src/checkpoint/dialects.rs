//! How transformers spells each family: its classes, tensor names and config keys.

use Reorder::*;
use Source::*;

/// The checkpoints of one family.
pub(super) struct Dialect {
    /// The family's name in the architecture table.
    pub family: &'static str,
    /// Values of `architectures` in config.json.
    pub classes: &'static [&'static str],
    /// Values of `model_type`, for a config that names no class.
    pub model_types: &'static [&'static str],
    /// The prefix of the decoder's tensors, which some checkpoints leave out.
    pub root: &'static str,
    /// What precedes a layer's number.
    pub layers: &'static str,
    pub global_names: &'static [Name],
    pub layer_names: &'static [Name],
    /// Buffers that hold no weights, named within the decoder or a layer.
    pub buffers: &'static [&'static str],
    /// The default of `tie_word_embeddings`.
    pub tied: bool,
    /// GGUF keys without the family's prefix. A row may refer to those above it.
    pub settings: &'static [(&'static str, Source)],
    /// Config keys that change the maths, with the values (as JSON) that GGUF can express.
    pub fixed: &'static [(&'static str, &'static [&'static str])],
}

/// A module's name in the checkpoint, its name in GGUF, and how its values move.
pub(super) type Name = (&'static str, &'static str, Reorder);

/// How a module's values move on the way to GGUF.
#[derive(Clone, Copy)]
pub(super) enum Reorder {
    Keep,
    /// The weight is stored as `[in, out]`.
    Transpose,
    /// The two halves of each head are interleaved, in the bias too. Holds the head count's key.
    RopePairs(&'static str),
}

/// Where a setting's value comes from.
pub(super) enum Source {
    /// The first of these config keys that is present, else the fallback.
    Count(&'static [&'static str], Fallback),
    /// The same for a float, with transformers' default.
    Float(&'static [&'static str], f32),
}

/// A count that config.json leaves out, in terms of earlier settings.
pub(super) enum Fallback {
    Required,
    Times(u32, &'static str),
    Quotient(&'static str, &'static str),
}

const WIDTH: &str = "embedding_length";
const HEADS: &str = "attention.head_count";
const KV_HEADS: &str = "attention.head_count_kv";
const HEAD_SIZE: &str = "attention.key_length";

pub(super) static DIALECTS: &[Dialect] = &[
    Dialect {
        family: "llama",
        classes: &["LlamaForCausalLM", "LLaMAForCausalLM", "MistralForCausalLM"],
        model_types: &["llama", "mistral"],
        root: "model.",
        layers: "layers.",
        global_names: &[
            ("embed_tokens", "token_embd", Keep),
            ("norm", "output_norm", Keep),
            ("lm_head", "output", Keep),
        ],
        layer_names: &[
            ("input_layernorm", "attn_norm", Keep),
            ("self_attn.q_proj", "attn_q", RopePairs(HEADS)),
            ("self_attn.k_proj", "attn_k", RopePairs(KV_HEADS)),
            ("self_attn.v_proj", "attn_v", Keep),
            ("self_attn.o_proj", "attn_output", Keep),
            ("post_attention_layernorm", "ffn_norm", Keep),
            ("mlp.gate_proj", "ffn_gate", Keep),
            ("mlp.up_proj", "ffn_up", Keep),
            ("mlp.down_proj", "ffn_down", Keep),
        ],
        buffers: &["rotary_emb.inv_freq", "self_attn.rotary_emb.inv_freq"],
        tied: false,
        settings: &[
            ("block_count", Count(&["num_hidden_layers"], Fallback::Required)),
            ("context_length", Count(&["max_position_embeddings", "max_sequence_length"], Fallback::Required)),
            (WIDTH, Count(&["hidden_size"], Fallback::Required)),
            ("feed_forward_length", Count(&["intermediate_size"], Fallback::Required)),
            (HEADS, Count(&["num_attention_heads"], Fallback::Required)),
            (KV_HEADS, Count(&["num_key_value_heads"], Fallback::Times(1, HEADS))),
            (
                "rope.freq_base",
                Float(&["rope_scaling.rope_theta", "rope_parameters.rope_theta", "rope_theta"], 10_000.0),
            ),
            ("attention.layer_norm_rms_epsilon", Float(&["rms_norm_eps"], 1e-6)),
            (HEAD_SIZE, Count(&["head_dim"], Fallback::Quotient(WIDTH, HEADS))),
            ("attention.value_length", Count(&[], Fallback::Times(1, HEAD_SIZE))),
            ("vocab_size", Count(&["vocab_size"], Fallback::Required)),
            ("rope.dimension_count", Count(&[], Fallback::Times(1, HEAD_SIZE))),
        ],
        fixed: &[
            ("hidden_act", &[r#""silu""#, r#""swish""#]),
            ("rope_interleaved", &["false"]),
            ("partial_rotary_factor", &["1", "1.0"]),
            ("rope_parameters.partial_rotary_factor", &["1", "1.0"]),
        ],
    },
    Dialect {
        family: "gpt2",
        classes: &["GPT2LMHeadModel"],
        model_types: &["gpt2"],
        root: "transformer.",
        layers: "h.",
        global_names: &[
            ("wte", "token_embd", Keep),
            ("wpe", "position_embd", Keep),
            ("ln_f", "output_norm", Keep),
            ("lm_head", "output", Keep),
        ],
        layer_names: &[
            ("ln_1", "attn_norm", Keep),
            ("attn.c_attn", "attn_qkv", Transpose),
            ("attn.c_proj", "attn_output", Transpose),
            ("ln_2", "ffn_norm", Keep),
            ("mlp.c_fc", "ffn_up", Transpose),
            ("mlp.c_proj", "ffn_down", Transpose),
        ],
        buffers: &["attn.bias", "attn.masked_bias"],
        tied: true,
        settings: &[
            ("block_count", Count(&["n_layer"], Fallback::Required)),
            ("context_length", Count(&["n_positions", "n_ctx"], Fallback::Required)),
            (WIDTH, Count(&["n_embd"], Fallback::Required)),
            ("feed_forward_length", Count(&["n_inner"], Fallback::Times(4, WIDTH))),
            (HEADS, Count(&["n_head"], Fallback::Required)),
            ("attention.layer_norm_epsilon", Float(&["layer_norm_epsilon"], 1e-5)),
        ],
        fixed: &[
            ("activation_function", &[r#""gelu_new""#, r#""gelu_pytorch_tanh""#, r#""gelu_fast""#]),
            ("scale_attn_weights", &["true"]),
            ("scale_attn_by_inverse_layer_idx", &["false"]),
            ("add_cross_attention", &["false"]),
        ],
    },
];

impl Dialect {
    /// The full name of one of the family's keys.
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.family)
    }

    /// The value of a count among `settings`, or zero if it has no row.
    pub fn count(&self, settings: &crate::Metadata, name: &str) -> u64 {
        settings.get(&self.key(name)).and_then(crate::Value::as_u64).unwrap_or(0)
    }
}
