//! A tokenizer.model, as the only tokenizer of a checkpoint.

use std::fs;

use anyhow::Result;
use ggufkit_gguf::TensorSource;

use super::bundle::{self, LETTERS, PIECES};

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    bundle::write(&bundle::tiny(), folder.path())?;
    fs::remove_file(folder.path().join("tokenizer.json"))?;
    fs::write(folder.path().join("tokenizer.model"), input)?;
    super::use_tokenizer(bundle::open(folder.path())?.metadata())
}

/// A BPE model, laid out from SentencePiece's `sentencepiece_model.proto`.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let nested = |number: u8, body: &[u8]| [&[number << 3 | 2, body.len() as u8], body].concat();
    let kinds = [2, 3, 3, 6, 1, 1, 1, 1, 1, 6, 4, 1, 1, 1];
    let mut file = Vec::new();
    for ((text, kind), id) in PIECES.into_iter().chain(LETTERS).zip(kinds).zip(0i8..) {
        let score = f32::from(-id).to_le_bytes();
        file.extend(nested(1, &[&nested(1, text.as_bytes())[..], &[0x15], &score, &[0x18, kind]].concat()));
    }
    file.extend(nested(2, &[0x18, 2]));
    file.extend(nested(3, &[0x12, 0, 0x18, 1, 0x20, 0]));
    Ok(vec![file])
}
