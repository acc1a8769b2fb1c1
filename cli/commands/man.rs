//! `man`: the help of every command as manual pages.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use serde::Serialize;

use super::Outcome;
use crate::Cli;
use crate::output::{self, Format, Report, escape};

const EXAMPLE: &str = "\
Examples:
  ggufkit man | man -l -
  ggufkit man ~/.local/share/man/man1 && man ggufkit-quantize";

/// Print the manual page, or write a page for each command
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLE, mut_arg("json", |json| json.requires("folder")))]
pub struct Args {
    /// The folder for the pages; it is created if need be [default: print the main page]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Pages {
    pages: Vec<String>,
}

impl Report for Pages {
    fn text(&self) -> String {
        self.pages.iter().map(|page| escape(page) + "\n").collect()
    }
}

pub fn run(Args { folder, format }: Args) -> Result<Outcome> {
    let mut main = Cli::command().disable_help_subcommand(true);
    main.build();
    let Some(folder) = folder else {
        output::print(page(&main)?.1)?;
        return Ok(Outcome::Done);
    };
    let pages = [&main].into_iter().chain(main.get_subcommands()).map(page).collect::<Result<Vec<_>>>()?;
    let files: Vec<_> = pages.into_iter().map(|(name, text)| (folder.join(name), text)).collect();
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    output::save(&files)?;
    format.print(&Pages { pages: files.iter().map(|(path, _)| path.display().to_string()).collect() })?;
    Ok(Outcome::Done)
}

/// The file name and the text of the page of `command`.
fn page(command: &Command) -> Result<(String, Vec<u8>)> {
    // clap_mangen would run the examples together as one paragraph.
    let man = Man::new(command.clone().after_help(None)).source(concat!("ggufkit ", env!("CARGO_PKG_VERSION")));
    let mut text = Vec::new();
    man.render(&mut text)?;
    closing_sections(&command.get_after_help().map(ToString::to_string).unwrap_or_default()).to_writer(&mut text)?;
    Ok((man.get_filename(), text))
}

/// The paragraphs that end a command's help: its notes, and then its examples.
fn closing_sections(help: &str) -> Roff {
    let (examples, notes): (Vec<_>, Vec<_>) = help.split("\n\n").partition(|text| text.starts_with("Example"));
    let mut roff = Roff::new();
    if !notes.is_empty() {
        roff.control("SH", ["NOTES"]);
    }
    for note in notes {
        roff.control("PP", []).text([roman(note)]);
    }
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.iter().flat_map(|example| example.lines().skip(1)) {
        roff.text([roman(line.trim_start())]);
    }
    roff.control("fi", []);
    roff
}
