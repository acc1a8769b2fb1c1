//! The observer of every job: a bar for each stage, and a line for each note, as `-v`, `-q` and `--events` allow.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use ggufkit_exec::job::{Level, Note, Observer, Progress, Stage, Unit};
use ggufkit_gguf::Totals;

use super::progress::{self, Logged};
use super::{advice, events, interrupt};

#[derive(Clone, Copy)]
pub struct Terminal;

fn bar(&Progress { stage, subject, total, .. }: &Progress) -> Logged {
    let label = if subject.is_empty() { stage.label() } else { subject };
    Logged::new(match stage.unit() {
        Unit::Bytes => progress::bytes(label, total),
        Unit::Tokens => progress::count(label, total, "tokens"),
        Unit::Kernels => progress::count(label, total, "kernels"),
        _ => progress::share(label, total),
    })
}

impl Observer for Terminal {
    fn progress(&self, progress: &Progress) {
        if super::has_events() {
            return events::progress(progress);
        }
        static BARS: LazyLock<Mutex<HashMap<(Stage, String), Logged>>> = LazyLock::new(Mutex::default);
        let mut bars = BARS.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (progress.stage, progress.subject.to_owned());
        if progress.is_over {
            bars.remove(&key);
            return;
        }
        bars.entry(key).or_insert_with(|| bar(progress)).set(progress.done, progress.total);
    }

    fn note(&self, note: &Note) {
        let message = advice::added(note.to_string(), advice::for_note(note));
        match (note, note.level()) {
            (Note::Planned { from, to }, _) => log_sizes(*from, *to),
            (Note::Device(_), _) => super::note_once(&message),
            (_, Level::Detail) => {
                interrupt::remember(note);
                super::detail(message);
            }
            (_, Level::Info) => super::note(message),
            (_, Level::Warning) => super::warn(message),
        }
    }
}

/// The two lines of llama-quantize's log that scripts read.
fn log_sizes(from: Totals, to: Totals) {
    if !crate::links::is_acting() {
        return;
    }
    for (label, totals) in [("model", from), ("quant", to)] {
        let mebibytes = totals.bytes as f64 / f64::from(1 << 20);
        let bpw = totals.bits_per_weight();
        // If stderr cannot be written there is nowhere left to say so.
        let _ = super::print_to_stderr(&format!(
            "llama_model_quantize_impl: {label} size  = {mebibytes:8.2} MiB ({bpw:.2} BPW)\n"
        ));
    }
}
