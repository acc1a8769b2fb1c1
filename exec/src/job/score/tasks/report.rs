//! The scores of a set of tasks.

#![allow(missing_docs, reason = "the fields of a report are those of its JSON, which the manual describes")]

use serde::Serialize;

use super::TaskKind;
use crate::program::CacheTypes;

/// The standard deviations within which 95% of a normal distribution lie.
const Z_95: f64 = 1.959_963_984_54;

/// How a model did on a set of tasks. Shares run from 0 to 1.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskScores {
    pub model: String,
    pub kind: TaskKind,
    pub file: String,
    /// The tasks in the file.
    pub available: usize,
    #[serde(flatten)]
    pub total: Accuracy,
    /// What guessing would score.
    pub chance: f64,
    pub chance_error: f64,
    /// In the order in which they were drawn.
    pub results: Vec<TaskResult>,
    pub backend: &'static str,
    #[serde(skip_serializing_if = "CacheTypes::is_full")]
    pub cache: CacheTypes,
}

/// One task. Indices count from zero.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskResult {
    /// Among the tasks of the file.
    pub index: usize,
    /// The mean log-probability of each choice.
    pub scores: Vec<f64>,
    pub chosen: usize,
    pub right: Vec<usize>,
    /// Of this task and those before it.
    pub running: Accuracy,
}

/// The share of some tasks that were answered rightly.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Accuracy {
    pub tasks: usize,
    pub correct: usize,
    pub accuracy: f64,
    pub accuracy_error: f64,
    /// Wilson's 95% interval.
    pub interval: [f64; 2],
}

impl Accuracy {
    /// With one more task.
    pub(super) fn and(self, is_correct: bool) -> Self {
        let tasks = self.tasks + 1;
        let correct = self.correct + usize::from(is_correct);
        let count = tasks as f64;
        let accuracy = correct as f64 / count;
        let prior = Z_95 * Z_95;
        let centre = (correct as f64 + prior / 2.0) / (count + prior);
        let reach = Z_95 * (count * accuracy * (1.0 - accuracy) + prior / 4.0).sqrt() / (count + prior);
        let interval = [centre - reach, centre + reach].map(|end| end.clamp(0.0, 1.0));
        Self { tasks, correct, accuracy, accuracy_error: standard_error(accuracy, tasks), interval }
    }
}

/// Of a `share` of `count` trials.
pub(super) fn standard_error(share: f64, count: usize) -> f64 {
    (share * (1.0 - share) / (count.max(2) - 1) as f64).sqrt()
}
