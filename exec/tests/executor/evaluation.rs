//! Perplexity and comparison.

use ggufkit_exec::{Corpus, Model, compare, perplexity};
use ggufkit_quant::{Isa, Precision};

use crate::fixture::{FAMILIES, altered, device, exact, open, random_tokens};

#[test]
fn perplexity_matches_transformers() {
    for family in FAMILIES {
        let (source, expected) = open(family);
        for isa in Isa::available() {
            for (precision, tolerance) in [(Precision::Exact, 2e-5), (Precision::Fine, 2e-4), (Precision::Fast, 1e-3)] {
                let (model, mut chunks) = (Model::load(&source, &device(2, isa, precision)).unwrap(), 0);
                let found = perplexity(&model, &expected.corpus(), |_| chunks += 1).unwrap().estimate().value;
                assert!((found / expected.perplexity - 1.0).abs() < tolerance, "{family} on {isa}: {found}");
                assert_eq!(chunks, expected.chunks);
            }
        }
    }
}

/// The log-probabilities after each of `tokens`, fed one at a time.
fn log_probabilities(model: &Model, tokens: &[u32]) -> Vec<Vec<f64>> {
    let mut session = model.session(tokens.len(), 1).unwrap();
    let next = |&token: &u32| {
        let logits = session.feed(&[token]).unwrap();
        let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
        logits.iter().map(|&logit| f64::from(logit) - total).collect()
    };
    tokens.iter().map(next).collect()
}

/// The scored half of the chunk spans two batches, and the chunk starts with a BOS token.
#[test]
fn statistics_of_a_chunk_longer_than_a_batch_follow_their_definitions() {
    let (context, bos, (source, _)) = (600, 1, open("llama"));
    let damaged = altered(&source, "blk.1.ffn_down.weight", |data| data[..1024].fill(0));
    let [reference, model] = [Model::load(&source, &exact()).unwrap(), Model::load(&damaged, &exact()).unwrap()];
    let tokens = random_tokens(2 * context);
    let chunk = [&[bos], &tokens[1..context]].concat();
    let (p, q) = (log_probabilities(&reference, &chunk), log_probabilities(&model, &chunk));
    let mean = |term: &dyn Fn(usize) -> f64| (300..599).map(term).sum::<f64>() / 299.0;
    let top = |row: &[f64]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    let ppl = |rows: &[Vec<f64>]| mean(&|at| -rows[at][chunk[at + 1] as usize]).exp();

    let corpus = Corpus::new(tokens, Some(bos), context, Some(1)).unwrap();
    let result = compare(&reference, &[model], &corpus, |_| ()).unwrap().remove(0);
    assert_eq!(result.tokens(), 299);
    for (name, found, expected) in [
        ("KLD", result.divergence(), mean(&|at| p[at].iter().zip(&q[at]).map(|(p, q)| p.exp() * (p - q)).sum())),
        ("same top", result.same_top(), mean(&|at| f64::from(top(&p[at]) == top(&q[at])))),
        ("perplexity", result.perplexity(), ppl(&q)),
        ("ratio", result.perplexity_ratio(), ppl(&q) / ppl(&p)),
        ("perplexity alone", perplexity(&reference, &corpus, |_| ()).unwrap().estimate(), ppl(&p)),
    ] {
        assert!((found.value / expected - 1.0).abs() < 1e-4, "{name} is {}, not {expected}", found.value);
    }
}

/// llama-perplexity clips logits 16 below the highest, and so finds a difference here.
#[test]
fn a_model_with_widely_spread_logits_equals_itself() {
    let (source, expected) = open("llama");
    let sharp = altered(&source, "output_norm.weight", |data| data.as_chunks_mut().0.fill(20f32.to_le_bytes()));
    let load = || Model::load(&sharp, &exact()).unwrap();
    let result = compare(&load(), &[load()], &expected.corpus(), |_| ()).unwrap().remove(0);
    assert_eq!([result.divergence().value, result.perplexity_ratio().value, result.same_top().value], [0.0, 1.0, 1.0]);
}
