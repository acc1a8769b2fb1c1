//! A tekken.json, as the only tokenizer of a checkpoint.

use std::fs;

use anyhow::Result;
use ggufkit_gguf::{Checkpoint, CheckpointOptions, TensorSource};
use serde_json::{Value as Json, json};

use super::bundle;

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    bundle::write(&bundle::tiny(), folder.path())?;
    fs::remove_file(folder.path().join("tokenizer.json"))?;
    fs::write(folder.path().join("tekken.json"), input)?;
    // With the split named, a changed pattern does not end the run.
    let mut options = CheckpointOptions::default();
    options.tokenizer_pre = Some("tekken".into());
    super::use_tokenizer(Checkpoint::open(folder.path(), &options)?.metadata())
}

/// Four special tokens, then `a`, `b`, a space, `ab` and ` ab`.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let listed = |key: &str, texts: &[&str]| -> Json {
        texts.iter().zip(0..).map(|(text, rank)| json!({"rank": rank, key: text})).collect()
    };
    let file = json!({
        "config": {"pattern": "", "default_vocab_size": 9, "default_num_special_tokens": 4, "version": "v7"},
        "special_tokens": listed("token_str", &["<unk>", "<s>", "</s>"]),
        "vocab": listed("token_bytes", &["YQ==", "Yg==", "IA==", "YWI=", "IGFi"]),
    });
    Ok(vec![file.to_string().into()])
}
