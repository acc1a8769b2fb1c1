//! The flags that make `quantize` run the model: for a calibration, or to choose types for a size.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggufkit_exec::fit::Machine;
use ggufkit_exec::job::{CalibrationOptions, MemoryTarget};
use ggufkit_quant::{Effort, Target};

use crate::size;

#[derive(Debug, clap::Args)]
pub struct TuningArgs {
    /// Run the model on a text, and round each matrix to suit it: slower, and much closer to the original
    #[arg(long, conflicts_with = "prune_layers")]
    calibrate: bool,

    /// Calibrate on this text [default: a built-in mix of prose, code, chat and languages]
    #[arg(long, value_name = "FILE", conflicts_with = "prune_layers")]
    calibration_text: Option<PathBuf>,

    /// Calibrate on at most this many chunks of 512 tokens [default: 64]
    #[arg(long, value_name = "N", conflicts_with = "prune_layers")]
    calibration_chunks: Option<NonZeroUsize>,

    /// Calibrate this hard [default: normal]
    #[arg(long, value_enum, conflicts_with = "prune_layers")]
    effort: Option<EffortArg>,

    /// In place of TYPE: give each matrix the type that makes the best model of at most this size, or of each of several
    #[arg(long, value_name = "SIZE[,SIZE...]", value_parser = parse_size, value_delimiter = ',', conflicts_with_all = ["target_bpw", "pure", "prune_layers"])]
    target_size: Vec<NamedSize>,

    /// The same for a number of bits per weight
    #[arg(long, value_name = "N", value_parser = parse_bits, conflicts_with_all = ["pure", "prune_layers"])]
    target_bpw: Option<f64>,

    /// The same for the best model that llama.cpp can run wholly in this much free memory of a GPU, as `fit` predicts
    #[arg(long, value_name = "SIZE", value_parser = size::parse, conflicts_with_all = ["target_size", "target_bpw", "pure", "prune_layers"])]
    target_memory: Option<u64>,

    /// The context that must fit there too [default: the one that the model was trained for]
    #[arg(long, value_name = "N", requires = "target_memory")]
    target_context: Option<NonZeroU32>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum EffortArg {
    /// Round each matrix to suit its inputs
    Normal,
    /// Also weigh each error by its cost at the model's output: up to ten times as slow, and best on a GPU
    High,
}

impl From<EffortArg> for Effort {
    fn from(effort: EffortArg) -> Self {
        match effort {
            EffortArg::Normal => Self::Normal,
            EffortArg::High => Self::High,
        }
    }
}

/// A size, with the words that it was given in.
#[derive(Clone, Debug)]
pub struct NamedSize {
    pub name: String,
    pub bytes: u64,
}

fn parse_size(text: &str) -> Result<NamedSize, String> {
    Ok(NamedSize { name: text.split_whitespace().collect(), bytes: size::parse(text)? })
}

fn parse_bits(text: &str) -> Result<f64> {
    let bits = text.parse().ok().filter(|bits| *bits > 0.0 && *bits <= 32.0);
    bits.context("expected a number of bits above 0 and up to 32, such as 4.5")
}

impl TuningArgs {
    pub fn has_target(&self) -> bool {
        !self.target_size.is_empty() || self.target_bpw.is_some() || self.target_memory.is_some()
    }

    pub fn sizes(&self) -> &[NamedSize] {
        &self.target_size
    }

    pub fn bits_target(&self) -> Option<Target> {
        self.target_bpw.map(Target::BitsPerWeight)
    }

    pub fn memory_target(&self) -> Option<MemoryTarget> {
        let context = self.target_context.map_or(0, |tokens| tokens.get().into());
        self.target_memory.map(|bytes| MemoryTarget::new(Machine::new(None, vec![Some(bytes)]), context))
    }

    pub fn calibration(&self) -> Option<CalibrationOptions> {
        let mut options = CalibrationOptions::default();
        options.text = self.calibration_text.clone();
        options.chunks = self.calibration_chunks;
        options.effort = self.effort.map(Effort::from);
        (self.calibrate || options.text.is_some() || options.chunks.is_some() || options.effort.is_some())
            .then_some(options)
    }
}
