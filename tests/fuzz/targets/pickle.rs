//! A pytorch_model.bin, as the only weights of a checkpoint.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ggufkit_gguf::TensorSource;

use super::bundle;

fn pickles() -> PathBuf {
    Path::new(crate::FIXTURES).join("../quantized/pickles")
}

pub fn run(input: &[u8]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::copy(pickles().join("config.json"), folder.path().join("config.json"))?;
    fs::write(folder.path().join("tokenizer.json"), bundle::tiny()["tokenizer.json"].to_string())?;
    fs::write(folder.path().join("pytorch_model.bin"), input)?;
    let model = bundle::open(folder.path())?;
    for tensor in 0..model.tensors().len() {
        model.load(tensor).expect("the data of an accepted tensor lies in the file");
    }
    Ok(())
}

/// Both of torch.save's formats, with parameters, offsets and transposed matrices.
pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let names = ["plain.bin", "legacy.bin", "parameters.bin", "views.bin"];
    names.into_iter().map(|name| Ok(fs::read(pickles().join(name))?)).collect()
}
