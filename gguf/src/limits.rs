//! Bounds on what a model's files may declare. Each lies far above real files; docs/limits.md lists them.

/// Metadata keys in one file.
pub const KEYS: u64 = 1 << 16;
/// Tensors in one file.
pub const TENSORS: u64 = 1 << 20;
/// Bytes in a key or a tensor name.
pub const NAME_BYTES: u64 = 65_535;
/// Bytes in a GGUF or safetensors header, and in each other file of a checkpoint.
pub const HEADER_BYTES: u64 = 256 << 20;
/// Levels of arrays inside arrays.
pub const ARRAY_DEPTH: u64 = 8;
/// Dimensions of a tensor. llama.cpp stops at four.
pub const RANK: u64 = 8;
/// The offset of a tensor's data. It leaves room to add a header and a tensor of 63 bits.
pub const DATA_OFFSET: u64 = 1 << 62;
/// The value of `general.alignment`.
pub const ALIGNMENT: u64 = 1 << 24;
/// Shards in a set; the count is stored in 16 bits.
pub const SHARDS: u64 = 65_535;
/// Layers in a model.
pub const LAYERS: u64 = 4096;
/// Rows in a checkpoint's token embedding.
pub const CHECKPOINT_TOKENS: u64 = 1 << 22;
/// Weights in a row of a checkpoint's quantized matrix.
pub const QUANTIZED_COLUMNS: u64 = 1 << 20;
/// Bytes in the pickle of a `pytorch_model.bin`, which does not hold the tensors' data.
pub const PICKLE_BYTES: u64 = 16 << 20;
/// Instructions in that pickle. A tensor takes about 32.
pub const PICKLE_INSTRUCTIONS: u64 = 1 << 20;
/// Entries in the zip archive of a `pytorch_model.bin`.
pub const ARCHIVE_ENTRIES: u64 = 1 << 16;
/// Bytes in the name of such an entry, below the archive's folder.
pub const ARCHIVE_NAME_BYTES: u64 = 256;
/// Bytes in a token of tekken.json or of a file of tiktoken ranks.
pub const RANKED_TOKEN_BYTES: u64 = 4096;
/// Chat templates of a checkpoint.
pub const CHAT_TEMPLATES: u64 = 1000;
/// Bytes in a chat template.
pub const TEMPLATE_BYTES: u64 = 1 << 20;
/// Names, operators, literals and runs of text in a chat template.
pub const TEMPLATE_TOKENS: u64 = 1 << 15;
/// Bytes in a file of tasks, of conversations, or of texts to embed.
pub const LIST_BYTES: u64 = 128 << 20;
/// Lines in a file of tasks.
pub const TASK_LINES: u64 = 1 << 20;
/// Bytes in a file of metadata overrides.
pub const METADATA_FILE_BYTES: u64 = 1 << 20;
/// Bytes in a release's card, manifest and other small files, and in an answer of the hub.
pub const DOCUMENT_BYTES: u64 = 32 << 20;
/// Bytes in all files that a release's manifest lists.
pub const RELEASE_BYTES: u64 = 1 << 50;
/// Entries in an adapter's `rank_pattern` or `alpha_pattern`.
pub const ADAPTER_PATTERNS: u64 = 4096;
