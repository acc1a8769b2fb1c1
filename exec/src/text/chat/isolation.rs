//! Rendering in a process of its own.
//!
//! One step of a template can take any amount of memory, time or stack, and the engine counts only
//! steps. A thread cannot be stopped, and a failed allocation or a full stack ends the whole process.
//! So the program starts a copy of itself, which reads each request as a line of JSON and watches its own work.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitCode, Stdio};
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
/// A copy that has grown by more than this takes no further request.
const KEPT_BYTES: u64 = 16 << 20;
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
struct Reply {
    #[serde(flatten)]
    outcome: Outcome,
    /// Whether the copy ends after this.
    is_last: bool,
}

#[derive(Serialize, Deserialize)]
enum Outcome {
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

/// A copy of this program that waits for requests. It ends when it is dropped.
pub(super) struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    fn start() -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process =
            command.arg(FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let requests = process.stdin.take().expect("it was given a pipe");
        let replies = BufReader::new(process.stdout.take().expect("it was given a pipe"));
        Ok(Self { process, requests, replies })
    }

    fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        let request = serde_json::to_string(request)? + "\n";
        // A copy that ends before it has read everything gives no reply either.
        let _ = self.requests.write_all(request.as_bytes());
        let mut reply = Vec::new();
        self.replies.read_until(b'\n', &mut reply)?;
        Ok(serde_json::from_slice(&reply).unwrap_or_else(|_| Reply { outcome: crashed(), is_last: true }))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Renders in the `idle` worker or in a new one, and leaves it there if it can take another request.
pub(super) fn render(
    idle: &mut Option<Worker>,
    template: &ChatTemplate,
    conversation: &Conversation,
) -> Result<String, ChatError> {
    let mut worker = idle.take().map_or_else(Worker::start, Ok).map_err(ChatError::Process)?;
    let request = Request { template: template.clone(), conversation: conversation.clone() };
    let reply = worker.ask(&request).map_err(ChatError::Process)?;
    if !reply.is_last {
        *idle = Some(worker);
    }
    match reply.outcome {
        Outcome::Prompt(prompt) => Ok(prompt),
        Outcome::Failed(problem) => Err(ChatError::Template(problem)),
        Outcome::Stopped(reason) => Err(ChatError::Stopped(reason)),
    }
}

fn crashed() -> Outcome {
    Outcome::Stopped("it ran out of memory or stack".into())
}

fn serve() -> io::Result<()> {
    let start = Instant::now();
    // Time on the clock would stop a good template on a busy machine, so it is only the fallback.
    let used = || usage().unwrap_or(ProcessUsage { resident_bytes: 0, processor_time: start.elapsed() });
    let resident_at_start = used().resident_bytes;

    for request in io::stdin().lines() {
        let outcome = render_within_limits(serde_json::from_str(&request?)?, used)?;
        // A stopped template is still running, and memory that one has left behind would count against the next.
        let is_last = matches!(outcome, Outcome::Stopped(_)) || used().resident_bytes > resident_at_start + KEPT_BYTES;
        let reply = serde_json::to_string(&Reply { outcome, is_last })? + "\n";
        let mut output = io::stdout().lock();
        output.write_all(reply.as_bytes())?;
        output.flush()?;
        if is_last {
            break;
        }
    }
    Ok(())
}

fn render_within_limits(request: Request, used: impl Fn() -> ProcessUsage) -> io::Result<Outcome> {
    let time_before = used().processor_time;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || drop(sender.send(jinja::render(&request.template, &request.conversation))))?;

    Ok(loop {
        match receiver.recv_timeout(BETWEEN_LOOKS) {
            Ok(Ok(prompt)) => break Outcome::Prompt(prompt),
            Ok(Err(ChatError::Stopped(reason))) => break Outcome::Stopped(reason),
            Ok(Err(ChatError::Template(problem))) => break Outcome::Failed(problem),
            Ok(Err(other)) => break Outcome::Failed(other.to_string()),
            Err(RecvTimeoutError::Disconnected) => break crashed(),
            Err(RecvTimeoutError::Timeout) => {}
        }
        let used = used();
        if used.resident_bytes > MEBIBYTES << 20 {
            break Outcome::Stopped(format!("it takes more than {MEBIBYTES} MiB of memory"));
        }
        if used.processor_time.saturating_sub(time_before).as_secs_f32() > SECONDS {
            break Outcome::Stopped(format!("it did not finish within {SECONDS} seconds"));
        }
    })
}
