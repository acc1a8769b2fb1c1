//! The README's two jobs, from the hub to files that llama.cpp runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::common::{assert_near, number};
use crate::models::{GPT2, SMOLLM2, scratch};
use crate::tools::{ggufkit, json, perplexities, tensor_types};

/// Runs a job, checks its files with both peers, and gives their number.
fn check_job(arguments: &str, max_kld: f64) -> usize {
    let folder = scratch();
    let report: Value = json(ggufkit(arguments).arg("--json").current_dir(&folder));
    let kld = number(&report["verify"]["models"][0]["kld_mean"]);
    println!("{arguments}: KLD {kld:.5}");
    assert!(0.0 < kld && kld < max_kld, "{arguments}: KLD {kld}");

    let text = |value: &Value| value.as_str().unwrap().to_string();
    let list = |field: &str| report[field].as_array().unwrap().iter();
    let files: Vec<PathBuf> = list("files").map(|file| folder.path().join(text(&file["path"]))).collect();
    let types: BTreeMap<_, _> = list("tensors").map(|tensor| (text(&tensor["name"]), text(&tensor["type"]))).collect();
    assert_eq!(tensor_types(&files), types);

    let [ours, theirs] = perplexities(&files[0], 256, 3);
    assert_near(&format!("{arguments}: perplexity"), ours, theirs, 0.01);
    files.len()
}

#[test]
fn gpt2_becomes_one_verified_file() {
    assert_eq!(check_job(&format!("quantize {GPT2} gpt2-Q4_K_M.gguf Q4_K_M --verify"), 0.2), 1);
}

#[test]
fn smollm2_becomes_verified_shards() {
    assert_eq!(
        check_job(&format!("quantize {SMOLLM2} smollm2-Q4_K_M.gguf Q4_K_M --split-max-size 50M --verify"), 0.1),
        3
    );
}
