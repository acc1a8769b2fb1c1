//! A file of tiktoken ranks, as the only tokenizer of a checkpoint.

use std::fs;

use anyhow::Result;
use ggufkit_gguf::TensorSource;
use serde_json::json;

use super::bundle;

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    bundle::write(&bundle::tiny(), folder.path())?;
    fs::remove_file(folder.path().join("tokenizer.json"))?;
    fs::write(folder.path().join("tiktoken.model"), input)?;
    // The two classes number tokens differently.
    for class in ["HYTokenizer", "TikTokenTokenizer"] {
        fs::write(folder.path().join("tokenizer_config.json"), json!({"tokenizer_class": class}).to_string())?;
        super::use_tokenizer(bundle::open(folder.path())?.metadata())?;
    }
    Ok(())
}

/// `a`, `b`, a space, `ab` and ` ab`.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    Ok(vec![b"YQ== 0\nYg== 1\nIA== 2\nYWI= 3\nIGFi 4\n".into()])
}
