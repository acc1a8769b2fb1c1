//! Everything that reaches the user: results on stdout, messages and progress on stderr.
//!
//! `println!` panics when its pipe is closed, so commands write through this module instead.

mod advice;
mod breakdown;
pub mod conversion;
mod events;
mod failure;
mod files;
mod interrupt;
pub mod perplexity;
pub mod progress;
mod style;
mod terminal;
pub mod verification;
pub mod written;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use ggufkit_exec::internal::render::escape_json;
pub use ggufkit_exec::internal::render::{Table, counted, escape, escape_lines, escape_markdown, list_files, value};
use serde::Serialize;

pub use self::advice::cause;
use self::events::Event;
pub(crate) use self::failure::usage;
pub use self::failure::{Failure, Usage, set_owes_json};
pub use self::files::{NewFolders, save};
pub use self::interrupt::advice_on_interrupt;
pub use self::style::{Style, has_events, is_quiet, is_verbose};
pub use self::terminal::Terminal;

/// A command's result. Its text and its JSON come from the same value.
pub trait Report: Serialize {
    /// The form for people, ending in a newline. Strings from files go through [`escape`] or a [`Table`].
    ///
    /// It is a few lines, unless [`is_verbose`].
    fn text(&self) -> String;

    /// Whether it says only that all went well, so that `-q` leaves it out. A report of data does not.
    fn is_receipt(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Format {
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `report`, unless `-q` leaves it out.
    pub fn print(self, report: &impl Report) -> Result<()> {
        if !self.json && is_quiet() && report.is_receipt() {
            return Ok(());
        }
        print_report(if self.json { json(report)? } else { report.text() })
    }

    /// Prints the `report` of a command that ends in `error`, which its JSON then holds too. Gives the error back.
    pub fn print_failed(self, report: &impl Report, error: anyhow::Error) -> anyhow::Error {
        #[derive(Serialize)]
        struct Failed<'a, R> {
            #[serde(flatten)]
            report: &'a R,
            error: Failure,
        }
        // That error matters more than one in printing.
        let _ = if self.json {
            json(&Failed { report, error: Failure::of(&error) }).and_then(print)
        } else {
            self.print(report)
        };
        error
    }
}

/// The columns that a table may take: those of the terminal, and otherwise 100.
pub fn width() -> usize {
    terminal_size::terminal_size_of(io::stdout()).map_or(100, |(columns, _)| columns.0.into())
}

/// `word` as a shell would have to be given it, for a command that the user can copy.
pub fn quoted(word: &str) -> String {
    let word = if word.starts_with('-') { format!("./{word}") } else { word.into() };
    shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into)
}

/// `value` as indented JSON that is safe for a terminal, with a final newline.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(escape_json(&serde_json::to_string_pretty(value)?) + "\n")
}

/// As [`json`], on one line.
pub fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(escape_json(&serde_json::to_string(value)?) + "\n")
}

/// Writes `bytes` to stdout at once. A closed pipe is an error that `main` turns into success.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    set_owes_json(false);
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()).context(StdoutFailed)
}

/// As [`print`], but a closed pipe is ignored, so that a failed check still sets the exit status.
pub fn print_report(rendered: String) -> Result<()> {
    print(rendered).or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

/// Writes `text`, which is already escaped, to stderr: for results that llama.cpp's tools put there.
pub fn print_to_stderr(text: &str) -> Result<()> {
    if has_events() {
        text.lines().for_each(|message| events::send(&Event::Message { level: "log", message }));
        return Ok(());
    }
    progress::suspend(|| io::stderr().write_all(text.as_bytes())).context("cannot write to standard error")
}

/// Marks errors on stdout, because a broken network connection is a broken pipe too.
#[derive(Debug)]
struct StdoutFailed;

impl Display for StdoutFailed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot write to standard output")
    }
}

/// Whether `error` says only that the reader of stdout has gone.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.is::<StdoutFailed>()
        && error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Tells the user of something that may make the result worse than they expect.
pub fn warn(message: impl Display) {
    remark("warning", &message.to_string());
}

/// Tells the user of something that was done for them.
pub fn note(message: impl Display) {
    remark("note", &message.to_string());
}

/// Tells the user of something that matters only under `-v`.
pub fn detail(message: impl Display) {
    if has_events() {
        remark("detail", &message.to_string());
    } else if is_verbose() {
        note(message);
    }
}

/// As [`note`], unless it has been said before: a sweep would repeat it for every test.
pub fn note_once(message: &str) {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SEEN.lock().unwrap_or_else(PoisonError::into_inner).insert(message.into()) {
        note(message);
    }
}

/// Ends the stream of events, if there is one.
pub fn exit_event(status: i32) {
    events::send(&Event::Exit { status });
}

fn remark(level: &str, message: &str) {
    if has_events() {
        events::send(&Event::Message { level, message });
    } else if !is_quiet() {
        tell(level, message);
    }
}

fn tell(level: &str, message: &str) {
    // If stderr cannot be written there is nowhere left to say so.
    let _ = progress::suspend(|| writeln!(io::stderr(), "{level}: {}", escape(message)));
}
