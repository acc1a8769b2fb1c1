//! The one row of the text model that a Pixtral projector holds: the embedding of `[IMG_BREAK]`.

use crate::checkpoint::folder::Folder;
use crate::checkpoint::storage::{self, Quantization, Weight, Weights};
use crate::checkpoint::view::View;
use crate::error::Result;

const TOKEN: &str = "[IMG_BREAK]";
const EMBEDDING: &str = "embed_tokens.weight";

pub(super) fn embedding(weights: &Weights, quantization: &Quantization, folder: &mut Folder) -> Result<Weight> {
    let id = token_id(folder)?;
    let mut model = storage::decode(weights, quantization, |path| path == EMBEDDING)?;
    let Some(mut weight) = model.remove(EMBEDDING) else {
        return Err(folder.error(format!("tensor {EMBEDDING} is missing, and the projector needs its row for {TOKEN}")));
    };
    weight.view = row(weight.view, id).ok_or_else(|| {
        weights.fault(&weight.source, weight.file, format!("has no row {id} of floats, for the token {TOKEN}"))
    })?;
    Ok(weight)
}

fn row(matrix: View, index: u64) -> Option<View> {
    let [rows, _] = matrix.shape[..] else { return None };
    (index < rows && matrix.ty.is_float()).then(|| matrix.gathered(0, 1, rows, vec![index]).without_axis(0))
}

/// transformers 4 lists added tokens in both files, and transformers 5 only in the larger.
fn token_id(folder: &mut Folder) -> Result<u64> {
    let config = folder.json("tokenizer_config.json")?;
    let mut listed = config.root["added_tokens_decoder"].as_object().into_iter().flatten();
    if let Some(id) = listed.find(|(_, token)| token["content"] == TOKEN).and_then(|(id, _)| id.parse().ok()) {
        return Ok(id);
    }

    /// Parsing skips the vocabulary and the merges.
    #[derive(serde::Deserialize)]
    struct Tokenizer {
        added_tokens: Vec<Token>,
    }
    #[derive(serde::Deserialize)]
    struct Token {
        id: u64,
        content: String,
    }
    let bytes = folder.bytes("tokenizer.json")?.unwrap_or_default();
    let tokens = serde_json::from_slice(&bytes).map_or(Vec::new(), |tokenizer: Tokenizer| tokenizer.added_tokens);
    let id = tokens.iter().find(|token| token.content == TOKEN).map(|token| token.id);
    id.ok_or_else(|| folder.error(format!("neither tokenizer_config.json nor tokenizer.json gives the token {TOKEN}")))
}
