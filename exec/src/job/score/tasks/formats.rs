//! The three kinds of task file that llama-perplexity reads.

use anyhow::{Context, Result, bail, ensure};
use ggufkit_gguf::limits::TASK_LINES;

use super::TaskKind;

/// The most answers that llama-perplexity takes for a question.
const MOST_ANSWERS: usize = 100;

/// Texts that differ in one part, of which the model should find a right one the most likely.
#[derive(Debug, PartialEq)]
pub(super) struct Task {
    /// What precedes a choice, with any space between them.
    pub before: Vec<u8>,
    pub choices: Vec<Vec<u8>>,
    pub after: Vec<u8>,
    /// The indices of the right choices.
    pub right: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct TaskFile {
    pub tasks: Vec<Task>,
    /// A sentence on each kind of line that llama-perplexity passes over, and that so is passed over here.
    pub omissions: Vec<String>,
}

impl Task {
    fn continuing(context: &[u8], choices: &[&[u8]], right: Vec<usize>) -> Self {
        let choices = choices.iter().map(|choice| choice.to_vec()).collect();
        Self { before: [context, b" "].concat(), choices, after: Vec::new(), right }
    }
}

pub(super) fn parse(kind: TaskKind, bytes: &[u8]) -> Result<TaskFile> {
    if kind != TaskKind::MultipleChoice {
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        ensure!(lines.nth(TASK_LINES as usize).is_none(), "it goes on above the limit of {TASK_LINES} lines");
    }
    let file = match kind {
        TaskKind::HellaSwag => TaskFile { tasks: hellaswag(bytes)?, omissions: Vec::new() },
        TaskKind::Winogrande => winogrande(bytes),
        TaskKind::MultipleChoice => TaskFile { tasks: multiple_choice(bytes)?, omissions: Vec::new() },
    };
    let reasons: String = file.omissions.iter().map(|omission| format!("; {omission}")).collect();
    ensure!(!file.tasks.is_empty(), "it has no task{reasons}");
    Ok(file)
}

fn number(field: &[u8]) -> Option<usize> {
    str::from_utf8(field.trim_ascii()).ok()?.parse().ok()
}

/// Six lines for each task: the context, the index of the right ending, and four endings.
fn hellaswag(bytes: &[u8]) -> Result<Vec<Task>> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let lines: Vec<_> = lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect();
    let (groups, rest) = lines.as_chunks::<6>();
    ensure!(rest.is_empty(), "each task takes six lines, and it has {}", lines.len());
    let task = |(index, [context, right, endings @ ..]): (usize, &[&[u8]; 6])| {
        let right = number(right).filter(|&right| right < endings.len());
        let right = right.with_context(|| format!("line {} must name the right ending, from 0 to 3", 6 * index + 2))?;
        Ok(Task::continuing(context, endings, vec![right]))
    };
    groups.iter().enumerate().map(task).collect()
}

/// A row for each task. Which are chosen depends on their number, so exactly llama-perplexity's rows are read.
fn winogrande(bytes: &[u8]) -> TaskFile {
    let mut file = TaskFile::default();
    let mut bad = Vec::new();
    for (number, line) in (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n')) {
        match winogrande_row(line) {
            Ok(task) if line.ends_with(b"\n") => file.tasks.push(task),
            Ok(_) => file.omissions.push(
                "the last row is left out, as llama-perplexity leaves it out; add an empty line to have it read".into(),
            ),
            // A row of titles.
            Err(_) if number == 1 && !line.contains(&b'_') => {}
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(problem) => bad.push(format!("line {number} {problem}")),
        }
    }
    match &bad[..] {
        [] => {}
        [only] => file.omissions.push(format!("{only}, and is left out")),
        [first, ..] => file.omissions.push(format!("{} lines are left out: {first}, for one", bad.len())),
    }
    file
}

/// An index, a sentence with `_` for the blank, two choices, and the right one as 1 or 2. Only the sentence loses its
/// quotes, and a doubled quote stays doubled, so a CSV reader would give other texts.
fn winogrande_row(line: &[u8]) -> Result<Task, &'static str> {
    let mut is_quoted = false;
    let is_separator = |&byte: &u8| {
        is_quoted ^= byte == b'"';
        byte == b',' && !is_quoted
    };
    let fields: Vec<_> = line.split(is_separator).collect();
    let [_, sentence, first, second, answer, ..] = fields[..] else { return Err("has fewer than five fields") };
    let sentence = if let [b'"', inner @ .., _] = sentence { inner } else { sentence };
    let blank = sentence.iter().position(|&byte| byte == b'_').ok_or("has no _ in its sentence")?;
    let Some(answer @ 1..=2) = number(answer) else { return Err("has an answer other than 1 or 2") };
    Ok(Task {
        before: sentence[..blank].into(),
        choices: vec![first.into(), second.into()],
        after: sentence[blank + 1..].into(),
        right: vec![answer - 1],
    })
}

/// The number of tasks, the offset of each, and the tasks one after another. Numbers are 32 bits, little-endian.
fn multiple_choice(bytes: &[u8]) -> Result<Vec<Task>> {
    let mut reader = Reader(bytes);
    let offsets = reader.number().and_then(|count| reader.take(count.saturating_mul(4)));
    let offsets = offsets.context("it is not in llama-perplexity's binary format")?.as_chunks().0;
    let mut tasks = Vec::new();
    for (number, &offset) in (1..).zip(offsets) {
        let offset = u32::from_le_bytes(offset) as usize;
        let found = bytes.len() - reader.0.len();
        ensure!(offset == found, "task {number} begins at byte {found}, and its table says {offset}");
        tasks.push(reader.task().with_context(|| format!("task {number}"))?);
    }
    Ok(tasks)
}

/// The bytes that are still unread.
struct Reader<'b>(&'b [u8]);

impl<'b> Reader<'b> {
    fn take(&mut self, len: usize) -> Result<&'b [u8]> {
        self.0.split_off(..len).context("the file ends too soon")
    }

    fn number(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.take(4)?.try_into()?) as usize)
    }

    fn text(&mut self) -> Result<&'b [u8]> {
        let len = self.number()?;
        self.take(len)
    }

    /// A count, the texts, and a label for each, which is 1 if it is right.
    fn answers(&mut self) -> Result<(Vec<&'b [u8]>, Vec<usize>)> {
        let count = self.number()?;
        ensure!(count <= MOST_ANSWERS, "it has {count} answers, and the most is {MOST_ANSWERS}");
        let texts = (0..count).map(|_| self.text()).collect::<Result<_>>()?;
        let labels: Vec<_> = (0..count).map(|_| self.number()).collect::<Result<_>>()?;
        Ok((texts, (0..count).filter(|&index| labels[index] == 1).collect()))
    }

    /// A question and two lists of answers. The second is TruthfulQA's MC2, which is not scored.
    fn task(&mut self) -> Result<Task> {
        let question = self.text()?;
        let (answers, right) = self.answers()?;
        self.answers()?;
        if question.is_empty() || answers.is_empty() || answers.iter().any(|answer| answer.is_empty()) {
            bail!("it needs a question and answers, and none may be empty");
        }
        Ok(Task::continuing(question, &answers, right))
    }
}
