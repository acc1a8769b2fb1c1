//! From a checkpoint to a repository of quants.

mod card;
pub(crate) mod documents;
mod estimate;
mod folder;
mod input;
mod judge;
mod ladder;
mod manifest;
mod names;
mod notes;
mod outline;
pub(crate) mod own_text;
mod quant;
pub(super) mod report;
mod steps;
#[cfg_attr(not(feature = "hub"), path = "upload_absent.rs")]
mod upload;

use std::path::PathBuf;
use std::sync::Arc;

use ggufkit_gguf::{CheckpointOptions, Sharding};
use ggufkit_quant::Effort;

use self::notes::Concise;
pub use self::quant::Quant;
use self::report::Released;
use super::watch::Watch;
use crate::device::Device;
use crate::job::{self, CalibrationOptions, Observer, VerifyOptions};

/// The hub once refused larger files, and some mirrors still do.
const SHARD_BYTES: u64 = 50_000_000_000;

/// Fills a folder with all that a repository of quants holds, and perhaps uploads it.
///
/// What an earlier run finished from the same source and settings is kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Release {
    /// The model to read.
    pub source: PathBuf,
    /// Where the files go. It is made if need be.
    pub folder: PathBuf,
    /// How a checkpoint is read.
    pub checkpoint: CheckpointOptions,
    /// The quants to write. If there are none, a ladder that suits the model is written.
    pub quants: Vec<Quant>,
    /// Writes only `quants`, as one of several jobs. A later run without this writes the rest.
    pub is_partial: bool,
    /// How weights are rounded.
    pub rounding: Rounding,
    /// The text of the calibration and of the importance matrix.
    pub calibration: CalibrationOptions,
    /// The name of each quant, in which `{model}` and `{tag}` are replaced.
    pub name_template: String,
    /// How a large quant is cut into shards, which go into a folder named by its tag.
    pub sharding: Sharding,
    /// Whether a multimodal checkpoint's projector is written.
    pub projector: bool,
    /// What each quant must pass. Without a limit of its own, only a broken quant fails on its figures.
    pub verification: VerifyOptions,
    /// The `owner/repo` that the card's links and commands name. The default is that of `upload`, or of an earlier run.
    pub repository: Option<String>,
    /// Where the files are published.
    pub upload: Option<Upload>,
    /// Only plans.
    pub dry_run: bool,
}

/// How the quants of a release are rounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rounding {
    /// Against the running model: the best files.
    #[default]
    Calibrated,
    /// With an importance matrix, which takes one pass over the text.
    Weighted,
    /// Without a text. The release has no importance matrix.
    Plain,
}

/// Where a release is published.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upload {
    /// `hf://owner/repo`.
    pub address: String,
    /// Whether a repository that has to be made is public.
    pub is_public: bool,
    /// Deletes each quant from the folder once the hub has it.
    pub frees_files: bool,
}

impl Upload {
    /// To a repository that is private if it is new.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), is_public: false, frees_files: false }
    }
}

impl Release {
    /// The usual ladder, calibrated on the built-in text, and not uploaded.
    pub fn new(source: impl Into<PathBuf>, folder: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            folder: folder.into(),
            checkpoint: CheckpointOptions::default(),
            quants: Vec::new(),
            is_partial: false,
            rounding: Rounding::default(),
            calibration: CalibrationOptions::default(),
            name_template: names::DEFAULT_TEMPLATE.into(),
            sharding: Sharding { max_bytes: Some(SHARD_BYTES), ..Sharding::default() },
            projector: true,
            verification: VerifyOptions::default(),
            repository: None,
            upload: None,
            dry_run: false,
        }
    }

    /// Does the job. [`Released::passed`] tells whether every quant passed its verification.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Released> {
        let observer = Arc::new(Concise::new(observer.clone()));
        Watch::run(observer, |watch| self.execute(&watch.device(device), watch))
    }

    fn effort(&self, device: &Device) -> Effort {
        let usual = if device.gpus().is_empty() { Effort::Normal } else { Effort::High };
        self.calibration.effort.unwrap_or(usual)
    }

    fn frees_files(&self) -> bool {
        self.upload.as_ref().is_some_and(|upload| upload.frees_files)
    }
}
