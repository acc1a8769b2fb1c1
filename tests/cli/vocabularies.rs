//! Tokenizers in each published form, converted and run. `tests/tokenizers/vocabularies.py` made them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value as Json, json};

use crate::checks::complaints;
use crate::support::{Sandbox, fixture};

pub fn tokenizer_folder(form: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tokenizers").join(form)
}

/// The llama fixture's weights with the tokenizer `form`, and a config that names no token.
pub fn checkpoint(form: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("checkpoint")).unwrap();
    fs::copy(fixture("llama").join("model.safetensors"), sandbox.path("checkpoint/model.safetensors")).unwrap();
    let mut config: Json = serde_json::from_slice(&fs::read(fixture("llama").join("config.json")).unwrap()).unwrap();
    config.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_token_id"));
    sandbox.write("checkpoint/config.json", config.to_string());
    for entry in tokenizer_folder(form).read_dir().unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), sandbox.path("checkpoint").join(entry.file_name())).unwrap();
    }
    sandbox
}

#[test]
fn each_form_gives_the_ids_of_its_own_library() {
    let expected: Json = serde_json::from_str(include_str!("../tokenizers/expected.json")).unwrap();
    for form in ["gemma4", "hunyuan", "kimi", "tekken", "versioned"] {
        let sandbox = checkpoint(form);
        sandbox.run("convert checkpoint -o m.gguf").ok();
        sandbox.run("validate m.gguf").ok();
        fs::remove_file(sandbox.path("checkpoint/model.safetensors")).unwrap();
        sandbox.run("convert checkpoint -o vocabulary.gguf --vocab-only").ok();
        for (index, text) in expected["texts"].as_array().unwrap().iter().enumerate() {
            sandbox.write("text", text.as_str().unwrap());
            for file in ["m.gguf", "vocabulary.gguf"] {
                let ids = sandbox.run(&format!("tokenize --ids --no-escape -m {file} -f text")).json();
                assert_eq!(ids, expected["ids"][form][index], "{form} in {file} on {text}");
            }
        }
    }
}

#[test]
fn gemma4_passes_the_checks_against_its_tokenizer_json() {
    let sandbox = checkpoint("gemma4");
    let template = "{{ bos_token }}{% for m in messages %}<|turn>{{ m.role }}\n{{ m.content }}<turn|>\n{% endfor %}";
    sandbox.write("checkpoint/chat_template.jinja", template);
    assert_eq!(complaints(&sandbox, "convert checkpoint -o m.gguf --verify", 0), [""; 0]);
}

fn split(pattern: &str, behavior: &str) -> Json {
    json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": false})
}

#[test]
fn where_llama_cpp_splits_otherwise_verify_only_warns() {
    let lines = split(r"(?:\r?\n)+(?!\r?\n)", "MergedWithNext");
    let pattern = concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    );
    let words = split(pattern, "Isolated");
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false});
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let mut tokenizer: Json = serde_json::from_slice(&sandbox.read("checkpoint/tokenizer.json")).unwrap();
    tokenizer["pre_tokenizer"]["pretokenizers"] = json!([lines, words, bytes]);
    // Laguna's own split keeps a carriage return with its line feed. The last merge gives way to one that shows it.
    let model = &mut tokenizer["model"];
    let last = model["merges"].as_array_mut().unwrap().pop().unwrap();
    let merged: String = last.as_array().unwrap().iter().map(|half| half.as_str().unwrap()).collect();
    model["vocab"]["čĊ"] = model["vocab"].as_object_mut().unwrap().remove(&merged).unwrap();
    model["merges"].as_array_mut().unwrap().push(json!(["č", "Ċ"]));
    sandbox.write("checkpoint/tokenizer.json", tokenizer.to_string());
    assert_eq!(complaints(&sandbox, "convert checkpoint -o m.gguf --verify", 0), ["source_ids warning"]);
}
