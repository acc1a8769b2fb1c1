//! A few model-written tasks, in llama-perplexity's three formats.

use std::path::{Path, PathBuf};

#[derive(serde::Deserialize)]
struct Question {
    question: String,
    answers: Vec<String>,
    right: usize,
}

pub fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tasks").join(name)
}

/// The questions of `choices.json`, as a binary file.
pub fn multiple_choice() -> Vec<u8> {
    let number = |number: usize| u32::try_from(number).unwrap().to_le_bytes();
    let text = |text: &String| [&number(text.len()), text.as_bytes()].concat();
    let questions: Vec<Question> = serde_json::from_slice(&std::fs::read(file("choices.json")).unwrap()).unwrap();
    let mut table = number(questions.len()).to_vec();
    let mut tasks = Vec::new();
    for Question { question, answers, right } in &questions {
        table.extend(number(4 + 4 * questions.len() + tasks.len()));
        tasks.extend(text(question));
        tasks.extend(number(answers.len()));
        tasks.extend(answers.iter().flat_map(text));
        tasks.extend((0..answers.len()).flat_map(|index| number(usize::from(index == *right))));
        tasks.extend(number(0));
    }
    [table, tasks].concat()
}
