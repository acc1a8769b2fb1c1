//! Finite weights that take values out of range. Each rescaled model is its fixture's function, so that a remedy must
//! give the perplexity of transformers.

use ggufkit_exec::{CollectOptions, Device, Error, Model, Result, collect, perplexity};
use ggufkit_gguf::{MemoryModel, TensorInfo, TensorSource, TensorType};
use ggufkit_quant::{Codec, Imatrix, Isa, Precision};

use crate::fixture::{device, exact, open};

/// The llama fixture in `ty`, with each tensor whose name starts with one of `factors` multiplied by its power of two.
pub fn rescaled(ty: TensorType, factors: &[(&str, i32)]) -> MemoryModel {
    let source = open("llama").0;
    let mut model = MemoryModel::default();
    model.metadata = source.metadata().clone();
    for (index, info) in source.tensors().iter().enumerate() {
        let mut values = vec![0.0; info.elements() as usize];
        Codec::of(info.ty()).unwrap().decode(Isa::best(), &source.load(index).unwrap(), &mut values);
        for (_, power) in factors.iter().filter(|(start, _)| info.name().starts_with(start)) {
            values.iter_mut().for_each(|value| *value *= 2f32.powi(*power));
        }
        let ty = if info.shape().len() > 1 { ty } else { TensorType::F32 };
        let target = TensorInfo::new(info.name(), info.shape(), ty).unwrap();
        let mut data = vec![0; target.byte_len() as usize];
        Codec::of(ty).unwrap().encode(Isa::best(), &values, None, &mut data).unwrap();
        model.push(target, data).unwrap();
    }
    model
}

/// Values and keys of about a million, in layer 1.
pub const WIDE_VALUES: &[(&str, i32)] = &[("blk.1.attn_v.", 20), ("blk.1.attn_output.weight", -20)];
pub const WIDE_KEYS: &[(&str, i32)] = &[("blk.1.attn_k.", 20), ("blk.1.attn_q.", -20)];

/// What stops a batch, a single token, scoring and collecting.
pub fn errors(source: &dyn TensorSource, device: &Device) -> [Error; 4] {
    let expected = open("llama").1;
    let model = Model::load(source, device).unwrap();
    let feed = |tokens: &[u32]| model.session(64, 64)?.feed(tokens).map(drop);
    let mut imatrix = Imatrix::new(expected.context as u32);
    let mut scoring = CollectOptions::default();
    scoring.perplexity = true;
    let results = [
        feed(&expected.tokens),
        feed(&expected.tokens[..1]),
        perplexity(&model, &expected.corpus(), |_| ()).map(drop),
        collect(&model, &expected.corpus(), scoring, &mut imatrix, |_, _| Ok(())).map(drop),
    ];
    results.map(Result::unwrap_err)
}

#[track_caller]
pub fn assert_right(source: &dyn TensorSource, device: &Device) {
    let expected = open("llama").1;
    let found = perplexity(&Model::load(source, device).unwrap(), &expected.corpus(), |_| ()).unwrap().estimate().value;
    assert!((found / expected.perplexity - 1.0).abs() < 2e-3, "{found} against {}", expected.perplexity);
}

/// Whichever device runs it, the error names the place and the tensor.
pub fn assert_overflows_are_traced(device: &Device) {
    let cases = [
        ("token_embd.weight", "layer 0"),
        // The hidden states are finite until the next norm squares them.
        ("blk.0.ffn_down.weight", "layer 1"),
        ("blk.1.ffn_down.weight", "the output head"),
    ];
    for (name, expected) in cases {
        let [batch, token, scored, collected] = errors(&rescaled(TensorType::F32, &[(name, 80)]), device);
        for error in [batch, token, scored] {
            let is_traced =
                matches!(&error, Error::Overflow { place, tensor, .. } if place == expected && tensor == name);
            assert!(is_traced, "{name}: {error}");
        }
        assert!(matches!(collected, Error::Overflow { .. }), "{name}: {collected}");
    }
}

pub fn assert_an_f16_cache_is_blamed_and_f32_mends_it(device: &Device) {
    for factors in [WIDE_VALUES, WIDE_KEYS] {
        let source = rescaled(TensorType::F32, factors);
        for error in errors(&source, device) {
            assert!(matches!(&error, Error::CacheRange { place, .. } if place == "layer 1"), "{error}");
        }
        assert_right(&source, &device.with_f32_cache());
    }
}

/// The inputs of `ffn_down` are finite, and their squares are not.
pub fn assert_importance_sums_are_watched(device: &Device) {
    let source = rescaled(TensorType::F32, &[("blk.1.ffn_up.", 70), ("blk.1.ffn_down.weight", -70)]);
    assert_right(&source, device);
    let expected = open("llama").1;
    let model = Model::load(&source, device).unwrap();
    let mut imatrix = Imatrix::new(expected.context as u32);
    let error =
        collect(&model, &expected.corpus(), CollectOptions::default(), &mut imatrix, |_, _| Ok(())).unwrap_err();
    assert!(matches!(&error, Error::Overflow { tensor, .. } if tensor.starts_with("blk.1.ffn_up.")), "{error}");
}

#[test]
fn an_overflow_is_traced_to_the_largest_weight() {
    assert_overflows_are_traced(&exact());
    assert_importance_sums_are_watched(&exact());
}

#[test]
fn an_f16_cache_that_overflows_is_named_and_can_be_widened() {
    for isa in Isa::available() {
        assert_an_f16_cache_is_blamed_and_f32_mends_it(&device(2, isa, Precision::Fast));
    }
    assert_right(&rescaled(TensorType::F32, WIDE_VALUES), &exact());
}
