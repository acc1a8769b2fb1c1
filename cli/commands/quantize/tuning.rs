//! The flags that make `quantize` run the model: for a calibration, or to choose types for a size.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ggufkit_exec::job::CalibrationOptions;
use ggufkit_quant::Target;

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

    /// In place of TYPE: give each matrix the type that makes the best model of at most this size
    #[arg(long, value_name = "SIZE", value_parser = size::parse, conflicts_with_all = ["target_bpw", "pure", "prune_layers"])]
    target_size: Option<u64>,

    /// The same for a number of bits per weight
    #[arg(long, value_name = "N", value_parser = parse_bits, conflicts_with_all = ["pure", "prune_layers"])]
    target_bpw: Option<f64>,
}

fn parse_bits(text: &str) -> Result<f64> {
    let bits = text.parse().ok().filter(|bits| *bits > 0.0 && *bits <= 32.0);
    bits.context("expected a number of bits above 0 and up to 32, such as 4.5")
}

impl TuningArgs {
    pub fn target(&self) -> Option<Target> {
        self.target_size.map(Target::Bytes).or(self.target_bpw.map(Target::BitsPerWeight))
    }

    pub fn calibration(&self) -> Option<CalibrationOptions> {
        let mut options = CalibrationOptions::default();
        options.text = self.calibration_text.clone();
        options.chunks = self.calibration_chunks;
        (self.calibrate || options.text.is_some() || options.chunks.is_some()).then_some(options)
    }
}
