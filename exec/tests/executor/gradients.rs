//! The backward pass of every family against the gradients that PyTorch gave.

use ggufkit_exec::internal::embedding_gradients;
use ggufkit_exec::{Device, Model};

use crate::families::distance;
use crate::fixture::{all, exact, open};

/// Those of `families` whose gradients on `device` are off by more than `tolerance`, and by how much.
pub fn failures(families: Vec<String>, device: &Device, tolerance: f32) -> Vec<(String, f32)> {
    let off = |name: String| {
        let (source, expected) = open(&name);
        let labels = &expected.text_tokens[1..=expected.tokens.len()];
        let found = embedding_gradients(&Model::load(&source, device).unwrap(), &expected.tokens, labels).unwrap();
        let stored = std::fs::read(format!("{}/../tests/gradients/{name}.f32", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let stored: Vec<_> = stored.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let off = distance(&found, &stored);
        println!("{name}: {off:.1e}");
        (name, off)
    };
    families.into_iter().map(off).filter(|(_, off)| *off > tolerance).collect()
}

#[test]
fn gradients_match_pytorch() {
    assert_eq!(failures(all(), &exact(), 1e-3), []);
}
