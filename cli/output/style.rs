//! The flags that every command takes: how much is said, and whether to people or to a program.

use std::sync::OnceLock;

static STYLE: OnceLock<Style> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Messages")]
pub struct Style {
    /// Also print the details: every figure, check and note
    #[arg(short, long, global = true, overrides_with_all = ["verbose", "quiet"])]
    verbose: bool,

    /// Print only errors, failed checks and the data that was asked for
    #[arg(short, long, global = true, overrides_with_all = ["verbose", "quiet"])]
    quiet: bool,

    /// Write progress, notes and errors to stderr as JSON Lines
    #[arg(long, global = true, overrides_with = "events")]
    events: bool,
}

impl Style {
    /// For a command line that could not be parsed.
    pub fn only_events(events: bool) -> Self {
        Self { events, ..Self::default() }
    }

    /// Makes it that of the whole run. Call once, before any output.
    pub fn adopt(self) {
        STYLE.get_or_init(|| self);
    }
}

fn current() -> Style {
    STYLE.get().copied().unwrap_or_default()
}

pub fn is_verbose() -> bool {
    current().verbose
}

pub fn is_quiet() -> bool {
    // One may stand before the command, and the other after it.
    current().quiet && !current().verbose
}

/// Whether stderr holds JSON Lines, and nothing else.
pub fn has_events() -> bool {
    current().events
}
