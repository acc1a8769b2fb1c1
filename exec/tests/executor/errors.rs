//! What the executor refuses.

use ggufkit_exec::{Corpus, Model, Result, compare, perplexity};
use ggufkit_quant::{Isa, Precision};

use crate::fixture::{FAMILIES, altered, device, exact, open};

#[track_caller]
fn assert_fails<T>(result: Result<T>, expected: &str) {
    let error = result.map(drop).expect_err(expected).to_string();
    assert!(error.contains(expected), "{error:?} lacks {expected:?}");
}

#[test]
fn a_nan_names_the_place_where_it_first_appears() {
    for family in FAMILIES {
        let (source, expected) = open(family);
        let attention = if family == "llama" { "blk.1.attn_k.weight" } else { "blk.1.attn_qkv.weight" };
        for (tensor, place) in
            [("blk.0.ffn_up.weight", "layer 0"), (attention, "layer 1"), ("output_norm.weight", "the output head")]
        {
            // All ones are a NaN in every float type.
            let damaged = altered(&source, tensor, |data| data[..4].fill(0xff));
            for isa in Isa::available() {
                for precision in [Precision::Fast, Precision::Fine, Precision::Exact] {
                    let model = Model::load(&damaged, &device(1, isa, precision)).unwrap();
                    let message = format!("{place}, and tensor {tensor} holds one; the model's weights are damaged");
                    assert_fails(model.session(64, 512).unwrap().feed(&expected.tokens), &message);
                    assert_fails(perplexity(&model, &expected.corpus(), |_| ()), &message);
                }
            }
        }
    }
}

#[test]
fn a_context_cannot_pass_the_learned_positions_or_the_session() {
    let (source, _) = open("gpt2");
    let model = Model::load(&source, &exact()).unwrap();
    assert_fails(model.session(513, 1), "513 tokens is beyond the 512");
    let mut session = model.session(4, 1).unwrap();
    session.feed(&[1, 2, 3]).unwrap();
    assert_fails(session.feed(&[4, 5]), "5 tokens is beyond the 4");
    assert_fails(session.feed(&[384]), "token 384 is outside the vocabulary");
    assert_eq!(session.position(), 3);
}

#[test]
fn a_cache_too_large_to_allocate_is_an_error() {
    let (source, _) = open("llama");
    assert_fails(Model::load(&source, &exact()).unwrap().session(usize::MAX / 4, 1), "use a smaller context");
}

#[test]
fn another_vocabulary_cannot_be_compared() {
    let ((llama, expected), (gpt2, _)) = (open("llama"), open("gpt2"));
    let [reference, model] = [&llama, &gpt2].map(|source| Model::load(source, &exact()).unwrap());
    assert_fails(compare(&reference, &[model], &expected.corpus(), |_| ()), "token 1 of its vocabulary");
}

#[test]
fn a_corpus_needs_two_chunks_with_something_to_score() {
    assert_fails(Corpus::new(vec![0; 127], None, 64, Some(1)), "needs at least 128");
    assert_fails(Corpus::new(vec![0; 127], None, 3, None), "nothing to score");
}
