//! Checks of a model's headers. What llama.cpp 9222 would refuse to load is an error.

mod adapter;
mod container;
mod family;
pub(crate) mod label;
mod loader;
mod model;
pub(crate) mod output;
mod projector;
pub(crate) mod template;
mod types;
mod vocabulary;

use std::fmt;

pub(crate) use container::MAPPED_ALIGNMENT;
pub use container::check_container;
pub use model::check_model;
pub use output::Faults;
pub(crate) use output::{misalignment, raise_alignment};
pub use projector::check_projector_fits;
pub(crate) use template::with_syntax_tree;
pub(crate) use vocabulary::{PHI3_NAMES, PHI3_TOKENS};

use crate::error::{Defect, Error};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The model will not load, or will give wrong results.
    Error,
    /// It loads, but something is probably amiss.
    Warning,
    /// Something was not checked, or matters only to some tools.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// One result of validation.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// A stable name for this kind of finding, such as `missing-tensor`.
    pub code: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}

/// The remedy for a fault that no edit can mend.
pub(crate) const RECONVERT: &str = "convert the model again from its checkpoint, or get a fresh copy";

/// The code of an error that builds of llama.cpp after 9222 do not have.
pub(crate) const NEEDS_NEWER: &str = "needs-newer-llama-cpp";

impl Finding {
    /// A finding of [`Severity::Error`].
    pub fn error(code: &'static str, message: impl ToString, remedy: impl ToString) -> Self {
        Self { code, severity: Severity::Error, message: message.to_string(), remedy: remedy.to_string() }
    }

    /// A finding of [`Severity::Warning`].
    pub fn warning(code: &'static str, message: impl ToString, remedy: impl ToString) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message, remedy) }
    }

    /// A finding of [`Severity::Note`].
    pub fn note(code: &'static str, message: impl ToString, remedy: impl ToString) -> Self {
        Self { severity: Severity::Note, ..Self::error(code, message, remedy) }
    }

    /// The finding for a file that could not be opened because of what it holds. Any other error,
    /// such as a missing file, comes back as it is.
    pub fn from_error(error: Error) -> Result<Self, Error> {
        match error {
            Error::Format { path, defect } => {
                Ok(Self::error(code_of(&defect), format!("{}: {defect}", path.display()), defect.remedy()))
            }
            other => Err(other),
        }
    }
}

fn code_of(defect: &Defect) -> &'static str {
    match defect {
        Defect::NotGguf { .. } => "not-gguf",
        Defect::Version(_) => "unsupported-version",
        Defect::BigEndian => "big-endian",
        Defect::HeaderCut { .. } | Defect::DataCut { .. } => "truncated",
        Defect::Limit { .. } => "over-limit",
        Defect::Malformed { .. } => "malformed-header",
        Defect::Duplicate { .. } => "duplicate-name",
        Defect::Key(_) => "bad-key",
        Defect::Shape(_) => "bad-shape",
        Defect::Overlap { .. } => "bad-offset",
        Defect::Concatenated(_) => "concatenated",
        Defect::RawPiece(_) => "raw-piece",
        Defect::ShardName { .. } => "shard-name",
        Defect::MissingShard { .. } => "missing-shard",
        Defect::ForeignShard(_) => "foreign-shard",
        Defect::InterruptedEdit => "interrupted-edit",
    }
}
