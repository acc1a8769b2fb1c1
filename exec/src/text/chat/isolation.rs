//! Rendering in a process of its own.
//!
//! One step of a template can take any amount of memory, time or stack, and the engine counts only
//! steps. A thread cannot be stopped, and a failed allocation or a full stack ends the whole process.
//! So the program starts a copy of itself, which reads a request as JSON and watches its own work.

use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{ChatError, ChatTemplate, Conversation, jinja};
use crate::host::{ProcessUsage, usage};

/// The first argument of a copy.
const FLAG: &str = "--render-chat-template";
/// Published templates take about a millisecond and a megabyte.
const SECONDS: f32 = 0.75;
const MEBIBYTES: u64 = 128;
const STACK_BYTES: usize = 16 << 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

static ENABLED: AtomicBool = AtomicBool::new(false);

/// tests/interop/compare_templates.py sends these too.
#[derive(Serialize, Deserialize)]
struct Request {
    template: ChatTemplate,
    conversation: Conversation,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Prompt(String),
    Failed(String),
    Stopped(String),
}

/// Makes every later [`ChatTemplate::render`] run in a copy of this program, which is stopped after
/// 0.75 seconds of processor time or at 128 MiB. A program that opens models from strangers should start with it.
///
/// In such a copy this does the rendering, and gives the status that `main` must return at once.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     if let Some(status) = ggufkit_exec::isolate_chat_templates() {
///         return status;
///     }
///     // The program's own work.
///     std::process::ExitCode::SUCCESS
/// }
/// ```
#[must_use]
pub fn isolate_chat_templates() -> Option<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        return Some(if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::from(2) });
    }
    ENABLED.store(true, Ordering::Relaxed);
    None
}

pub(super) fn is_enabled() -> bool {
    ENABLED.load(Ordering::Relaxed)
}

pub(super) fn render(template: &ChatTemplate, conversation: &Conversation) -> Result<String, ChatError> {
    let request = Request { template: template.clone(), conversation: conversation.clone() };
    match ask(&request).map_err(ChatError::Process)? {
        Reply::Prompt(prompt) => Ok(prompt),
        Reply::Failed(problem) => Err(ChatError::Template(problem)),
        Reply::Stopped(reason) => Err(ChatError::Stopped(reason)),
    }
}

fn ask(request: &Request) -> io::Result<Reply> {
    let request = serde_json::to_vec(request)?;
    let mut command = Command::new(std::env::current_exe()?);
    let mut copy = command.arg(FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    // A copy that ends before it has read everything gives no reply either.
    let _ = copy.stdin.take().map(|mut input| input.write_all(&request));
    Ok(serde_json::from_slice(&copy.wait_with_output()?.stdout).unwrap_or_else(|_| crashed()))
}

fn crashed() -> Reply {
    Reply::Stopped("it ran out of memory or stack".into())
}

fn serve() -> io::Result<()> {
    let Request { template, conversation } = serde_json::from_reader(io::stdin().lock())?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || drop(sender.send(jinja::render(&template, &conversation))))?;

    let start = Instant::now();
    let reply = loop {
        match receiver.recv_timeout(BETWEEN_LOOKS) {
            Ok(Ok(prompt)) => break Reply::Prompt(prompt),
            Ok(Err(ChatError::Stopped(reason))) => break Reply::Stopped(reason),
            Ok(Err(ChatError::Template(problem))) => break Reply::Failed(problem),
            Ok(Err(other)) => break Reply::Failed(other.to_string()),
            Err(RecvTimeoutError::Disconnected) => break crashed(),
            Err(RecvTimeoutError::Timeout) => {}
        }
        // Time on the clock would stop a good template on a busy machine, so it is only the fallback.
        let used = usage().unwrap_or(ProcessUsage { resident_bytes: 0, processor_time: start.elapsed() });
        if used.resident_bytes > MEBIBYTES << 20 {
            break Reply::Stopped(format!("it takes more than {MEBIBYTES} MiB of memory"));
        }
        if used.processor_time.as_secs_f32() > SECONDS {
            break Reply::Stopped(format!("it did not finish within {SECONDS} seconds"));
        }
    };
    let mut output = io::stdout().lock();
    output.write_all(&serde_json::to_vec(&reply)?).and_then(|()| output.flush())
}
