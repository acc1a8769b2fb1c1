//! Importance matrices for models that are not run.

use ggufkit_gguf::TensorSource;
use ggufkit_quant::{Entry, Imatrix};

/// Covers the matrices of every layer. Each expert has seen `count(expert)` tokens.
pub fn made_up_imatrix(model: &dyn TensorSource, count: fn(u64) -> u64) -> Imatrix {
    let mut imatrix = Imatrix::new(512);
    (imatrix.chunk_count, imatrix.datasets) = (1, vec!["/texts/first.txt".into(), "second.txt".into()]);
    for tensor in model.tensors().iter().filter(|tensor| tensor.layer().is_some() && tensor.shape().len() > 1) {
        let counts: Vec<_> = (0..tensor.shape().get(2).copied().unwrap_or(1)).map(count).collect();
        // One column in eight is a hundred times as important as the rest.
        let set = |&count: &u64| (0..tensor.row_len()).map(move |column| count * if column % 8 == 0 { 100 } else { 1 });
        let sums = counts.iter().flat_map(set).map(|sum| sum as f32).collect();
        imatrix.add(tensor.name(), Entry::new(tensor.name(), sums, counts).unwrap()).unwrap();
    }
    imatrix
}
