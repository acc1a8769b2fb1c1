//! The types of well-known metadata keys.

use std::fmt;

use crate::keys;
use crate::value::Value;
use crate::value::ValueType::{self, Bool, F32, I8, I32, String, U8, U16, U32};

/// The type that a key should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyType {
    /// The type of the value, or of its elements.
    pub element: ValueType,
    /// Whether it is an array.
    pub is_array: bool,
    /// Whether llama.cpp refuses any other type.
    pub is_strict: bool,
    /// Another form that loads: an array with this element type.
    alternative: Option<ValueType>,
}

const fn scalar(element: ValueType) -> KeyType {
    KeyType { element, is_array: false, is_strict: true, alternative: None }
}

const fn array(element: ValueType) -> KeyType {
    KeyType { is_array: true, ..scalar(element) }
}

const fn advisory(ty: KeyType) -> KeyType {
    KeyType { is_strict: false, ..ty }
}

/// Keys under the architecture's name that may hold a value for each layer.
pub(crate) const PER_LAYER_KEYS: &[&str] = &["feed_forward_length", "attention.head_count", "attention.head_count_kv"];
const PER_LAYER: KeyType = KeyType { alternative: Some(I32), ..scalar(U32) };

const GLOBAL: &[(KeyType, &[&str])] = &[
    (scalar(String), &[keys::ARCHITECTURE, keys::NAME, keys::TOKENIZER_MODEL, keys::TOKENIZER_PRE]),
    (scalar(U32), &[keys::ALIGNMENT, keys::FILE_TYPE]),
    (scalar(U16), &[keys::SPLIT_INDEX, keys::SPLIT_COUNT]),
    (scalar(I32), &[keys::SPLIT_TENSORS]),
    (scalar(Bool), &[keys::ADD_BOS, keys::ADD_EOS, keys::ADD_SPACE_PREFIX]),
    (scalar(Bool), &[keys::ADD_SEPARATOR, keys::REMOVE_EXTRA_SPACES, keys::LOWERCASE, keys::STRIP_ACCENTS]),
    (scalar(U32), &["tokenizer.ggml.token_type_count"]),
    (KeyType { alternative: Some(I8), ..array(U8) }, &[keys::CHARSMAP]),
    (array(String), &[keys::TOKENS, keys::MERGES]),
    (KeyType { alternative: Some(U32), ..array(I32) }, &[keys::TOKEN_TYPES]),
    (KeyType { alternative: Some(I32), ..array(F32) }, &[keys::SCORES]),
    (advisory(scalar(U32)), &[keys::QUANTIZATION_VERSION]),
    (
        advisory(scalar(I32)),
        &["general.sampling.top_k", "general.sampling.penalty_last_n", "general.sampling.mirostat"],
    ),
    (
        advisory(scalar(F32)),
        &[
            "general.sampling.temp",
            "general.sampling.top_p",
            "general.sampling.min_p",
            "general.sampling.xtc_probability",
            "general.sampling.xtc_threshold",
            "general.sampling.penalty_repeat",
            "general.sampling.mirostat_tau",
            "general.sampling.mirostat_eta",
        ],
    ),
    (advisory(array(String)), &["general.tags", "general.languages"]),
    (
        advisory(scalar(String)),
        &[
            keys::CHAT_TEMPLATE,
            keys::TYPE,
            "general.author",
            "general.basename",
            "general.description",
            "general.finetune",
            "general.license",
            "general.organization",
            "general.quantized_by",
            "general.sampling.sequence",
            keys::SIZE_LABEL,
            "general.url",
            "general.version",
        ],
    ),
];

/// Keys under the architecture's name.
const PER_ARCHITECTURE: &[(KeyType, &[&str])] = &[
    (PER_LAYER, PER_LAYER_KEYS),
    (
        scalar(U32),
        &[
            "block_count",
            "context_length",
            "embedding_length",
            "embedding_length_per_layer_input",
            "expert_count",
            "expert_gating_func",
            "expert_shared_count",
            "hash_layer_count",
            "interleave_moe_layer_step",
            "moe_latent_size",
            "n_deepstack_layers",
            "attention.key_length_mla",
            "attention.key_length_swa",
            "attention.kv_lora_rank",
            "attention.q_lora_rank",
            "attention.shared_kv_layers",
            "attention.value_length_mla",
            "attention.value_length_swa",
            "rope.dimension_count_swa",
            "shortconv.l_cache",
            "expert_used_count",
            "expert_group_count",
            "expert_group_used_count",
            "expert_shared_feed_forward_length",
            "full_attention_interval",
            "leading_dense_block_count",
            "nextn_predict_layers",
            "pooling_type",
            "vocab_size",
            "attention.key_length",
            "attention.value_length",
            "attention.sliding_window",
            "rope.dimension_count",
            "rope.scaling.original_context_length",
            "ssm.conv_kernel",
            "ssm.group_count",
            "ssm.inner_size",
            "ssm.state_size",
            "ssm.time_step_rank",
        ],
    ),
    (
        scalar(F32),
        &[
            "attention.layer_norm_epsilon",
            "attention.layer_norm_rms_epsilon",
            "attention.scale",
            "attention.temperature_scale",
            "attn_logit_softcapping",
            "embedding_scale",
            "expert_weights_scale",
            "rope.scaling.yarn_log_multiplier",
            "final_logit_softcapping",
            "logit_scale",
            "residual_scale",
            "rope.freq_base",
            "rope.freq_base_swa",
            "rope.scaling.attn_factor",
            "rope.scaling.factor",
        ],
    ),
    (scalar(Bool), &["attention.causal", "expert_weights_norm", "rope.scaling.finetuned", "use_parallel_residual"]),
    (KeyType { alternative: Some(U32), ..array(I32) }, &["rope.dimension_sections"]),
    (scalar(String), &["rope.scaling.type"]),
];

impl KeyType {
    /// The type of `key` in a model of `architecture`, if it is a well-known key.
    pub fn of(key: &str, architecture: &str) -> Option<Self> {
        if keys::is_token_id(key) {
            return Some(scalar(U32));
        }
        let find = |table: &[(Self, &[&str])], key| table.iter().find(|(_, keys)| keys.contains(&key)).map(|row| row.0);
        find(GLOBAL, key).or_else(|| find(PER_ARCHITECTURE, key.strip_prefix(architecture)?.strip_prefix('.')?))
    }

    /// The well-known keys of a model of `architecture`, but for the ids of tokens.
    pub fn well_known(architecture: &str) -> impl Iterator<Item = std::string::String> {
        let global = GLOBAL.iter().flat_map(|(_, keys)| *keys).map(|&key| key.to_owned());
        global
            .chain(PER_ARCHITECTURE.iter().flat_map(|(_, keys)| *keys).map(move |key| format!("{architecture}.{key}")))
    }

    /// Whether `value` has this type, or another that loads.
    pub fn accepts(&self, value: &Value) -> bool {
        match value.as_array().map(|array| array.element_type()) {
            None => !self.is_array && value.value_type() == self.element,
            Some(element) if element == self.element => self.is_array || self.alternative.is_some(),
            element => element == self.alternative,
        }
    }
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.element, if self.is_array { "[]" } else { "" })
    }
}
