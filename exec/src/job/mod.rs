//! Everything that the ggufkit program does, as values.
//!
//! Make a job with `new`, change its public fields, and `run` it. A model is named as on the command line: a GGUF file,
//! any shard of a set, a checkpoint folder, or `hf://owner/repo`. Each job gives a report, whose JSON is that of the
//! command's `--json`. An [`Observer`] hears of progress and [`Note`]s, and can cancel; `&()` ignores everything.
//!
//! A failed check is not an error: the report tells. After an [`Error`], no partial output is left.

mod adapter;
pub(crate) mod checks;
mod corpus;
mod devices;
mod diff;
mod edit;
mod embed;
mod error;
pub(crate) mod fit;
mod generate;
mod hash;
mod imatrix;
mod inspect;
mod naming;
mod note;
mod observer;
mod quantize;
pub(crate) mod release;
mod repack;
pub(crate) mod score;
mod selection;
mod source;
pub(crate) mod text_file;
mod validate;
pub(crate) mod verify;
mod vocabulary;
mod watch;
mod written;

pub use self::corpus::TextOptions;
pub use self::devices::ListDevices;
pub use self::diff::Diff;
pub use self::edit::{Assignment, Change, Edit};
pub use self::embed::Embed;
pub use self::error::{Error, Refusal, Result};
pub use self::fit::{Engine, Fit};
pub use self::generate::Generate;
pub use self::hash::{CheckHashes, Hash};
pub use self::imatrix::{CollectImatrix, ImatrixOutput, MergeImatrices};
pub use self::inspect::Inspect;
pub use self::naming::read_metadata_file;
pub use self::note::{Level, Note};
pub use self::observer::{Observer, Progress, Stage, Unit};
pub use self::quantize::{CalibrationOptions, MemoryTarget, Output, Quantize};
pub use self::release::{Quant, Release, Rounding, Upload};
pub use self::repack::{Merge, Split};
pub use self::score::tasks::{ScoreTasks, TaskKind};
pub use self::score::{CompareLogits, Score};
pub use self::selection::one_of_each_set;
pub use self::source::{Headers, open};
pub use self::validate::Validate;
pub use self::verify::chats::Chats;
pub use self::verify::{Verify, VerifyOptions};
pub use self::vocabulary::ConvertVocabulary;

/// What jobs give back.
pub mod report {
    pub use super::checks::{Check, Status, Verdict};
    pub use super::corpus::CorpusSummary;
    pub use super::devices::{Ceilings, CheckedKernel, CpuReport, Devices, GpuReport};
    pub use super::diff::{Differences, Form, KeyChange, TensorChange};
    pub use super::edit::{AppliedChange, Edited, EditedFile};
    pub use super::embed::Embeddings;
    pub use super::fit::report::*;
    pub use super::generate::Completion;
    pub use super::hash::{Digests, HashCheck, TensorDigest};
    pub use super::imatrix::report::*;
    pub use super::inspect::report::*;
    pub use super::quantize::report::*;
    pub use super::release::report::*;
    pub use super::score::report::*;
    pub use super::score::tasks::report::{Accuracy, TaskResult, TaskScores};
    pub use super::source::SourceFile;
    pub use super::validate::Validation;
    pub use super::verify::breakdown::{Category, PartFigures, Positions};
    pub use super::verify::report::*;
    pub use super::written::{Written, WrittenFile};
}
