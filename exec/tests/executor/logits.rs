//! Sessions.

use ggufkit_exec::Model;
use ggufkit_quant::{Isa, Precision};

use crate::fixture::{FAMILIES, device, exact, open, random_tokens};

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (token, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "{case}: logit {token} is {found}, not {expected}");
    }
}

/// Each instruction set at each precision, with its tolerance. The fast one has an F16 cache.
fn settings() -> impl Iterator<Item = (Isa, Precision, f32)> {
    Isa::available()
        .into_iter()
        .flat_map(|isa| [(isa, Precision::Exact, 2e-4), (isa, Precision::Fine, 5e-3), (isa, Precision::Fast, 2e-2)])
}

#[test]
fn logits_match_transformers_in_batches_of_any_size() {
    for family in FAMILIES {
        let (source, expected) = open(family);
        for (isa, precision, tolerance) in settings() {
            let model = Model::load(&source, &device(2, isa, precision)).unwrap();
            for batch in [1, 3, 7, 16, 512] {
                let mut session = model.session(expected.tokens.len(), batch).unwrap();
                for (&position, logits) in expected.positions.iter().zip(&expected.logits) {
                    let case = format!("{family} on {isa}, {precision:?}, batch {batch}, position {position}");
                    let rest = &expected.tokens[session.position()..=position];
                    assert_close(session.feed(rest).unwrap(), logits, tolerance, &case);
                    session.rewind(0);
                    assert_close(session.feed(&expected.tokens[..=position]).unwrap(), logits, tolerance, &case);
                }
            }
        }
    }
}

#[test]
fn rewinding_forgets_later_tokens() {
    for family in FAMILIES {
        let (source, expected) = open(family);
        let model = Model::load(&source, &exact()).unwrap();
        let mut session = model.session(100, 512).unwrap();
        session.feed(&[&expected.tokens[..10], &random_tokens(90)].concat()).unwrap();
        session.rewind(10);
        assert_close(session.feed(&expected.tokens[10..]).unwrap(), expected.logits.last().unwrap(), 2e-4, family);
    }
}

#[test]
fn a_long_sequence_depends_on_neither_batches_nor_threads() {
    for (family, len) in [("llama", 700), ("gpt2", 512)] {
        let ((source, _), tokens) = (open(family), random_tokens(len));
        let last = |threads, batch| {
            let model = Model::load(&source, &device(threads, Isa::best(), Precision::Exact)).unwrap();
            model.session(len, batch).unwrap().feed(&tokens).unwrap().to_vec()
        };
        let one_by_one = last(1, 1);
        for batch in [100, 512] {
            assert_close(&last(1, batch), &one_by_one, 2e-4, family);
        }
        assert_eq!(last(8, 512), last(1, 512), "{family}");
    }
}
