//! The main job on published configs and on Qwen3's real vocabulary, with small random weights.

use std::path::Path;

use serde_json::Value as Json;

use super::published::{Published, SMALL_VOCABULARY, copy_files};
use super::shrink::shrink;
use super::{catalogue, layout, weights};
use crate::models::scratch;
use crate::tools::{ggufkit, json, llama, run, shared, wikitext};

/// Runs `quantize --verify` on the checkpoint in `folder`, which must exit with 0. Gives the checks that only warned.
fn main_job(folder: &Path) -> Vec<Json> {
    let mut job = ggufkit("quantize . out.gguf Q4_K_M --verify -c 32 --chunks 1 --json");
    let report: Json = json(job.current_dir(folder));
    run(ggufkit("validate out.gguf").current_dir(folder));
    let checks = report["verify"]["checks"].as_array().unwrap();
    assert!(checks.len() >= 8, "{report}");
    checks.iter().filter(|check| check["status"] != "passed").cloned().collect()
}

fn run_in_llama_cpp(folder: &Path) {
    run(llama("simple -m out.gguf -n 1 a").current_dir(folder));
}

#[test]
fn every_supported_config_passes_the_main_job() {
    for ((name, _), mut published) in catalogue::convertible() {
        println!("{name}");
        let folder = scratch();
        shrink(&mut published.config, SMALL_VOCABULARY);
        published.write_with_small_vocabulary(folder.path());
        weights::write_random(&layout::tensors(&published), folder.path());
        assert_eq!(main_job(folder.path()), [Json::Null; 0], "{name}");
        // Build 9222 has no deepseek4.
        if published.config["architectures"][0] != "DeepseekV4ForCausalLM" {
            run_in_llama_cpp(folder.path());
        }
    }
}

#[test]
fn the_real_qwen3_vocabulary_passes_the_main_job_and_gives_llama_cpps_ids() {
    let folder = scratch();
    let mut published = Published::read("Qwen--Qwen3-0.6B");
    let tokens = published.config["vocab_size"].as_u64().unwrap() as usize;
    shrink(&mut published.config, tokens);
    published.write(folder.path());
    let files = ["vocab.json", "merges.txt", "tokenizer_config.json", "generation_config.json"];
    copy_files(&shared("qwen3-tokenizer"), &files, folder.path());
    weights::write_random(&layout::tensors(&published), folder.path());

    // GGUF cannot express the tokenizer's NFC, nor that `</s>` is an ordinary token.
    let warned = main_job(folder.path());
    assert!(warned.iter().all(|check| check["name"] == "source_ids"), "{warned:?}");
    run_in_llama_cpp(folder.path());

    let [ours, theirs]: [Vec<u32>; 2] = [ggufkit("tokenize"), llama("tokenize")].map(|mut command| {
        json(command.args(["--ids", "--log-disable", "-m", "out.gguf", "-f"]).arg(wikitext()).current_dir(&folder))
    });
    assert!(ours == theirs && ours.len() > 200_000);
}
