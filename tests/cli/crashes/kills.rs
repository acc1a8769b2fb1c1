//! SIGKILL at random moments.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use super::jobs::{self, Job};
use super::trial::Trial;
use crate::support::Sandbox;

const KILLS: u32 = 20;

/// Starts the job. With `until_writing`, returns only when its folder has a new entry, or it has ended.
fn start(trial: &Trial, until_writing: bool) -> Child {
    let (names, mut command) = (trial.sandbox.names(), trial.sandbox.command(trial.job.arguments));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while until_writing && trial.sandbox.names() == names && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(100));
    }
    child
}

/// Kills `job` until [`KILLS`] signals have come before its end, and returns how many came amid its writes.
///
/// Writing is a short part of many jobs, so every other moment is counted from the first write.
fn kill_often(job: Job) -> u32 {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let mut trial = Trial::new(&sandbox, job);
    let mut spans = [false, true].map(|from_first_write| {
        trial.reset(true);
        let (mut child, clock) = (start(&trial, from_first_write), Instant::now());
        assert!(child.wait().unwrap().success(), "{}", job.arguments);
        clock.elapsed()
    });
    let (mut attempts, mut landed, mut midway) = (0, 0, 0);
    while landed < KILLS {
        assert!(attempts < 10 * KILLS, "{}: only {landed} of {attempts} kills came in time", job.arguments);
        let from_first_write = attempts % 2 == 1;
        let span = &mut spans[usize::from(from_first_write)];
        trial.reset(attempts % 4 < 2);
        let mut child = start(&trial, from_first_write);
        // One moment falls in each twentieth of the span.
        std::thread::sleep(span.mul_f64((f64::from(landed) + random.f64()) / f64::from(KILLS)));
        child.kill().unwrap();
        let status = child.wait().unwrap();
        let state = trial.assert_unharmed();
        if status.signal() == Some(rustix::process::Signal::KILL.as_raw()) {
            landed += 1;
            midway += u32::from(trial.is_midway(&state));
            trial.assert_next_run_finishes();
        } else {
            assert!(status.success(), "{}: {status}", job.arguments);
            // The machine is less busy than when the span was measured.
            *span = span.mul_f64(0.8);
        }
        attempts += 1;
    }
    println!("{}: {landed} of {attempts} kills landed, {midway} amid the writes", job.arguments);
    midway
}

fn kill_all(jobs: &[Job]) {
    let midway: u32 = jobs.iter().copied().map(kill_often).sum();
    assert!(midway > 0, "no kill came amid the writes");
}

#[test]
fn convert_and_quantize() {
    kill_all(jobs::CONVERSIONS);
}

#[test]
fn calibration() {
    kill_all(jobs::CALIBRATION);
}

#[test]
fn the_file_tools() {
    kill_all(jobs::FILE_TOOLS);
}

#[test]
fn imatrix_perplexity_and_verify() {
    kill_all(&[jobs::MEASUREMENTS, jobs::REPORT].concat());
}
