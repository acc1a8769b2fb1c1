//! ggufkit in the place of llama.cpp's tools.

use std::path::Path;
use std::process::Command;

use ggufkit_gguf::Sharding;
use tempfile::TempDir;

use crate::common::{Llama, assert_near};
use crate::models::scratch;
use crate::tools::{ggufkit, llama, number_after, run, run_whole, variable, wikitext};

/// A folder with `model.gguf` and `text`.
fn workplace() -> TempDir {
    let folder = scratch();
    Llama::default().build().save(&folder.path().join("model.gguf"), &Sharding::default()).unwrap();
    let text: String = std::fs::read_to_string(wikitext()).unwrap().chars().take(4000).collect();
    std::fs::write(folder.path().join("text"), text).unwrap();
    folder
}

/// The lines from the table of chunks on, each as its words and its numbers.
fn statistics(stdout: &str) -> Vec<(String, Vec<f64>)> {
    let lines = stdout.lines().skip_while(|line| !line.starts_with("chunk ")).filter(|line| !line.is_empty());
    let parse = |line: &str| {
        let (label, figures) = line.split_once(':').unwrap_or(("", line));
        (label.into(), figures.split([' ', '%']).filter_map(|word| word.parse().ok()).collect())
    };
    lines.map(parse).collect()
}

#[test]
fn each_tool_finds_the_same_statistics_in_either_logits_file() {
    let folder = workplace();
    let run = |mut command: Command| run(command.current_dir(folder.path()));
    // F32 weights keep the rounding of llama.cpp's activations out of the comparison.
    run(ggufkit("quantize model.gguf q.gguf Q2_K"));
    run(ggufkit("quantize q.gguf decoded.gguf F32 --allow-requantize"));
    for (name, writer) in [("ours", ggufkit as fn(&str) -> Command), ("theirs", llama)] {
        let flags = format!("-t 1 -c 128 --chunks 2 --kl-divergence-base {name}");
        run(writer(&format!("perplexity -m model.gguf -f text {flags}")));
        let compare = format!("perplexity -m decoded.gguf {flags} --kl-divergence");
        let ours = statistics(&run(ggufkit(&compare))[0]);
        let theirs = statistics(&run_whole(llama(&compare).current_dir(folder.path()), "Same top p:")[0]);
        assert_eq!([ours.len(), theirs.len()], [40, 40]);
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let near = |(a, b): (&f64, &f64)| (a - b).abs() <= 0.02 * b.abs() + 0.002;
            let same_shape = ours.0 == theirs.0 && ours.1.len() == theirs.1.len();
            assert!(same_shape && ours.1.iter().zip(&theirs.1).all(near), "{name}: {ours:?} against {theirs:?}");
        }
    }
}

#[test]
fn a_script_for_llama_cpp_runs_unchanged() {
    let links = scratch();
    run(ggufkit("links").arg(links.path()));
    let publish = |tools: &Path| {
        let (folder, script) = (workplace(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/publish.sh"));
        run(Command::new("/bin/sh").arg(script).env("PATH", tools).current_dir(folder.path()));
        let mut names: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let columns = read("bench.csv").lines().next().map(String::from);
        // The files are scored afresh, since llama-perplexity's log may lack its last lines.
        let mut score = ggufkit("perplexity -m merged.gguf --kl-divergence-base base.kld --kl-divergence");
        (names, columns, number_after(&run(score.current_dir(folder.path())), "Mean    KLD:"))
    };
    let (ours, theirs) = (publish(links.path()), publish(&variable("LLAMA_CPP_BIN")));
    assert_eq!((ours.0, ours.1), (theirs.0, theirs.1));
    assert_near("KLD", ours.2, theirs.2, 0.3);
}
