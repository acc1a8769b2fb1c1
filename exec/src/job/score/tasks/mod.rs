//! HellaSwag, Winogrande and multiple-choice tasks, with llama-perplexity's files, selection and scores.

mod formats;
pub(in crate::job) mod report;
mod selection;
mod trial;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ggufkit_gguf::limits;
use ggufkit_quant::Precision;
use serde::Serialize;

use self::formats::TaskFile;
use self::report::{Accuracy, TaskResult, TaskScores, standard_error};
use self::trial::Trial;
use crate::device::Device;
use crate::eval::{Chunks, Sequence, log_probabilities};
use crate::job::watch::Watch;
use crate::job::{self, Note, Observer, Stage};
use crate::model::Model;
use crate::text::unescape;

/// The tasks of HellaSwag that llama-perplexity takes by default.
const HELLASWAG_TASKS: NonZeroUsize = NonZeroUsize::new(400).unwrap();

/// A format of tasks, and the way in which they are scored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TaskKind {
    /// Six lines for each task: a context, the index of the right ending, and four endings.
    #[serde(rename = "hellaswag")]
    HellaSwag,
    /// Rows of an index, a sentence with a blank, two choices and the answer.
    Winogrande,
    /// llama-perplexity's binary file of questions and answers, as for ARC, MMLU and TruthfulQA.
    MultipleChoice,
}

/// Measures how often a model finds the right one of several texts the most likely.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScoreTasks {
    /// The model to run.
    pub model: PathBuf,
    /// An adapter to merge into it: a LoRA file, or for a checkpoint a PEFT folder.
    pub lora: Option<PathBuf>,
    /// What the file holds.
    pub kind: TaskKind,
    /// The tasks. A text file's encoding and line ends are normalised, and one final newline is removed.
    pub file: PathBuf,
    /// Takes a text file byte for byte instead.
    pub is_binary: bool,
    /// Reads `\n`, `\xHH` and the like in a text file as the bytes that they stand for.
    pub escape: bool,
    /// The most tasks, drawn as llama-perplexity draws them. The default is 400 of HellaSwag, and otherwise all.
    pub count: Option<NonZeroUsize>,
    /// The most tokens in one text. A longer one is an error.
    pub context: Option<usize>,
    /// The default is [`Precision::Exact`].
    pub precision: Precision,
}

impl ScoreTasks {
    /// On as many tasks as llama-perplexity takes by default.
    pub fn new(model: impl Into<PathBuf>, kind: TaskKind, file: impl Into<PathBuf>) -> Self {
        Self {
            model: model.into(),
            lora: None,
            kind,
            file: file.into(),
            is_binary: false,
            escape: false,
            count: (kind == TaskKind::HellaSwag).then_some(HELLASWAG_TASKS),
            context: None,
            precision: Precision::Exact,
        }
    }

    /// Does the job.
    pub fn run(&self, device: &Device, observer: &(impl Observer + Clone + 'static)) -> job::Result<TaskScores> {
        Watch::run(observer.clone(), |watch| self.execute(&watch.device(device), watch))
    }

    fn execute(&self, device: &Device, watch: &Watch) -> Result<TaskScores> {
        let tasks = self.read(watch)?.tasks;
        let source = watch.open_adapted(&self.model, self.lora.as_deref())?;
        let model = Model::load(&*source.tensors, &device.with_precision(self.precision))?;
        model.check_predicts()?;
        let tokenizer = watch.tokenizer(model.source())?;

        let selected = selection::select(self.kind, tasks.len(), self.count.map_or(usize::MAX, NonZeroUsize::get));
        let mut trials = Vec::new();
        for &index in &selected {
            watch.check()?;
            let trial = Trial::new(self.kind, &tasks[index], &tokenizer).and_then(|trial| self.check_fits(trial));
            trials.push(trial.with_context(|| format!("{}: task {}", self.file.display(), index + 1))?);
        }
        let sequences: Vec<_> = trials.iter().flat_map(|trial| trial.sequences.iter().cloned()).collect();
        let mut found = run(&model, &sequences, watch)?.into_iter();

        let mut total = Accuracy::default();
        let mut results = Vec::new();
        for (index, trial) in selected.into_iter().zip(trials) {
            let scores = trial.scores(found.by_ref().take(trial.sequences.len()).collect());
            let chosen = trial::choose(self.kind, &scores);
            let right = tasks[index].right.clone();
            total = total.and(right.contains(&chosen));
            results.push(TaskResult { index, scores, chosen, right, running: total });
        }
        let chance = results.len() as f64 / sequences.len() as f64;
        Ok(TaskScores {
            model: source.name.clone(),
            kind: self.kind,
            file: self.file.display().to_string(),
            available: tasks.len(),
            total,
            chance,
            chance_error: standard_error(chance, results.len()),
            results,
            backend: model.backend(),
            cache: device.cache,
        })
    }

    fn read(&self, watch: &Watch) -> Result<TaskFile> {
        let is_text = self.kind != TaskKind::MultipleChoice;
        let bytes = if is_text && !self.is_binary {
            watch.read_normalised(&self.file, limits::LIST_BYTES, true)?.into()
        } else {
            watch.read_bytes(&self.file, limits::LIST_BYTES)?
        };
        let bytes = if is_text && self.escape { unescape(&bytes) } else { bytes };
        let file = formats::parse(self.kind, &bytes).with_context(|| self.file.display().to_string())?;
        for omission in &file.omissions {
            watch.note(Note::LeftOut(format!("{}: {omission}", self.file.display())));
        }
        Ok(file)
    }

    fn check_fits(&self, trial: Trial) -> Result<Trial> {
        let needed = trial.sequences.context();
        let limit = self.context.unwrap_or(usize::MAX);
        ensure!(needed <= limit, "it has {needed} tokens, and the context holds {limit}");
        Ok(trial)
    }
}

/// The log-probabilities of each sequence's scored tokens.
fn run(model: &Model, sequences: &Vec<Sequence>, watch: &Watch) -> Result<Vec<Vec<f64>>> {
    let trained = model.description().trained_context;
    if sequences.context() > trained && model.max_context().is_none() {
        watch.note(Note::BeyondTrainedContext { trained, asked: sequences.context() });
    }
    let meter = watch.meter(Stage::Scoring, sequences.iter().map(|sequence| sequence.tokens.len() as u64).sum());
    Ok(log_probabilities(model, sequences, |done| meter.add(sequences[done].tokens.len() as u64))?)
}

/// The number of tasks in the `bytes` of a file, for the fuzzer.
pub fn count_tasks(kind: TaskKind, bytes: &[u8]) -> Result<usize> {
    Ok(formats::parse(kind, bytes)?.tasks.len())
}
