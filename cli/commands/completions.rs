//! `completions`: a script that lets a shell complete commands and flags.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Outcome;
use crate::{Cli, output};

const EXAMPLE: &str = "\
Examples:
  ggufkit completions bash > ~/.local/share/bash-completion/completions/ggufkit
  ggufkit completions zsh > ~/.zfunc/_ggufkit
  ggufkit completions fish > ~/.config/fish/completions/ggufkit.fish";

/// Print the completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Result<Outcome> {
    // The generator panics if a write fails, so it does not get stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    output::print(script)?;
    Ok(Outcome::Done)
}
