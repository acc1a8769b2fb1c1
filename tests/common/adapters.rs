//! The adapters that PEFT wrote into tests/adapters.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub struct Adapter {
    pub name: String,
    pub folder: PathBuf,
    /// The name of its fixture.
    pub base: String,
    /// Whether a LoRA file can express it.
    pub converts: bool,
    /// What PEFT finds on the fixture's text, in chunks of 64 tokens.
    pub perplexity: f64,
}

pub fn adapters() -> Vec<Adapter> {
    let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/adapters");
    let folders = home.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |folder: PathBuf| {
        let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        Adapter {
            name: folder.file_name().unwrap().to_str().unwrap().into(),
            base: expected["base"].as_str().unwrap().into(),
            converts: expected["converts"].as_bool().unwrap(),
            perplexity: super::number(&expected["perplexity"]),
            folder,
        }
    };
    let adapters: Vec<_> = folders.filter(|path| path.is_dir() && !path.ends_with("__pycache__")).map(read).collect();
    assert!(adapters.len() >= 13, "adapters are missing from {}", home.display());
    adapters
}
