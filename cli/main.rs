//! The `ggufkit` command line.

mod adapter;
mod cache;
mod commands;
mod compute;
mod corpus;
mod each;
mod gpus;
mod inputs;
mod links;
mod llama_flags;
mod model;
mod naming;
mod output;
mod placeholders;
mod pooling;
mod process;
mod runtime;
mod scripts;
mod sharding;
mod size;
mod verification;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use commands::{Command, Outcome};
use output::{Failure, Style};

const AFTER_HELP: &str = "\
Example:
  ggufkit quantize hf://openai-community/gpt2 gpt2-Q4_K_M.gguf Q4_K_M --verify

Exit status: 0 done, 1 a check failed, 2 a usage, input or I/O error.";

/// Convert, inspect, quantize and verify GGUF model files
#[derive(Debug, Parser)]
#[command(name = "ggufkit", version, after_help = AFTER_HELP, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    style: Style,
}

fn main() -> ExitCode {
    if let Some(status) = ggufkit_exec::isolate_chat_templates() {
        return status;
    }
    let arguments = match scripts::expand(std::env::args_os().collect()) {
        Ok(Some(arguments)) => llama_flags::translate(links::expand(arguments)),
        Ok(None) => return ExitCode::SUCCESS,
        Err(error) => {
            Failure::of(&error).report();
            return ExitCode::from(2);
        }
    };
    // In llama.cpp's tools, the last of a repeated flag counts.
    let matches = Cli::command().args_override_self(links::is_acting()).try_get_matches_from(&arguments);
    let matches = matches.unwrap_or_else(|error| refuse(&error, &arguments));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| refuse(&error, &arguments));
    cli.style.adopt();
    output::set_owes_json(
        matches.subcommand().is_some_and(|(_, flags)| matches!(flags.try_get_one("json"), Ok(Some(&true)))),
    );
    inputs::protect(&matches);
    let status = match process::prepare().and_then(|()| cli.command.run()) {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::CheckFailed) => 1,
        Err(error) if output::is_closed_pipe(&error) => 0,
        Err(error) => {
            Failure::of(&error).report();
            if let Some(ggufkit_exec::Error::GpuLost { .. }) = output::cause(&error) {
                process::exit_at_once(2);
            }
            2
        }
    };
    output::exit_event(status.into());
    ExitCode::from(status)
}

/// Ends a run whose `arguments` could not be parsed, or ask only for help.
fn refuse(error: &clap::Error, arguments: &[OsString]) -> ! {
    let has = |flag: &str| arguments.iter().take_while(|argument| *argument != "--").any(|argument| argument == flag);
    if error.use_stderr() {
        Style::only_events(has("--events")).adopt();
        output::set_owes_json(has("--json"));
        Failure::of_usage(error).report_to_programs();
    }
    if output::has_events() {
        process::exit_at_once(error.exit_code());
    }
    error.exit()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_well_formed_and_shows_an_example() {
        let cli = super::Cli::command();
        for command in cli.get_subcommands() {
            let example = format!("ggufkit {}", command.get_name());
            assert!(command.get_after_help().is_some_and(|help| help.to_string().contains(&example)), "{example}");
        }
        cli.debug_assert();
    }
}
