//! `--events`: all that would go to stderr, as one JSON object a line.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ggufkit_exec::job::{Progress, Stage, Unit};
use serde::Serialize;

use super::failure::Failure;

/// The least time between two `progress` events of one stage.
const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Begin(Step<'a>),
    Progress(Step<'a>),
    End(Step<'a>),
    /// `level` is `detail`, `note`, `warning`, or `log` for a line of one of llama.cpp's tools.
    Message {
        level: &'a str,
        message: &'a str,
    },
    Error(&'a Failure),
    Exit {
        status: i32,
    },
}

#[derive(Serialize)]
pub struct Step<'a> {
    stage: Stage,
    subject: &'a str,
    done: u64,
    total: u64,
    unit: Unit,
}

/// Does nothing without `--events`.
pub fn send(event: &Event) {
    if let Some(Ok(line)) = super::style::has_events().then(|| super::json_line(event)) {
        let written = io::stderr().write_all(line.as_bytes());
        if written.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            // The program that follows the events has gone, and nobody waits for the result.
            #[cfg(unix)]
            let _ = signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
        }
    }
}

pub fn progress(&Progress { stage, subject, done, total, is_over, .. }: &Progress) {
    /// When each running stage was last told of.
    static TOLD: LazyLock<Mutex<HashMap<(Stage, String), Instant>>> = LazyLock::new(Mutex::default);
    let mut told = TOLD.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (stage, subject.to_owned());
    let step = || Step { stage, subject, done, total, unit: stage.unit() };
    match told.get(&key) {
        None => send(&Event::Begin(step())),
        Some(_) if is_over => {}
        Some(last) if last.elapsed() < INTERVAL => return,
        Some(_) => send(&Event::Progress(step())),
    }
    if is_over {
        send(&Event::End(step()));
        told.remove(&key);
    } else {
        told.insert(key, Instant::now());
    }
}
