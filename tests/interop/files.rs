//! The file tools against llama.cpp's loader, llama-gguf-split and llama-gguf-hash.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::defects::{SMALL, bytes_of, defective_files, sound_files};
use crate::models::{GPT2, SMOLLM2, f16, scratch};
use crate::tools::{ggufkit, json, llama, run, shared};

/// Errors in files that llama.cpp loads, and then runs wrongly.
const LOADED_ERRORS: [&str; 4] = ["not-finite", "bad-scale", "special-token-id", "chat-template"];

fn loads(model: &Path) -> bool {
    llama("simple -m").arg(model).args(["-n", "1", "a"]).output().unwrap().status.success()
}

/// A folder that holds a model as `m.gguf`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = scratch();
        fs::write(folder.path().join("m.gguf"), bytes_of(&SMALL.build())).unwrap();
        Self(folder)
    }

    fn ours(&self, arguments: &str) -> String {
        run(ggufkit(arguments).current_dir(&self.0))[0].clone()
    }

    fn theirs(&self, arguments: &str) -> String {
        run(llama(arguments).current_dir(&self.0))[0].clone()
    }

    /// A greedy continuation by llama.cpp.
    fn text(&self, model: &str) -> String {
        self.theirs(&format!("simple -m {model} -n 4 the"))
    }
}

#[test]
fn shards_pass_in_both_directions() {
    let folder = Folder::new();
    let (expected, read) = (folder.text("m.gguf"), |name| fs::read(folder.0.path().join(name)).unwrap());
    folder.ours("split m.gguf a --split-max-tensors 6 --no-tensor-first-split");
    assert_eq!(folder.text("a-00001-of-00003.gguf"), expected);
    folder.theirs("gguf-split --merge a-00001-of-00003.gguf merged.gguf");
    folder.ours("diff m.gguf merged.gguf");

    // The second source carries our set id, which llama.cpp copies into its first shard only.
    for source in ["m.gguf", "merged.gguf"] {
        folder.theirs(&format!("gguf-split --split-max-tensors 4 {source} b"));
        folder.ours("validate --strict b-00002-of-00003.gguf");
        folder.ours("merge --force b-00001-of-00003.gguf out.gguf");
        assert!(read("out.gguf") == read("m.gguf"), "{source}");
    }
}

#[test]
fn hashes_and_manifests_agree() {
    let folder = Folder::new();
    let (ours, manifest) = (folder.ours("hash m.gguf"), folder.0.path().join("manifest"));
    assert_eq!(ours, folder.theirs("gguf-hash --sha256 m.gguf"));
    fs::write(&manifest, ours).unwrap();
    assert!(folder.theirs("gguf-hash --sha256 --check manifest m.gguf").contains("Success"));
    fs::write(&manifest, folder.theirs("gguf-hash --all m.gguf")).unwrap();
    assert!(folder.ours("hash m.gguf --check manifest").contains("OK; 12 tensors"));
}

#[test]
fn edited_files_give_the_same_text() {
    let folder = Folder::new();
    let expected = folder.text("m.gguf");
    for edit in ["llama.context_length=256", "general.tags=[\"a\"]", "general.alignment=4096", "general.alignment=64"] {
        folder.ours(&format!("edit m.gguf --set {edit}"));
        assert_eq!(folder.text("m.gguf"), expected, "{edit}");
    }
    folder.ours("split m.gguf s --split-max-tensors 6");
    assert_eq!(folder.text("s-00001-of-00002.gguf"), expected);
    folder.ours("edit s-00001-of-00002.gguf --delete-tensor output.weight");
    assert!(loads(&folder.0.path().join("s-00001-of-00002.gguf")));
}

#[test]
fn llama_cpp_refuses_our_errors_and_loads_the_rest() {
    let (folder, mut wrong) = (scratch(), Vec::new());
    let path = folder.path().join("m.gguf");
    let sound = sound_files().into_iter().map(|(name, bytes)| (name, "sound", bytes));
    for (name, severity, bytes) in defective_files().into_iter().chain(sound) {
        fs::write(&path, bytes).unwrap();
        if !LOADED_ERRORS.contains(&name) && loads(&path) == (severity == "error") {
            wrong.push((name, severity));
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn real_files_give_no_false_finding() {
    let codes = |path: &Path| -> Vec<Value> {
        let report: Value = json(ggufkit("validate --json").arg(path));
        let findings = report["findings"].as_array().unwrap().iter();
        findings.filter(|finding| finding["severity"] != "note").map(|finding| finding["code"].clone()).collect()
    };
    for name in ["gpt-2", "llama-spm", "phi-3"] {
        assert_eq!(codes(&shared(&format!("vocab/ggml-vocab-{name}.gguf"))), ["no-tensors"], "{name}");
    }
    for model in [GPT2, SMOLLM2] {
        assert_eq!(codes(&f16(model)), [""; 0], "{model}");
    }
}

#[test]
fn what_is_made_from_an_alignment_of_16_loads() {
    let folder = Folder::new();
    let expected = folder.text("m.gguf");
    for name in ["n", "a_name_that_is_16"] {
        folder.ours(&format!("edit m.gguf --set general.alignment=16 --set general.name={name}"));
        folder.ours("split m.gguf s --split-max-tensors 4");
        folder.ours("quantize m.gguf q.gguf F16");
        assert_eq!(["s-00001-of-00003.gguf", "q.gguf"].map(|model| folder.text(model)), [&*expected; 2]);
    }
}
