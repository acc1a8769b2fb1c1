//! The commands. Each module has the command's `Args` and a `run` function.

mod inspect;
mod tokenize;

use anyhow::Result;

/// How a command that met no error ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The work was done and the answer is no: exit status 1.
    CheckFailed,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Inspect(inspect::Args),
    Tokenize(tokenize::Args),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Inspect(args) => inspect::run(args),
            Self::Tokenize(args) => tokenize::run(args),
        }
    }
}
