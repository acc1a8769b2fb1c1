//! The examples in the README and the manual, from the hub to files that llama.cpp runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{SMOLLM2, scratch};
use crate::tools::{ggufkit, json, perplexities, run, tensor_types, wikitext};

/// Runs a job with a short verification, checks its files with both peers, and gives their number.
fn check_job(arguments: &str, max_kld: f64) -> usize {
    let folder = scratch();
    let report: Value = json(ggufkit(arguments).args(["--json", "--chunks", "2"]).current_dir(&folder));
    let kld = number(&report["verify"]["models"][0]["kld_mean"]);
    println!("{arguments}: KLD {kld:.5}");
    assert!(0.0 < kld && kld < max_kld, "{arguments}: KLD {kld}");

    let text = |value: &Value| value.as_str().unwrap().to_string();
    let list = |field: &str| report[field].as_array().unwrap().iter();
    let files: Vec<PathBuf> = list("files").map(|file| folder.path().join(text(&file["path"]))).collect();
    let types: BTreeMap<_, _> = list("tensors").map(|tensor| (text(&tensor["name"]), text(&tensor["type"]))).collect();
    assert_eq!(tensor_types(&files), types);

    let [ours, theirs] = perplexities(&files[0], 256, 2);
    assert_near(&format!("{arguments}: perplexity"), ours, theirs, 0.01);
    files.len()
}

fn shell_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

#[test]
fn the_readme_makes_one_verified_file_and_verified_shards() {
    let lines = shell_blocks(include_str!("../../README.md")).flat_map(str::lines);
    let jobs: Vec<_> = lines.filter_map(|line| line.strip_prefix("ggufkit ")).collect();
    let [release, whole, sharded] = jobs[..] else { panic!("every example needs a check: {jobs:?}") };
    assert_eq!([check_job(whole, 0.2), check_job(sharded, 0.1)], [1, 3]);

    // The work itself takes minutes, and `release.rs` does it on smaller models.
    let plan: Value = json(ggufkit(release).args(["--json", "--dry-run"]));
    assert_eq!(plan["parts"].as_array().unwrap().iter().filter(|part| part["kind"] == "quant").count(), 6);
}

#[test]
fn the_recipe_for_gnu_parallel_gives_the_shards_of_a_single_run() {
    let recipe = shell_blocks(include_str!("../../docs/large-models.md")).find(|block| block.contains("parallel"));
    let (folder, path) = (scratch(), std::env::var_os("PATH").unwrap());
    let binaries = Path::new(env!("CARGO_BIN_EXE_ggufkit")).parent().unwrap().to_owned();
    let path = std::env::join_paths([binaries].into_iter().chain(std::env::split_paths(&path))).unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", recipe.unwrap()]).env("PATH", path).env("TEXT", wikitext());
    run(shell
        .envs([("MODEL", SMOLLM2), ("CHUNKS", "1"), ("SIZE", "40M"), ("GGUFKIT_BACKEND", "cpu")])
        .current_dir(&folder));

    let single = format!("quantize {SMOLLM2} single.gguf Q4_K_M --imatrix imatrix.gguf --split-max-size 40M");
    run(ggufkit(&single).current_dir(&folder));
    let shard = |name: &str, number| folder.path().join(format!("{name}-0000{number}-of-00003.gguf"));
    for number in 1..=3 {
        let [ours, single] = ["model-Q4_K_M", "single"].map(|name| std::fs::read(shard(name, number)).unwrap());
        assert!(ours == single, "shard {number}");
    }
    let [ours, theirs] = perplexities(&shard("model-Q4_K_M", 1), 256, 1);
    assert_near("perplexity of the shards", ours, theirs, 0.01);
}
