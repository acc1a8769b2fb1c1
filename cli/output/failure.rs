//! Why a command did not finish, for people and as JSON.

use std::sync::atomic::{AtomicBool, Ordering};

use ggufkit_exec::job::Refusal;
use serde::Serialize;

use super::events::{self, Event};
use super::{advice, style};

/// Whether `--json` was given and stdout is still empty, so that an error can be its one document.
static OWES_JSON: AtomicBool = AtomicBool::new(false);

pub fn set_owes_json(owes: bool) {
    OWES_JSON.store(owes, Ordering::Relaxed);
}

/// A fault in the arguments that shows only once they are parsed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// A [`Usage`] from the arguments of `format!`.
macro_rules! usage {
    ($($text:tt)+) => {
        $crate::output::Usage(format!($($text)+))
    };
}
pub(crate) use usage;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// The command line is wrong, or asks for what cannot be done.
    Usage,
    /// A file or a server could not be read or written.
    Io,
    /// Anything else, such as a damaged or unsupported model.
    Other,
    Interrupted,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    kind: Kind,
    message: String,
    /// What to do about it, unless the message says so.
    advice: Option<String>,
}

impl Failure {
    /// `error` and its causes, leaving out a cause that an outer message already quotes.
    pub fn of(error: &anyhow::Error) -> Self {
        let mut message = error.to_string();
        for cause in error.chain().skip(1).map(ToString::to_string) {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        let is_io = matches!(advice::cause(error), Some(ggufkit_gguf::Error::Io { .. }))
            || advice::cause::<std::io::Error>(error).is_some();
        let is_usage = error.is::<Usage>() || advice::cause::<Refusal>(error).is_some();
        let kind = match (is_usage, is_io) {
            (true, _) => Kind::Usage,
            (_, true) => Kind::Io,
            _ => Kind::Other,
        };
        Self { kind, message, advice: advice::for_error(error) }
    }

    pub fn of_usage(error: &clap::Error) -> Self {
        let text = error.to_string();
        let mut paragraphs = text.split("\n\n").map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
        let message = paragraphs.next().unwrap_or_default().trim_start_matches("error: ").into();
        let advice = paragraphs.find_map(|paragraph| Some(paragraph.strip_prefix("tip: ")?.into()));
        Self { kind: Kind::Usage, message, advice }
    }

    pub fn of_interrupt() -> Self {
        Self { kind: Kind::Interrupted, message: "interrupted".into(), advice: None }
    }

    /// Says it on stderr.
    pub fn tell(&self) {
        if style::has_events() {
            events::send(&Event::Error(self));
        } else {
            super::tell("error", &advice::added(self.message.clone(), self.advice.as_deref()));
        }
    }

    /// Says on stderr, and under `--json` on stdout, that the command ends with it.
    pub fn report(&self) {
        self.tell();
        self.print_if_owed();
    }

    /// The same where people are told in another way.
    pub fn report_to_programs(&self) {
        events::send(&Event::Error(self));
        self.print_if_owed();
    }

    fn print_if_owed(&self) {
        if OWES_JSON.load(Ordering::Relaxed) {
            // The exit status tells of the error in any case.
            let _ = super::json(&serde_json::json!({ "error": self })).and_then(super::print);
        }
    }
}
