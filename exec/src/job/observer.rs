//! Following a job, and stopping it.

use std::sync::Arc;

use super::note::Note;

/// Hears what a job is doing. Several threads may call it at once.
///
/// A job keeps a clone of its observer, so put one that has state in an [`Arc`]. Once a job has returned an error, the
/// observer hears no more of it.
pub trait Observer: Send + Sync {
    /// A stage has begun, advanced or ended.
    fn progress(&self, _progress: &Progress) {}

    /// Something has happened that a user may want to know.
    fn note(&self, _note: &Note) {}

    /// Whether the job should stop. It is asked very often, and once true must stay so.
    ///
    /// The job then fails with an error that [is cancelled](super::Error::is_cancelled). Outputs that were finished
    /// stay, and so do downloads and a calibration's folder, from which a later run goes on.
    fn is_cancelled(&self) -> bool {
        false
    }
}

impl Observer for () {}

impl<T: Observer + ?Sized> Observer for Arc<T> {
    fn progress(&self, progress: &Progress) {
        (**self).progress(progress);
    }

    fn note(&self, note: &Note) {
        (**self).note(note);
    }

    fn is_cancelled(&self) -> bool {
        (**self).is_cancelled()
    }
}

/// How far a stage is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done.
    pub stage: Stage,
    /// The file that is downloaded or uploaded, or the GPU that is checked. Otherwise it is empty.
    pub subject: &'a str,
    /// In the stage's [unit](Stage::unit).
    pub done: u64,
    /// In the same unit.
    pub total: u64,
    /// Whether the stage has ended, perhaps unfinished.
    pub is_over: bool,
}

/// A long part of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum Stage {
    Downloading,
    Reading,
    CheckingData,
    Hashing,
    ComparingData,
    Copying,
    Writing,
    MeasuringSensitivity,
    Calibrating,
    Collecting,
    Scoring,
    ComparingLogits,
    Verifying,
    CheckingKernels,
    Uploading,
}

/// What a stage counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unit {
    /// Bytes of tensor data.
    Bytes,
    /// Tokens of a text.
    Tokens,
    /// A GPU's kernels.
    Kernels,
    /// Equal shares of the estimated work.
    Shares,
}

impl Stage {
    /// What it counts.
    pub fn unit(self) -> Unit {
        match self {
            Self::Downloading
            | Self::Reading
            | Self::CheckingData
            | Self::Hashing
            | Self::ComparingData
            | Self::Copying
            | Self::Uploading
            | Self::Writing => Unit::Bytes,
            Self::Collecting | Self::Scoring | Self::ComparingLogits | Self::Verifying => Unit::Tokens,
            Self::MeasuringSensitivity | Self::Calibrating => Unit::Shares,
            Self::CheckingKernels => Unit::Kernels,
        }
    }

    /// A word or two for a progress bar.
    pub fn label(self) -> &'static str {
        match self {
            Self::Downloading => "Downloading",
            Self::Uploading => "Uploading",
            Self::Reading => "Reading",
            Self::CheckingData | Self::CheckingKernels => "Checking",
            Self::Hashing => "Hashing",
            Self::ComparingData | Self::ComparingLogits => "Comparing",
            Self::Copying => "Copying",
            Self::Writing => "Writing",
            Self::MeasuringSensitivity => "Measuring sensitivity",
            Self::Calibrating => "Calibrating",
            Self::Collecting => "Collecting",
            Self::Scoring => "Scoring",
            Self::Verifying => "Verifying",
        }
    }
}
