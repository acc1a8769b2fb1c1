//! Running ggufkit and its peers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

pub fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; see tests/interop/main.rs")).into()
}

pub fn shared(name: &str) -> PathBuf {
    variable("GGUFKIT_SHARED").join(name)
}

pub fn wikitext() -> PathBuf {
    shared("text/wikitext2-test.txt")
}

/// The binary with `arguments`, which are split at spaces.
pub fn ggufkit(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ggufkit"));
    command.env("GGUFKIT_BACKEND", "cpu").args(arguments.split_whitespace());
    command
}

/// A llama.cpp program, named by the first of `arguments`.
pub fn llama(arguments: &str) -> Command {
    let mut words = arguments.split_whitespace();
    let mut command = Command::new(variable("LLAMA_CPP_BIN").join(format!("llama-{}", words.next().unwrap())));
    command.args(words);
    command
}

/// Runs a command that must succeed, and gives its stdout and stderr.
///
/// Commands take turns: each uses every core, and llama.cpp's threads spin while they wait.
#[track_caller]
pub fn run(command: &mut Command) -> [String; 2] {
    static TURN: Mutex<()> = Mutex::new(());
    let output = {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"))
    };
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    [stdout, stderr]
}

/// Runs a llama.cpp program until its output holds `last_line`. On a busy machine it can exit before its
/// logger has written everything.
#[track_caller]
pub fn run_whole(command: &mut Command, last_line: &str) -> [String; 2] {
    let whole = (0..30).map(|_| run(command)).find(|output| output.concat().contains(last_line));
    whole.unwrap_or_else(|| panic!("{command:?} never printed {last_line:?}"))
}

/// Runs a command that prints JSON.
#[track_caller]
pub fn json<T: serde::de::DeserializeOwned>(command: &mut Command) -> T {
    serde_json::from_str(&run(command)[0]).unwrap_or_else(|error| panic!("{command:?}: {error}"))
}

/// The number that follows `label` in a program's output.
#[track_caller]
pub fn number_after(output: &[String; 2], label: &str) -> f64 {
    let output = output.concat();
    let (_, rest) = output.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{output}"));
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// llama-perplexity on the first chunks of WikiText, on the CPU.
pub fn llama_perplexity(model: &Path, context: usize, chunks: usize) -> Command {
    let mut command = llama(&format!("perplexity -dev none -c {context} -b {context} --chunks {chunks} -f"));
    command.arg(wikitext()).arg("-m").arg(model);
    command
}

/// The perplexities that ggufkit and llama.cpp find, in that order.
pub fn perplexities(model: &Path, context: usize, chunks: usize) -> [f64; 2] {
    let mut ours = ggufkit(&format!("perplexity --json -c {context} --chunks {chunks} -f"));
    let ours: serde_json::Value = json(ours.arg(wikitext()).arg("-m").arg(model));
    let theirs = run_whole(&mut llama_perplexity(model, context, chunks), "Final estimate");
    [crate::common::number(&ours["ppl"]), number_after(&theirs, "Final estimate: PPL =")]
}

/// The type of each tensor in `files`, as the `gguf` package reads it.
pub fn tensor_types(files: &[PathBuf]) -> BTreeMap<String, String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/tensor_types.py");
    json(Command::new(variable("GGUFKIT_PYTHON")).arg(script).args(files))
}
