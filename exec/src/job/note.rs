//! What a job tells its observer on the way.

use std::ops::Range;
use std::path::PathBuf;

use ggufkit_gguf::Totals;
use ggufkit_gguf::repository::Notice;
use ggufkit_quant::Target;

use crate::render::{counted, list_files};

/// How much a [`Note`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// A fact for programs, which people need not see.
    Detail,
    /// Something was done for the user.
    Info,
    /// The result may be worse than the user expects.
    Warning,
}

/// Something that a job has found or done. `Display` gives a sentence, which may hold any text from a file.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum Note {
    /// A wait for a remote model, or a doubt about the cache.
    #[error(transparent)]
    Repository(Notice),
    /// A doubt about a model that was read.
    #[error("{0}")]
    Source(String),
    /// Which matrices of a quantized checkpoint are read without loss.
    #[error("{0}")]
    Repacked(String),
    /// A doubt about an output that is planned.
    #[error("{0}")]
    Output(String),
    /// How much of an output an importance matrix covers.
    #[error("{0}")]
    Coverage(String),
    /// What concerns only some of a conversion's many outputs, and is summed up by another note.
    #[error("{0}")]
    Particular(String),
    /// A model runs otherwise than asked.
    #[error("{0}")]
    Device(String),

    /// A text file was not clean UTF-8.
    #[error("{}: {}", path.display(), changes.join(", "))]
    TextChanged { path: PathBuf, changes: Vec<String>, is_scored: bool },
    #[error("the model was trained for a context of {trained}, not {asked}")]
    BeyondTrainedContext { trained: usize, asked: usize },
    #[error("a context of {asked} has no effect, since {} was made with a context of {made}", file.display())]
    ContextOfLogits { file: PathBuf, made: usize, asked: usize },
    #[error("{model} has {} learned positions, so no sequence can be longer, whatever the context", super::fit::wording::grouped(*limit))]
    LearnedPositions { model: String, limit: u64 },
    #[error("{0} quantized tensors take the adapter, and are read as F16")]
    AdapterOnQuantized(usize),
    #[error("passed over {}, which is {kind}", path.display())]
    PassedOver { path: PathBuf, kind: &'static str },
    #[error("{key} is a new key that ggufkit does not know; is it meant to be {similar}?")]
    UnknownKey { key: String, similar: String },
    #[error("the chat template becomes the text {text:?}, which looks like the name of a file")]
    PathAsTemplate { text: String },
    #[error("no tensor name contains {0}")]
    NoTensorMatches(String),
    #[error("the model has no output.weight to cover, as its embedding is tied")]
    TiedOutput,

    #[error("{dataset}: the text has {}, not {asked}", counted(chunks, "chunk"))]
    ShortCalibrationText { dataset: String, chunks: usize, asked: usize },
    #[error("{0} tokens are few to calibrate on")]
    FewCalibrationTokens(usize),
    #[error("the verification scores the calibration text, which flatters the result")]
    ScoresCalibrationText,
    #[error("the importance matrix has no effect, since the calibration measures the same and more")]
    ImatrixSuperseded,
    #[error("{}: the calibration has no effect, since no matrix is rounded to blocks", .0.display())]
    NothingToCalibrate(PathBuf),
    #[error("the output takes {taken}; no larger type that would help fits {target}")]
    BelowTarget { taken: Target, target: Target },

    #[error("{} {}, which an earlier run wrote under this name", if *dry_run { "would remove" } else { "removed" }, list_files(files))]
    OldShardsRemoved { files: Vec<PathBuf>, dry_run: bool },
    #[error("not part of this output, though named like it, and left in place: {}", list_files(.0))]
    OldShardsLeft(Vec<PathBuf>),
    #[error("{}: restored the header from before an interrupted edit", .0.display())]
    HeaderRestored(PathBuf),
    #[error("with an alignment below 32, llama.cpp may abort on the file")]
    SmallAlignment,

    #[error("making {0}")]
    Making(String),
    #[error("some rows are no multiple of the usual blocks, and get other types in {}", .0.join(", "))]
    Fallbacks(Vec<String>),
    #[error("{} is not as it was written, and does not count as finished", .0.display())]
    ChangedSinceRelease(PathBuf),
    #[error("{} is not as ggufkit would write it, and is kept; delete it to get a new one", .0.display())]
    KeptAsChanged(PathBuf),
    #[error("in {place}, but not part of this release, and left in place: {}", list_files(files))]
    NotOfRelease { place: String, files: Vec<PathBuf> },
    #[error("{} holds the unfinished work of another run, and is not to be published", .0.display())]
    Unfinished(PathBuf),
    #[error("no quant passed, so the card and the manifest are still those of an earlier run")]
    CardOutdated,
    #[error(
        "the card in the folder and the one on the hub each have text of their own; the hub's stays in its history"
    )]
    CardsDiffer,
    #[error("there is no template for Ollama, since {0}; Ollama will guess one")]
    NoOllamaTemplate(String),
    #[error("{} keeps what is finished", .0.display())]
    KeepsRelease(PathBuf),

    /// The plan of a conversion's first output is settled.
    #[error("{} bytes of tensors become {}", from.bytes, to.bytes)]
    Planned { from: Totals, to: Totals },
    #[error("the calibration is kept in {} until its output is written", .0.display())]
    KeepsCalibration(PathBuf),
    #[error("each shard is kept as soon as it is whole")]
    KeepsShards,
    /// An unfinished importance matrix may be saved at `path` and as `copies`. It had `earlier` chunks to begin with.
    #[error("chunks {chunks:?} of the text are saved in {} on the way", path.display())]
    KeepsImatrix { path: PathBuf, copies: Vec<PathBuf>, earlier: u32, chunks: Range<usize> },

    /// Tasks, conversations or parts of them that are not scored.
    #[error("{0}")]
    LeftOut(String),
}

impl Note {
    /// How much it matters.
    pub fn level(&self) -> Level {
        match self {
            Self::Particular(_)
            | Self::Planned { .. }
            | Self::KeepsCalibration(_)
            | Self::KeepsShards
            | Self::KeepsRelease(_)
            | Self::KeepsImatrix { .. } => Level::Detail,
            Self::Repository(Notice::Retrying { .. } | Notice::RateLimited { .. } | Notice::WaitingForLock { .. })
            | Self::Repacked(_)
            | Self::Coverage(_)
            | Self::Device(_)
            | Self::TextChanged { .. }
            | Self::ContextOfLogits { .. }
            | Self::TiedOutput
            | Self::PassedOver { .. }
            | Self::AdapterOnQuantized(_)
            | Self::ShortCalibrationText { .. }
            | Self::ImatrixSuperseded
            | Self::BelowTarget { .. }
            | Self::OldShardsRemoved { .. }
            | Self::Making(_)
            | Self::Fallbacks(_)
            | Self::HeaderRestored(_) => Level::Info,
            Self::Repository(_)
            | Self::Source(_)
            | Self::Output(_)
            | Self::BeyondTrainedContext { .. }
            | Self::LearnedPositions { .. }
            | Self::NoTensorMatches(_)
            | Self::UnknownKey { .. }
            | Self::PathAsTemplate { .. }
            | Self::LeftOut(_)
            | Self::FewCalibrationTokens(_)
            | Self::ScoresCalibrationText
            | Self::NothingToCalibrate(_)
            | Self::OldShardsLeft(_)
            | Self::ChangedSinceRelease(_)
            | Self::KeptAsChanged(_)
            | Self::NotOfRelease { .. }
            | Self::Unfinished(_)
            | Self::CardOutdated
            | Self::CardsDiffer
            | Self::NoOllamaTemplate(_)
            | Self::SmallAlignment => Level::Warning,
        }
    }
}
