//! Signals, resource limits and the environment.

use anyhow::{Context, Result};

use crate::output;

/// Makes an interrupted run clean up after itself. Call once, before any output or thread is started.
pub fn prepare() -> Result<()> {
    #[cfg(target_os = "linux")]
    skip_display_search();
    #[cfg(unix)]
    raise_open_file_limit();
    handle_signals().context("cannot install the signal handlers")
}

/// Mesa orders GPUs by asking the display, and prints errors if there is no desktop session to ask.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "the layer is switched only by the environment")]
fn skip_display_search() {
    let wanted_by = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    if wanted_by.iter().all(|name| std::env::var_os(name).is_none()) {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

fn stop(status: i32) -> ! {
    let finished = ggufkit_gguf::internal::abandon_and_list_finished();
    let advice = output::advice_on_interrupt(&finished);
    // A release moves what it has finished.
    if finished.iter().any(|file| !file.exists()) {
        output::note("interrupted");
    } else if !finished.is_empty() {
        output::note(format!("interrupted; written and kept: {}", output::list_files(&finished)));
    } else if advice.is_empty() {
        output::note("interrupted; no partial output was kept");
    } else {
        output::note("interrupted before any output was written");
    }
    advice.iter().for_each(output::note);
    output::Failure::of_interrupt().report_to_programs();
    exit_at_once(status)
}

/// Skips the exit handlers of libraries. A GPU driver's can wait for ever on a device that is busy or lost.
pub fn exit_at_once(status: i32) -> ! {
    output::exit_event(status);
    #[cfg(unix)]
    signal_hook::low_level::exit(status);
    #[cfg(not(unix))]
    std::process::exit(status)
}

#[cfg(unix)]
fn handle_signals() -> Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        // Catching SIGXFSZ is enough: the write that passed `ulimit -f` then fails with an error.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            stop(128 + signal);
        }
    })?;
    Ok(())
}

#[cfg(windows)]
fn handle_signals() -> Result<()> {
    Ok(ctrlc::set_handler(|| stop(130))?)
}

/// Every shard of a set is open at once, and the usual soft limit is 256 or 1024 files.
#[cfg(unix)]
fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    // macOS reports no hard limit, yet refuses a soft limit above this one.
    const MACOS_OPEN_MAX: u64 = 10_240;
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    for wanted in maximum.into_iter().chain([MACOS_OPEN_MAX]).filter(|&wanted| wanted > current) {
        if setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}
