//! Which files are fetched, and what is said when one cannot be.

use super::mock::{Fault, MockHub, Stored};
use super::{CONVERT, SHARDS, TEMPLATE, WEIGHTS, checkpoint_files, converted_locally, gguf_files};
use crate::support::{Run, Sandbox};

const INDEX: &str = "model.safetensors.index.json";

#[test]
fn one_shard_brings_its_set_and_nothing_else_once() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(gguf_files()));
    for shard in SHARDS.iter().rev() {
        hub.run(&sandbox, &format!("quantize hf://owner/repo/{shard} copy.gguf COPY")).ok();
        assert_eq!(sandbox.run("inspect copy.gguf --key general.name").ok(), "Small");
    }
    assert_eq!(hub.downloaded(), SHARDS);
}

#[test]
fn a_checkpoint_brings_only_the_files_that_conversion_reads() {
    let mut files = checkpoint_files("llama");
    let weights = files.remove(WEIGHTS).unwrap();
    files.insert("a.safetensors".into(), weights);
    let index = br#"{"weight_map": {"model.norm.weight": "a.safetensors"}}"#;
    files.insert(INDEX.into(), Stored::new(INDEX, index.into()));
    for name in ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "m.gguf"] {
        files.insert(name.into(), Stored::new(name, name.into()));
    }
    let hub = MockHub::serve(files);
    hub.run(&Sandbox::new(), CONVERT).ok();
    let documents =
        [TEMPLATE, "config.json", "generation_config.json", INDEX, "tokenizer.json", "tokenizer_config.json"];
    assert_eq!(hub.downloaded(), [&["a.safetensors"], &documents[..]].concat());
}

#[test]
fn a_tokenizer_in_another_form_is_fetched_only_where_it_is_read() {
    for (form, name) in [("tekken", "tekken.json"), ("versioned", "tokenizer.model.v3"), ("kimi", "tiktoken.model")] {
        let folder = crate::vocabularies::tokenizer_folder(form);
        let mut files = checkpoint_files("llama");
        files.insert(name.into(), Stored::new(name, std::fs::read(folder.join(name)).unwrap()));
        let hub = MockHub::serve(files.clone());
        hub.run(&Sandbox::new(), CONVERT).ok();
        assert!(!hub.downloaded().iter().any(|file| file == name), "{name}");

        files.retain(|file, _| !["tokenizer.json", "tokenizer_config.json"].contains(&file.as_str()));
        let config = br#"{"tokenizer_class": "TikTokenTokenizer"}"#;
        files.insert("tokenizer_config.json".into(), Stored::new("tokenizer_config.json", config.into()));
        let expected = converted_locally(&files);
        let sandbox = Sandbox::new();
        MockHub::serve(files).run(&sandbox, CONVERT).ok();
        assert!(sandbox.read("out.gguf") == expected, "{name}");
    }
}

#[test]
fn an_unsupported_architecture_is_refused_from_its_config() {
    let mut files = checkpoint_files("llama");
    let config = br#"{"architectures": ["UnheardOfForCausalLM"]}"#;
    files.insert("config.json".into(), Stored::new("config.json", config.into()));
    let hub = MockHub::serve(files);
    hub.run(&Sandbox::new(), CONVERT).fails_with("UnheardOfForCausalLM is not supported");
    assert_eq!(hub.downloaded(), ["config.json"]);
}

#[test]
fn a_stale_index_is_passed_over_as_in_a_folder_and_offline_too() {
    let mut files = checkpoint_files("llama");
    let index = br#"{"weight_map": {"model.norm.weight": "model-00001-of-00002.safetensors"}}"#;
    files.insert(INDEX.into(), Stored::new(INDEX, index.into()));
    let expected = converted_locally(&files);
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(files));
    hub.run(&sandbox, CONVERT).ok();
    assert!(sandbox.read("out.gguf") == expected);
    sandbox.run(&CONVERT.replace("out.gguf", "offline.gguf")).ok();
    assert!(sandbox.read("offline.gguf") == expected);
}

#[test]
fn a_mirror_without_trees_is_asked_about_each_file() {
    let files = checkpoint_files("llama");
    let expected = converted_locally(&files);
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(files));
    hub.state().serves_trees = false;
    hub.spoil(WEIGHTS, Fault::WrongBit(200_000), usize::MAX);
    hub.run(&sandbox, CONVERT).fails_with("does not match the hash");
    hub.heal();
    hub.run(&sandbox, CONVERT).ok();
    assert!(sandbox.read("out.gguf") == expected);
}

#[test]
fn the_token_goes_to_the_hub_and_nowhere_else() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(gguf_files()));
    for arguments in ["hash hf://owner/repo/m.gguf", &format!("inspect {}/m.gguf", hub.web)] {
        // As from an .env file that was saved on Windows.
        let mut command = hub.command(&sandbox, arguments);
        Run::of(command.env("HF_TOKEN", "secret\r").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")).ok();
    }
    let log = hub.state().log.clone();
    assert_eq!(log.iter().filter(|request| request.is_for_storage).count(), 2);
    for request in log {
        assert_eq!(request.token.as_deref(), (!request.is_for_storage).then_some("secret"), "{request:?}");
    }
}

#[test]
fn errors_say_what_to_do() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(gguf_files()));
    let run = |address| hub.run(&sandbox, &format!("quantize hf://{address} copy.gguf COPY"));
    run("owner/repo").fails_with("after the repository: m.gguf, q4/m-00001-of-00002.gguf\n");
    run("owner/repo/q4").fails_with("after the repository: q4/m-00001-of-00002.gguf\n");
    run("owner/repo/absent.gguf").fails_with("no such file");
    run("owner/absent").fails_with("hf://owner/absent: there is no such repository");
    run("owner/repo@absent").fails_with("or revision");
    run("repo").fails_with("expected hf://owner/repo");

    let mut files = gguf_files();
    files.remove(SHARDS[1]);
    hub.push(files);
    run("owner/repo/q4/m-00001-of-00002.gguf").fails_with("needs q4/m-00002-of-00002.gguf");
    // A gated repository lists its files to anyone.
    hub.inject(|request| request.file.as_ref().map(|_| Fault::Status(403, "X-Error-Code: GatedRepo\r\n")));
    run("owner/repo/m.gguf").fails_with("gated: accept its terms");
    hub.inject(|_| Some(Fault::Status(401, "")));
    run("owner/repo").fails_with("HF_TOKEN");
}

#[test]
fn a_conversion_records_the_commit_of_its_source() {
    let (sandbox, hub) = (Sandbox::new(), MockHub::serve(checkpoint_files("llama")));
    hub.push(checkpoint_files("llama"));
    hub.run(&sandbox, CONVERT).ok();
    let key = |name: &str| sandbox.run(&format!("inspect out.gguf --key general.source.{name}")).ok();
    assert_eq!([key("repo_url"), key("commit")], ["https://huggingface.co/owner/repo", &super::mock::commit_id(1)]);
}
