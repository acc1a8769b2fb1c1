//! Collecting importance matrices.

use ggufkit_exec::{Corpus, Model, collect};
use ggufkit_gguf::TensorSource;
use ggufkit_quant::{Codec, Imatrix, Isa, Precision};

use crate::fixture::{collect_everything, device, exact, open, random_tokens};

fn values(source: &dyn TensorSource, name: &str) -> Vec<f32> {
    let index = source.find(name).unwrap();
    let mut values = vec![0.0; source.tensors()[index].elements() as usize];
    Codec::of(source.tensors()[index].ty()).unwrap().decode(Isa::best(), &source.load(index).unwrap(), &mut values);
    values
}

/// The first layer reads the normed embeddings, which need no executor. A chunk spans two batches.
#[test]
fn the_first_layer_sums_the_squares_of_the_normed_embeddings() {
    let ((source, _), tokens) = (open("llama"), random_tokens(1200));
    let (embedding, gain) = (values(&source, "token_embd.weight"), values(&source, "blk.0.attn_norm.weight"));
    let run = |threads| {
        let model = Model::load(&source, &device(threads, Isa::best(), Precision::Exact)).unwrap();
        let (corpus, mut imatrix) = (Corpus::new(tokens.clone(), None, 600, None).unwrap(), Imatrix::new(600));
        collect(&model, &corpus, collect_everything(), &mut imatrix, |_, _| Ok(())).unwrap();
        (imatrix, f64::from(model.hyperparameters().norm_epsilon))
    };
    let (imatrix, epsilon) = run(1);
    assert_eq!(imatrix, run(3).0);
    assert!(imatrix.entries().iter().all(|(_, entry)| entry.counts() == [1200]));

    let mut expected = vec![0.0; gain.len()];
    for row in tokens.iter().map(|&token| &embedding[token as usize * gain.len()..][..gain.len()]) {
        let mean_square = row.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>() / row.len() as f64;
        for (column, sum) in expected.iter_mut().enumerate() {
            *sum += f64::from(row[column] * gain[column]).powi(2) / (mean_square + epsilon);
        }
    }
    for name in ["blk.0.attn_q.weight", "blk.0.attn_k.weight", "blk.0.attn_v.weight"] {
        for (&found, expected) in imatrix.get(name).unwrap().sums().iter().zip(&expected) {
            assert!((f64::from(found) / expected - 1.0).abs() < 1e-4, "{name}: {found}, not {expected}");
        }
    }
}

#[test]
fn a_fused_matrix_is_one_entry_and_a_tied_head_is_none() {
    let (source, expected) = open("gpt2");
    let (model, mut imatrix) = (Model::load(&source, &exact()).unwrap(), Imatrix::new(expected.context as u32));
    let perplexity = collect(&model, &expected.corpus(), collect_everything(), &mut imatrix, |_, _| Ok(())).unwrap();
    assert!((perplexity.unwrap().estimate().value / expected.perplexity - 1.0).abs() < 2e-5);
    let names: Vec<_> = imatrix.entries().into_iter().map(|(name, _)| name).take(4).collect();
    assert_eq!(names, ["attn_output", "attn_qkv", "ffn_down", "ffn_up"].map(|part| format!("blk.0.{part}.weight")));
}
