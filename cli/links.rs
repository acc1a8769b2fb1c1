//! The names of llama.cpp's tools, under which the binary acts as one command.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Each tool, and the command that does its job.
pub const TOOLS: [(&str, &str); 5] = [
    ("llama-quantize", "quantize"),
    ("llama-gguf-split", "split"),
    ("llama-imatrix", "imatrix"),
    ("llama-perplexity", "perplexity"),
    ("llama-bench", "bench"),
];

fn command_of(program: &OsStr) -> Option<&'static str> {
    let name = Path::new(program).file_name()?.to_str()?.to_ascii_lowercase();
    let name = name.strip_suffix(".exe").unwrap_or(&name);
    TOOLS.iter().find(|(tool, _)| *tool == name).map(|(_, command)| *command)
}

/// Whether the binary was started as one of the tools, and so keeps that tool's habits.
pub fn is_acting() -> bool {
    std::env::args_os().next().is_some_and(|program| command_of(&program).is_some())
}

/// The `ggufkit` command line that `arguments` stand for. The first is the program.
pub fn expand(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if let Some(command) = arguments.first().and_then(|program| command_of(program)) {
        arguments[0] = "ggufkit".into();
        if arguments.get(1).is_none_or(|first| first != "--version") {
            arguments.insert(1, command.into());
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_name_of_a_tool_chooses_a_command() {
        let expand = |line: &str| super::expand(line.split(' ').map(Into::into).collect()).join(" ".as_ref());
        assert_eq!(expand("bin/llama-gguf-split a b"), "ggufkit split a b");
        assert_eq!(expand("Llama-Bench.EXE"), "ggufkit bench");
        assert_eq!(expand("llama-bench --version"), "ggufkit --version");
        assert_eq!(expand("llama-bench/ggufkit run"), "llama-bench/ggufkit run");
    }
}
