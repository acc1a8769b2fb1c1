//! What can go wrong while reading or writing a model.

use std::io;
use std::path::{Path, PathBuf};

use crate::metadata::KeyError;
use crate::size::human;
use crate::tensor::ShapeError;

/// The result of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that names the file it is about.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused an operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// A verb, such as `read`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A file is not a sound GGUF file, or does not belong to its set.
    #[error("{}: {defect}; {}", path.display(), defect.remedy())]
    Format {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        defect: Defect,
    },
    /// A model or checkpoint is readable, but its contents cannot be used.
    #[error("{}: {problem}", path.display())]
    Model {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// An output was refused before anything was written.
    #[error("cannot write {}: {problem}", path.display())]
    Output {
        /// The output.
        path: PathBuf,
        /// Why it was refused.
        problem: String,
    },
    /// The caller asked for the work to stop.
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// For `map_err`: an I/O error met while trying to `action` the file at `path`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    /// An error about the contents of the model at `path`.
    pub fn model(path: &Path, problem: impl ToString) -> Self {
        Self::Model { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn format(path: &Path, defect: Defect) -> Self {
        Self::Format { path: path.into(), defect }
    }

    /// An output that is refused before anything is written.
    pub fn output(path: &Path, problem: impl Into<String>) -> Self {
        Self::Output { path: path.into(), problem: problem.into() }
    }
}

/// A fault in a GGUF container or a shard set.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum Defect {
    #[error("this is {kind}, not a GGUF file")]
    NotGguf { kind: &'static str, remedy: &'static str },
    #[error("this is GGUF version {0}, and only versions 2 and 3 can be read")]
    Version(u32),
    #[error("this is a big-endian GGUF file, whose tensor data can be used only on a big-endian machine")]
    BigEndian,
    #[error(
        "the header is truncated or damaged: {what} at byte {offset} needs {needed} bytes, and the file has {left} more"
    )]
    HeaderCut { what: String, offset: u64, needed: u64, left: u64 },
    #[error("{what} is {value}, above the limit of {limit}")]
    Limit { what: String, value: u64, limit: u64 },
    #[error("{problem} (at byte {offset})")]
    Malformed { problem: String, offset: u64 },
    #[error("{kind} {name} appears twice")]
    Duplicate { kind: &'static str, name: String },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Shape(#[from] ShapeError),
    #[error("the file is truncated: {} of its {} are missing, from tensor {tensor} on", human(*missing), human(*expected))]
    DataCut { tensor: String, expected: u64, missing: u64 },
    #[error("the data of tensors {first} and {second} overlap")]
    Overlap { first: String, second: String },
    #[error("a second GGUF file starts at byte {0}: shards were joined with `cat`, which does not merge them")]
    Concatenated(u64),
    #[error("this is one raw piece of a GGUF file that was cut into {0} parts")]
    RawPiece(u64),
    #[error("this is shard {index} of {count}, but its name does not end in -{index:05}-of-{count:05}.gguf")]
    ShardName { index: u64, count: u64 },
    #[error("shard {index} of {count} is missing")]
    MissingShard { index: u64, count: u64 },
    #[error("this shard does not belong to the set: {0}")]
    ForeignShard(String),
    #[error("a crash interrupted an edit of its header")]
    InterruptedEdit,
}

impl Defect {
    /// What the user can do about it.
    pub fn remedy(&self) -> String {
        match self {
            Self::NotGguf { remedy, .. } => remedy,
            Self::Version(_) => "convert the model again from its checkpoint",
            Self::BigEndian => "`ggufkit inspect` reads its header; for anything else use a little-endian copy",
            Self::HeaderCut { .. } | Self::DataCut { .. } => "download or copy the file again",
            Self::Concatenated(offset) => {
                return format!(
                    "give the original shards to `ggufkit merge`; `head -c {offset}` and `tail -c +{}` part them again",
                    offset + 1
                );
            }
            Self::RawPiece(count) => {
                return format!(
                    "join the pieces in order: `cat NAME.gguf.part1of{count} … NAME.gguf.part{count}of{count} > NAME.gguf`"
                );
            }
            Self::ShardName { .. } => "restore the name so that the other shards can be found",
            Self::MissingShard { .. } => "put every shard of the set in one folder",
            Self::InterruptedEdit => "run `ggufkit edit FILE`, which restores the old header",
            Self::ForeignShard(_) => "get all shards again from one source",
            _ => "the file is damaged or was written wrongly: get a fresh copy, or convert the model again",
        }
        .into()
    }
}
