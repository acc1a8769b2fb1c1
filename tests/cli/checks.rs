//! The checks that `verify` makes beyond the numbers.

use serde_json::{Value as Json, json};

use crate::support::{Sandbox, assert_contains};

const SHORT: &str = "-c 16 --chunks 1";

/// The checks that did not pass, as `name status`.
#[track_caller]
pub fn complaints(sandbox: &Sandbox, command: &str, status: i32) -> Vec<String> {
    let report: Json = serde_json::from_str(&sandbox.run(&format!("{command} {SHORT} --json")).exits(status)).unwrap();
    let report = report.get("verify").unwrap_or(&report);
    assert_eq!(report["passed"], status == 0);
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "passed");
    checks.map(|check| format!("{} {}", check["name"], check["status"]).replace('"', "")).collect()
}

fn change(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut Json)) {
    let path = format!("checkpoint/{file}");
    let mut json = serde_json::from_slice(&sandbox.read(&path)).unwrap();
    change(&mut json);
    sandbox.write(&path, json.to_string());
}

#[test]
fn a_faithful_conversion_passes_every_check() {
    for family in ["llama", "gpt2"] {
        let (sandbox, _) = Sandbox::with_checkpoint(family);
        assert_eq!(complaints(&sandbox, "convert checkpoint -o m.gguf --verify", 0), [""; 0]);
        let text = sandbox.run(&format!("verify m.gguf --against checkpoint {SHORT} -v")).ok();
        for name in ["source_tensors", "config_keys", "source_ids", "special_tokens", "stop_tokens", "chat_template"] {
            assert_contains(&text, name);
        }
    }
}

#[test]
fn damaged_metadata_fails_its_check() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o m.gguf").ok();
    sandbox.write("other.jinja", "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}");
    for (index, (edit, reference, expected)) in [
        ("--set tokenizer.ggml.add_bos_token=true", "m.gguf", &["reference_ids failed"][..]),
        ("--set tokenizer.ggml.add_bos_token=true", "checkpoint", &["reference_ids failed", "special_tokens failed"]),
        ("--set tokenizer.ggml.eos_token_id=50", "checkpoint", &["stop_tokens failed"]),
        ("--set-file tokenizer.chat_template=other.jinja", "checkpoint", &["chat_template failed"]),
        ("--delete tokenizer.chat_template", "checkpoint", &["chat_template failed"]),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox.run(&format!("edit m.gguf -o {index}.gguf {edit}")).ok();
        assert_eq!(complaints(&sandbox, &format!("verify {index}.gguf --against {reference}"), 1), expected, "{edit}");
    }
}

#[test]
fn a_wrong_split_fails_and_a_limit_of_gguf_is_a_warning() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let convert = "convert checkpoint -o m.gguf --verify";
    change(&sandbox, "tokenizer.json", |json| json["normalizer"] = json!({"type": "NFC"}));
    assert_eq!(complaints(&sandbox, convert, 0), ["source_ids warning"]);
    change(&sandbox, "tokenizer.json", |json| {
        json["pre_tokenizer"]["pretokenizers"][1]["add_prefix_space"] = true.into()
    });
    assert_eq!(complaints(&sandbox, &format!("{convert} --tokenizer-pre smollm"), 1), ["source_ids failed"]);
}

#[test]
fn a_terminator_is_recorded_and_a_file_that_lost_it_fails() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.write("checkpoint/chat_template.jinja", "{% for m in messages %}{{ m.content }}<|im_start|>{% endfor %}");
    assert_eq!(complaints(&sandbox, "convert checkpoint -o m.gguf --verify", 0), [""; 0]);

    let verify = format!("verify m.gguf --against checkpoint {SHORT}");
    sandbox.run("edit m.gguf --delete tokenizer.ggml.eot_token_id").ok();
    let text = sandbox.run(&verify).exits(1);
    assert_contains(&text, r#"ends a turn with "<|im_start|>" (1), which is not a stop token"#);
    let advice = text.split('`').find(|part| part.starts_with("ggufkit edit")).unwrap();
    sandbox.run(&advice.replace("ggufkit edit", "edit m.gguf")).ok();
    sandbox.run(&verify).ok();
}

#[test]
fn a_sentencepiece_tokenizer_json_gives_the_ids_of_the_tokenizers_crate() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let merges = [["h", "e"], ["▁", "t"], ["▁t", "he"], ["t", "h"], ["▁", "▁"], ["e", "▁"]];
    let mut tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "▁", "t", "h", "e"].map(String::from).to_vec();
    tokens.extend((0..=255).map(|byte| format!("<0x{byte:02X}>")).chain(merges.map(|merge| merge.concat())));
    let legacy = json!({"type": "Sequence", "normalizers": [
        {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]});
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    for (normalizer, pre_tokenizer, expected) in
        [(legacy, Json::Null, &[][..]), (Json::Null, metaspace, &["source_ids warning"])]
    {
        change(&sandbox, "tokenizer.json", |json| {
            let vocab: Json = tokens.iter().zip(0..).collect();
            json["model"] = json!({"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": merges});
            (json["normalizer"], json["pre_tokenizer"]) = (normalizer, pre_tokenizer);
        });
        assert_eq!(complaints(&sandbox, "convert checkpoint -o m.gguf --verify", 0), expected);
    }
}
