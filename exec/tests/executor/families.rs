//! Every family's tiny checkpoint against the values that transformers gave.

use ggufkit_exec::{CacheTypes, CollectOptions, Device, Error, Model, collect, perplexity};
use ggufkit_gguf::arch::FAMILIES;
use ggufkit_gguf::{Checkpoint, CheckpointOptions, MemoryModel, TensorInfo, TensorSource, TensorType, keys};
use ggufkit_quant::{Imatrix, Isa, Precision};

use crate::fixture::{all, device, exact, open, random_tokens};

/// The largest difference, relative to the largest logit.
pub fn distance(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().chain(expected).all(|value| value.is_finite()));
    let largest =
        |values: &mut dyn Iterator<Item = f32>| values.fold(0.0, |largest: f32, value| largest.max(value.abs()));
    largest(&mut found.iter().zip(expected).map(|(a, b)| a - b)) / largest(&mut expected.iter().copied())
}

#[test]
fn every_family_has_a_fixture() {
    let encoders = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/encoders")).unwrap();
    let encoders = encoders.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let encoders = encoders.map(|path| Checkpoint::open(&path, &CheckpointOptions::default()).unwrap());
    let sources = all().into_iter().map(|name| open(&name).0).chain(encoders);
    let covered: Vec<String> =
        sources.map(|source| source.metadata().text(keys::ARCHITECTURE).unwrap().into()).collect();
    for family in FAMILIES {
        assert!(covered.iter().any(|name| name == family.name), "{} has no fixture", family.name);
    }
}

#[test]
fn logits_and_perplexity_match_transformers() {
    let mut failures = Vec::new();
    for name in all() {
        let (source, expected) = open(&name);
        for isa in Isa::available() {
            let model = Model::load(&source, &device(2, isa, Precision::Exact)).unwrap();
            for batch in [1, 7, 512] {
                let mut session = model.session(expected.tokens.len(), batch).unwrap();
                let mut worst = 0.0f32;
                for (&position, logits) in expected.positions.iter().zip(&expected.logits) {
                    let rest = &expected.tokens[session.position()..=position];
                    worst = worst.max(distance(session.feed(rest).unwrap(), logits));
                }
                failures.extend(
                    (worst > 1e-3).then(|| format!("{name} on {isa}, batch {batch}: logits are off by {worst}")),
                );
            }
        }
        let found =
            perplexity(&Model::load(&source, &exact()).unwrap(), &expected.corpus(), |_| ()).unwrap().estimate().value;
        let is_near = (found / expected.perplexity - 1.0).abs() <= 1e-4;
        failures.extend((!is_near).then(|| format!("{name}: perplexity {found}")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

/// The largest distance from transformers at the positions where a mechanism of a long context sets in.
pub fn distance_far_on(name: &str, device: &Device) -> f32 {
    let (source, expected) = open(name);
    let len = expected.far.last().unwrap() + 1;
    let tokens: Vec<_> = expected.text_tokens.iter().copied().cycle().take(len).collect();
    let model = Model::load(&source, device).unwrap();
    let mut session = model.session(len, 100).unwrap();
    let mut distance_at = |(&position, logits): (&usize, &Vec<f32>)| {
        let rest = &tokens[session.position()..=position];
        distance(session.feed(rest).unwrap(), logits)
    };
    expected.far.iter().zip(&expected.far_logits).map(&mut distance_at).fold(0.0, f32::max)
}

#[test]
fn chunks_and_pooled_entries_match_transformers_far_into_a_sequence() {
    for name in ["llama4", "deepseek4"] {
        let found = distance_far_on(name, &exact());
        assert!(found < 1e-3, "{name}: logits are off by {found}");
    }
}

/// Windows and states must carry across attention blocks and batches, and a rewind must clear them.
#[test]
fn a_long_sequence_depends_on_neither_batches_nor_threads() {
    let tokens = random_tokens(200);
    for name in all() {
        let (source, _) = open(&name);
        let last = |threads, batch| {
            let model = Model::load(&source, &device(threads, Isa::best(), Precision::Exact)).unwrap();
            let mut session = model.session(tokens.len(), batch).unwrap();
            session.feed(&[&tokens[..3], &tokens[..9]].concat()).unwrap();
            session.rewind(3);
            session.feed(&tokens[session.position()..]).unwrap().to_vec()
        };
        assert!(distance(&last(1, 90), &last(1, 1)) < 1e-4, "{name}");
        assert_eq!(last(4, 90), last(1, 90), "{name}");
    }
}

#[test]
fn each_expert_counts_the_tokens_routed_to_it() {
    let (source, expected) = open("mixtral");
    let (model, mut imatrix) = (Model::load(&source, &exact()).unwrap(), Imatrix::new(expected.context as u32));
    collect(&model, &expected.corpus(), CollectOptions::default(), &mut imatrix, |_, _| Ok(())).unwrap();
    let (experts, tokens) = (model.hyperparameters().experts.unwrap(), (expected.chunks * expected.context) as u64);
    assert_eq!(imatrix.get("blk.0.ffn_gate_inp.weight").unwrap().counts(), [tokens]);
    for part in ["gate", "up", "down"] {
        let counts = imatrix.get(&format!("blk.0.ffn_{part}_exps.weight")).unwrap().counts();
        assert_eq!((counts.len(), counts.iter().sum()), (experts.count, tokens * experts.used as u64));
    }
}

/// NVFP4 files carry such a factor beside each matrix.
#[test]
fn a_scale_tensor_multiplies_its_matrix() {
    let ((source, expected), mut scaled) = (open("llama"), MemoryModel::default());
    scaled.metadata = source.metadata().clone();
    for (index, info) in source.tensors().iter().enumerate() {
        let mut data = source.load(index).unwrap().into_owned();
        if info.name() == "blk.0.ffn_down.weight" {
            let doubled = |bytes: &mut [u8; 2]| {
                *bytes = (half::bf16::from_le_bytes(*bytes) * half::bf16::from_f32(2.0)).to_le_bytes()
            };
            data.as_chunks_mut().0.iter_mut().for_each(doubled);
        }
        scaled.push(info.clone(), data).unwrap();
    }
    scaled
        .push(TensorInfo::new("blk.0.ffn_down.scale", &[1], TensorType::F32).unwrap(), 0.5f32.to_le_bytes().into())
        .unwrap();
    let model = Model::load(&scaled, &exact()).unwrap();
    let mut session = model.session(expected.tokens.len(), 512).unwrap();
    assert!(distance(session.feed(&expected.tokens).unwrap(), expected.logits.last().unwrap()) < 1e-3);
}

/// Keys get their norm and rope apart from the queries, which must change nothing but the rounding.
#[test]
fn a_finely_rounded_cache_gives_nearly_the_logits_of_a_full_one() {
    let mut compared = 0;
    for name in all() {
        let (source, expected) = open(&name);
        let logits = |cache| {
            let model = Model::load(&source, &exact().with_cache(cache))?;
            Ok(model.session(expected.tokens.len(), 7)?.feed(&expected.tokens)?.to_vec())
        };
        let full = logits(CacheTypes::default()).unwrap();
        for ty in [TensorType::BF16, TensorType::Q8_0] {
            match logits(CacheTypes::new(ty, ty)) {
                Err(Error::CacheType { .. }) => assert!(ty.is_quantized() || name == "deepseek4", "{name}"),
                found => {
                    let off = distance(&found.unwrap(), &full);
                    assert!(off < 0.03, "{name} with {ty}: {off}");
                    compared += usize::from(off > 0.0);
                }
            }
        }
    }
    assert!(compared > all().len(), "{compared}");
}
