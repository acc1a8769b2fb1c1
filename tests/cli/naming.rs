//! What a conversion calls its file and the model in it.

use ggufkit_gguf::TensorSource;
use serde_json::{Value as Json, json};

use crate::common::adapters::adapters;
use crate::support::{Sandbox, assert_contains};

/// The keys under `general.`, without that word.
fn general(sandbox: &Sandbox, model: &str) -> Json {
    let report = sandbox.run(&format!("inspect {model} --metadata --json")).json();
    let entries = report["metadata"].as_object().unwrap().iter();
    entries.filter_map(|(key, entry)| Some((key.strip_prefix("general.")?, entry["value"].clone()))).collect()
}

#[test]
fn a_name_and_a_file_of_keys_describe_a_checkpoint_or_a_gguf_file() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.write("checkpoint/README.md", "---\nlicense: mit\nbase_model: [a/b, c/d]\n---\n");
    let keys = json!({
        "general.author": "Me", "general.tags": ["chat"], "general.license": null, "general.sampling.temp": 1,
        "general.base_models": [{"name": "Base"}],
    });
    sandbox.write("keys.json", format!("\u{feff}{keys:#}").replace('\n', "\r\n"));
    sandbox.run("convert checkpoint -o plain.gguf").ok();
    for source in ["checkpoint", "plain.gguf"] {
        sandbox.run(&format!("convert {source} -o m.gguf --model-name me/Tiny --metadata keys.json")).ok();
        let found = general(&sandbox, "m.gguf");
        let texts = ["name", "organization", "author", "base_model.0.name"].map(|key| &found[key]);
        assert_eq!(texts, ["Tiny", "me", "Me", "Base"]);
        assert!(
            found["tags"] == json!(["chat"]) && found["sampling.temp"] == 1.0 && found["base_model.count"] == 1,
            "{found}"
        );
        assert!(
            ["license", "base_model.0.repo_url", "base_model.1.name"].iter().all(|key| found[key].is_null()),
            "{found}"
        );
    }
}

#[test]
fn a_bad_file_of_keys_is_refused() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    for (text, problem) in [
        ("{", "not valid JSON"),
        ("[]", "expected a JSON object"),
        (r#"{"llama.context_length": 8}"#, "not a descriptive key"),
        (r#"{"general.architecture": "gpt2"}"#, "follows from the model"),
        (r#"{"general.tags": "chat"}"#, "must be a list of texts"),
        (r#"{"general.version": 1}"#, "must be a text"),
        (r#"{"general.datasets": [1]}"#, "expected a list of objects"),
    ] {
        sandbox.write("keys.json", text);
        sandbox.run("convert checkpoint -o m.gguf --metadata keys.json").fails_with(problem);
    }
    assert_eq!(sandbox.names(), ["checkpoint", "keys.json", "text"]);
}

#[test]
fn a_template_file_brings_its_stop_token_and_passes_the_checks() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    let template = "{% for m in messages %}\n{{ m.content }}<|im_start|>{% endfor %}";
    sandbox.write("t.jinja", format!("\u{feff}{}", template.replace('\n', "\r\n")));
    sandbox.run("convert checkpoint -o m.gguf --chat-template-file t.jinja --verify -c 16 --chunks 1").ok();
    assert_eq!(sandbox.run("inspect m.gguf --key tokenizer.chat_template").ok(), template);
    assert_eq!(sandbox.open("m.gguf").metadata().required::<u32>("tokenizer.ggml.eot_token_id").unwrap(), 1);
    sandbox.write("t.jinja", "chatml");
    sandbox.run("convert checkpoint -o m.gguf --chat-template-file t.jinja").fails_with("not a Jinja template");
}

#[test]
fn the_type_goes_into_the_name_and_folders_are_made_only_for_files() {
    let (sandbox, _) = Sandbox::with_checkpoint("llama");
    sandbox.run("convert checkpoint -o a/b/m.gguf --dry-run").ok();
    sandbox.run("convert absent -o a/b/m.gguf").fails_with("absent");
    assert_eq!(sandbox.names(), ["checkpoint", "text"]);
    for (command, written) in [
        ("convert checkpoint -o a/b/m-{ftype}.gguf", "a/b/m-bf16.gguf"),
        ("convert checkpoint -o a/m-{FTYPE}.gguf --outtype q8_0", "a/m-Q8_0.gguf"),
        ("quantize checkpoint {type}/m-{outtype}.gguf Q4_0,Q5_0", "Q5_0/m-q5_0.gguf"),
        ("verify checkpoint --against checkpoint -c 16 --chunks 1 --report c/page.html", "c/page.html"),
    ] {
        sandbox.run(command).ok();
        assert!(sandbox.path(written).is_file(), "{command}");
    }
    assert_contains(&sandbox.run("convert checkpoint -o text/a/m.gguf").stderr(), "cannot create the folder text/a");
}

#[test]
fn a_merged_fine_tune_has_its_own_name_and_tags() {
    let adapter = adapters().into_iter().find(|adapter| adapter.name == "rope").unwrap();
    let (sandbox, _) = Sandbox::with_checkpoint(&adapter.base);
    std::fs::create_dir(sandbox.path("sql")).unwrap();
    for name in ["adapter_config.json", "adapter_model.safetensors"] {
        std::fs::copy(adapter.folder.join(name), sandbox.path("sql").join(name)).unwrap();
    }
    sandbox.write("checkpoint/README.md", "---\nlicense: mit\ntags: [onnx]\nbase_model: older/model\n---\n");
    sandbox.write("sql/README.md", "---\ntags: [lora, 'base_model:adapter:x', sql]\n---\n");
    sandbox.run("convert sql --base checkpoint -o lora.gguf").ok();
    sandbox.run("convert checkpoint -o base.gguf").ok();
    for merge in ["checkpoint --lora sql", "base.gguf --lora lora.gguf"] {
        sandbox.run(&format!("convert {merge} -o m.gguf")).ok();
        let found = general(&sandbox, "m.gguf");
        let texts = ["name", "finetune", "license", "base_model.0.name"].map(|key| &found[key]);
        assert_eq!(texts, ["checkpoint-sql", "sql", "mit", "checkpoint"], "{merge}");
        assert!(found["tags"] == json!(["sql"]) && found["base_model.0.repo_url"].is_null(), "{found}");
        sandbox.run(&format!("convert {merge} -o m.gguf --model-name Mine")).ok();
        let found = general(&sandbox, "m.gguf");
        assert_eq!([&found["name"], &found["base_model.0.name"]], ["Mine", "checkpoint"]);
    }
}
