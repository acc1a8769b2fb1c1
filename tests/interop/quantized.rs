//! Quantized checkpoints: the `gguf` package must decode our file to what the format's own library decodes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::SafeTensors;
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::models::scratch;
use crate::tools::{
    ggufkit, json, llama_perplexity, number_after, perplexities, run, run_whole, tensor_types, variable,
};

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
            let mut job = ggufkit(&format!("quantize . out.gguf {arguments} --verify -c 32 --chunks 1"));
            let said = run(job.current_dir(&folder)).concat();
            assert!(said.contains(expected), "{name}: {said}");
            assert_eq!(tensor_types(&[folder.path().join("out.gguf")])["blk.0.ffn_up.weight"], ty, "{name}");
        }
    }
}

#[test]
fn llama_cpp_applies_a_factor_wherever_nvfp4_is_kept() {
    const MATRICES: &str = "attn_q attn_k attn_v attn_output attn_qkv attn_gate ffn_gate ffn_up ffn_down \
        ffn_gate_exps ffn_up_exps ffn_down_exps ffn_gate_shexp ffn_up_shexp ffn_down_shexp \
        ssm_in ssm_out ssm_alpha ssm_beta";
    let folder = scratch();
    let files = ["plain.gguf", "factored.gguf"].map(|name| folder.path().join(name));
    for fixture in "llama3 mixtral qwen3 qwen3moe qwen35 qwen35moe gemma4-moe nemotron_h nemotron_h_moe".split(' ') {
        run(ggufkit("convert --outtype F32 -o").arg(&files[0]).arg(in_tests("fixtures").join(fixture)));
        let script = in_tests("interop/factor_matrices.py");
        run(Command::new(variable("GGUFKIT_PYTHON")).arg(script).args(&files).args(MATRICES.split(' ')));
        let [plain, factored] = files.each_ref().map(|model| {
            number_after(&run_whole(&mut llama_perplexity(model, 32, 1), "Final estimate"), "Final estimate: PPL =")
        });
        assert!((plain / factored - 1.0).abs() < 1e-3, "{fixture}: {plain} and {factored}");
    }
}
