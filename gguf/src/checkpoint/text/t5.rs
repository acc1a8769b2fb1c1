//! What a T5 checkpoint needs before its tensors are named.

use crate::arch::dialect::translation::Translation;
use crate::arch::family::Stacks;
use crate::checkpoint::storage::{Model, Weights};
use crate::checkpoint::view::View;
use crate::error::Result;

/// The names under which one embedding may be stored, any number of times.
const EMBEDDINGS: [&str; 3] = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"];
const LAST_NORM: &str = "decoder.final_layer_norm.weight";

pub(super) fn prepare(model: &mut Model, translation: &Translation, weights: &Weights) -> Result<()> {
    if !matches!(translation.family.stacks, Stacks::FirstOfTwo | Stacks::EncoderAndDecoder) {
        return Ok(());
    }
    let copies: Vec<_> = EMBEDDINGS.iter().filter_map(|name| model.remove(*name)).collect();
    if let Some((first, others)) = copies.split_first() {
        for other in others {
            if !other.view.equals(&first.view, &weights.files)? {
                return Err(weights.fault(&other.source, other.file, format!("differs from {}", first.source)));
            }
        }
        model.insert(EMBEDDINGS[0].into(), first.clone());
    }

    // The first T5 divides its decoder's result by √width. llama.cpp does not, so the last norm takes that over.
    let config = translation.config;
    let is_scaled = config.flag("scale_decoder_outputs")?.or(config.flag("tie_word_embeddings")?) == Some(true);
    if let Some(norm) = model.get_mut(LAST_NORM).filter(|norm| is_scaled && norm.view.shape.len() == 1) {
        let width = norm.view.shape[0] as usize;
        let mut bytes = vec![0; 4 * width];
        norm.view.clone().widened().read(&weights.files, 0, &mut bytes)?;
        let scaled = |&bytes: &[u8; 4]| f32::from_le_bytes(bytes) / (width as f32).sqrt();
        let values: Vec<_> = bytes.as_chunks().0.iter().map(scaled).collect();
        norm.view = View::vector(&values);
    }
    Ok(())
}
