//! `--lora`, for the commands that run one model.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::model::ModelArg;
use crate::output::usage;

#[derive(Debug, clap::Args)]
pub struct AdapterArgs {
    /// Merge this adapter into the model as it is read: a LoRA file, or for a checkpoint a PEFT folder
    // llama.cpp applies every one that is given, so a second must not take the place of the first.
    #[arg(long, value_name = "ADAPTER")]
    lora: Vec<ModelArg>,
}

impl AdapterArgs {
    pub fn path(mut self) -> Result<Option<PathBuf>> {
        ensure!(
            self.lora.len() <= 1,
            usage!("--lora takes one adapter; merge the others first, with `ggufkit convert --lora`")
        );
        Ok(self.lora.pop().map(Into::into))
    }
}
