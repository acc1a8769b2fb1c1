//! Names of the metadata keys that more than one module uses.

#![allow(missing_docs, reason = "each constant is its own description")]

pub const ARCHITECTURE: &str = "general.architecture";
pub const TYPE: &str = "general.type";
pub const NAME: &str = "general.name";
pub const SIZE_LABEL: &str = "general.size_label";
pub const ALIGNMENT: &str = "general.alignment";
pub const FILE_TYPE: &str = "general.file_type";
pub const QUANTIZATION_VERSION: &str = "general.quantization_version";

pub const SPLIT_INDEX: &str = "split.no";
pub const SPLIT_COUNT: &str = "split.count";
pub const SPLIT_TENSORS: &str = "split.tensors.count";
/// Ours: the same string in every shard of a set. Other loaders ignore it.
pub const SET_ID: &str = "ggufkit.split.set_id";
/// Ours: a digest of the source data that this shard was encoded from.
pub const SOURCE_ID: &str = "ggufkit.split.source_id";

pub const TOKENIZER_MODEL: &str = "tokenizer.ggml.model";
pub const TOKENIZER_PRE: &str = "tokenizer.ggml.pre";
pub const TOKENS: &str = "tokenizer.ggml.tokens";
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub const SCORES: &str = "tokenizer.ggml.scores";
pub const MERGES: &str = "tokenizer.ggml.merges";
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub const REMOVE_EXTRA_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
pub const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
pub const CHAT_TEMPLATE: &str = "tokenizer.chat_template";

/// The role of the separator for [`token_id`], as GGUF spells it.
pub const SEPARATOR: &str = "seperator";

/// The key that holds the id of a special token, such as `bos` or `padding`.
pub fn token_id(role: &str) -> String {
    format!("tokenizer.ggml.{role}_token_id")
}

/// Whether [`token_id`] gives `key` for some role.
pub(crate) fn is_token_id(key: &str) -> bool {
    key.starts_with("tokenizer.ggml.") && key.ends_with("_token_id")
}
