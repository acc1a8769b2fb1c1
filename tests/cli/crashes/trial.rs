//! A job in its folder, and what that folder may hold after a run that was cut short.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::jobs::Job;
use crate::support::Sandbox;

/// What stands under an output's name before the run. `perplexity` replaces only a file that starts so.
const EARLIER: &[u8] = b"_logits_ or any other earlier result";

/// The contents of each entry of a folder: for a link its target, and for a folder nothing.
pub type Snapshot = BTreeMap<String, Vec<u8>>;

pub fn snapshot(sandbox: &Sandbox) -> Snapshot {
    let contents = |path: &Path| match fs::read_link(path) {
        Ok(target) => target.into_os_string().into_encoded_bytes(),
        Err(_) if path.is_dir() => Vec::new(),
        Err(_) => fs::read(path).unwrap(),
    };
    let entry = |name: String| {
        let mut bytes = contents(&sandbox.path(&name));
        // A report gives speeds, which differ from run to run.
        if name.ends_with(".md") {
            bytes.retain(|byte| !byte.is_ascii_digit());
        }
        (name, bytes)
    };
    sandbox.names().into_iter().map(entry).collect()
}

/// Whether `name` is one that a killed run may leave: a hidden file, or a calibration to resume.
pub fn is_leftover(name: &str) -> bool {
    name.starts_with('.') || name.ends_with(".calibration")
}

pub struct Trial<'a> {
    pub sandbox: &'a Sandbox,
    pub job: Job,
    inputs: Snapshot,
    /// The folder as [`reset`](Self::reset) left it.
    before: Snapshot,
    /// The folder after a run that nothing disturbed.
    finished: Snapshot,
}

impl<'a> Trial<'a> {
    pub fn new(sandbox: &'a Sandbox, job: Job) -> Self {
        (job.inputs)(sandbox);
        let inputs = snapshot(sandbox);
        sandbox.run(job.arguments).ok();
        let finished = snapshot(sandbox);
        assert!(finished != inputs && !finished.keys().any(|name| is_leftover(name)), "{}", job.arguments);
        Self { sandbox, job, inputs, before: Snapshot::new(), finished }
    }

    /// Undoes a finished run, and perhaps puts an earlier result under the name of each output.
    pub fn reset(&mut self, with_earlier: bool) {
        for (name, contents) in &self.finished {
            let path = self.sandbox.path(name);
            match self.inputs.get(name) {
                Some(input) if input == contents => {}
                Some(input) => fs::write(path, input).unwrap(),
                // A report replaces only a report, or a blank file.
                None if with_earlier && (name.ends_with(".md") || name.ends_with(".svg")) => {
                    fs::write(path, "\n").unwrap()
                }
                // `links` replaces nothing.
                None if with_earlier && !path.is_symlink() && !name.ends_with(".py") => {
                    fs::write(path, EARLIER).unwrap()
                }
                None => fs::remove_file(path).unwrap(),
            }
        }
        self.before = snapshot(self.sandbox);
    }

    /// Asserts that no file is gone, and that each final name holds its earlier or its finished contents.
    /// Returns what the folder holds.
    #[track_caller]
    pub fn assert_unharmed(&self) -> Snapshot {
        let (now, arguments) = (snapshot(self.sandbox), self.job.arguments);
        for name in self.before.keys() {
            assert!(now.contains_key(name), "{arguments}: {name} is gone");
        }
        for (name, contents) in now.iter().filter(|(name, _)| !is_leftover(name)) {
            let is_whole = [&self.before, &self.finished].iter().any(|state| state.get(name) == Some(contents));
            assert!(is_whole, "{arguments}: {name} is neither the earlier file nor the finished one");
        }
        now
    }

    /// Whether `state` is from after the first write and before the last.
    pub fn is_midway(&self, state: &Snapshot) -> bool {
        *state != self.before && *state != self.finished
    }

    /// Asserts that a run now gives the finished folder, and so clears all leftovers.
    #[track_caller]
    pub fn assert_next_run_finishes(&self) {
        let (arguments, state) = (self.job.arguments, snapshot(self.sandbox));
        let run = self.sandbox.run(arguments);
        // A tensor cannot be deleted twice.
        let was_done = self.finished.iter().all(|(name, contents)| state.get(name) == Some(contents));
        if !(was_done && run.stderr().contains("there is no tensor")) {
            assert!(run.0.status.success(), "{arguments}, after {:?}: {}", state.keys(), run.stderr());
        }
        let now = snapshot(self.sandbox);
        assert!(now == self.finished, "{arguments}: {:?} became {:?}", state.keys(), now.keys());
    }
}
