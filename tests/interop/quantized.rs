//! Quantized checkpoints: the `gguf` package must decode our file to what the format's own library decodes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::SafeTensors;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::models::scratch;
use crate::tools::{ggufkit, json, perplexities, run, tensor_types, variable};

fn in_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

fn cases() -> Json {
    serde_json::from_slice(&fs::read(in_tests("quantized/cases.json")).unwrap()).unwrap()
}

fn checkpoint(name: &str) -> TempDir {
    let folder = scratch();
    let cases = cases();
    let mut config = cases["config"].clone();
    config["quantization_config"] = cases["cases"][name]["section"].clone();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    for file in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"] {
        fs::copy(in_tests("fixtures/llama").join(file), folder.path().join(file)).unwrap();
    }
    let files = [name, "rest"].map(|name| fs::read(in_tests(&format!("quantized/{name}.safetensors"))).unwrap());
    let tensors = files.iter().flat_map(|bytes| SafeTensors::deserialize(bytes).unwrap().tensors());
    safetensors::serialize_to_file(tensors, None, &folder.path().join("model.safetensors")).unwrap();
    folder
}

#[test]
fn the_gguf_package_decodes_each_librarys_values_and_llama_cpp_runs_them() {
    for (name, case) in cases()["cases"].as_object().unwrap() {
        let folder = checkpoint(name);
        let model = folder.path().join("out.gguf");
        let said = run(ggufkit("convert . -o out.gguf").current_dir(&folder)).concat();
        assert!(said.contains("repacked without loss") || said.contains("are expanded to"), "{name}: {said}");
        let script = in_tests("interop/decoded_hashes.py");
        let decoded: Json = json(Command::new(variable("GGUFKIT_PYTHON")).arg(script).arg(&model));
        for (tensor, expected) in case["tensors"].as_object().unwrap() {
            assert_eq!(decoded[tensor], *expected, "{name}: {tensor}");
        }
        let [ours, theirs] = perplexities(&model, 64, 1);
        assert!((ours / theirs - 1.0).abs() < 0.01, "{name}: {ours} and {theirs}");
    }
}

#[test]
fn blocks_outlast_a_preset_but_not_floats_or_requantizing() {
    for (name, kept) in [("awq", "Q5_0"), ("modelopt", "NVFP4")] {
        let folder = checkpoint(name);
        for (arguments, ty, expected) in [
            ("Q8_0", kept, "does not apply to the 7 repacked matrices"),
            ("F32", "F32", "expands the 7 repacked matrices"),
            ("Q8_0 --allow-requantize", "Q8_0", ""),
        ] {
            let mut job = ggufkit(&format!("quantize . out.gguf {arguments} --force --verify -c 32 --chunks 1"));
            let said = run(job.current_dir(&folder)).concat();
            assert!(said.contains(expected), "{name}: {said}");
            assert_eq!(tensor_types(&[folder.path().join("out.gguf")])["blk.0.ffn_up.weight"], ty, "{name}");
        }
    }
}
