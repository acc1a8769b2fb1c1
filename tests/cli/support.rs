//! Running the binary in a temporary folder, and a small model to give it.

use std::path::PathBuf;
use std::process::{Command, Output};

use ggufkit_gguf::{Array, Gguf, MemoryModel, Sharding, TensorInfo, TensorSource, TensorType, keys};
use tempfile::TempDir;

/// A working folder with a hub cache of its own. The hub is off unless a test turns it on.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A sandbox that holds `model` as `m.gguf`.
    pub fn with(model: &MemoryModel) -> Self {
        let sandbox = Self::new();
        model.save(&sandbox.path("m.gguf"), &Sharding::default()).unwrap();
        sandbox
    }

    /// A sandbox that holds a [`fixture`] as `checkpoint` and its text as `text`, with the
    /// contents of its `expected.json`.
    pub fn with_checkpoint(family: &str) -> (Self, serde_json::Value) {
        let sandbox = Self::new();
        std::fs::create_dir(sandbox.path("checkpoint")).unwrap();
        for entry in fixture(family).read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), sandbox.path("checkpoint").join(entry.file_name())).unwrap();
        }
        let expected: serde_json::Value = serde_json::from_slice(&sandbox.read("checkpoint/expected.json")).unwrap();
        sandbox.write("text", expected["text"].as_str().unwrap());
        (sandbox, expected)
    }

    /// The sorted names in the folder, hidden ones included.
    pub fn names(&self) -> Vec<String> {
        let entries = self.0.path().read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn open(&self, name: &str) -> Gguf {
        Gguf::open(self.path(name)).unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// The binary with `arguments`, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ggufkit"));
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("HF_") || upper.starts_with("HUGGING") || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.current_dir(self.0.path()).env("HF_HOME", self.path("hf-home")).env("HF_HUB_OFFLINE", "1");
        command.env("GGUFKIT_BACKEND", "cpu").args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }
}

/// A finished run.
pub struct Run(pub Output);

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self(command.output().unwrap())
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.0.stderr).into()
    }

    /// Asserts the exit status, and gives stdout.
    #[track_caller]
    pub fn exits(&self, status: i32) -> String {
        assert_eq!(self.0.status.code(), Some(status), "{}", self.stderr());
        String::from_utf8_lossy(&self.0.stdout).into()
    }

    #[track_caller]
    pub fn ok(&self) -> String {
        self.exits(0)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts exit status 2, with `expected` in the message.
    #[track_caller]
    pub fn fails_with(&self, expected: &str) {
        self.exits(2);
        assert_contains(&self.stderr(), expected);
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// A header worth reading: an eight-token vocabulary, and three tensors of zeros. It cannot be run.
pub fn small_model() -> MemoryModel {
    let mut model = MemoryModel::default();
    let metadata = &mut model.metadata;
    metadata.set(keys::ARCHITECTURE, "llama");
    metadata.set(keys::NAME, "Small");
    metadata.set("llama.context_length", 128u32);
    metadata.set(keys::TOKENIZER_MODEL, "gpt2");
    metadata.set(keys::TOKENIZER_PRE, "gpt-2");
    metadata.set(keys::TOKENS, Array::of_strings(["<s>", "a", "b", "Ġ", "Ċ", "ab", "Ġab", "\\"]));
    metadata.set(keys::TOKEN_TYPES, Array::from(&[3, 1, 1, 1, 1, 1, 1, 1][..]));
    metadata.set(keys::MERGES, Array::of_strings(["a b", "Ġ ab"]));
    metadata.set(keys::token_id("bos"), 0u32);
    metadata.set(keys::ADD_BOS, true);
    for (name, shape, ty) in [
        ("token_embd.weight", &[32, 8][..], TensorType::Q8_0),
        ("blk.0.attn_norm.weight", &[32], TensorType::F32),
        ("blk.0.attn_q.weight", &[32, 32], TensorType::Q4_0),
    ] {
        let info = TensorInfo::new(name, shape, ty).unwrap();
        let data = vec![0; info.byte_len() as usize];
        model.push(info, data).unwrap();
    }
    model
}

/// The folder of a tiny checkpoint that transformers wrote: `gpt2` or `llama`.
pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "fixtures", name].iter().collect()
}

#[track_caller]
pub fn type_of(model: &Gguf, tensor: &str) -> TensorType {
    model.tensors()[model.find(tensor).unwrap()].ty()
}
