//! The main job on published configs and on Qwen3's real vocabulary, with small random weights.

use std::fs;
use std::path::Path;

use serde_json::Value as Json;

use crate::models::scratch;
use crate::shrunken::{Storage, shrink, text_config, write_weights};
use crate::tools::{ggufkit, json, llama, run, shared, wikitext};

const MODEL_TYPES: [&str; 8] =
    ["gemma3", "gpt_oss", "llama", "mixtral", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_5_moe"];
/// The vocabulary of the llama fixture, which stands in where the real one is not at hand.
const SMALL_VOCABULARY: usize = 384;
const SMALL_EOS: u32 = 2;

fn read_json(path: &Path) -> Option<Json> {
    // Python writes an infinite limit as a bare word.
    Some(serde_json::from_str(&fs::read_to_string(path).ok()?.replace(" Infinity", " null")).unwrap())
}

/// `None` for a format that is refused.
fn storage(config: &Json, modelopt: Option<&Json>) -> Option<Storage> {
    let algorithm = modelopt.and_then(|modelopt| modelopt["quantization"]["quant_algo"].as_str());
    match (config["quantization_config"]["quant_method"].as_str(), algorithm) {
        (None, None) => Some(Storage::Bf16),
        (Some("fp8"), None) => Some(Storage::Fp8Blocks),
        (Some("mxfp4"), None) => Some(Storage::Mxfp4Experts),
        (_, Some("FP8")) => Some(Storage::Fp8Tensors),
        _ => None,
    }
}

fn copy_files(from: &Path, names: &[&str], to: &Path) {
    names.iter().for_each(|name| fs::write(to.join(name), fs::read(from.join(name)).unwrap()).unwrap());
}

fn use_small_vocabulary(config: &mut Json) {
    for (key, value) in config.as_object_mut().unwrap() {
        if ["bos_token_id", "eos_token_id", "pad_token_id"].contains(&key.as_str()) && !value.is_null() {
            *value = SMALL_EOS.into();
        }
    }
}

/// Runs `quantize --verify` on the checkpoint in `folder`, which must exit with 0. Gives the checks that only warned.
fn main_job(folder: &Path) -> Vec<Json> {
    let mut job = ggufkit("quantize . out.gguf Q4_K_M --verify -c 32 --chunks 1 --json");
    let report: Json = json(job.current_dir(folder));
    run(ggufkit("validate out.gguf").current_dir(folder));
    run(llama("simple -m out.gguf -n 1 a").current_dir(folder));
    let checks = report["verify"]["checks"].as_array().unwrap();
    assert!(checks.len() >= 8, "{report}");
    checks.iter().filter(|check| check["status"] != "passed").cloned().collect()
}

#[test]
fn every_published_config_of_a_supported_family_passes_the_main_job() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/llama");
    let (mut passed, mut refused) = (0, 0);
    for entry in shared("configs").read_dir().unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix("_config.json") else { continue };
        let mut config = read_json(&shared("configs").join(&file)).unwrap();
        if !config["model_type"].as_str().is_some_and(|model_type| MODEL_TYPES.contains(&model_type)) {
            continue;
        }
        println!("{name}");
        let folder = scratch();
        shrink(&mut config, SMALL_VOCABULARY);
        use_small_vocabulary(&mut config);
        use_small_vocabulary(text_config(&mut config));
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        copy_files(&fixture, &["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"], folder.path());
        let modelopt = read_json(&shared(&format!("configs/{name}_hf_quant_config.json")));
        if let Some(modelopt) = &modelopt {
            fs::write(folder.path().join("hf_quant_config.json"), modelopt.to_string()).unwrap();
        }
        if let Some(storage) = storage(&config, modelopt.as_ref()) {
            write_weights(config, storage, folder.path());
            assert_eq!(main_job(folder.path()), [Json::Null; 0], "{name}");
            passed += 1;
        } else {
            let output = ggufkit("convert . -o out.gguf").current_dir(&folder).output().unwrap();
            assert!(String::from_utf8_lossy(&output.stderr).contains("already quantized with modelopt"), "{name}");
            refused += 1;
        }
    }
    println!("{passed} configs pass, and {refused} are refused for their weight format");
    assert!(passed >= 24);
}

#[test]
fn the_real_qwen3_vocabulary_passes_the_main_job_and_gives_llama_cpps_ids() {
    let folder = scratch();
    let mut config = read_json(&shared("configs/Qwen--Qwen3-0.6B_config.json")).unwrap();
    let tokens = config["vocab_size"].as_u64().unwrap() as usize;
    shrink(&mut config, tokens);
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let files = ["vocab.json", "merges.txt", "tokenizer_config.json", "generation_config.json"];
    copy_files(&shared("qwen3-tokenizer"), &files, folder.path());
    write_weights(config, Storage::Bf16, folder.path());

    // GGUF cannot express the tokenizer's NFC, nor that `</s>` is an ordinary token.
    let warned = main_job(folder.path());
    assert!(warned.iter().all(|check| check["name"] == "source_ids"), "{warned:?}");

    let [ours, theirs]: [Vec<u32>; 2] = [ggufkit("tokenize"), llama("tokenize")].map(|mut command| {
        json(command.args(["--ids", "--log-disable", "-m", "out.gguf", "-f"]).arg(wikitext()).current_dir(&folder))
    });
    assert!(ours == theirs && ours.len() > 200_000);
}
