//! HellaSwag, Winogrande and multiple-choice tasks: llama-perplexity's flags and output.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use ggufkit_exec::job::report::{Accuracy, TaskResult, TaskScores};
use ggufkit_exec::job::{ScoreTasks, TaskKind, TextOptions};

use crate::links;
use crate::model::ModelArg;
use crate::output::{self, Format, Report, escape};

#[derive(Debug, clap::Args)]
#[group(id = "task", multiple = false, conflicts_with_all = ["kl_divergence_base", "parse_special"])]
struct KindArgs {
    /// Score the HellaSwag tasks in the file of -f
    #[arg(long, requires = "text")]
    hellaswag: bool,

    /// Score the Winogrande tasks in the CSV file of -f
    #[arg(long, requires = "text")]
    winogrande: bool,

    /// Score the tasks in the binary file of -bf, such as ARC, MMLU or TruthfulQA
    #[arg(long, requires = "text")]
    multiple_choice: bool,
}

#[derive(Debug, clap::Args)]
pub struct TaskArgs {
    #[command(flatten)]
    kind: KindArgs,

    /// HellaSwag tasks to draw [default: 400]
    #[arg(long, value_name = "N", requires = "hellaswag")]
    hellaswag_tasks: Option<NonZeroUsize>,

    /// Winogrande tasks to draw; 0, the default, takes all
    #[arg(long, value_name = "N", requires = "winogrande")]
    winogrande_tasks: Option<usize>,

    /// Multiple-choice tasks to draw; 0, the default, takes all
    #[arg(long, value_name = "N", requires = "multiple_choice")]
    multiple_choice_tasks: Option<usize>,
}

impl TaskArgs {
    /// `None` if no kind of task is asked for.
    pub fn job(&self, model: &ModelArg, text: TextOptions) -> Result<Option<ScoreTasks>> {
        let (kind, count) = match self.kind {
            KindArgs { hellaswag: true, .. } => (TaskKind::HellaSwag, self.hellaswag_tasks.map(NonZeroUsize::get)),
            KindArgs { winogrande: true, .. } => (TaskKind::Winogrande, self.winogrande_tasks),
            KindArgs { multiple_choice: true, .. } => (TaskKind::MultipleChoice, self.multiple_choice_tasks),
            _ => return Ok(None),
        };
        if text.chunks.is_some() {
            output::note("--chunks: no effect, since tasks are counted by --hellaswag-tasks and the like");
        }
        let mut job = ScoreTasks::new(model.clone(), kind, text.file.context("name the file of tasks with -f")?);
        job.is_binary = text.is_binary;
        job.escape = text.escape;
        job.context = text.context;
        job.count = count.map_or(job.count, NonZeroUsize::new);
        Ok(Some(job))
    }
}

fn line(kind: TaskKind, result: &TaskResult) -> String {
    let Accuracy { tasks, accuracy, interval, .. } = result.running;
    let percent = 100.0 * accuracy;
    let [low, high] = interval.map(|end| 100.0 * end);
    match (kind, &result.scores[..], &result.right[..]) {
        (TaskKind::HellaSwag, ..) => format!("{tasks}\t{percent:.8}%\t[{low:.4}%, {high:.4}%]\n"),
        (TaskKind::Winogrande, [first, second], [right]) => {
            format!("{tasks}\t{percent:.4}\t{first:10.6}  {second:10.6}  {}  {}\n", result.chosen + 1, right + 1)
        }
        _ => format!("{tasks}\t{percent:.8}\n"),
    }
}

/// What llama-perplexity writes to stdout.
fn running_lines(scores: &TaskScores) -> String {
    let titles = match scores.kind {
        TaskKind::HellaSwag => "\ntask\tacc_norm\t95% confidence interval\n",
        TaskKind::Winogrande => "",
        _ => "\ntask\tacc_norm\n",
    };
    let lines: String = scores.results.iter().map(|result| line(scores.kind, result)).collect();
    format!("{titles}{lines}\n")
}

/// What it logs at the end. For HellaSwag the last running line is the result.
fn final_lines(scores: &TaskScores) -> String {
    let percent = |value: f64, error: f64| format!("{:.4} +/- {:.4}\n", 100.0 * value, 100.0 * error);
    let result = percent(scores.total.accuracy, scores.total.accuracy_error);
    match scores.kind {
        TaskKind::HellaSwag => String::new(),
        TaskKind::Winogrande => format!("Final Winogrande score({} tasks): {result}", scores.total.tasks),
        _ => format!("Final result: {result}Random chance: {}", percent(scores.chance, scores.chance_error)),
    }
}

impl Report for TaskScores {
    fn text(&self) -> String {
        let head = format!("Tasks: {}, {} of {}\n", escape(&self.file), self.total.tasks, self.available);
        head + &super::cache_line(self.cache) + &running_lines(self) + &final_lines(self)
    }
}

pub fn print(scores: &TaskScores, format: Format) -> Result<()> {
    if !links::is_acting() || format.json {
        return format.print(scores);
    }
    output::print(running_lines(scores))?;
    output::print_to_stderr(&final_lines(scores))
}
