//! What can go wrong while running a model.

use std::path::PathBuf;

use crate::fit::{PlacementError, Usage};

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum Error {
    #[error(transparent)]
    Source(#[from] ggufkit_gguf::Error),
    #[error("cannot start {threads} threads: {cause}")]
    Threads { threads: usize, cause: String },
    #[error("cannot allocate {} for {purpose}; use a smaller context", crate::render::size::human(*bytes as u64))]
    Memory { purpose: &'static str, bytes: u128 },
    #[error(
        "{}: NaN or infinity first appears in {place}; the model's weights are damaged: get a fresh copy, or convert it again",
        path.display()
    )]
    NotFinite { path: PathBuf, place: String },
    #[error(
        "{}: activations overflow f32 in {place}, although the weights are finite. The largest that leads there is {largest:.1e}, in tensor {tensor}; compare that tensor and the scale settings with the source model's, and convert it again",
        path.display()
    )]
    Overflow { path: PathBuf, place: String, tensor: String, largest: f32 },
    #[error(
        "{}: the weights are finite, but the queries, keys or values of {place} overflow f16, whose range ends at 65504; keep them in f32 with --f32-cache",
        path.display()
    )]
    CacheRange { path: PathBuf, place: String },
    #[error(
        "{}: tensor {tensor} has a weight of {largest:.1e}, and a GPU multiplies batches in f16, whose range ends at 65504; use --backend cpu, or keep that tensor there with -ot {tensor}=CPU",
        path.display()
    )]
    WeightRange { path: PathBuf, tensor: String, largest: f32 },
    #[error("{}: a context of {asked} tokens is beyond the {limit} that are available", path.display())]
    Context { path: PathBuf, asked: usize, limit: usize },
    #[error("{}: token {token} is outside the vocabulary of {vocabulary}", path.display())]
    Token { path: PathBuf, token: u32, vocabulary: usize },
    #[error(
        "the text has {tokens} tokens, and a context of {context} needs at least {needed}; use a longer text or a smaller context"
    )]
    TextTooShort { tokens: usize, context: usize, needed: usize },
    #[error("{}: {problem}", path.display())]
    LogitsFile { path: PathBuf, problem: String },
    #[error("a context of {0} leaves nothing to score; the least is 4")]
    ContextTooSmall(usize),
    #[error("{} cannot be compared with {}: {difference}", path.display(), reference.display())]
    Vocabulary { path: PathBuf, reference: PathBuf, difference: String },
    #[error(
        "{}: even one layer at a time, this needs {} of memory (weights {}, cache {}, working buffers {}) and {} is available; use a smaller context or allow more memory",
        path.display(),
        megabytes(needed.total()),
        megabytes(needed.weights),
        megabytes(needed.cache.saturating_add(needed.state)),
        megabytes(needed.compute),
        megabytes(*available)
    )]
    Budget { path: PathBuf, needed: Usage, available: u64 },
    #[error(
        "{}: this calibration needs {} of memory and {} is available; allow more memory, or use fewer threads",
        path.display(),
        megabytes(*needed),
        megabytes(*available)
    )]
    CalibrationMemory { path: PathBuf, needed: u64, available: u64 },
    #[error(transparent)]
    Placement(#[from] PlacementError),
    #[error("no GPU can be used: {0}")]
    NoGpu(String),
    #[error("{device} could not allocate {}", megabytes(*bytes))]
    GpuMemory { device: String, bytes: u64 },
    #[error("{device} stopped working: {cause}; run again, or use the CPU")]
    GpuLost { device: String, cause: String },
    #[error("{name} is {value}; expected {expected}")]
    Variable { name: &'static str, value: String, expected: String },
    #[error("cancelled")]
    Cancelled,
    #[error("{} is an encoder, which gives vectors and predicts no tokens; `embed` runs it", path.display())]
    Encoder { path: PathBuf },
    #[error("{}: {problem}", path.display())]
    Pooling { path: PathBuf, problem: &'static str },
    #[error("{}: its cache cannot be {ty}, since {problem}", path.display())]
    CacheType { path: PathBuf, ty: ggufkit_gguf::TensorType, problem: String },
}

pub(crate) fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
