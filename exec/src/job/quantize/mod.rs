//! Converting and quantizing.

mod aim;
mod announce;
mod coverage;
mod projector;
pub(super) mod report;
mod rounds;
mod steps;
mod tuning;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use ggufkit_gguf::{CheckpointOptions, FileType, Sharding};
use ggufkit_quant::{Effort, Recipe, Target};

pub use self::aim::MemoryTarget;
use self::report::Conversion;
pub(super) use self::rounds::bytes_read;
use super::watch::Watch;
use crate::device::Device;
use crate::job::{self, Observer, VerifyOptions};

/// Writes a checkpoint or a GGUF file as one or more GGUF files, in one pass over its data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantize {
    /// The model to read.
    pub source: PathBuf,
    /// How a checkpoint is read.
    pub checkpoint: CheckpointOptions,
    /// Writes a multimodal checkpoint's projector, and not its text model.
    pub projector: bool,
    /// Gives Q8_0 to the text model's matrices that a checkpoint stores as FP8, whatever the preset.
    pub fp8_as_q8: bool,
    /// What is written.
    pub outputs: Vec<Output>,
    /// How each output is cut into shards.
    pub sharding: Sharding,
    /// Gives each output the shards that the source has, in place of `sharding`.
    pub keep_split: bool,
    /// Writes only this shard, counted from 1, and reads only the data that it needs.
    pub only_shard: Option<NonZeroUsize>,
    /// Gives each shard its name as soon as it is whole, and keeps those that an earlier run of this job finished.
    pub resume: bool,
    /// Runs the model on a text, and rounds each matrix to suit it.
    pub calibration: Option<CalibrationOptions>,
    /// In place of the preset, gives each matrix the type that makes the best model of this size.
    pub target: Option<Target>,
    /// The same for the best model that fits a machine.
    pub memory_target: Option<MemoryTarget>,
    /// Then compares the outputs with the source, and times them.
    pub verification: Option<VerifyOptions>,
    /// Only plans.
    pub dry_run: bool,
}

/// One output of a conversion.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// The file, or the name from which shards take theirs.
    pub path: PathBuf,
    /// The types of its tensors. The job sets [`Recipe::calibration`] and [`Recipe::effort`].
    pub recipe: Recipe,
    /// As [`Quantize::target`], for this output alone. One survey of the model serves all outputs.
    pub target: Option<Target>,
}

impl Output {
    /// `recipe`, written at `path`.
    pub fn new(path: impl Into<PathBuf>, recipe: Recipe) -> Self {
        Self { path: path.into(), recipe, target: None }
    }
}

/// What a model is calibrated on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CalibrationOptions {
    /// A text file. The default is a built-in mix of prose, code, chat and languages.
    pub text: Option<PathBuf>,
    /// The most chunks of 512 tokens. The default is 64.
    pub chunks: Option<NonZeroUsize>,
    /// How hard it works. The default is normal, except in a release on a GPU.
    pub effort: Option<Effort>,
}

impl Quantize {
    /// One file with this preset. `None` keeps the precision of the source.
    pub fn new(source: impl Into<PathBuf>, output: impl Into<PathBuf>, preset: impl Into<Option<FileType>>) -> Self {
        Self::with_outputs(source, vec![Output::new(output, Recipe::new(preset.into()))])
    }

    /// Any number of files, each with its own recipe.
    pub fn with_outputs(source: impl Into<PathBuf>, outputs: Vec<Output>) -> Self {
        Self {
            source: source.into(),
            checkpoint: CheckpointOptions::default(),
            projector: false,
            fp8_as_q8: false,
            outputs,
            sharding: Sharding::default(),
            keep_split: false,
            only_shard: None,
            resume: false,
            calibration: None,
            target: None,
            memory_target: None,
            verification: None,
            dry_run: false,
        }
    }

    /// The same with a calibration, by default on the built-in text.
    #[must_use]
    pub fn calibrate(mut self) -> Self {
        self.calibration.get_or_insert_default();
        self
    }

    /// The same with a verification, by default on the built-in text.
    #[must_use]
    pub fn verify(mut self) -> Self {
        self.verification.get_or_insert_default();
        self
    }

    /// Whether it runs the model. If not, it uses only the threads of its device.
    pub fn runs_model(&self) -> bool {
        self.is_tuned() || (self.verification.is_some() && !self.dry_run)
    }

    /// Does the job. [`Conversion::passed`] tells how a verification ended.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<Conversion> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn is_tuned(&self) -> bool {
        self.calibration.is_some() || self.has_aim()
    }

    fn goes_by_shard(&self) -> bool {
        self.only_shard.is_some() || self.resume
    }

    fn may_write_shards(&self) -> bool {
        let Sharding { max_bytes, max_tensors, metadata_first, always, cuts } = &self.sharding;
        self.keep_split
            || max_bytes.is_some()
            || max_tensors.is_some()
            || *metadata_first
            || *always
            || !cuts.is_empty()
    }
}
