//! The commands. Each module has the command's `Args` and a `run` function.

mod bench;
mod completions;
mod conversion;
mod convert;
mod devices;
mod diff;
mod edit;
mod embed;
mod fit;
mod hash;
mod imatrix;
mod inspect;
mod links;
mod man;
mod merge;
mod next;
mod perplexity;
mod quantize;
mod release;
mod run;
mod split;
mod tokenize;
mod validate;
mod verify;

use anyhow::Result;

/// How a command that met no error ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The work was done and the answer is no: exit status 1.
    CheckFailed,
}

impl Outcome {
    pub fn of_check(passed: bool) -> Self {
        if passed { Self::Done } else { Self::CheckFailed }
    }
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    Inspect(inspect::Args),
    Validate(validate::Args),
    Edit(edit::Args),
    Diff(diff::Args),
    Hash(hash::Args),
    Split(split::Args),
    Merge(merge::Args),
    Convert(convert::Args),
    Quantize(Box<quantize::Args>),
    Release(Box<release::Args>),
    Imatrix(imatrix::Args),
    Verify(verify::Args),
    Perplexity(perplexity::Args),
    Bench(bench::Args),
    Fit(fit::Args),
    Run(run::Args),
    Embed(embed::Args),
    Devices(devices::Args),
    Tokenize(tokenize::Args),
    Links(links::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Inspect(args) => inspect::run(args),
            Self::Validate(args) => validate::run(args),
            Self::Edit(args) => edit::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Hash(args) => hash::run(args),
            Self::Split(args) => split::run(args),
            Self::Merge(args) => merge::run(args),
            Self::Convert(args) => convert::run(args),
            Self::Quantize(args) => quantize::run(*args),
            Self::Release(args) => release::run(*args),
            Self::Imatrix(args) => imatrix::run(args),
            Self::Verify(args) => verify::run(args),
            Self::Perplexity(args) => perplexity::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Fit(args) => fit::run(args),
            Self::Run(args) => run::run(args),
            Self::Embed(args) => embed::run(args),
            Self::Devices(args) => devices::run(args),
            Self::Tokenize(args) => tokenize::run(args),
            Self::Links(args) => links::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Man(args) => man::run(args),
        }
    }
}
