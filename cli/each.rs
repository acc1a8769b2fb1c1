//! Commands that do one job for each of several models.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ggufkit_exec::job::one_of_each_set;
use serde::Serialize;

use crate::commands::Outcome;
use crate::model::ModelArg;
use crate::output::{self, Failure, Format, Report};

/// An element of the JSON list for several models.
#[derive(Serialize)]
#[serde(untagged)]
enum Entry<R> {
    Done(R),
    Failed { model: String, error: Failure },
}

/// Prints the report of `job` for each of `models`; with it comes whether the model passed.
///
/// A set of shards counts once. An error with one model does not keep the others from their turn.
pub fn run<R: Report>(
    models: &[ModelArg],
    format: Format,
    job: impl Fn(&Path) -> Result<(R, bool)>,
) -> Result<Outcome> {
    if let [model] = models {
        let (report, passed) = job(model.as_ref())?;
        format.print(&report)?;
        return Ok(Outcome::of_check(passed));
    }
    let mut entries = Vec::new();
    let mut all_passed = true;
    for model in distinct(models) {
        entries.push(match job(&model) {
            Ok((report, passed)) => {
                all_passed &= passed;
                if !format.json {
                    format.print(&report)?;
                }
                Entry::Done(report)
            }
            Err(error) => {
                let error = Failure::of(&error);
                error.tell();
                Entry::Failed { model: model.display().to_string(), error }
            }
        });
    }
    if format.json {
        output::print_report(output::json(&entries)?)?;
    }
    match entries.iter().filter(|entry| matches!(entry, Entry::Failed { .. })).count() {
        0 => Ok(Outcome::of_check(all_passed)),
        failed => bail!("{failed} of {} models ended in an error", entries.len()),
    }
}

pub fn distinct(models: &[ModelArg]) -> Vec<PathBuf> {
    one_of_each_set(models.iter().cloned())
}
